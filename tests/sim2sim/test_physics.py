"""The simulated robot's servos and sensors."""

import mujoco
import numpy as np
import pytest
from deployment_support import CAMERA, make_controller
from sim2sim.helpers import DEFAULT_POSE_COMMAND, MJCF_PATHS, make_simulated_robot

from cref_cli.deployment.robot import DAMPING_COMMAND, JOINT_NAMES


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_command_moves_only_its_joint(mjcf_path):
    """The vendor lists the head's motors before the arms'."""
    robot = make_simulated_robot(mjcf_path)
    assert robot.model.body("pelvis").subtreemass[0] == pytest.approx(41.97, abs=0.02)
    for index, name in enumerate(JOINT_NAMES):
        robot.send_command(
            DEFAULT_POSE_COMMAND._replace(position=DEFAULT_POSE_COMMAND.position + 0.001 * (np.arange(31) == index))
        )
        mujoco.mj_forward(robot.model, robot.data)
        assert robot.data.joint(name).qfrc_actuator[0] == pytest.approx(0.001 * DEFAULT_POSE_COMMAND.kp[index])
        assert np.abs(robot.data.qfrc_actuator).sum() == pytest.approx(0.001 * DEFAULT_POSE_COMMAND.kp[index])


def test_imu_measures_base_with_bent_waist():
    robot = make_simulated_robot(sole_height=1.0)
    mujoco.mju_euler2Quat(robot.root_pose[3:], [1.0, 0.3, 0.0], "zyx")
    robot.data.joint("waist_pitch_joint").qpos, robot.root_velocity[3:] = 0.3, (0.1, 0.2, 0.3)
    state = robot.read_state()
    assert state.gravity == pytest.approx([np.sin(0.3), 0, -np.cos(0.3)]) and robot.get_yaw() == pytest.approx(1)
    assert state.gyro == pytest.approx([0.1, 0.2, 0.3]) and state.tilt == pytest.approx(0.3)


def test_peak_torque_exceeds_motor_limit():
    robot = make_simulated_robot(sole_height=1.0)
    robot.data.joint("waist_pitch_joint").qpos = 0.3
    robot.send_command(DEFAULT_POSE_COMMAND)
    robot.step_simulation(0.02)
    waist_index = JOINT_NAMES.index("waist_pitch_joint")
    assert (
        robot.peak_torque[waist_index] == pytest.approx(0.3 * DEFAULT_POSE_COMMAND.kp[waist_index])
        and robot.peak_torque[waist_index] > 36
    )


def test_damped_robot_rests_on_body():
    robot = make_simulated_robot()
    robot.send_command(DEFAULT_POSE_COMMAND)
    robot.step_simulation(0.2)
    assert robot.compute_body_contact_fraction() == 0
    robot.send_command(DAMPING_COMMAND)
    robot.step_simulation(3)
    assert 0.5 < robot.compute_body_contact_fraction() < 1.1


@pytest.mark.parametrize(
    ("joint", "offset", "speed", "expected_torque"),
    [
        ("waist_pitch_joint", 0.05, 1.0, -15.0),
        ("waist_pitch_joint", 0.3, 0.0, -0.8 * 36),
        ("waist_roll_joint", -0.1, -2.0, 0.8 * 36 - 200 * 2.0 * 0.02),
    ],
)
def test_controller_limits_waist_torque_demand(joint, offset, speed, expected_torque):
    state, index = make_simulated_robot().read_state(), JOINT_NAMES.index(joint)
    state.joint_pos[index] += offset
    state.joint_vel[index] = speed
    command, _ = make_controller().step(state, np.zeros(3), np.ones((CAMERA.height, CAMERA.width), np.float32))
    torque = command.kp[index] * (command.position[index] - state.joint_pos[index]) - command.kd[index] * speed
    assert torque == pytest.approx(expected_torque)
