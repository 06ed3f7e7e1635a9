"""The shared-memory transport of the simulated robot's state."""

import numpy as np
from deployment_support import make_controller

from cref_cli.sim2sim.gantry import Gantry
from cref_cli.sim2sim.model import build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.sim2sim.transport import SimulatedStateReader, create_sensor_buffers, pack_state
from cref_cli.terrains.builder import build_flat_terrain


def test_state_reader_reports_motor_torque_and_base_pose(tmp_path):
    controller = make_controller()
    robot = SimulatedRobot(build_model(controller.robot, build_flat_terrain(10)), controller.robot)
    command, camera = controller.default_pose_command, controller.metadata.camera
    Gantry(robot, command.position)
    robot.send_command(command)
    robot.step_simulation(0.02)
    previous_state = robot.read_state()
    robot.step_simulation(0.001)
    state_buffer, _ = create_sensor_buffers(tmp_path, camera, 31)
    state_buffer.write_sample(1.0, pack_state(robot.read_state(), robot.root_pose))
    expected_torque = command.kp * (command.position - previous_state.joint_pos) - command.kd * previous_state.joint_vel
    state_reader = SimulatedStateReader(tmp_path, camera)
    joint_torque = state_reader.read_state().joint_torque
    assert state_reader.get_base_pose().tolist() == robot.root_pose.tolist()
    assert np.abs(joint_torque).max() > 5
    np.testing.assert_allclose(joint_torque, expected_torque, atol=1e-6)
