"""Parameters and quantities that several groups of reward terms share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cref_cli.config.registry import RewardParameter

if TYPE_CHECKING:
    from torch import Tensor

    from cref_cli.envs.state import EnvState, RobotData

TARGET_HEIGHT = RewardParameter(0.62, "Target height of the base above the supporting soles (m).", gt=0)
TARGET_AIR_TIME = RewardParameter(0.34, "Target duration of a swing (s).", gt=0)
SOFT_VELOCITY_LIMIT = RewardParameter(0.8, "The penalty starts at this fraction of the velocity limit.", ge=0, le=1)
STUMBLE_FORCE_RATIO = RewardParameter(3.0, "Threshold on a foot's horizontal force over its vertical force.", gt=0)
STANDING_SCALE = RewardParameter(0.2, "Factor on the penalty at a zero command.", ge=0, le=1)
_MAX_FLAT_HEIGHT_RANGE = 0.03


def compute_squared_norm(vectors: Tensor) -> Tensor:
    """Return the sum of squares over the last dimension."""
    return vectors.square().sum(-1)


def compute_base_height_error(state: EnvState, target_height: Tensor) -> Tensor:
    """Return z_base - z_support - `target_height` (m), shape (N,)."""
    return state.robot_data.sim_state.base_pos_w[:, 2] - state.episode.support_height - target_height


def is_on_flat_ground(state: EnvState) -> Tensor:
    """Return `is_foot_scan_flat` of the state's robots."""
    return is_foot_scan_flat(state.robot_data)


def is_foot_scan_flat(robot_data: RobotData) -> Tensor:
    """Return True, shape (N,), where the terrain under and just ahead of both feet varies by less than 3 cm."""
    heights_w = robot_data.foot_height_scan + robot_data.foot_pos_w[..., 2:]
    min_height, max_height = heights_w.flatten(1).aminmax(dim=1)
    return max_height - min_height < _MAX_FLAT_HEIGHT_RANGE


def apply_standing_scale(state: EnvState, penalty: Tensor, standing_scale: Tensor) -> Tensor:
    """Scale a placement penalty, shape (N,), at a zero command.

    At full weight, a poor stance would make it cheaper to finish a flight of stairs than to obey a stop on it.
    """
    return (standing_scale * penalty).where(state.is_standing, penalty)
