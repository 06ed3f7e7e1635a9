"""Scales a recipe that was written for the X2 to another robot."""

from typing import Any

from cref_cli.config.loading import apply_overrides, flatten_profile
from cref_cli.config.schema import Profile
from cref_cli.robots.model import RobotModel, load_legacy_robot_model

_SCALED_KEYS = {
    "standing_height": ("rewards.base_height_l2.target_height", "rewards.base_height_exp.target_height"),
    "stance_width": ("rewards.feet_proximity.min_distance", "rewards.feet_distance.target_distance"),
    "sole_length": ("foothold.window_length",),
    "hip_height": (
        "terrain.riser_height_range",
        "terrain.gap_width_range",
        "terrain.platform_height_range",
        "terrain.roughness_height_range",
        "terrain.max_stone_step_length",
    ),
    "mass": ("randomization.added_torso_mass_range",),
    "armature": ("randomization.armature_range",),
    "torque_limit": ("randomization.joint_friction_range",),
}
"""The profile keys that are proportional to each result of `_measure_robot`."""


def compute_key_ratios(profile: Profile, robot: RobotModel) -> dict[str, float]:
    """Return the factor that training applies to each key that follows `robot`. Empty without `robot.scale_recipe`."""
    if not profile.robot.scale_recipe:
        return {}
    reference_sizes = _measure_robot(load_legacy_robot_model())
    ratios = {name: size / reference_sizes[name] for name, size in _measure_robot(robot).items()}
    ratios["hip_height"] = min(ratios["hip_height"], 1.0)  # Training never exceeds the protocol's hard obstacles.
    ratios["armature"] = max(ratios["armature"], 1e-3)  # The range must be positive.
    return {key: ratios[name] for name, keys in _SCALED_KEYS.items() for key in keys}


def compute_scaled_values(profile: Profile, robot: RobotModel) -> dict[str, Any]:
    """Return the value that training uses for each key of `compute_key_ratios` that `profile` has."""
    if not (ratios := compute_key_ratios(profile, robot)):
        return {}
    values = flatten_profile(profile)
    return {
        key: _scale_value(values[key], ratio, is_schedule=key.startswith("rewards."))
        for key, ratio in ratios.items()
        if key in values
    }


def scale_profile(profile: Profile, robot: RobotModel) -> Profile:
    """Return `profile` with `compute_scaled_values` applied. Scaling the result again does not change it."""
    values = compute_scaled_values(profile, robot)
    return apply_overrides(profile, values | {"robot.scale_recipe": False}) if values else profile


def _measure_robot(robot: RobotModel) -> dict[str, float]:
    return {
        "standing_height": robot.compute_standing_height(),
        "stance_width": 2 * float(robot.compute_nominal_sole_position()[1]),
        "sole_length": 2 * float(robot.feet[0][1].half_size[0]),
        "hip_height": robot.compute_hip_height(),
        "mass": robot.mass,
        "armature": max(joint.armature for joint in robot.leg_joints),
        "torque_limit": max(joint.torque_limit for joint in robot.leg_joints),
    }


def _scale_value(value: Any, ratio: float, is_schedule: bool = False) -> Any:
    """Scale a number, a range, a ramp, or the values of a schedule's (step, value) points."""
    if isinstance(value, dict):
        return {key: _scale_value(item, ratio) for key, item in value.items() if item is not None}
    if isinstance(value, list) and is_schedule:
        return [[step, _scale_value(item, ratio)] for step, item in value]
    return [_scale_value(item, ratio) for item in value] if isinstance(value, list) else float(f"{value * ratio:.6g}")
