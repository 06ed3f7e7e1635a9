"""The vendor's model as a tree of rigid bodies with one hinge each. All values are in the world frame, at angle 0."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import mujoco
import numpy as np

from cref_cli.robots.importer.source import SourceModel, compute_geom_points
from cref_cli.robots.links import compute_parallel_axis_inertia
from cref_cli.robots.vendor import get_collision_mask

_MIN_MASS = 1e-3
"""The mass of a link between two hinges of one vendor body, or of a massless link (kg)."""


@dataclass(frozen=True)
class Hinge:
    """A joint. `limits` maps a key of a robot file's joint to its value, if the vendor's model gives one."""

    name: str
    anchor: np.ndarray
    axis: np.ndarray
    range: tuple[float, float] | None
    limits: dict[str, float]
    friction: float


@dataclass(eq=False)
class Body:
    """The vendor bodies that move together.

    Attributes:
        name: The vendor's name, which is that of the heaviest body for the root.
        origin: Of the vendor's frame, shape (3,).
        rotation_matrix: Of the vendor's frame, shape (3, 3).
        masses: The mass, center of mass and inertia tensor of each part.
        collision_points: For each colliding geom, shape (point_count, 3).
        visual_points: For each other geom.
        vendor_names: Of every vendor body in it.
    """

    name: str
    origin: np.ndarray
    rotation_matrix: np.ndarray
    hinge: Hinge | None = None
    parent: Body | None = None
    children: list[Body] = field(default_factory=list)
    masses: list[tuple[float, np.ndarray, np.ndarray]] = field(default_factory=list)
    collision_points: list[np.ndarray] = field(default_factory=list)
    visual_points: list[np.ndarray] = field(default_factory=list)
    vendor_names: list[str] = field(default_factory=list)

    @property
    def joint(self) -> Hinge:
        """The hinge of a body that is not the root."""
        assert self.hinge
        return self.hinge

    @property
    def points(self) -> np.ndarray:
        """The collision points, or else the visual points, shape (point_count, 3)."""
        return np.vstack([np.empty((0, 3)), *(self.collision_points or self.visual_points)])

    def compute_inertial(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the mass, the center of mass and the inertia tensor about it."""
        parts = self.masses
        if sum(mass for mass, _, _ in parts) < _MIN_MASS:
            parts = [(_MIN_MASS, self.origin, 1e-4 * _MIN_MASS * np.eye(3))]
        total_mass = sum(mass for mass, _, _ in parts)
        center = np.sum([mass * com for mass, com, _ in parts], 0) / total_mass
        inertias = [inertia + compute_parallel_axis_inertia(mass, com - center) for mass, com, inertia in parts]
        return total_mass, center, np.sum(inertias, 0)

    def iterate_subtree(self) -> Iterator[Body]:
        """Yield this body and its descendants, depth first."""
        yield self
        for child in self.children:
            yield from child.iterate_subtree()

    def get_ancestry(self) -> list[Body]:
        """Return the path from the root to this body."""
        return [*self.parent.get_ancestry(), self] if self.parent else [self]

    def merge_child(self, child: Body) -> None:
        """Fix every joint in the subtree of `child` at 0, and add its parts to this body."""
        self.children.remove(child)
        for body in child.iterate_subtree():
            self.masses += body.masses
            self.collision_points += body.collision_points
            self.visual_points += body.visual_points
            self.vendor_names += body.vendor_names

    def make_root(self) -> None:
        """Reverse the joints between the root and this body. Each angle keeps its meaning."""
        path = self.get_ancestry()
        for parent, child in pairwise(path):
            parent.children.remove(child)
            child.children.append(parent)
            parent.parent, parent.hinge = child, replace(child.joint, axis=-child.joint.axis)
        self.parent = self.hinge = None


def build_tree(source: SourceModel, warnings: list[str]) -> Body:
    """Return the root. Joints other than hinges are fixed, and named in `warnings`."""
    model, data = source.model, source.compute_posed_data({})
    collision_mask = get_collision_mask(model)
    bodies: dict[int, Body] = {}
    for body_id in source.get_body_ids():
        vendor_body, posed_body = model.body(body_id), data.body(body_id)
        frame = vendor_body.name, posed_body.xpos.copy(), posed_body.xmat.reshape(3, 3).copy()
        is_root = body_id == source.root_id
        body = Body(*frame) if is_root else bodies[model.body_parentid[body_id]]
        hinges = []
        for joint_id in [] if is_root else np.flatnonzero(model.jnt_bodyid == body_id).tolist():
            if model.jnt_type[joint_id] == mujoco.mjtJoint.mjJNT_HINGE:
                hinges.append(_read_hinge(source, data, joint_id))
            elif model.jnt_type[joint_id] != mujoco.mjtJoint.mjJNT_FREE:
                warnings.append(f"{model.joint(joint_id).name} is not a hinge, so it was fixed")
        for hinge in hinges:
            name = vendor_body.name if hinge is hinges[-1] else f"{hinge.name}_link"
            body.children.append(Body(name, hinge.anchor, frame[2], hinge, body))
            body = body.children[-1]
        mass, axes = float(vendor_body.mass[0]), posed_body.ximat.reshape(3, 3)
        if not body.hinge and all(mass > other_mass for other_mass, _, _ in body.masses):
            body.name, body.origin, body.rotation_matrix = frame
        body.masses.append((mass, posed_body.xipos.copy(), axes * vendor_body.inertia @ axes.T))
        body.vendor_names.append(vendor_body.name)
        for geom_id in np.flatnonzero(model.geom_bodyid == body_id).tolist():
            points = body.collision_points if collision_mask[geom_id] else body.visual_points
            points.append(compute_geom_points(model, data, geom_id))
        bodies[body_id] = body
    return bodies[source.root_id]


def _read_hinge(source: SourceModel, data: mujoco.MjData, joint_id: int) -> Hinge:
    joint = source.model.joint(joint_id)
    limits = {
        "torque_limit": _read_torque_limit(source.model, joint_id),
        "speed_limit": source.speed_limits.get(joint.name, 0.0),
        "armature": float(joint.armature[0]),
    }
    return Hinge(
        name=joint.name,
        anchor=data.xanchor[joint_id].copy(),
        axis=data.xaxis[joint_id].copy(),
        range=(float(joint.range[0]), float(joint.range[1])) if joint.limited[0] else None,
        limits={key: value for key, value in limits.items() if 0 < value < math.inf},
        friction=float(joint.frictionloss[0]),
    )


def _read_torque_limit(model: mujoco.MjModel, joint_id: int) -> float:
    """Return the smallest limit on the joint, its actuator's force and its motor's control, or infinity."""
    ranges = [model.jnt_actfrcrange[joint_id]] if model.jnt_actfrclimited[joint_id] else []
    is_attached = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint_id)
    for actuator in map(model.actuator, np.flatnonzero(is_attached).tolist()):
        if actuator.forcelimited[0]:
            ranges.append(actuator.forcerange * actuator.gear[0])
        if actuator.ctrllimited[0] and actuator.biastype[0] == mujoco.mjtBias.mjBIAS_NONE:
            ranges.append(actuator.ctrlrange * actuator.gainprm[0] * actuator.gear[0])
    return min((float(np.abs(limits).max()) for limits in ranges), default=math.inf)
