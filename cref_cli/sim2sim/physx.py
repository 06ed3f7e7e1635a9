"""The simulated robot with PhysX dynamics. MuJoCo supplies only forward kinematics and the camera's rays."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from cref_cli.robots.model import RobotModel
from cref_cli.sim2sim.model import BOX_NAME_TEMPLATE, PHYSICS_DT
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.sim2sim.physx_scene import build_scene, sapien

_MAX_SPEED = 1e4
"""A generalized velocity beyond this means that the solver has diverged."""


class PhysxRobot(SimulatedRobot):
    """See `SimulatedRobot`. `data.qpos` and `data.qvel` mirror PhysX's state after every physics step."""

    def __init__(self, model: mujoco.MjModel, robot: RobotModel) -> None:
        super().__init__(model, robot)
        mujoco.mj_kinematics(model, self.data)
        self.scene = build_scene(model, self.data, self._base_id)
        joint_ids = np.array([model.joint(joint.name).id for joint in self.scene.articulation.active_joints])
        self._physx_qpos_indices, self._physx_qvel_indices = model.jnt_qposadr[joint_ids], model.jnt_dofadr[joint_ids]
        self._actuator_joint_indices = np.array(
            [joint_ids.tolist().index(joint) for joint in model.actuator_trnid[:, 0]]
        )
        self._joint_damping = model.dof_damping[self._physx_qvel_indices]
        self._max_torque = np.where(model.jnt_actfrclimited, model.jnt_actfrcrange[:, 1], np.inf)[joint_ids]
        self._static_geom_ids = {body: geom_id for geom_id, body in self.scene.static_bodies.items()}
        self._foot_links = [
            link for body_id, link in self.scene.links.items() if model.body_weldid[body_id] in self._foot_ids
        ]

    def reset_pose(
        self, joint_pos: np.ndarray, x: float = 0.0, y: float = 0.0, yaw: float = 0.0, sole_height: float = 0.0
    ) -> None:
        """See `SimulatedRobot.reset_pose`."""
        super().reset_pose(joint_pos, x, y, yaw, sole_height)
        self.scene.articulation.set_qpos(self.data.qpos[self._physx_qpos_indices])
        self.scene.articulation.root_pose = sapien.Pose(self.root_pose[:3], self.root_pose[3:])

    def step_simulation(self, duration_s: float) -> None:
        """See `SimulatedRobot.step_simulation`."""
        super().step_simulation(duration_s)
        articulation, root = self.scene.articulation, self.model.body(self._base_id)
        mujoco.mj_kinematics(self.model, self.data)
        rotation_matrix = self.data.xmat[root.id].reshape(3, 3)
        self.root_velocity[3:] = articulation.root_angular_velocity @ rotation_matrix
        # PhysX reports the velocity of the center of mass, and MuJoCo that of the link's origin.
        com_velocity_offset = rotation_matrix @ np.cross(self.root_velocity[3:], root.ipos)
        self.root_velocity[:3] = articulation.root_linear_velocity - com_velocity_offset

    def touches_box(self, box_index: int) -> bool:
        """See `SimulatedRobot.touches_box`."""
        box_id = self.model.geom(BOX_NAME_TEMPLATE.format(box_index)).id
        return any(geom_id == box_id and force.any() for geom_id, _, force in self._iterate_static_contacts())

    def has_diverged(self) -> bool:
        """Whether a position is not finite, or a velocity exceeds `_MAX_SPEED`."""
        return not (np.isfinite(self.data.qpos).all() and np.abs(self.data.qvel).max() < _MAX_SPEED)

    def _step_physics(self) -> None:
        """Apply the model's actuators, which are the PD servos and the speed-limit brakes, as explicit torques."""
        model, data, articulation = self.model, self.data, self.scene.articulation
        joint_indices, bias = self._actuator_joint_indices, model.actuator_biasprm
        joint_pos, joint_vel = data.qpos[self._physx_qpos_indices], data.qvel[self._physx_qvel_indices]
        force = model.actuator_gainprm[:, 0] * data.ctrl + bias[:, 0]
        force += bias[:, 1] * joint_pos[joint_indices] + bias[:, 2] * joint_vel[joint_indices]
        force = np.minimum(np.maximum(force, model.actuator_forcerange[:, 0]), model.actuator_forcerange[:, 1])
        torque = np.bincount(joint_indices, force, len(joint_pos))
        torque = np.minimum(np.maximum(torque, -self._max_torque), self._max_torque)
        data.qfrc_actuator[self._physx_qvel_indices] = torque
        articulation.set_qf(torque - self._joint_damping * joint_vel)
        self.scene.system.step()
        root_pose = articulation.root_pose
        self.root_pose[:3], self.root_pose[3:] = root_pose.p, root_pose.q
        data.qpos[self._physx_qpos_indices] = articulation.get_qpos()
        data.qvel[self._physx_qvel_indices] = articulation.get_qvel()
        data.time += PHYSICS_DT

    def _sum_upward_body_force(self) -> float:
        return sum(
            float(force[2]) for _, link, force in self._iterate_static_contacts() if link not in self._foot_links
        )

    def _iterate_static_contacts(self) -> Iterator[tuple[int, Any, np.ndarray]]:
        """Yield the static geom's id, the link, and the force on that link in the last physics step (N)."""
        for contact in self.scene.system.get_contacts():
            first, second = contact.bodies
            for static_body, link, sign in ((second, first, 1), (first, second, -1)):
                if static_body in self._static_geom_ids:
                    impulse = sum((point.impulse for point in contact.points), np.zeros(3))
                    yield self._static_geom_ids[static_body], link, sign * impulse / PHYSICS_DT
