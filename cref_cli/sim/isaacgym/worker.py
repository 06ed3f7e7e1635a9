"""Runs Isaac Gym Preview 4 for `client.py`. This file is for Python 3.8, and needs only Isaac Gym, torch and numpy.

The client fills a directory with the robot, the terrain and the arrays that both processes map. Each byte on standard
input requests one control step (the first requests start-up), and gets a one-byte reply.
"""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

# Isaac Gym prints on standard output, so replies use a duplicate of it and everything else goes to the log.
REPLY_DESCRIPTOR = os.dup(1)
os.dup2(2, 1)

# isort: off
from isaacgym import gymapi, gymtorch  # noqa: E402  It refuses to load after torch.
import numpy as np  # noqa: E402
import torch  # noqa: E402

# isort: on

# PhysX averages the two surfaces' friction. With none on the terrain, the robot's is twice the target value.
_ROBOT_FRICTION_FACTOR = 2.0
# Dry joint friction is applied as a torque that saturates at this speed (rad/s).
_STICTION_SPEED = 0.5
# PhysX's buffers have legged_gym's sizes for up to this many environments, and grow in proportion above it.
_REFERENCE_NUM_ENVS = 4096


class Worker:
    """Owns the simulation. Joints and links are in the client's order everywhere but in Isaac Gym's own tensors."""

    def __init__(self, directory: Path) -> None:
        self.scene = scene = dict(np.load(directory / "scene.npz"))
        self.shared = {path.stem: torch.from_numpy(np.load(path, mmap_mode="r+")) for path in directory.glob("*.npy")}
        self.gym = gym = gymapi.acquire_gym()
        self.sim = sim = self._create_sim()
        self._add_terrain()
        asset = self._load_robot(directory)
        joint_names, link_names = gym.get_asset_dof_names(asset), gym.get_asset_rigid_body_names(asset)
        self.joint_indices = [joint_names.index(name) for name in scene["joints"]]
        self.link_indices = [link_names.index(name) for name in scene["links"]]
        self.foot_indices = [self.link_indices[index] for index in scene["foot_indices"]]
        num_envs = len(scene["friction"])
        for env_id in range(num_envs):
            self._add_robot(asset, env_id)
        gym.prepare_sim(sim)
        self.root = gymtorch.wrap_tensor(gym.acquire_actor_root_state_tensor(sim))
        self.dof = gymtorch.wrap_tensor(gym.acquire_dof_state_tensor(sim)).view(num_envs, -1, 2)
        self.force = gymtorch.wrap_tensor(gym.acquire_net_contact_force_tensor(sim)).view(num_envs, -1, 3)
        self.effort = torch.zeros_like(self.dof[..., 0]).contiguous()
        names = ("kp", "kd", "torque_limit", "joint_friction", "nominal", "speed_limit")
        self.motor = {name: self.root.new_tensor(scene[name]) for name in names}

    def step(self) -> None:
        gym, sim, shared = self.gym, self.sim, self.shared
        indices = self._apply_edits()  # noqa: F841  Isaac Gym keeps only pointers to these until it simulates.
        targets, force = shared["targets"].to(self.root.device), torch.zeros_like(self.force)
        dof_trace, foot_force_trace = [], []
        for target in targets.unbind(1):
            joint_pos, joint_vel = self.dof[:, self.joint_indices].unbind(-1)
            torque = self._compute_motor_torque(target, joint_pos, joint_vel)
            friction = self.motor["joint_friction"] * (joint_vel / _STICTION_SPEED).clamp(-1, 1)
            self.effort[:, self.joint_indices] = torque - friction
            gym.set_dof_actuation_force_tensor(sim, gymtorch.unwrap_tensor(self.effort))
            gym.simulate(sim)
            gym.fetch_results(sim, True)
            gym.refresh_dof_state_tensor(sim)
            gym.refresh_net_contact_force_tensor(sim)
            force += self.force  # On a mesh the force drops out for single steps, so it is averaged.
            dof_trace.append(self.dof[:, self.joint_indices])
            foot_force_trace.append(self.force[:, self.foot_indices])
        gym.refresh_actor_root_state_tensor(sim)
        shared["root"].copy_(self.root)
        shared["dof"].copy_(self.dof[:, self.joint_indices])
        shared["torque"].copy_(torque)
        shared["force"].copy_(force[:, self.link_indices] / targets.shape[1])
        shared["dof_trace"].copy_(torch.stack(dof_trace, 1))
        shared["foot_force_trace"].copy_(torch.stack(foot_force_trace, 1))

    def _compute_motor_torque(self, leg_targets: Any, joint_pos: Any, joint_vel: Any) -> Any:
        """Compute the saturated PD torque, minus a brake that cancels it as the joint nears its speed limit."""
        motor, fade_start = self.motor, float(self.scene["fade_start"])
        target = motor["nominal"].repeat(len(joint_pos), 1)
        target[:, : leg_targets.shape[1]] = leg_targets
        pd_torque = motor["kp"] * (target - joint_pos) - motor["kd"] * joint_vel
        torque_fraction = (pd_torque / motor["torque_limit"]).clamp(-1, 1)
        speed_fraction = joint_vel.abs() / motor["speed_limit"]
        brake_fraction = ((speed_fraction - fade_start) / (1 - fade_start)).clamp(0, 1) * joint_vel.sign()
        return (torque_fraction - brake_fraction).clamp(-1, 1) * motor["torque_limit"]

    def _apply_edits(self) -> list[Any]:
        """Commit all the pushes and resets since the last step, with one call of each setter."""
        shared, device = self.shared, self.root.device
        root_env_ids, dof_env_ids = (
            column.nonzero()[:, 0].to(device, torch.int32) for column in shared["edited"].unbind(1)
        )
        if len(root_env_ids):
            self.root.copy_(shared["root"])
            tensors = gymtorch.unwrap_tensor(self.root), gymtorch.unwrap_tensor(root_env_ids)
            self.gym.set_actor_root_state_tensor_indexed(self.sim, tensors[0], tensors[1], len(root_env_ids))
        if len(dof_env_ids):
            self.dof[:, self.joint_indices] = shared["dof"].to(device)
            tensors = gymtorch.unwrap_tensor(self.dof), gymtorch.unwrap_tensor(dof_env_ids)
            self.gym.set_dof_state_tensor_indexed(self.sim, tensors[0], tensors[1], len(dof_env_ids))
        shared["edited"].zero_()
        return [root_env_ids, dof_env_ids]

    def _create_sim(self) -> Any:
        parameters = gymapi.SimParams()
        parameters.dt, parameters.substeps = float(self.scene["dt"]), 1
        parameters.up_axis, parameters.gravity = gymapi.UP_AXIS_Z, gymapi.Vec3(0.0, 0.0, -9.81)
        physx = parameters.physx
        parameters.use_gpu_pipeline = physx.use_gpu = torch.cuda.is_available()
        physx.solver_type, physx.num_position_iterations, physx.num_velocity_iterations = 1, 4, 0
        physx.contact_offset, physx.rest_offset = 0.01, 0.0
        physx.bounce_threshold_velocity, physx.max_depenetration_velocity = 0.5, 1.0
        buffer_scale = max(len(self.scene["friction"]) / _REFERENCE_NUM_ENVS, 1.0)
        physx.max_gpu_contact_pairs = int(2**23 * buffer_scale)
        physx.default_buffer_size_multiplier = 5.0 * buffer_scale
        physx.contact_collection = gymapi.ContactCollection.CC_ALL_SUBSTEPS
        sim = self.gym.create_sim(int(self.scene["gpu_index"]), -1, gymapi.SIM_PHYSX, parameters)
        if sim is None:
            sys.exit("Isaac Gym could not create a simulation")
        return sim

    def _add_terrain(self) -> None:
        vertices, triangles = self.scene["vertices"], self.scene["triangles"]
        mesh = gymapi.TriangleMeshParams()
        mesh.nb_vertices, mesh.nb_triangles = len(vertices), len(triangles)
        mesh.static_friction = mesh.dynamic_friction = mesh.restitution = 0.0
        self.gym.add_triangle_mesh(self.sim, vertices.flatten(), triangles.flatten(), mesh)

    def _load_robot(self, directory: Path) -> Any:
        options = gymapi.AssetOptions()
        options.replace_cylinder_with_capsule = options.use_physx_armature = True
        options.default_dof_drive_mode = int(gymapi.DOF_MODE_EFFORT)
        options.armature = 0.0  # `_add_robot` sets it for each joint of each robot.
        options.linear_damping = options.angular_damping = 0.0
        options.max_linear_velocity = options.max_angular_velocity = 1000.0
        return self.gym.load_asset(self.sim, str(directory), "robot.urdf", options)

    def _add_robot(self, asset: Any, env_id: int) -> None:
        gym, scene = self.gym, self.scene
        shapes = gym.get_asset_rigid_shape_properties(asset)
        for shape in shapes:
            shape.friction = _ROBOT_FRICTION_FACTOR * float(scene["friction"][env_id])
        gym.set_asset_rigid_shape_properties(asset, shapes)
        # Zero bounds put every environment in the same coordinates. Each actor has its own collision group.
        # Actors start apart, to limit the number of broad-phase pairs.
        env = gym.create_env(self.sim, gymapi.Vec3(0.0, 0.0, 0.0), gymapi.Vec3(0.0, 0.0, 0.0), 1)
        start = gymapi.Transform()
        start.p = gymapi.Vec3(2.0 * (env_id % 64), 2.0 * (env_id // 64), 10.0)
        actor = gym.create_actor(env, asset, start, "robot", env_id, 0, 0)
        shapes = gym.get_actor_rigid_shape_properties(env, actor)
        shape_ranges = gym.get_asset_rigid_body_shape_indices(asset)
        for collision_filter, link_index in zip(scene["collision_filters"], self.link_indices):
            shape_range = shape_ranges[link_index]
            for shape in shapes[shape_range.start : shape_range.start + shape_range.count]:
                shape.filter = int(collision_filter)
        gym.set_actor_rigid_shape_properties(env, actor, shapes)
        dofs = gym.get_actor_dof_properties(env, actor)
        dofs["driveMode"] = int(gymapi.DOF_MODE_EFFORT)
        dofs["armature"][self.joint_indices] = scene["armature"][env_id]
        dofs["stiffness"] = dofs["damping"] = dofs["friction"] = 0.0
        dofs["effort"][self.joint_indices] = (scene["torque_limit"] + scene["joint_friction"])[env_id]
        gym.set_actor_dof_properties(env, actor, dofs)
        bodies = gym.get_actor_rigid_body_properties(env, actor)
        for client_index, gym_index in enumerate(self.link_indices):
            body = bodies[gym_index]
            body.mass = float(scene["mass"][env_id, client_index])
            body.com = gymapi.Vec3(*scene["com"][env_id, client_index].tolist())
            body.inertia.x, body.inertia.y, body.inertia.z = (
                gymapi.Vec3(*row) for row in scene["inertia"][env_id, client_index].tolist()
            )
        gym.set_actor_rigid_body_properties(env, actor, bodies, False)


def main() -> None:
    worker = Worker(Path(sys.argv[1]))
    libc = ctypes.CDLL(None)
    os.read(0, 1)
    os.write(REPLY_DESCRIPTOR, b".")
    while os.read(0, 1):
        worker.step()
        libc.fflush(None)  # C buffers PhysX's overflow messages, because its standard output is a file.
        os.write(REPLY_DESCRIPTOR, b".")


if __name__ == "__main__":
    main()
