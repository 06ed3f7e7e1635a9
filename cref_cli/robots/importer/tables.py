"""Builds the `[[links]]` tables of a robot file."""

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from cref_cli.errors import InputError
from cref_cli.robots.importer.anatomy import Anatomy, get_axis_role
from cref_cli.robots.importer.frames import LinkPlacement
from cref_cli.robots.importer.proposals import SHOULDER_ABDUCTION, propose_gains
from cref_cli.robots.importer.settings import ImportSettings
from cref_cli.robots.importer.shapes import fit_capsule, fit_foot
from cref_cli.robots.importer.tree import Body
from cref_cli.robots.importer.writer import AssumedValue
from cref_cli.robots.rotations import AXES

ASSUMED_SPEED_LIMIT = 12.0
"""That of the X2's hips and knees, which is low for a humanoid (rad/s)."""
_ARMATURE_PER_TORQUE = 0.03 / 120
"""That of the X2's hips and knees (kg m^2 per N m)."""
_MIN_CAPSULE_EXTENT = 0.16
"""A link outside the legs gets a capsule if its size exceeds this fraction of the leg's length."""
_SHIN_CLEARANCE = 0.125
"""The shin ends this fraction of the leg's length above the sole, so that level ground is outside its margin."""
_DEFAULT_LIMB_RADIUS = 0.07
"""For a thigh or a shin without geoms, as a fraction of the leg's length."""


class LinkTableBuilder:
    """Converts each body of `anatomy.list_bodies()`.

    Args:
        anatomy: The parts.
        placements: From `place_links`.
        settings: Its joint values replace the vendor's.
        vendor_pose: Nominal angles by the vendor's joint names, in the vendor's directions.
    """

    def __init__(
        self,
        anatomy: Anatomy,
        placements: dict[Body, LinkPlacement],
        settings: ImportSettings,
        vendor_pose: dict[str, float],
    ) -> None:
        self._anatomy, self._placements = anatomy, placements
        self._settings, self._vendor_pose = settings, vendor_pose
        foot = anatomy.leg[-1]
        self._mass = sum(body.compute_inertial()[0] for body in placements)
        self._leg_length = anatomy.leg[0].origin[2] - foot.points[:, 2].min(initial=foot.origin[2])
        if self._leg_length <= 0:
            raise InputError(f"the foot {foot.name} is not below its hip with every joint at 0; z must point up")

    def build_tables(self) -> list[dict[str, Any]]:
        """Return the tables in the file's order.

        Raises:
            InputError: A torque limit or a leg joint's range is missing. The message gives the keys to set.
        """
        bodies = self._anatomy.list_bodies()
        joint_names = {body: self._placements[body].joint_name for body in bodies[1:]}
        self._settings.check_patterns(list(joint_names.values()))
        limits = {
            body: self._read_limits(body) | self._settings.get_joint_values(joint_names[body]) for body in joint_names
        }
        for key, example in (("torque_limit", "100"), ("range", "[-1.0, 1.0]")):
            if names := [name for body, name in joint_names.items() if key not in limits[body]]:
                raise InputError(
                    f"the model gives no {key} for {', '.join(names)}; set each, by its name or a pattern with *, as "
                    f"in --set 'joints.{names[0]}.{key}={example}'"
                )
        tables = [self._build_link_table(body) for body in bodies]
        for body, table in zip(bodies[1:], tables[1:], strict=True):
            table["joint"] = self._build_joint_table(body, limits[body])
        return tables

    def _read_limits(self, body: Body) -> dict[str, Any]:
        """Return the limits that hold on both sides, in the left joint's direction."""
        placement, limits, ranges = self._placements[body], dict(body.joint.limits), []
        sides = [(body, placement.sign)]
        if right_body := self._anatomy.right_bodies.get(body):
            sides.append((right_body, self._placements[right_body].sign * (1 if placement.axis_index == 1 else -1)))
        for side, sign in sides:
            limits |= {key: min(value, limits.get(key, value)) for key, value in side.joint.limits.items()}
            ranges += [sorted(sign * limit for limit in side.joint.range)] if side.joint.range else []
        if not ranges and body not in self._anatomy.leg:
            ranges = [[-math.pi, math.pi]]
        if not ranges:
            return limits
        return limits | {"range": [max(lower for lower, _ in ranges), min(upper for _, upper in ranges)]}

    def _build_joint_table(self, body: Body, limits: dict[str, Any]) -> dict[str, Any]:
        anatomy, placement = self._anatomy, self._placements[body]
        role = f"waist_{get_axis_role(body)}" if body in anatomy.torso.get_ancestry() else "other"
        role = anatomy.roles.get(body, role)
        nominal = SHOULDER_ABDUCTION * self._is_shoulder_roll(body)
        if body.joint.name in self._vendor_pose:
            nominal = placement.sign * self._vendor_pose[body.joint.name]
        return {
            "name": placement.joint_name,
            "axis": AXES[placement.axis_index],
            "range": limits["range"],
            "torque_limit": limits["torque_limit"],
            "speed_limit": AssumedValue(ASSUMED_SPEED_LIMIT),
            "armature": AssumedValue(_ARMATURE_PER_TORQUE * limits["torque_limit"]),
            **propose_gains(role, limits["torque_limit"], self._mass, self._leg_length),
            "nominal": float(np.clip(nominal, *limits["range"])),
        } | limits

    def _is_shoulder_roll(self, body: Body) -> bool:
        anatomy = self._anatomy
        arm = [each for each in body.get_ancestry() if each in anatomy.right_bodies and each not in anatomy.leg]
        return [each for each in arm if get_axis_role(each) == "roll"] == [body]

    def _build_link_table(self, body: Body) -> dict[str, Any]:
        placement = self._placements[body]
        rotation = placement.rotation_matrix
        table: dict[str, Any] = {"name": placement.link_name}
        if body.parent:
            parent = self._placements[body.parent]
            table |= {"parent": parent.link_name, "position": parent.transform_points(placement.origin).round(6)}
            rpy = Rotation.from_matrix(parent.rotation_matrix.T @ rotation).as_euler("xyz").round(6)
            table |= {"rpy": rpy} if rpy.any() else {}
        mass, com_w, inertia_w = body.compute_inertial()
        # The margin keeps a flat body within the triangle inequality after rounding.
        inertia = rotation.T @ inertia_w @ rotation + np.eye(3) * (1e-5 * inertia_w.trace() + 5e-9)
        table |= {
            "mass": mass,
            "com": placement.transform_points(com_w).round(6),
            "inertia": inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]],
        }
        return table | self._fit_shape(body)

    def _fit_shape(self, body: Body) -> dict[str, Any]:
        """A leg gets only a thigh, a shin and a foot, because primitives at its joints would collide falsely."""
        anatomy, placement = self._anatomy, self._placements[body]
        points, knee = placement.transform_points(body.points), anatomy.get_leg_body("knee")
        if body is anatomy.leg[-1]:
            return {"foot": fit_foot(points, body.name)}
        if body in (knee.parent, knee):
            end = placement.transform_points((anatomy.get_leg_body("ankle_pitch") if body is knee else knee).origin)
            direction = end if np.linalg.norm(end) > 0.1 * self._leg_length else np.array([0.0, 0.0, -1.0])
            if not len(points):
                offsets = _DEFAULT_LIMB_RADIUS * self._leg_length * np.vstack([np.eye(3), -np.eye(3)])
                points = np.vstack([offsets, end + offsets])
            if body is knee:
                min_height = anatomy.leg[0].origin[2] - (1 - _SHIN_CLEARANCE) * self._leg_length
                points[:, 2] = points[:, 2].clip(min=float(min_height - knee.origin[2]))
            return {"capsule": fit_capsule(points, direction)}
        is_large = len(points) and np.ptp(points, axis=0).max() > _MIN_CAPSULE_EXTENT * self._leg_length
        return {"capsule": fit_capsule(points)} if is_large and body not in anatomy.leg else {}
