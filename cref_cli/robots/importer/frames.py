"""Gives each link the name, frame and joint direction that a robot file requires, changing the vendor's if it must."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from cref_cli.robots.importer.anatomy import Anatomy
from cref_cli.robots.importer.tree import Body
from cref_cli.robots.links import LEFT_PREFIX, MIRROR_Y, RIGHT_PREFIX, get_mirrored_name

_MAX_KEPT_ROTATION = np.radians(30)
"""A vendor's frame is kept if it is this close to the base's, and its joint is along a coordinate axis."""


@dataclass(frozen=True)
class LinkPlacement:
    """A link of the robot file, in the world frame of the vendor's model at angle 0.

    Attributes:
        axis_index: The coordinate axis of the link's joint.
        sign: -1 if the vendor's angle has the opposite sign, else 1.
    """

    link_name: str
    joint_name: str
    origin: np.ndarray
    rotation_matrix: np.ndarray
    axis_index: int
    sign: int

    def transform_points(self, points_w: np.ndarray) -> np.ndarray:
        """Express world points, shape (..., 3), in the link's frame."""
        return (points_w - self.origin) @ self.rotation_matrix


def place_links(anatomy: Anatomy) -> dict[Body, LinkPlacement]:
    """Return the placement of every body. Those on the right are the mirror images of those on the left."""
    placements: dict[Body, LinkPlacement] = {}
    link_names, joint_names, center = {"world"}, set[str](), anatomy.base.origin * [0, 1, 0]
    for body in anatomy.list_bodies():
        right_body = anatomy.right_bodies.get(body)
        link_name = _choose_name(body.name, right_body.name if right_body else None, link_names)
        if body is anatomy.base:
            placements[body] = LinkPlacement(link_name, "", body.origin, np.eye(3), 0, 1)
            continue
        joint_name = _choose_name(body.joint.name, right_body.joint.name if right_body else None, joint_names)
        rotation_matrix, axis_index = _choose_frame(body)
        axis = rotation_matrix[:, axis_index]
        origin, sign = body.joint.anchor, round(axis @ body.joint.axis)
        placements[body] = LinkPlacement(link_name, joint_name, origin, rotation_matrix, axis_index, sign)
        if right_body:
            right_rotation = MIRROR_Y @ rotation_matrix @ MIRROR_Y
            placements[right_body] = LinkPlacement(
                get_mirrored_name(link_name),
                get_mirrored_name(joint_name),
                center + MIRROR_Y @ (origin - center),
                right_rotation,
                axis_index,
                round(right_rotation[:, axis_index] @ right_body.joint.axis),
            )
    return placements


def _choose_frame(body: Body) -> tuple[np.ndarray, int]:
    """Return a rotation matrix near the identity, and the index of its column that is parallel to the hinge."""
    axis, vendor_rotation = body.joint.axis, body.rotation_matrix
    axis_index = int(np.abs(axis).argmax())
    is_aligned = abs(vendor_rotation[:, axis_index] @ axis) > 1 - 1e-9
    if is_aligned and Rotation.from_matrix(vendor_rotation).magnitude() < _MAX_KEPT_ROTATION:
        return vendor_rotation, axis_index
    rotation = Rotation.align_vectors([axis * np.sign(axis[axis_index])], [np.eye(3)[axis_index]])[0]
    return rotation.as_matrix(), axis_index


def _choose_name(name: str, right_name: str | None, used_names: set[str]) -> str:
    """Return a name that is not in `used_names`, and add it. It has a side prefix only if `right_name` is given."""
    if right_name is None:
        name = f"unpaired_{name}" if name.startswith((LEFT_PREFIX, RIGHT_PREFIX)) else name
    elif not name.startswith(LEFT_PREFIX):
        right_words = re.split(r"[\W_]+", right_name)
        common_words = [word for word in re.split(r"[\W_]+", name) if word in right_words]
        name = LEFT_PREFIX + ("_".join(common_words) or re.sub("(?i)left", "", name))
    while name in used_names:
        name += "_2"
    used_names.add(name)
    return name
