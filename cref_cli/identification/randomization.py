"""Converts estimates to a profile's randomization ranges. It inverts the sampling in `envs/randomization.py`."""

import math
from collections.abc import Sequence

import numpy as np

from cref_cli.config.documents import FORMAT_VERSION, format_assignment
from cref_cli.config.randomization import MAX_ACTION_DELAY_S, RandomizationConfig
from cref_cli.identification.estimates import Estimate
from cref_cli.robots.model import RobotModel

Range = tuple[float, float]
ARMATURE_MARGIN = 0.25
"""The armature range includes this fraction on each side of every determined value."""
_MIN_POSITIVE_VALUE = 1e-4


def center_ranges(estimates: Sequence[Estimate], base: RandomizationConfig, robot: RobotModel) -> dict[str, Range]:
    """Return the new range for each key of `base` whose parameter is determined in `estimates`."""
    torque_limits = {joint.name: joint.torque_limit for joint in robot.build_training_model().joints}
    min_limit, max_limit = min(torque_limits.values()), max(torque_limits.values())

    def select_values(parameter: str) -> tuple[np.ndarray, np.ndarray]:
        """Return rows of (lower, value, upper), and a column of each one's torque limit."""
        rows = [
            (each.interval[0], each.value, each.interval[1], torque_limits.get(each.joint or "", math.nan))
            for each in estimates
            if each.parameter == parameter and each.value is not None and each.interval
        ]
        table = np.reshape(rows, (-1, 4))
        return table[:, :3], table[:, 3:]

    ranges = {}
    if (delay_s := select_values("action_delay")[0]).size:
        ranges["action_delay_range_s"] = _center_range(delay_s, base.action_delay_range_s, 0, MAX_ACTION_DELAY_S)
    if (strength := select_values("motor_strength")[0]).size:
        for key in ("pd_gain_scale_range", "motor_strength_scale_range"):
            ranges[key] = _center_range(strength, getattr(base, key), _MIN_POSITIVE_VALUE)
    friction, limits = select_values("joint_friction")
    if friction.size:  # The range is for the strongest motor. A weaker one gets less of the excess over the nominal.
        friction = friction + np.maximum(friction - robot.joint_friction, 0) * (max_limit / limits - 1)
        ranges["joint_friction_range"] = _center_range(friction, base.joint_friction_range, 0)
    armature, limits = select_values("armature")
    if max_limit in limits:  # All joints share the upper bound, so the weaker motors alone cannot set it.
        armature = np.hstack([armature, armature[:, 1:2] * [1 - ARMATURE_MARGIN, 1 + ARMATURE_MARGIN]])
        ranges["armature_range"] = (max((armature * min_limit / limits).min(), _MIN_POSITIVE_VALUE), armature.max())
    return {key: (float(f"{lower:.3g}"), float(f"{upper:.3g}")) for key, (lower, upper) in ranges.items()}


def format_profile(ranges: dict[str, Range], parent: str, log_name: str) -> str:
    """Return the TOML of a profile that extends `parent` with `ranges`."""
    header = {"format_version": FORMAT_VERSION, "extends": parent, "description": f"Identified from {log_name}"}
    header_lines, range_lines = ([format_assignment(*item) for item in table.items()] for table in (header, ranges))
    return "\n".join([*header_lines, "", "[randomization]", *range_lines, ""])


def _center_range(values: np.ndarray, base_range: Range, minimum: float, maximum: float = math.inf) -> Range:
    """Move `base_range` to the median of `values`, narrow it to fit the bounds, then extend it over every interval."""
    center = float(np.clip(np.median(values[:, 1]), minimum, maximum))
    half_width = min((base_range[1] - base_range[0]) / 2, center - minimum, maximum - center)
    return max(min(center - half_width, values.min()), minimum), min(max(center + half_width, values.max()), maximum)
