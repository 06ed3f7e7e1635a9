"""Batched forward kinematics, so that every simulator and every delayed pose gets the same link frames."""

import numpy as np
import torch
import warp as wp
from scipy.spatial.transform import Rotation
from torch import Tensor

from cref_cli.robots.model import RobotModel
from cref_cli.sensors.kernel_launcher import KernelLauncher


@wp.kernel
def _compute_link_poses(
    pose: wp.array2d[float],
    link_pos_w: wp.array2d[wp.vec3],
    link_rot_w: wp.array2d[wp.mat33],
    parent_indices: wp.array[int],
    joint_offsets: wp.array[wp.vec3],
    joint_quats: wp.array[wp.quat],
    joint_axes: wp.array[wp.vec3],
) -> None:
    env_id = wp.tid()
    qpos = pose[env_id]
    link_pos_w[env_id, 0] = wp.vec3(qpos[0], qpos[1], qpos[2])
    link_rot_w[env_id, 0] = wp.quat_to_matrix(wp.normalize(wp.quat(qpos[4], qpos[5], qpos[6], qpos[3])))
    for joint in range(parent_indices.shape[0]):
        parent_rot_w = link_rot_w[env_id, parent_indices[joint]]
        local_quat = joint_quats[joint] * wp.quat_from_axis_angle(joint_axes[joint], qpos[7 + joint])
        link_pos_w[env_id, joint + 1] = link_pos_w[env_id, parent_indices[joint]] + parent_rot_w * joint_offsets[joint]
        link_rot_w[env_id, joint + 1] = parent_rot_w * wp.quat_to_matrix(local_quat)


class Kinematics:
    """Computes the world frame of every link of `robot`."""

    def __init__(self, robot: RobotModel, launcher: KernelLauncher) -> None:
        self._launcher, self._link_count = launcher, len(robot.links)
        links = robot.links[1:]
        parent_indices = [robot.get_link_index(str(link.parent)) for link in links]
        geometry = (
            [link.position for link in links],
            [Rotation.from_matrix(link.rotation_matrix).as_quat() for link in links],
            [joint.direction for joint in robot.joints],
        )
        self._shared_arguments = [
            torch.tensor(parent_indices, dtype=torch.int32, device=launcher.device),
            *(torch.as_tensor(np.array(values, np.float32), device=launcher.device) for values in geometry),
        ]

    def compute_link_poses(self, pose: Tensor) -> tuple[Tensor, Tensor]:
        """Compute forward kinematics.

        Args:
            pose: Shape (num_envs, 7 + num_joints): the base position (m), its quaternion (w first), joint angles (rad).

        Returns:
            World positions, shape (num_envs, num_links, 3), and rotation matrices, shape (num_envs, num_links, 3, 3).
        """
        link_pos_w = pose.new_empty(len(pose), self._link_count, 3)
        link_rot_w = pose.new_empty(len(pose), self._link_count, 3, 3)
        self._launcher.launch_kernel(_compute_link_poses, None, [pose, link_pos_w, link_rot_w], self._shared_arguments)
        return link_pos_w, link_rot_w
