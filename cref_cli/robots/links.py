"""Links, joints and collision shapes, and the operations that transform, merge and mirror them. Units are SI."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cref_cli.robots.rotations import AXES

LEFT_PREFIX, RIGHT_PREFIX = "left_", "right_"
MIRROR_Y = np.diag([1.0, -1.0, 1.0])
_MIN_CORRECTED_MOMENT_FRACTION = 0.15


@dataclass(frozen=True)
class Joint:
    """A hinge, its motor's limits and its PD gains.

    Attributes:
        name: The vendor's name.
        axis: "x", "y" or "z", in the link's frame.
        range: Lower and upper position limits (rad).
        torque_limit: Maximum motor torque (N m).
        speed_limit: Maximum joint velocity (rad/s).
        kp: Proportional gain (N m/rad).
        kd: Derivative gain (N m s/rad).
        nominal: Position in the standing pose (rad).
        armature: Reflected rotor inertia (kg m^2).
    """

    name: str
    axis: str
    range: tuple[float, float]
    torque_limit: float
    speed_limit: float
    kp: float
    kd: float
    nominal: float
    armature: float

    @property
    def direction(self) -> np.ndarray:
        """The unit axis in the link's frame, shape (3,)."""
        return np.eye(3)[AXES.index(self.axis)]

    @property
    def mirror_sign(self) -> float:
        """The factor on the angle under left-right mirroring: 1 for pitch, -1 for roll and yaw."""
        return 1.0 if self.axis == "y" else -1.0


@dataclass(frozen=True)
class Capsule:
    """A collision and occlusion shape: all points within `radius` of the segment from `start` to `end` (link frame)."""

    name: str
    start: np.ndarray
    end: np.ndarray
    radius: float

    @property
    def center(self) -> np.ndarray:
        return (self.start + self.end) / 2

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))


@dataclass(frozen=True)
class Foot:
    """A foot's collision box, in its link's frame.

    Attributes:
        center: Shape (3,).
        half_size: Shape (3,).
        arch_range: The interval of x in which the vendor's model has no contact point.
    """

    center: np.ndarray
    half_size: np.ndarray
    arch_range: tuple[float, float]

    @property
    def sole_center(self) -> np.ndarray:
        """The center of the bottom face, shape (3,)."""
        return self.center - [0.0, 0.0, self.half_size[2]]

    def compute_scan_offsets(self) -> tuple[float, ...]:
        """Return the height scan's 8 offsets ahead of the sole's center (m): 5 from heel to toe, then 3 beyond it."""
        toe = round(float(self.half_size[0]), 2)
        return -toe, -toe / 2, 0.0, toe / 2, toe, toe + 0.05, toe + 0.1, toe + 0.2

    def compute_heel_toe_boxes(self) -> np.ndarray:
        """Return the lower and upper corners of the boxes behind and ahead of `arch_range`, shape (2, 2, 3)."""
        corners = np.array([[self.center - self.half_size, self.center + self.half_size]] * 2)
        corners[0, 1, 0], corners[1, 0, 0] = self.arch_range
        return corners


@dataclass(frozen=True)
class Link:
    """A rigid body.

    Attributes:
        name: The vendor's name.
        parent: The parent link's name; None for the base.
        position: The origin in the parent's frame, shape (3,).
        rotation_matrix: The orientation in the parent's frame at a joint angle of zero, shape (3, 3).
        mass: In kg.
        com: The center of mass in the link's frame, shape (3,).
        inertia: The published tensor in the link's frame, shape (3, 3).
        inertia_excess: The parallel-axis term that `inertia` wrongly includes if the vendor took it about the link's
            origin and not its center of mass, shape (3, 3). Zero unless the file sets `inertias_about_origin`.
        joint: The hinge that attaches it to its parent; None for the base.
        capsules: Collision shapes.
        foot: The collision box, if the link is a foot.
    """

    name: str
    parent: str | None
    position: np.ndarray
    rotation_matrix: np.ndarray
    mass: float
    com: np.ndarray
    inertia: np.ndarray
    inertia_excess: np.ndarray
    joint: Joint | None
    capsules: tuple[Capsule, ...]
    foot: Foot | None

    def compute_principal_inertia(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the principal moments, shape (3,), and the rotation matrix whose columns are their axes."""
        moments, axes = np.linalg.eigh(self.inertia)
        return moments, axes * np.sign(np.linalg.det(axes))

    def compute_corrected_moments(self) -> np.ndarray:
        """Return the principal moments without `inertia_excess`, raised to satisfy the triangle inequality."""
        moments, axes = self.compute_principal_inertia()
        excess = np.diag(axes.T @ self.inertia_excess @ axes)
        corrected = np.maximum(moments - excess, _MIN_CORRECTED_MOMENT_FRACTION * moments)
        corrected[corrected.argmin()] += max(2 * corrected.max() - corrected.sum(), 0.0)
        return corrected


def get_mirrored_name(name: str) -> str:
    """Return the name of the same link or joint on the other side, or `name` if it has no side."""
    for prefix, mirrored_prefix in ((LEFT_PREFIX, RIGHT_PREFIX), (RIGHT_PREFIX, LEFT_PREFIX)):
        if name.startswith(prefix):
            return mirrored_prefix + name.removeprefix(prefix)
    return name


def compute_parallel_axis_inertia(mass: float, offset: np.ndarray) -> np.ndarray:
    """Return the inertia tensor, shape (3, 3), of a point mass at `offset`, shape (3,)."""
    return mass * (offset @ offset * np.eye(3) - np.outer(offset, offset))


def transform_link(link: Link, translation: np.ndarray, matrix: np.ndarray) -> Link:
    """Map the link's mass distribution and capsules by x -> translation + matrix x."""
    return replace(
        link,
        com=translation + matrix @ link.com,
        inertia=matrix @ link.inertia @ matrix.T,
        inertia_excess=matrix @ link.inertia_excess @ matrix.T,
        capsules=tuple(
            replace(capsule, start=translation + matrix @ capsule.start, end=translation + matrix @ capsule.end)
            for capsule in link.capsules
        ),
    )


def merge_links(link: Link, other: Link) -> Link:
    """Add to `link` the mass and capsules of `other`, which must be expressed in the same frame."""
    mass = link.mass + other.mass
    com = (link.mass * link.com + other.mass * other.com) / mass
    inertias = [part.inertia + compute_parallel_axis_inertia(part.mass, part.com - com) for part in (link, other)]
    return replace(
        link,
        mass=mass,
        com=com,
        inertia=np.sum(inertias, axis=0),
        inertia_excess=link.inertia_excess + other.inertia_excess,
        capsules=link.capsules + other.capsules,
    )


def mirror_link(link: Link) -> Link:
    """Return the link on the other side, reflected in the x-z plane. `link` must not be the base."""
    assert link.parent and link.joint
    joint, sign = link.joint, link.joint.mirror_sign
    lower, upper = sorted(sign * limit for limit in joint.range)
    nominal = sign * joint.nominal + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    mirrored = transform_link(link, np.zeros(3), MIRROR_Y)
    return replace(
        mirrored,
        name=get_mirrored_name(link.name),
        parent=get_mirrored_name(link.parent),
        position=MIRROR_Y @ link.position,
        rotation_matrix=MIRROR_Y @ link.rotation_matrix @ MIRROR_Y,
        joint=replace(joint, name=get_mirrored_name(joint.name), range=(lower, upper), nominal=nominal),
        capsules=tuple(replace(capsule, name=get_mirrored_name(capsule.name)) for capsule in mirrored.capsules),
        foot=link.foot and replace(link.foot, center=MIRROR_Y @ link.foot.center),
    )
