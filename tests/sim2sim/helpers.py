"""Simulated robots for the tests."""

import pytest
from deployment_support import SHARED_DIRECTORY, make_controller, requires_shared_files
from support import ROBOT

from cref_cli.sim2sim.model import build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terrains.builder import build_flat_terrain

MJCF_PATHS = [
    None,
    pytest.param(
        SHARED_DIRECTORY / "x2_ultra" / "scene.xml", marks=[requires_shared_files, pytest.mark.slow], id="vendor"
    ),
]
DEFAULT_POSE_COMMAND = make_controller().default_pose_command


def make_simulated_robot(
    mjcf_path=None, terrain=None, joint_pos=DEFAULT_POSE_COMMAND.position, robot_class=SimulatedRobot, **pose
):
    """Return the X2 at `joint_pos`. `pose` holds the other arguments of `reset_pose`."""
    robot = robot_class(build_model(ROBOT, terrain or build_flat_terrain(), mjcf_path), ROBOT)
    robot.reset_pose(joint_pos, **pose)
    return robot
