"""Reward terms for following the velocity command and the path."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter, register_reward
from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.rewards.common import STANDING_SCALE, apply_standing_scale, compute_squared_norm, is_on_flat_ground

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState

_STAIR_SPEED = 0.7
"""The speed at one tread per step (m/s)."""
_MIN_OBSTACLE_SPEED = 0.5
_MIN_RATIO_COMMAND = 0.2
"""The command ratio is 1 for a command with a smaller norm, where it would be ill-conditioned."""
_YAW_RADIUS = 0.5
"""Converts a yaw rate to a speed (m)."""
_STOP_RAMP_TIME_S = 0.8
_LIFTED_FOOT_SPEED = 0.4
"""At a zero command, a foot in the air counts as this speed (m/s)."""


def update_velocity_error(state: EnvState) -> None:
    """Advance `episode.velocity_error`, an exponential moving average that cancels the oscillation within a stride.

    An obstacle constrains the speed. There, any forward speed between the command and 0.5 to 0.7 m/s has no error.
    """
    episode, velocity = state.episode, state.robot_data.command_frame_velocity
    error, command_x = velocity - episode.command, episode.command[:, 0]
    allowed_speed = velocity[:, 0].clamp(command_x.clamp(max=_MIN_OBSTACLE_SPEED), command_x.clamp(min=_STAIR_SPEED))
    error[:, 0] = error[:, 0].where(is_on_flat_ground(state) | (command_x <= 0), velocity[:, 0] - allowed_speed)
    time_constant_s = state.reward_parameters["velocity_error_time_constant_s"]
    episode.velocity_error = episode.velocity_error.lerp(error, CONTROL_DT / time_constant_s)


def _compute_command_ratio(velocity: Tensor, command: Tensor, max_ratio: float = 1.0) -> Tensor:
    """Return (v . u) / |u|^2 over the last dimension, clamped from -1 to `max_ratio`."""
    squared_norm = compute_squared_norm(command)
    ratio = ((velocity * command).sum(-1) / squared_norm.clamp(min=1e-6)).clamp(-1, max_ratio)
    return ratio.masked_fill(squared_norm < _MIN_RATIO_COMMAND**2, 1.0)


def _compute_overshoot(velocity: Tensor, command: Tensor) -> Tensor:
    return (_compute_command_ratio(velocity, command, max_ratio=2.0) - 1).relu()


@register_reward("lin_vel_command_ratio")
def compute_lin_vel_command_ratio(state: EnvState) -> Tensor:
    """The achieved fraction of the commanded velocity. Unlike the exponential, it is 0 for standing still."""
    return _compute_command_ratio(state.robot_data.base_lin_vel_yaw_frame, state.episode.command[:, :2])


@register_reward("per_axis_command_ratio")
def compute_per_axis_command_ratio(state: EnvState) -> Tensor:
    """On open terrain, the sum of the achieved fractions of the forward, lateral and yaw commands."""
    ratios = _compute_command_ratio(
        state.robot_data.command_frame_velocity[..., None], state.episode.command[..., None]
    )
    return ratios.sum(1) * state.is_open_terrain


@register_reward("ang_vel_z_command_ratio")
def compute_ang_vel_z_command_ratio(state: EnvState) -> Tensor:
    """On open terrain, the achieved fraction of the yaw command. Without it, standing earns more than turning."""
    ang_vel_z = state.robot_data.sim_state.base_ang_vel_b[:, 2:]
    return _compute_command_ratio(ang_vel_z, state.episode.command[:, 2:]) * state.is_open_terrain


@register_reward("lin_vel_xy_error_l1")
def compute_lin_vel_xy_error_l1(state: EnvState) -> Tensor:
    """|v_xy - v_cmd|_1 on open terrain or at a zero command. Obstacles may need another speed."""
    error = state.robot_data.base_lin_vel_yaw_frame - state.episode.command[:, :2]
    return error.abs().sum(1) * (state.is_open_terrain | state.is_standing)


@register_reward("flat_segment_speed_error_l1")
def compute_flat_segment_speed_error_l1(state: EnvState) -> Tensor:
    """|v_x - v_cmd| on the flat segments of a path, which `lin_vel_xy_error_l1` excludes."""
    error = (state.robot_data.base_lin_vel_yaw_frame[:, 0] - state.episode.command[:, 0]).abs()
    return error * (is_on_flat_ground(state) & ~state.is_open_terrain & ~state.is_standing)


@register_reward("command_overshoot")
def compute_command_overshoot(state: EnvState) -> Tensor:
    """Relative excess over the command, up to 1: in speed on flat ground below 0.7 m/s, plus in yaw on open terrain.

    The ratio terms penalize only a deficit. Speed oscillates within a stride, so by themselves they raise its mean.
    """
    robot_data, command = state.robot_data, state.episode.command
    speed_mask = is_on_flat_ground(state) & (command[:, 0] < _STAIR_SPEED)
    speed_overshoot = _compute_overshoot(robot_data.base_lin_vel_yaw_frame, command[:, :2]) * speed_mask
    yaw_overshoot = _compute_overshoot(robot_data.sim_state.base_ang_vel_b[:, 2:], command[:, 2:])
    return speed_overshoot + yaw_overshoot * state.is_open_terrain


@register_reward("forward_speed_excess")
def compute_forward_speed_excess(state: EnvState) -> Tensor:
    """[v_x - max(v_cmd, 0.7 m/s)]+, where 0.7 m/s is one tread per step."""
    return (state.robot_data.base_lin_vel_yaw_frame[:, 0] - state.episode.command[:, 0].clamp(min=_STAIR_SPEED)).relu()


@register_reward("mean_velocity_error_l1")
def compute_mean_velocity_error_l1(state: EnvState) -> Tensor:
    """|e_x| + |e_y| + 0.5 |e_yaw|, where e is the velocity minus the command, averaged over about a stride."""
    error_x, error_y, error_yaw = state.episode.velocity_error.abs().unbind(1)
    return error_x + error_y + _YAW_RADIUS * error_yaw


@register_reward("zero_command_motion")
def compute_zero_command_motion(state: EnvState) -> Tensor:
    """At a zero command, |v_xy| + 0.5 |omega_z| + 0.4 for each foot in the air. It ramps up over 0.8 s."""
    robot_data, episode = state.robot_data, state.episode
    yaw_speed = _YAW_RADIUS * robot_data.sim_state.base_ang_vel_b[:, 2].abs()
    speed = robot_data.base_lin_vel_yaw_frame.norm(dim=1) + yaw_speed
    ramp = (episode.standing_time_s / _STOP_RAMP_TIME_S).clamp(max=1)
    return (speed + _LIFTED_FOOT_SPEED * (~episode.foot_contact).sum(1)) * ramp


@register_reward(
    "hazard_proximity", margin=RewardParameter(0.6, "The smallest unpenalized distance to a hazard (m).", gt=0)
)
def compute_hazard_proximity(state: EnvState, *, margin: Tensor) -> Tensor:
    """[margin - d]+, where d is the distance to a wall or a drop. A cost on speed alone permits a slow approach."""
    return (margin - state.hazard_distance).relu()


@register_reward("heading_command_l1")
def compute_heading_command_l1(state: EnvState) -> Tensor:
    """The magnitude of the yaw command that keeps the robot on its path (rad/s)."""
    return state.episode.command[:, 2].abs() * ~state.is_open_terrain


@register_reward("lateral_path_error_l1", standing_scale=STANDING_SCALE)
def compute_lateral_path_error_l1(state: EnvState, *, standing_scale: Tensor) -> Tensor:
    """The lateral distance from the path (m). The actor observes it only through the yaw command."""
    return apply_standing_scale(state, state.robot_data.lateral_path_error.abs(), standing_scale)
