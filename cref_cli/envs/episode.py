"""The per-episode state of each environment. N is the number of environments, and J the number of leg joints."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from cref_cli.envs.constants import PROCESSOR_STATE_SIZE
from cref_cli.robots.model import RobotModel


@dataclass
class EpisodeBuffers:
    """All state that persists between steps, outside the simulator. A reset zeroes it, then samples the events.

    Each field needs a stored name in `serialization.EPISODE_KEYS`.
    """

    terrain_ids: Tensor
    """(N,) int32 indices into the `TerrainBatch`."""
    time_s: Tensor
    """(N,) the time since the reset."""
    termination_reason: Tensor
    """(N,) int64: the first `TerminationReason` that occurred, or 0."""
    command: Tensor
    """(N, 3) the rewarded command: forward m/s, left m/s, yaw rad/s. It is rate-limited, and zero at a hazard."""
    sampled_command: Tensor
    """(N, 3) the command before steering and rate limiting."""
    processor_state: Tensor
    """(N, PROCESSOR_STATE_SIZE) the state of `PolicyProcessor.advance_state`."""
    velocity_error: Tensor
    """(N, 3) the velocity minus the command, averaged over about a stride."""
    standing_time_s: Tensor
    """(N,) the duration of the current zero command."""
    total_standing_time_s: Tensor
    """(N,) the total duration of zero commands in the episode."""
    hazard_time_s: Tensor
    """(N,) the time since the robot reached a hazard; 0 before."""
    command_end_time_s: Tensor
    """(N,) the episode time at which the command is resampled."""
    action_history: Tensor
    """(N, 3, J) the last three clipped actions, newest first."""
    joint_pos_target: Tensor
    """(N, J) the last joint targets (rad)."""
    observed_joint_state: Tensor
    """(N, 2, J) the noisy joint positions and velocities of the last observation."""
    pose_history: Tensor
    """(N, history_length, 7 + num_joints) `RobotData.pose`, newest first, for the camera's latency."""
    frame_pose: Tensor
    """(N, 7 + num_joints) the pose from which the latest depth frame was rendered."""
    foot_contact: Tensor
    """(N, 2) bool."""
    air_time: Tensor
    """(N, 2) the time since each foot left the ground (s)."""
    last_air_time: Tensor
    """(N, 2) the duration of each foot's last completed swing (s)."""
    time_since_single_support_s: Tensor
    """(N,) the time since exactly one foot was in contact."""
    support_height: Tensor
    """(N,) the mean world height of the soles that were last in contact (m)."""
    foot_vel_w: Tensor
    """(N, 2, 3) the mean velocity of each sole over the last control step (m/s)."""
    liftoff_pose: Tensor
    """(N, 2, 4) each sole's world position and yaw at its last liftoff. `foothold.frame` may move it at touchdown."""
    foothold_candidates: Tensor
    """(N, 2, window_count, 2) the x and z of each candidate in the liftoff frame (m)."""
    last_progress_x: Tensor
    """(N,) `RobotData.path_progress` when the stall timer was last reset by progress (m)."""
    stall_time_s: Tensor
    """(N,) the time without progress under a nonzero command."""
    action_delay_s: Tensor
    """(N,)."""
    depth_latency_s: Tensor
    """(N,)."""
    camera_pose_error: Tensor
    """(N, 6) a translation (m) and a rotation vector (rad), in the camera frame."""
    freeze_end_time_s: Tensor
    """(N,) the episode time until which no depth frame arrives."""
    camera_loss_time_s: Tensor
    """(N,) the episode time from which a freeze zeroes the command."""
    depth_artifact: Tensor
    """(N, 6) values from 0 to 1 for the artifact's presence, row, column, height, width and depth."""
    imu_bias: Tensor
    """(N, 6) of the gyro (rad/s) and the gravity vector."""
    encoder_bias: Tensor
    """(N, J) of the joint encoders (rad)."""
    noise_scale: Tensor
    """(N, 1) the factor on all sensor noise."""

    @classmethod
    def create_zeros(
        cls, num_envs: int, robot: RobotModel, history_length: int, window_count: int, device: torch.device
    ) -> "EpisodeBuffers":
        """Allocate the buffers for the training model `robot`, with the shapes that the fields document."""
        leg_joint_count, pose_size = len(robot.leg_joints), 7 + len(robot.joints)
        shapes = {
            "command": (3,),
            "sampled_command": (3,),
            "processor_state": (PROCESSOR_STATE_SIZE,),
            "velocity_error": (3,),
            "action_history": (3, leg_joint_count),
            "joint_pos_target": (leg_joint_count,),
            "observed_joint_state": (2, leg_joint_count),
            "pose_history": (history_length, pose_size),
            "frame_pose": (pose_size,),
            "foot_contact": (2,),
            "air_time": (2,),
            "last_air_time": (2,),
            "foot_vel_w": (2, 3),
            "liftoff_pose": (2, 4),
            "foothold_candidates": (2, window_count, 2),
            "camera_pose_error": (6,),
            "depth_artifact": (6,),
            "imu_bias": (6,),
            "encoder_bias": (leg_joint_count,),
            "noise_scale": (1,),
        }
        dtypes = {"terrain_ids": torch.int32, "termination_reason": torch.int64, "foot_contact": torch.bool}
        names = [field.name for field in fields(cls)]
        return cls(
            *(torch.zeros(num_envs, *shapes.get(name, ()), dtype=dtypes.get(name), device=device) for name in names)
        )
