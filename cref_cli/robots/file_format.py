"""Reads and validates the TOML text of a robot model. Validation is by hand, so that it needs only numpy and tomli."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tomli

from cref_cli.errors import InputError, check_format_version, find_closest_match
from cref_cli.robots.links import (
    LEFT_PREFIX,
    RIGHT_PREFIX,
    Capsule,
    Foot,
    Joint,
    Link,
    compute_parallel_axis_inertia,
    get_mirrored_name,
    mirror_link,
)
from cref_cli.robots.rotations import AXES, make_rpy_rotation

FORMAT_VERSION = 2
X2_REVISIONS = {"original": "X2 Ultra", "n": "X2 Ultra -N"}
"""The nameplate's text for each value of `x2_revision`."""
LEG_SUBGROUPS = ("hip_roll", "hip_yaw", "ankle_roll")
REQUIRED_JOINT_GROUPS = ("legs", "waist", *LEG_SUBGROUPS)
_MAX_MAGNITUDE = 1e6
_MIN_POSITIVE = 1e-6
_MIN_MOMENT = 1e-12
_MAX_LINK_COUNT = 256
_ZERO_VECTOR = [0.0, 0.0, 0.0]
_ROOT_KEYS = (
    "format_version",
    "name",
    "armature",
    "joint_friction",
    "contact_exclusions",
    "named_links",
    "joint_groups",
    "links",
)
_FORMAT_2_ROOT_KEYS = ("x2_revision", "inertias_about_origin", "vendor", "profile")
_FORMAT_1_VALUES = {"x2_revision": "original", "inertias_about_origin": True}
"""Format 1 described only the original X2."""
_BASE_KEYS = ("name", "mass", "com", "inertia", "capsule")
_LINK_KEYS = (*_BASE_KEYS, "parent", "position", "rpy", "joint", "foot")
_JOINT_KEYS = ("name", "axis", "range", "torque_limit", "speed_limit", "kp", "kd", "nominal", "armature")


class VendorModel(NamedTuple):
    """How the robot corresponds to the MJCF or URDF that it was imported from.

    Attributes:
        file: That file's path, relative to the robot file, or "".
        link_names: The vendor's name of each renamed link.
        joint_names: The vendor's name of each renamed joint.
        reversed_joints: The joints whose angle has the opposite sign in the vendor's model.
    """

    file: str
    link_names: dict[str, str]
    joint_names: dict[str, str]
    reversed_joints: tuple[str, ...]


class _TableReader:
    """Typed access to one TOML table. Every error starts with `prefix`, which names the file and the table."""

    def __init__(self, values: dict[str, Any], prefix: str, allowed_keys: Collection[str] | None) -> None:
        self.values, self.prefix = values, prefix
        for key in values:
            if allowed_keys is not None and key not in allowed_keys:
                raise InputError(
                    f"{prefix}{key} is unknown; the closest key is {find_closest_match(key, allowed_keys)}"
                )

    def check_value(self, key: str, is_valid: object, requirement: str) -> None:
        if not is_valid:
            raise InputError(f"{self.prefix}{key} = {self.values.get(key)!r:.200}: {requirement}")

    def read_value(self, key: str, default: Any = None) -> Any:
        if key not in self.values and default is None:
            raise InputError(f"{self.prefix}{key} is missing")
        return self.values.get(key, default)

    def read_table(self, key: str, allowed_keys: Collection[str] | None, is_optional: bool = False) -> _TableReader:
        values = self.read_value(key, {} if is_optional else None)
        self.check_value(key, isinstance(values, dict), "must be a table")
        return _TableReader(values, f"{self.prefix}{key}.", allowed_keys)

    def read_string(self, key: str) -> str:
        value = self.read_value(key)
        self.check_value(key, _is_name(value), "must be a non-empty printable string")
        return value

    def read_number(self, key: str, minimum: float = -_MAX_MAGNITUDE, default: float | None = None) -> float:
        value = self.read_value(key, default)
        is_valid = _is_number(value) and value >= minimum
        self.check_value(key, is_valid, f"must be a number from {minimum:g} to {_MAX_MAGNITUDE:g}")
        return float(value)

    def read_vector(self, key: str, length: int = 3, default: list[float] | None = None) -> np.ndarray:
        value = self.read_value(key, default)
        is_valid = isinstance(value, list) and len(value) == length and all(map(_is_number, value))
        self.check_value(key, is_valid, f"must be {length} numbers of magnitude at most {_MAX_MAGNITUDE:g}")
        return np.array(value, dtype=float)

    def read_range(self, key: str) -> tuple[float, float]:
        lower, upper = self.read_vector(key, 2).tolist()
        self.check_value(key, lower < upper, "the lower limit must be less than the upper limit")
        return lower, upper

    def check_names(self, key: str, names: Any, known_names: Sequence[str], count: int | None = None) -> None:
        """Check that `names`, which is read from `key`, lists `count` distinct members of `known_names`."""
        self.check_value(key, isinstance(names, list) and all(map(_is_name, names)), "expected a list of names")
        self.check_value(key, count in (None, len(names)), f"expected {count} names")
        self.check_value(key, len(set(names)) == len(names), "a name is repeated")
        for name in names:
            if name not in known_names:
                closest = find_closest_match(name, known_names)
                raise InputError(f"{self.prefix}{key} has the unknown name {name!r}; the closest is {closest!r}")


def read_model_fields(text: str, origin: str) -> dict[str, Any]:
    """Validate a robot file, and return the fields of its `RobotModel` apart from `source` and `link_frames`.

    Args:
        text: The file's content.
        origin: What error messages call the file.

    Raises:
        InputError: The text is not a valid robot file.
    """
    try:
        document = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from None
    if "format_version" not in document:
        raise InputError(f"{origin}: format_version is missing; a robot file has format_version = {FORMAT_VERSION}")
    check_format_version(origin, "robot model", document["format_version"], FORMAT_VERSION)
    if int(document["format_version"]) == 1:
        if new_keys := document.keys() & _FORMAT_2_ROOT_KEYS:
            raise InputError(f"{origin}: {min(new_keys)} needs format_version = 2")
        document |= _FORMAT_1_VALUES
    root = _TableReader(document, f"{origin}: ", _ROOT_KEYS + _FORMAT_2_ROOT_KEYS)
    links = _read_links(root)
    root.read_table("profile", None, is_optional=True)  # `config/robot_defaults.py` reads its keys.
    x2_revision = document.get("x2_revision")
    root.check_value("x2_revision", x2_revision in (None, *X2_REVISIONS), 'must be "original" or "n"')
    named_links = _read_named_links(root.read_table("named_links", ("base", "torso", "feet", "shins")), links)
    exclusions = root.read_value("contact_exclusions", [])
    root.check_value("contact_exclusions", isinstance(exclusions, list), "must be a list of pairs of link names")
    for pair in exclusions:
        root.check_names("contact_exclusions", pair, [link.name for link in links], count=2)
    return {
        "name": root.read_string("name"),
        "x2_revision": x2_revision,
        "vendor": _read_vendor_model(root.read_table("vendor", VendorModel._fields, is_optional=True), links),
        "joint_friction": root.read_number("joint_friction", minimum=0.0),
        "links": links,
        "joint_groups": _read_joint_groups(root.read_table("joint_groups", None), links),
        "contact_exclusions": tuple(map(tuple, exclusions)),
        **named_links,
    }


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _MAX_MAGNITUDE


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(value)


def _read_links(root: _TableReader) -> tuple[Link, ...]:
    """Read every link. Each run of left links is followed by its mirror image."""
    tables = root.read_value("links")
    is_valid = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    root.check_value("links", is_valid and 1 < len(tables) <= _MAX_LINK_COUNT, f"must be 2 to {_MAX_LINK_COUNT} tables")
    armature = root.read_number("armature", minimum=0.0) if "armature" in root.values else None
    has_inertia_excess = root.read_value("inertias_about_origin", False)
    root.check_value("inertias_about_origin", isinstance(has_inertia_excess, bool), "must be true or false")
    links: list[Link] = []
    right_links: list[Link] = []
    for index, table in enumerate(tables):
        reader = _TableReader(table, f"{root.prefix}links[{index}].", _LINK_KEYS if index else _BASE_KEYS)
        link = _read_link(reader, index == 0, armature, has_inertia_excess)
        if link.name.startswith(LEFT_PREFIX):
            right_links.append(mirror_link(link))
        else:
            links += right_links
            right_links = []
        links.append(link)
    links += right_links
    _check_tree(links, root.prefix)
    return tuple(links)


def _read_link(table: _TableReader, is_base: bool, default_armature: float | None, has_inertia_excess: bool) -> Link:
    name = table.read_string("name")
    table.check_value("name", name != "world", "this name is reserved")
    table.check_value("name", not name.startswith(RIGHT_PREFIX), "right links are generated from the left ones")
    table.check_value("name", not (is_base and name.startswith(LEFT_PREFIX)), "the base link has no side")
    mass, com = table.read_number("mass", _MIN_POSITIVE), table.read_vector("com")
    xx, yy, zz, xy, xz, yz = table.read_vector("inertia", 6)
    inertia = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    smallest, middle, largest = np.linalg.eigh(inertia)[0]
    is_physical = smallest > _MIN_MOMENT and smallest + middle >= largest
    table.check_value("inertia", is_physical, "principal moments must be positive and satisfy the triangle inequality")
    return Link(
        name=name,
        parent=None if is_base else table.read_string("parent"),
        position=table.read_vector("position", default=_ZERO_VECTOR),
        rotation_matrix=make_rpy_rotation(table.read_vector("rpy", default=_ZERO_VECTOR).tolist()),
        mass=mass,
        com=com,
        inertia=inertia,
        inertia_excess=compute_parallel_axis_inertia(mass, com) * has_inertia_excess,
        joint=None if is_base else _read_joint(table.read_table("joint", _JOINT_KEYS), name, default_armature),
        capsules=(_read_capsule(table, name),) if "capsule" in table.values else (),
        foot=_read_foot(table) if "foot" in table.values else None,
    )


def _read_joint(table: _TableReader, link_name: str, default_armature: float | None) -> Joint:
    joint = Joint(
        name=table.read_string("name"),
        axis=table.read_string("axis"),
        range=table.read_range("range"),
        torque_limit=table.read_number("torque_limit", _MIN_POSITIVE),
        speed_limit=table.read_number("speed_limit", _MIN_POSITIVE),
        kp=table.read_number("kp", _MIN_POSITIVE),
        kd=table.read_number("kd", 0.0),
        nominal=table.read_number("nominal"),
        armature=table.read_number("armature", 0.0, default_armature),
    )
    has_link_side = all(
        joint.name.startswith(side) == link_name.startswith(side) for side in (LEFT_PREFIX, RIGHT_PREFIX)
    )
    table.check_value("name", has_link_side, f"must have the same side prefix as its link, {link_name!r}")
    table.check_value("axis", joint.axis in AXES, 'must be "x", "y" or "z"')
    table.check_value("nominal", joint.range[0] <= joint.nominal <= joint.range[1], f"must be in {list(joint.range)}")
    return joint


def _read_capsule(link_table: _TableReader, name: str) -> Capsule:
    table = link_table.read_table("capsule", ("start", "end", "radius"))
    radius = table.read_number("radius", _MIN_POSITIVE)
    capsule = Capsule(name, table.read_vector("start"), table.read_vector("end"), radius)
    table.check_value("end", capsule.length >= _MIN_POSITIVE, "must differ from start")
    return capsule


def _read_foot(link_table: _TableReader) -> Foot:
    link_table.check_value("foot", "capsule" not in link_table.values, "a link cannot have both a foot and a capsule")
    table = link_table.read_table("foot", ("center", "half_size", "arch_range"))
    foot = Foot(table.read_vector("center"), table.read_vector("half_size"), table.read_range("arch_range"))
    table.check_value("half_size", foot.half_size.min() >= _MIN_POSITIVE, "must be positive")
    table.check_value("half_size", foot.half_size[0] > foot.half_size[2], "x must be greater than z")
    heel_x, toe_x = foot.center[0] - foot.half_size[0], foot.center[0] + foot.half_size[0]
    is_inside = heel_x < foot.arch_range[0] and foot.arch_range[1] < toe_x
    table.check_value("arch_range", is_inside, f"must be inside the foot, from {heel_x:g} to {toe_x:g}")
    return foot


def _read_vendor_model(table: _TableReader, links: Sequence[Link]) -> VendorModel:
    joint_names = [link.joint.name for link in links if link.joint]

    def read_names(key: str, known_names: list[str]) -> dict[str, str]:
        names = table.read_table(key, known_names, is_optional=True)
        return {name: names.read_string(name) for name in names.values}

    reversed_joints = table.read_value("reversed_joints", [])
    table.check_names("reversed_joints", reversed_joints, joint_names)
    return VendorModel(
        file=table.read_string("file") if "file" in table.values else "",
        link_names=read_names("link_names", [link.name for link in links]),
        joint_names=read_names("joint_names", joint_names),
        reversed_joints=tuple(reversed_joints),
    )


def _check_tree(links: Sequence[Link], prefix: str) -> None:
    """Check that names are unique and that links are in depth-first order, which is the order of MuJoCo's `qpos`."""
    joint_names = [link.joint.name for link in links if link.joint]
    for element, names in (("link", [link.name for link in links]), ("joint", joint_names)):
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{prefix}{count} {element}s have name = {name!r}")
    ancestors = [links[0].name]
    for link in links[1:]:
        if link.parent not in ancestors:
            raise InputError(
                f"{prefix}link {link.name!r} has parent = {link.parent!r}; links are in depth-first order, "
                f"so it must be one of {', '.join(ancestors)}"
            )
        ancestors[ancestors.index(link.parent) + 1 :] = [link.name]


def _read_named_links(table: _TableReader, links: Sequence[Link]) -> dict[str, Any]:
    links_by_name = {link.name: link for link in links}
    base, torso = table.read_string("base"), table.read_string("torso")
    table.check_value("base", base == links[0].name, f"must be the first link, {links[0].name!r}")
    table.check_names("torso", [torso], list(links_by_name))
    feet, shins = table.read_value("feet"), table.read_value("shins")
    for key, pair in (("feet", feet), ("shins", shins)):
        table.check_names(key, pair, list(links_by_name), count=2)
        is_mirrored = pair[0].startswith(LEFT_PREFIX) and pair[1] == get_mirrored_name(pair[0])
        table.check_value(key, is_mirrored, "must be a left link, then its right counterpart")
    table.check_value("feet", feet == [link.name for link in links if link.foot], "must be the links that have a foot")
    leg_links = _get_leg_links(links)
    are_legs_first = all(link.name != get_mirrored_name(link.name) for link in leg_links)
    table.check_value("feet", are_legs_first, "the legs must directly follow the base link")
    is_shin = links_by_name[shins[0]].capsules and set(shins) <= {link.name for link in leg_links}
    table.check_value("shins", is_shin, "must be leg links that have a capsule")
    return {"base_link": base, "torso_link": torso, "foot_links": tuple(feet), "shin_links": tuple(shins)}


def _get_leg_links(links: Sequence[Link]) -> Sequence[Link]:
    """Return the links after the base, up to the right foot."""
    return links[1 : max(index for index, link in enumerate(links) if link.foot) + 1]


def _read_joint_groups(table: _TableReader, links: Sequence[Link]) -> dict[str, tuple[str, ...]]:
    joint_names = [link.joint.name for link in links if link.joint]
    groups = {}
    for key in dict.fromkeys([*REQUIRED_JOINT_GROUPS, *table.values]):
        names = table.read_value(key)
        table.check_names(key, names, joint_names)
        if key in REQUIRED_JOINT_GROUPS:
            is_symmetric = set(map(get_mirrored_name, names)) == set(names)
            table.check_value(key, is_symmetric, "must list both sides of each joint")
        groups[key] = tuple(name for name in joint_names if name in names)
    leg_names = tuple(joint_names[: len(_get_leg_links(links))])
    table.check_value("legs", groups["legs"] == leg_names, f"must be the joints up to the feet: {', '.join(leg_names)}")
    table.check_value("waist", set(groups["waist"]).isdisjoint(leg_names), "must not contain a leg joint")
    for key in LEG_SUBGROUPS:
        table.check_value(key, set(groups[key]) <= set(leg_names), "must contain only leg joints")
    return groups
