"""An export describes, and is simulated with, the robot that the policy was trained with."""

import re

import numpy as np
import pytest
from deployment_support import make_controller
from support import ROBOT, make_runner

from cref_cli.api import export_policy
from cref_cli.checkpoints.checkpoint import save_checkpoint
from cref_cli.evaluation.closed_loop import ClosedLoop, SimulationConfig
from cref_cli.export.graph import ExportablePolicy
from cref_cli.export.loading import load_policy
from cref_cli.robots.model import parse_robot_model
from cref_cli.terrains.builder import build_flat_terrain

pytestmark = pytest.mark.slow
JOINT_NAME = "left_ankle_pitch_joint"
EDITED_SOURCE = re.sub(rf'(?s)(name = "{JOINT_NAME}".*?\nkp = )[\d.]+', r"\g<1>60.0", ROBOT.source, count=1).replace(
    "mass = 3.5235", "mass = 6.5235"
)


@pytest.fixture(scope="module")
def export_path(tmp_path_factory):
    """A policy with an ankle kp of 60 and a 3 kg heavier base, exported after its robot file was reverted."""
    directory = tmp_path_factory.mktemp("edited-robot")
    robot_path, checkpoint_path = directory / "robot.toml", directory / "checkpoint.safetensors"
    robot_path.write_text(EDITED_SOURCE)
    save_checkpoint(make_runner(f"robot.model={robot_path}").create_checkpoint(), checkpoint_path)
    robot_path.write_text(ROBOT.source)
    return export_policy(checkpoint_path, directory / "policy.onnx").output_path


def test_metadata_has_trained_gains(export_path):
    metadata = make_controller(export_path).metadata
    assert ROBOT.joints[ROBOT.get_joint_index(JOINT_NAME)].kp == 40
    assert (metadata.joints[JOINT_NAME].kp, metadata.joints["right_ankle_pitch_joint"].kp) == (60, 60)
    assert metadata.robot_model == EDITED_SOURCE


def test_graph_limits_torque_with_trained_gains(export_path):
    controller, joint_index = make_controller(export_path), ROBOT.get_joint_index(JOINT_NAME)
    joint_pos = controller.default_pose_command.position[:12] + 3.0  # Every target saturates at the torque limit.
    zeros, gravity = np.zeros(3), np.array([0.0, 0.0, -1.0])
    output = controller.policy.step(zeros, gravity, zeros, joint_pos, np.zeros(12), np.ones((48, 64)))
    assert 60 * (joint_pos - output.joint_target)[joint_index] == pytest.approx(36, abs=1e-3)


def test_load_policy_of_export_restores_trained_robot(export_path):
    assert load_policy(export_path).robot.source == EDITED_SOURCE


def test_closed_loop_simulates_trained_robot(export_path):
    config, rng = SimulationConfig(load_policy(export_path).profile), np.random.default_rng(0)
    loop = ClosedLoop(make_controller(export_path), config, build_flat_terrain(), rng, (0, 0, 0, 0), 0.0)
    assert loop.robot.model.body_mass.sum() == pytest.approx(ROBOT.mass + 3)


def test_export_of_robot_with_other_joint_names_has_trial(checkpoint_file, tmp_path):
    robot = parse_robot_model(ROBOT.source.replace("knee_joint", "shank_joint"))
    policy = ExportablePolicy(load_policy(checkpoint_file).profile, robot, env_steps=0)
    metadata = export_policy(policy, tmp_path / "policy.onnx").metadata
    assert metadata.trial is not None and "left_shank_joint" in metadata.policy_joints
