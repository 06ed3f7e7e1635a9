"""The full robot in MuJoCo. Like the real motors, its servos apply their last command until they get another."""

from collections import deque

import mujoco
import numpy as np

from cref_cli.deployment.robot import (
    JointCommand,
    RobotState,
    compute_projected_gravity,
    compute_yaw,
    get_joint_layout,
)
from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.mesh_terrain import find_mesh_geom_id, step_without_flex_update
from cref_cli.sim2sim.model import BOX_NAME_TEMPLATE, PHYSICS_DT, get_body_id

_HISTORY_STEP_COUNT = 600


class SimulatedRobot:
    """One robot in a model from `build_model`. Joint arrays are in the order of `layout.names`.

    Attributes:
        root_pose: A view of `data.qpos`: the base's world position (m), then its quaternion with w first.
        root_velocity: A view of `data.qvel`: linear in the world frame (m/s), then angular in the base frame (rad/s).
        peak_torque: The largest PD demand of each servo, before any motor limit (N*m).
        load_trace: If a list, `step_simulation` appends the PD demand over the torque limit and the joint speed over
            the speed limit, both absolute, shape (num_physics_steps, 2, num_joints).
    """

    def __init__(self, model: mujoco.MjModel, robot: RobotModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.layout = layout = get_joint_layout(robot)
        joint_ids = [model.joint(name).id for name in layout.names]
        self._qpos_indices, self._qvel_indices = model.jnt_qposadr[joint_ids], model.jnt_dofadr[joint_ids]
        self._servo_ids = np.array([model.actuator(name).id for name in layout.names])
        self._base_id, self._torso_id, *self._foot_ids = (
            get_body_id(model, robot, name) for name in (robot.base_link, robot.torso_link, *robot.foot_links)
        )
        # 0 for every static geom. The last entry is for a terrain mesh, whose geom id in a contact is -1.
        self._geom_weld_ids = np.pad(model.body_weldid[model.geom_bodyid], (0, 1))
        self._step_model = mujoco.mj_step if find_mesh_geom_id(model) is None else step_without_flex_update
        self._weight = model.body_subtreemass[self._base_id] * -model.opt.gravity[2]
        self._sole_centers = np.array([foot.sole_center for _, foot in robot.feet])
        root_joint = model.joint(model.body_jntadr[self._base_id])
        self.root_pose = self.data.qpos[root_joint.qposadr[0] :][:7]
        self.root_velocity = self.data.qvel[root_joint.dofadr[0] :][:6]
        self.peak_torque = np.zeros(len(layout.names))
        self.load_trace: list[np.ndarray] | None = None
        speed_limits = [robot.joints[robot.get_joint_index(name)].speed_limit for name in layout.names]
        self._load_limits = np.array([model.actuator_forcerange[self._servo_ids, 1], speed_limits])
        self._qpos_history: deque[np.ndarray] = deque(maxlen=_HISTORY_STEP_COUNT)
        self._gain_scales: np.ndarray | None = None
        self.send_command(layout.damping_command)

    def reset_pose(
        self, joint_pos: np.ndarray, x: float = 0.0, y: float = 0.0, yaw: float = 0.0, sole_height: float = 0.0
    ) -> None:
        """Set the base upright at world `x`, `y` (m) and `yaw` (rad), with the lower sole at z = `sole_height`."""
        self.data.qpos[self._qpos_indices] = joint_pos
        self.root_pose[:] = x, y, 0.0, np.cos(yaw / 2), 0.0, 0.0, np.sin(yaw / 2)
        mujoco.mj_kinematics(self.model, self.data)
        self.root_pose[2] = sole_height - self.get_min_sole_height()
        mujoco.mj_forward(self.model, self.data)
        self._qpos_history.clear()
        self._qpos_history.append(self.data.qpos.copy())

    def perturb_dynamics(
        self, added_torso_mass: float, torso_com_offset: np.ndarray, friction: float, gain_scales: np.ndarray
    ) -> None:
        """Change the MuJoCo model, before the first step.

        Args:
            added_torso_mass: In kg.
            torso_com_offset: Shape (3,), in m.
            friction: The sliding friction of every contact.
            gain_scales: The factors on each servo's kp and kd, shape (2, num_joints), from the next `send_command`.
        """
        model, self._gain_scales = self.model, gain_scales
        model.body_mass[self._torso_id] += added_torso_mass
        model.body_ipos[self._torso_id] += torso_com_offset
        model.geom_friction[:, 0] = model.flex_friction[:, 0] = friction
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self._weight += added_torso_mass * -model.opt.gravity[2]

    def get_time_s(self) -> float:
        """Return the simulated time."""
        return self.data.time

    def send_command(self, command: JointCommand) -> None:
        """Set every servo's target and gains."""
        if self._gain_scales is not None:
            command = command._replace(kp=command.kp * self._gain_scales[0], kd=command.kd * self._gain_scales[1])
        self._command, servo_ids = command, self._servo_ids
        self.data.ctrl[servo_ids] = command.position
        self.model.actuator_gainprm[servo_ids, 0] = command.kp
        self.model.actuator_biasprm[servo_ids, 1] = -command.kp
        self.model.actuator_biasprm[servo_ids, 2] = -command.kd

    def read_state(self) -> RobotState:
        """Return the sensor readings, without noise. The torque is the motors' in the last physics step."""
        data, gravity = self.data, compute_projected_gravity(*self.root_pose[3:])
        joint_pos, joint_vel = data.qpos[self._qpos_indices], data.qvel[self._qvel_indices]
        gyro, joint_torque = self.root_velocity[3:].copy(), data.qfrc_actuator[self._qvel_indices]
        return RobotState(data.time, gyro, gravity, joint_pos, joint_vel, joint_torque=joint_torque, yaw=self.get_yaw())

    def step_simulation(self, duration_s: float) -> None:
        """Run the whole number of physics steps that is nearest to `duration_s`."""
        model, command = self.model, self._command
        qpos, qvel, step_count = self.data.qpos, self.data.qvel, round(duration_s / PHYSICS_DT)
        positions, velocities = np.empty((step_count + 1, model.nq)), np.empty((step_count + 1, model.nv))
        positions[0], velocities[0] = qpos, qvel
        for step in range(1, step_count + 1):
            self._step_physics()
            positions[step], velocities[step] = qpos, qvel
        self._qpos_history.extend(positions[1:])
        torque_demand = command.kp * (command.position - positions[:-1, self._qpos_indices])
        torque_demand -= command.kd * velocities[:-1, self._qvel_indices]
        self.peak_torque = np.maximum(self.peak_torque, np.abs(torque_demand).max(0, initial=0.0))
        if self.load_trace is not None:
            loads = np.stack([torque_demand, velocities[1:, self._qvel_indices]], 1)
            self.load_trace.append(np.abs(loads) / self._load_limits)

    def get_past_qpos(self, age_s: float) -> np.ndarray:
        """Return MuJoCo's `qpos` of `age_s` ago, or the oldest in the history."""
        return self._qpos_history[max(len(self._qpos_history) - 1 - round(age_s / PHYSICS_DT), 0)]

    def get_yaw(self) -> float:
        """Return the base's heading (rad)."""
        return compute_yaw(*self.root_pose[3:])

    def get_min_sole_height(self) -> float:
        """Return the world z of the center of the lower sole (m)."""
        sole_offsets = (self.data.xmat[self._foot_ids, 6:] @ self._sole_centers.T).diagonal()
        return float((self.data.xpos[self._foot_ids, 2] + sole_offsets).min())

    def get_support_positions(self) -> np.ndarray:
        """Return the world positions of the base and of both feet (m), shape (3, 3)."""
        return np.vstack([self.root_pose[:3], self.data.xpos[self._foot_ids]])

    def get_posture_rotations(self) -> np.ndarray:
        """Return the rotation matrices of the base, the torso and both feet, shape (4, 3, 3)."""
        return self.data.xmat[[self._base_id, self._torso_id, *self._foot_ids]].reshape(4, 3, 3)

    def touches_box(self, box_index: int) -> bool:
        """Whether any part of the robot is in contact with `terrain.boxes[box_index]`."""
        return bool((self.data.contact.geom == self.model.geom(BOX_NAME_TEMPLATE.format(box_index)).id).any())

    def compute_body_contact_fraction(self) -> float:
        """Return the fraction of the robot's weight that the terrain supports through links other than the feet."""
        return self._sum_upward_body_force() / self._weight

    def has_diverged(self) -> bool:
        """Whether MuJoCo has detected an invalid acceleration, after which it resets the state."""
        return self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number > 0

    def _step_physics(self) -> None:
        self._step_model(self.model, self.data)

    def _sum_upward_body_force(self) -> float:
        contacts, wrench, upward_force = self.data.contact, np.zeros(6), 0.0
        for index, (first_id, second_id) in enumerate(self._geom_weld_ids[contacts.geom].tolist()):
            if 0 in (first_id, second_id) and first_id + second_id not in self._foot_ids:
                mujoco.mj_contactForce(self.model, self.data, index, wrench)
                upward_force += wrench[:3] @ contacts.frame[index, 2::3] * (1 if first_id == 0 else -1)
        return upward_force
