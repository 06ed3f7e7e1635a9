"""Inverse dynamics of the legs' links, without rotor inertia or friction."""

from collections.abc import Iterator
from copy import copy

import mujoco
import numpy as np

from cref_cli.deployment.robot import JOINT_GROUPS
from cref_cli.identification.intervals import MotionIntervals
from cref_cli.robots.links import LEFT_PREFIX, get_mirrored_name
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.robots.model import RobotModel

LEG_JOINT_NAMES = JOINT_GROUPS["leg"]


class LegDynamics:
    """The base and the legs of `robot`. Given the base's motion, no other link affects a leg joint's torque."""

    def __init__(self, robot: RobotModel) -> None:
        self._robot = robot.merge_fixed_joints(LEG_JOINT_NAMES)
        self.model = build_robot_spec(self._robot).compile()
        self._gravity_norm = float(np.linalg.norm(self.model.opt.gravity))
        self.model.opt.gravity[:] = self.model.dof_armature[:] = 0  # Gravity enters as an acceleration of the base.
        joint_ids = [self.model.joint(name).id for name in LEG_JOINT_NAMES]
        self._qpos_indices, self._dof_indices = self.model.jnt_qposadr[joint_ids], self.model.jnt_dofadr[joint_ids]

    def compute_link_torque(self, intervals: MotionIntervals, model: mujoco.MjModel) -> np.ndarray:
        """Compute the joint torques (N m) that move the links of `model`, if the base's origin does not accelerate."""
        data, interval_count = mujoco.MjData(model), len(intervals.duration_s)
        qpos, (qvel, qacc, torque) = np.tile(model.qpos0, (interval_count, 1)), np.zeros((3, interval_count, model.nv))
        qpos[:, self._qpos_indices] = intervals.joint_pos
        qvel[:, 3:6], qvel[:, self._dof_indices] = intervals.ang_vel, intervals.joint_vel
        qacc[:, :3], qacc[:, 3:6] = -self._gravity_norm * intervals.gravity, intervals.ang_acc
        qacc[:, self._dof_indices] = intervals.joint_acc
        for index in range(interval_count):
            data.qpos, data.qvel, data.qacc = qpos[index], qvel[index], qacc[index]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            mujoco.mj_rne(model, data, 1, torque[index])
        return torque[:, self._dof_indices]

    def compute_base_coupling(self, intervals: MotionIntervals) -> np.ndarray:
        """Compute the joint torque per linear acceleration of the base (kg m), shape (num_intervals, num_joints, 3)."""
        model, data, base_id = self.model, mujoco.MjData(self.model), self.model.body(self._robot.base_link).id
        jacobians = np.zeros((len(intervals.duration_s), 3, model.nv))
        for joint_pos, jacobian in zip(intervals.joint_pos, jacobians, strict=True):
            data.qpos[self._qpos_indices] = joint_pos
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSubtreeCom(model, data, jacobian, base_id)
        return model.body_subtreemass[base_id] * jacobians[:, :, self._dof_indices].transpose(0, 2, 1)

    def generate_perturbed_models(self, mass_error: float) -> Iterator[mujoco.MjModel]:
        """Yield one model for each independent error in the link data, or none if `mass_error` is 0.

        The errors are a fraction `mass_error` in the mass and inertia of each left and right pair of links, and the
        parallel-axis term that the vendor's inertias seem to include.
        """
        if not mass_error:
            return
        leg_links = self._robot.links[1:]
        for name in (link.name for link in leg_links if link.name.startswith(LEFT_PREFIX)):
            model, body_ids = copy(self.model), [self.model.body(each).id for each in (name, get_mirrored_name(name))]
            model.body_mass[body_ids] *= 1 + mass_error
            model.body_inertia[body_ids] *= 1 + mass_error
            yield model
        model = copy(self.model)
        for link in leg_links:
            model.body(link.name).inertia = link.compute_corrected_moments()
        yield model
