"""Finds the base, the legs, the mirror pairs and the torso from geometry alone. It reads no names."""

from dataclasses import dataclass

import numpy as np

from cref_cli.errors import InputError, find_closest_match
from cref_cli.robots.importer.settings import ImportSettings
from cref_cli.robots.importer.tree import Body
from cref_cli.robots.links import MIRROR_Y

_POSITION_TOLERANCE, _MIN_AXIS_ALIGNMENT = 0.015, 0.99
"""How far a joint may be from its mirror image: in m, and as the cosine of the angle between the axes."""
_MIN_LATERAL_OFFSET = 0.005
_SOLE_TOLERANCE = 0.01
_AXIS_ROLES = ("roll", "pitch", "yaw")
_ORIENTATION_ADVICE = "with every joint at 0, the robot must be upright, face +x and be symmetric in y"


@dataclass(frozen=True)
class Anatomy:
    """The parts of a biped.

    Attributes:
        leg: The left leg, from the hip to the foot.
        roles: For each body of `leg`: "knee", or "hip" or "ankle" followed by "_roll", "_pitch" or "_yaw".
        right_bodies: The mirror image of each left body.
    """

    base: Body
    torso: Body
    leg: list[Body]
    roles: dict[Body, str]
    right_bodies: dict[Body, Body]

    def get_leg_body(self, role: str) -> Body:
        """Return the first body of `leg` with `role`."""
        return next(body for body in self.leg if self.roles[body] == role)

    def list_bodies(self) -> list[Body]:
        """Return the bodies in a robot file's order: depth first, the leg first, and without the right side."""
        right_bodies = set(self.right_bodies.values())

        def visit(body: Body) -> list[Body]:
            children = [child for child in body.children if child not in right_bodies]
            # The reader appends the right side after each run of left links, so left subtrees must be adjacent.
            children.sort(key=lambda child: (child is not self.leg[0], child not in self.right_bodies))
            return [body, *(descendant for child in children for descendant in visit(child))]

        return visit(self.base)


def get_axis_role(body: Body) -> str:
    """Return "roll", "pitch" or "yaw", by the world axis that is nearest to the body's hinge."""
    return _AXIS_ROLES[np.abs(body.joint.axis).argmax()]


def find_anatomy(root: Body, settings: ImportSettings, warnings: list[str]) -> Anatomy:
    """Identify the parts. The tree is modified: its root becomes the legs' parent, and the legs lose their branches.

    Raises:
        InputError: The model is not a symmetric biped with hips, knees and ankles.
    """
    feet = [_find_body(root, "feet", name) for name in settings.feet] if settings.feet else _find_feet(root)
    base = [body for body in feet[0].get_ancestry() if body in feet[1].get_ancestry()][-1]
    if base in feet:
        raise InputError(f"{feet[0].name} and {feet[1].name} are on the same leg; {_describe_feet_setting()}")
    if base is not root:
        warnings.append(
            f"the legs are attached to {base.name}, so it is the base, and the IMU's frame, not {root.name}"
        )
        base.make_root()
    leg, right_leg = (foot.get_ancestry()[1:] for foot in feet)
    for body in leg + right_leg:
        for child in [child for child in body.children if child not in leg + right_leg]:
            warnings.append(f"{child.joint.name} is not between the base and a foot, so it was fixed at 0")
            body.merge_child(child)
    right_bodies = _find_mirror_pairs(base, base.origin[1])
    if right_bodies.get(feet[0]) is not feet[1]:
        raise InputError(
            f"the legs that end in {feet[0].name} and {feet[1].name} are not mirror images within "
            f"{_POSITION_TOLERANCE} m: {_ORIENTATION_ADVICE}; {_describe_feet_setting()}"
        )
    sided_bodies = {*right_bodies, *right_bodies.values()}
    torso = _find_body(base, "torso", settings.torso) if settings.torso else _find_torso(base, leg, right_bodies)
    if torso in sided_bodies:
        raise InputError(f"--set torso={settings.torso}: this body has a mirror image; name one on the center line")
    return Anatomy(base, torso, leg, _assign_leg_roles(leg), right_bodies)


def _describe_feet_setting() -> str:
    return """if these are not the feet, name them with --set 'feet=["LEFT_BODY", "RIGHT_BODY"]'"""


def _find_body(root: Body, key: str, name: str) -> Body:
    bodies = {vendor_name: body for body in root.iterate_subtree() for vendor_name in body.vendor_names}
    if name not in bodies:
        raise InputError(f"--set {key}: there is no body {name!r}; the closest is {find_closest_match(name, bodies)!r}")
    return bodies[name]


def _find_feet(root: Body) -> list[Body]:
    """Return, for each side, the first body that reaches the ground. A toe is then part of its foot."""
    feet = []
    for side in (1, -1):
        heights = {
            body: body.points[:, 2].min(initial=body.origin[2])
            for body in root.iterate_subtree()
            if side * (body.compute_inertial()[1][1] - root.origin[1]) > _MIN_LATERAL_OFFSET
        }
        if not heights:
            raise InputError(f"found no pair of feet: {_ORIENTATION_ADVICE}")
        lowest_body = min(reversed(heights), key=heights.__getitem__)
        max_height = heights[lowest_body] + _SOLE_TOLERANCE
        candidates = [body for body in lowest_body.get_ancestry() if len(body.points) and body in heights]
        feet.append(next((body for body in candidates if heights[body] < max_height), lowest_body))
    return feet


def _find_mirror_pairs(body: Body, center_y: float) -> dict[Body, Body]:
    """Pair the subtrees that branch from `body` or from its unpaired descendants."""
    pairs: dict[Body, Body] = {}
    for child in body.children:
        is_left = np.mean([each.compute_inertial()[1][1] for each in child.iterate_subtree()]) > center_y
        for sibling in body.children:
            if is_left and sibling is not child and not {child, sibling} & {*pairs, *pairs.values()}:
                pairs |= _match_subtrees(child, sibling, center_y)
    for child in body.children:
        if child not in pairs and child not in pairs.values():
            pairs |= _find_mirror_pairs(child, center_y)
    return pairs


def _match_subtrees(left: Body, right: Body, center_y: float) -> dict[Body, Body]:
    """Return the pairs of two subtrees, or nothing unless they are mirror images throughout."""
    axis, center = left.joint.axis, np.array([0.0, center_y, 0.0])
    offset = left.joint.anchor - center - MIRROR_Y @ (right.joint.anchor - center)
    is_mirrored = (
        np.linalg.norm(np.cross(offset, axis)) < _POSITION_TOLERANCE  # An anchor may be anywhere on its axis.
        and abs(axis @ MIRROR_Y @ right.joint.axis) > _MIN_AXIS_ALIGNMENT
    )
    if not is_mirrored or len(left.children) != len(right.children):
        return {}
    pairs = {left: right}
    for child in left.children:
        matches = (_match_subtrees(child, other, center_y) for other in right.children if other not in pairs.values())
        if not (match := next(filter(None, matches), None)):
            return {}
        pairs |= match
    return pairs


def _find_torso(base: Body, leg: list[Body], right_bodies: dict[Body, Body]) -> Body:
    """Return the body that carries the arms, or else the heaviest one on the center line."""
    center_bodies = [body for body in base.iterate_subtree() if body not in {*right_bodies, *right_bodies.values()}]

    def compute_limb_mass(body: Body) -> float:
        limbs = [child for child in body.children if child in right_bodies and child is not leg[0]]
        return sum(each.compute_inertial()[0] for limb in limbs for each in limb.iterate_subtree())

    return max(center_bodies, key=lambda body: (compute_limb_mass(body), body.compute_inertial()[0]))


def _assign_leg_roles(leg: list[Body]) -> dict[Body, str]:
    """The knee is the pitch joint nearest to halfway between the first and the last."""
    pitch_bodies = [body for body in leg if get_axis_role(body) == "pitch"]
    if len(pitch_bodies) < 3:
        raise InputError(
            f"the leg that ends in {leg[-1].name} has {len(pitch_bodies)} pitch joints, and needs 3: at the hip, the "
            f"knee and the ankle; {_describe_feet_setting()}"
        )
    middle_z = (pitch_bodies[0].joint.anchor[2] + pitch_bodies[-1].joint.anchor[2]) / 2
    knee_index = leg.index(min(pitch_bodies[1:-1], key=lambda body: abs(body.joint.anchor[2] - middle_z)))
    roles = {
        body: f"{'hip' if index < knee_index else 'ankle'}_{get_axis_role(body)}" for index, body in enumerate(leg)
    }
    return roles | {leg[knee_index]: "knee"}
