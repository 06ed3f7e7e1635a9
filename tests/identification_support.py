"""Simulates the excitation of a suspended robot with planted actuator parameters, and writes its deployment log."""

from dataclasses import dataclass, field

import mujoco
import numpy as np
from deployment_support import TINY_ONNX_PATH, make_controller

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.control_loop import ControlStepRecord
from cref_cli.deployment.excitation import EXCITATION_DURATION_S, compute_excitation_offset
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.log import LogWriter
from cref_cli.deployment.robot import JOINT_GROUPS
from cref_cli.sim2sim.gantry import Gantry
from cref_cli.sim2sim.model import GANTRY_NAME, PHYSICS_DT, build_model
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terrains.builder import build_flat_terrain

LEG_JOINT_NAMES = JOINT_GROUPS["leg"]
ROPE_LENGTH = 1.0
"""From the pelvis to the pivot (m)."""


@dataclass
class PlantedParameters:
    action_delay_s: float = 0.009
    motor_strength: float = 0.88
    joint_friction: np.ndarray = field(default_factory=lambda: np.tile([1.6, 1.2, 0.9, 1.4, 0.5, 0.35], 2))
    armature: np.ndarray = field(default_factory=lambda: np.tile([0.05, 0.045, 0.04, 0.055, 0.02, 0.012], 2))

    def get_values(self):
        """Return the values in the order of `IdentificationResult.estimates`."""
        return [self.action_delay_s, self.motor_strength, *self.joint_friction, *self.armature]


def write_excitation_log(
    path,
    planted,
    duration_s=EXCITATION_DURATION_S,
    suspension="weld",
    noise_scale=1.0,
    link_mass_scale=1.0,
    seed=0,
):
    """Write a log to `path`. `suspension` is "weld" (the rehearsal's gantry), "rope" or "floor" (feet in contact).

    At a `noise_scale` of 1, the standard deviations are 0.1 mrad, 0.02 rad/s for joints and 0.005 rad/s for the gyro.
    """
    controller, rng = make_controller(), np.random.default_rng(seed)
    default_command, model = controller.default_pose_command, build_model(controller.robot, build_flat_terrain(10.0))
    for name, friction, armature in zip(LEG_JOINT_NAMES, planted.joint_friction, planted.armature, strict=True):
        model.joint(name).frictionloss, model.joint(name).armature = friction, armature
    body_ids = [model.body(link.name).id for link in controller.robot.links]
    model.body_mass[body_ids] *= link_mass_scale
    model.body_inertia[body_ids] *= np.reshape(link_mass_scale, (-1, 1))
    mujoco.mj_setConst(model, mujoco.MjData(model))
    robot = SimulatedRobot(model, controller.robot)
    gantry = Gantry(robot, default_command.position)
    if suspension == "rope":
        equality = model.equality(GANTRY_NAME)
        equality.type, equality.data[:6] = mujoco.mjtEq.mjEQ_CONNECT, [0, 0, ROPE_LENGTH] * 2
    motor_command = default_command._replace(
        kp=planted.motor_strength * default_command.kp, kd=planted.motor_strength * default_command.kd
    )
    robot.send_command(motor_command)
    for _ in range(50):
        gantry.update_winch(Mode.STAND if suspension == "floor" else Mode.RAMP, CONTROL_DT)
        robot.step_simulation(CONTROL_DT)
    delay_step_count, remainder_count = divmod(round(planted.action_delay_s / PHYSICS_DT), 20)
    targets = [default_command.position] * delay_step_count
    with path.open("wb") as file:
        log_writer = LogWriter(file, TINY_ONNX_PATH.read_bytes(), {"policy": "tiny", "robot": "sim"})
        for index in range(round(duration_s / CONTROL_DT)):
            state = robot.read_state()
            state = state._replace(
                joint_pos=rng.normal(state.joint_pos, 1e-4 * noise_scale),
                joint_vel=rng.normal(state.joint_vel, 0.02 * noise_scale),
                gyro=rng.normal(state.gyro, 0.005 * noise_scale),
            )
            targets.append(default_command.position + compute_excitation_offset(index * CONTROL_DT))
            log_writer.write_step(_make_record(index, state, default_command._replace(position=targets[-1])))
            robot.step_simulation(remainder_count * PHYSICS_DT)
            robot.send_command(motor_command._replace(position=targets[index]))
            robot.step_simulation(CONTROL_DT - remainder_count * PHYSICS_DT)
        log_writer.finish_log()
    return path


def _make_record(index, state, sent_command):
    return ControlStepRecord(
        step_index=index,
        timestamp_s=state.timestamp_s,
        mode=Mode.EXCITE,
        stop_reason="",
        rejection_reason="",
        exit_reason="",
        state=state,
        command=np.zeros(3),
        sent_command=sent_command,
        output=None,
        depth=None,
        depth_timestamp_s=state.timestamp_s,
        latency_s=0.001,
        deadline_miss_count=0,
    )
