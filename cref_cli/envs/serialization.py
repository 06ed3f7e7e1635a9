"""The keys under which checkpoints store an environment's state.

They are part of the checkpoint format. If one changed, a run would resume with new episodes instead of its own.
"""

SIMULATOR_PREFIX = "sim."
GENERATOR_KEY = "dice"
STEP_COUNT_KEY = "steps"
OBSERVATION_KEYS = {"proprio": "proprio", "critic_obs": "privileged", "base_lin_vel_b": "velocity"}
"""The key of each stored field of `Observation`. The depth image is rendered again."""
EPISODE_KEYS = {
    "terrain_ids": "episode.course",
    "time_s": "episode.time",
    "termination_reason": "episode.failure",
    "command": "episode.command",
    "sampled_command": "episode.drawn_command",
    "processor_state": "episode.interface_state",
    "velocity_error": "episode.velocity_error",
    "standing_time_s": "episode.stopped_s",
    "total_standing_time_s": "episode.total_stopped_s",
    "hazard_time_s": "episode.hazard_s",
    "command_end_time_s": "episode.command_until",
    "action_history": "episode.actions",
    "joint_pos_target": "episode.target",
    "observed_joint_state": "episode.measured",
    "pose_history": "episode.poses",
    "frame_pose": "episode.frame_pose",
    "foot_contact": "episode.contact",
    "air_time": "episode.air_time",
    "last_air_time": "episode.last_swing",
    "time_since_single_support_s": "episode.since_single_support",
    "support_height": "episode.support_height",
    "foot_vel_w": "episode.foot_velocity",
    "liftoff_pose": "episode.liftoff",
    "foothold_candidates": "episode.candidates",
    "last_progress_x": "episode.milestone",
    "stall_time_s": "episode.stalled_for",
    "action_delay_s": "episode.action_delay",
    "depth_latency_s": "episode.depth_latency",
    "camera_pose_error": "episode.camera_error",
    "freeze_end_time_s": "episode.frozen_until",
    "camera_loss_time_s": "episode.camera_lost_at",
    "depth_artifact": "episode.phantom",
    "imu_bias": "episode.imu_bias",
    "encoder_bias": "episode.encoder_bias",
    "noise_scale": "episode.noise_scale",
}
"""The key of each field of `EpisodeBuffers`."""
