"""The conditions under which an episode fails, shared by training, `cref eval` and `cref mujoco-check`.

The functions accept floats, numpy arrays or torch tensors, and this module imports neither library.
"""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Protocol

STOPPED_SHORT = "stopped_short"
"""The serialized cause of an evaluation episode that ends before its goal without a fall."""


class TerminationReason(IntEnum):
    """Why an episode failed. If several conditions hold in one step, the highest value is recorded.

    Checkpoints store the values, so they must not change.
    """

    NONE = 0
    STALLED = 1
    LEFT_COURSE = 2
    BODY_CONTACT = 3
    FELL = 4
    FELL_IN = 5
    DIVERGED = 6

    @property
    def serialized_name(self) -> str:
        """The spelling in metrics and JSON output."""
        return _SERIALIZED_NAMES[self]


_SERIALIZED_NAMES = {
    TerminationReason.NONE: "none",
    TerminationReason.STALLED: "stalled",
    TerminationReason.LEFT_COURSE: "left_course",
    TerminationReason.BODY_CONTACT: "body_contact",
    TerminationReason.FELL: "fell",
    TerminationReason.FELL_IN: "fell_in",
    TerminationReason.DIVERGED: "diverged",
}


class FailureLimits(Protocol):
    """The keys of a profile's `[termination]` section that the failure conditions read."""

    @property
    def max_tilt(self) -> float: ...

    @property
    def max_body_contact_weight_fraction(self) -> float: ...

    @property
    def max_foot_drop(self) -> float: ...


def check_failure_conditions(
    limits: FailureLimits,
    *,
    lateral_path_error: Any,
    half_width: Any,
    body_contact_force: Any,
    robot_weight: float,
    projected_gravity_z: Any,
    min_foot_height: Any,
    ground_height: Any,
    diverged: Any,
) -> dict[TerminationReason, Any]:
    """Evaluate each failure condition that depends only on the current state.

    Each argument except `limits` and `robot_weight` is a scalar for one robot, or has shape (num_envs,).

    Args:
        limits: The profile's `termination` section.
        lateral_path_error: The base's signed distance from the path (m).
        half_width: Half of the terrain's width (m).
        body_contact_force: The terrain's upward force on all links except the feet, in the unit of `robot_weight`.
        robot_weight: The robot's weight.
        projected_gravity_z: The z component of the unit gravity vector in the base frame; -1 when upright.
        min_foot_height: The world height of the lower sole (m).
        ground_height: The terrain's ground height (m).
        diverged: Whether the simulator's state is invalid.

    Returns:
        Whether each condition holds, for the reasons from `LEFT_COURSE` to `DIVERGED` in ascending order.
    """
    return {
        TerminationReason.LEFT_COURSE: abs(lateral_path_error) > half_width,
        TerminationReason.BODY_CONTACT: body_contact_force > limits.max_body_contact_weight_fraction * robot_weight,
        TerminationReason.FELL: projected_gravity_z > -math.cos(limits.max_tilt),
        TerminationReason.FELL_IN: min_foot_height < ground_height - limits.max_foot_drop,
        TerminationReason.DIVERGED: diverged,
    }


def find_termination_reason(conditions: Mapping[TerminationReason, Any]) -> TerminationReason:
    """Return the highest reason that holds in one robot's `conditions`, or `NONE`."""
    return max((reason for reason, holds in conditions.items() if holds), default=TerminationReason.NONE)
