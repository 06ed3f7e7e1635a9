"""The excitation trajectory on the simulated gantry."""

import pytest
from deployment_support import PRETRAINED_ONNX_PATH, make_controller

from cref_cli.control_rate import CONTROL_DT, CONTROL_HZ
from cref_cli.deployment.excitation import EXCITATION_DURATION_S, compute_excitation_offset
from cref_cli.deployment.operator_input import Mode
from cref_cli.sim2sim.gantry import Gantry
from cref_cli.sim2sim.model import build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terrains.builder import build_flat_terrain


@pytest.mark.slow
def test_excitation_causes_no_contact_and_low_loads():
    controller = make_controller(PRETRAINED_ONNX_PATH)
    robot = SimulatedRobot(build_model(controller.robot, build_flat_terrain(10)), controller.robot)
    command = controller.default_pose_command
    gantry = Gantry(robot, command.position)
    gantry.update_winch(Mode.EXCITE_PAUSED, 1.0)
    robot.send_command(command)
    robot.step_simulation(1.0)
    robot.peak_torque[:] = 0
    for step_index in range(round(EXCITATION_DURATION_S * CONTROL_HZ)):
        offset = compute_excitation_offset(step_index * CONTROL_DT)
        robot.send_command(command._replace(position=command.position + offset))
        gantry.update_winch(Mode.EXCITE, CONTROL_DT)
        robot.step_simulation(CONTROL_DT)
        assert robot.data.ncon == 0
    assert (robot.peak_torque / controller.joint_effort_limits)[:12].max() < 0.2
