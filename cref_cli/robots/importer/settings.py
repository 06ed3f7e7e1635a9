"""The keys of `cref robot import --set`, which supply or replace what the importer infers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from cref_cli.config.documents import parse_assignment
from cref_cli.errors import InputError, find_closest_match
from cref_cli.robots.links import get_mirrored_name

_STRING_KEYS = ("name", "torso", "keyframe", "x2_revision")
_JOINT_KEYS = ("range", "torque_limit", "speed_limit", "armature", "kp", "kd", "nominal")


@dataclass
class ImportSettings:
    """An empty value is inferred.

    Attributes:
        torso: A vendor body.
        keyframe: The vendor's keyframe that is the standing pose.
        feet: The vendor's left and right foot bodies.
        joint_values: Each (pattern, key, value), in the order given.
    """

    name: str = ""
    torso: str = ""
    keyframe: str = ""
    x2_revision: str = ""
    feet: list[str] = field(default_factory=list)
    joint_values: list[tuple[str, str, Any]] = field(default_factory=list)

    def get_joint_values(self, joint_name: str) -> dict[str, Any]:
        """Return the keys that are set for a joint of the robot file. A later pattern replaces an earlier one."""
        return {key: value for pattern, key, value in self.joint_values if fnmatchcase(joint_name, pattern)}

    def check_patterns(self, joint_names: Sequence[str]) -> None:
        """Raise `InputError` if a pattern matches none of `joint_names`, which omits the right side."""
        for pattern, key, _ in self.joint_values:
            if not any(fnmatchcase(name, pattern) for name in joint_names):
                closest = find_closest_match(pattern, joint_names)
                is_right = any(fnmatchcase(get_mirrored_name(name), pattern) for name in joint_names)
                advice = "right joints mirror the left ones" if is_right else f"the closest is {closest!r}"
                raise InputError(f"--set joints.{pattern}.{key} matches no joint; {advice}")


def parse_import_settings(assignments: Sequence[str]) -> ImportSettings:
    """Parse `key=value` strings whose values are TOML.

    Raises:
        InputError: A key is unknown, or its value has the wrong type.
    """
    settings = ImportSettings()
    for key, value in map(parse_assignment, assignments):
        pattern, _, joint_key = key.removeprefix("joints.").rpartition(".")
        if key.startswith("joints.") and pattern and joint_key in _JOINT_KEYS:
            is_valid = _is_pair(value, (int, float)) if joint_key == "range" else type(value) in (int, float)
            requirement = "two numbers" if joint_key == "range" else "a number"
            settings.joint_values.append((pattern, joint_key, value))
        elif key in (*_STRING_KEYS, "feet"):
            is_valid = _is_pair(value, (str,)) if key == "feet" else isinstance(value, str)
            requirement = "two quoted body names" if key == "feet" else "a string"
            setattr(settings, key, value)
        else:
            keys = [*_STRING_KEYS, "feet", *(f"joints.{pattern or 'PATTERN'}.{name}" for name in _JOINT_KEYS)]
            raise InputError(f"--set {key} is unknown; the closest key is {find_closest_match(key, keys)}")
        if not is_valid:
            raise InputError(f"--set {key} = {value!r}: must be {requirement}")
    return settings


def _is_pair(value: Any, types: tuple[type, ...]) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(type(item) in types for item in value)
