"""The profile's keys for domain randomization and sensor noise."""

from pydantic import model_validator

from cref_cli.config.schedules import (
    ConfigSection,
    NonNegative,
    NonNegativeRange,
    NonNegativeSchedule,
    PositiveRange,
    PositiveSchedule,
    Range,
    UnitInterval,
    UnitIntervalRange,
    UnitIntervalSchedule,
)

MAX_ACTION_DELAY_S = 0.02
"""One control step."""
MAX_DEPTH_LATENCY_S = 0.5
MIN_ADDED_TORSO_MASS = -10


class RandomizationConfig(ConfigSection):
    """Dynamics are sampled once for each environment; delays, biases and the camera's pose at each episode."""

    added_torso_mass_range: Range
    """Added to the torso (kg)."""
    max_torso_com_offset: NonNegative
    """Of the torso's center of mass along each axis (m)."""
    link_mass_scale_range: PositiveRange
    """Factor on each link's mass and inertia."""
    inertia_correction_range: UnitIntervalRange
    """0 is the vendor's inertia; 1 removes the parallel-axis term that it seems to include by mistake."""
    friction_range: PositiveRange
    """Friction coefficient between the robot and the terrain."""
    heel_toe_contact_fraction: UnitIntervalSchedule
    """Fraction of robots whose soles collide only at heel and toe, as in the vendor's model. Isaac Gym ignores it."""
    joint_friction_range: NonNegativeRange
    """Dry friction of a 120 N*m joint (N*m); smaller joints get less, down to the vendor's 0.3."""
    pd_gain_scale_range: PositiveRange
    """Factor on each kp and each kd."""
    motor_strength_scale_range: PositiveRange
    """Factor on each motor's torque limit."""
    armature_range: PositiveRange
    """Rotor inertia (kg*m^2). The lower bound is for the weakest motor, and grows with a motor's torque limit."""
    episode_scale: UnitIntervalSchedule
    """Factor on what is sampled at each episode: the delays' spread, the camera's pose error and the sensor biases."""
    noise_scale_range: NonNegativeRange
    """Factor on the [noise] section."""
    max_gravity_bias: NonNegative
    """Constant error in the gravity vector's x and y; 0.052 is 3 degrees."""
    max_gyro_bias: NonNegative
    """Constant error in each axis of the gyro (rad/s)."""
    max_encoder_bias: NonNegative
    """Constant error in each joint's encoder (rad)."""
    action_delay_range_s: NonNegativeRange
    """From the policy's output to the motors, at most 0.02."""
    depth_latency_range_s: NonNegativeRange
    """Age of a frame when it arrives, at most 0.5."""
    nominal_latency_probability: UnitInterval
    """Probability that an episode's depth latency is camera.latency_s, and not sampled from depth_latency_range_s."""
    frame_drop_rate: NonNegativeSchedule
    """Losses of one or two frames, per second."""
    camera_freeze_rate: NonNegativeSchedule
    """Camera freezes per second. Each lasts commands.stop_time_range_s and zeroes the command, as in cref run."""
    depth_artifact_probability: UnitIntervalSchedule
    """Probability that a standing robot sees a rectangle at a random depth, as from a person or a reflection."""
    max_camera_position_error: NonNegative
    """Along each axis (m)."""
    max_camera_rotation_error_deg: NonNegative
    """About each axis."""
    reset_position_offset: NonNegative
    """Largest distance from the start position at a reset, along each axis (m)."""
    reset_yaw_offset: NonNegative
    """Largest heading error at a reset (rad)."""
    reset_joint_pos_offset: NonNegative
    """Largest distance from the default joint positions at a reset (rad)."""
    max_push_velocity: NonNegativeSchedule
    """Change of horizontal velocity in a push, along each axis (m/s)."""
    flat_push_scale: NonNegativeSchedule
    """Factor on pushes on flat terrain, where a recovery step is always possible."""
    push_interval_s: PositiveSchedule
    """Mean time between pushes."""

    @model_validator(mode="after")
    def _check_limits(self) -> "RandomizationConfig":
        for key, limit in ("action_delay_range_s", MAX_ACTION_DELAY_S), ("depth_latency_range_s", MAX_DEPTH_LATENCY_S):
            if getattr(self, key)[1] > limit:
                raise ValueError(f"{key} = {list(getattr(self, key))} must be at most {limit}")
        if self.added_torso_mass_range[0] < MIN_ADDED_TORSO_MASS:
            raise ValueError(
                f"added_torso_mass_range = {list(self.added_torso_mass_range)} must be at least {MIN_ADDED_TORSO_MASS}"
            )
        return self


class NoiseConfig(ConfigSection):
    """Half-widths of the uniform noise on the actor's observations. Depth has none."""

    gyro: NonNegative
    """rad/s."""
    gravity: NonNegative
    """On the unit vector."""
    joint_pos: NonNegative
    """rad."""
    joint_vel: NonNegative
    """rad/s."""
