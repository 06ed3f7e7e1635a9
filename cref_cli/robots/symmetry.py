"""Left-right mirroring of vectors, as signed permutations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cref_cli.robots.links import Joint, get_mirrored_name


@dataclass(frozen=True)
class SignedPermutation:
    """Entry `i` of the mirrored vector is `signs[i]` times entry `indices[i]` of the original."""

    indices: tuple[int, ...]
    signs: tuple[float, ...]

    def __add__(self, other: SignedPermutation) -> SignedPermutation:
        """Return the direct sum, which mirrors the concatenation of two vectors."""
        shifted_indices = tuple(index + len(self) for index in other.indices)
        return SignedPermutation(self.indices + shifted_indices, self.signs + other.signs)

    def __mul__(self, inner: SignedPermutation) -> SignedPermutation:
        """Return the Kronecker product, which mirrors a flattened matrix: rows by `self`, columns by `inner`."""
        indices = tuple(row * len(inner) + column for row in self.indices for column in inner.indices)
        return SignedPermutation(indices, tuple(row * column for row in self.signs for column in inner.signs))

    def __len__(self) -> int:
        return len(self.indices)


def make_sign_flip(*signs: float) -> SignedPermutation:
    """Return the map that multiplies entry `i` by `signs[i]`, and keeps the order."""
    return SignedPermutation(tuple(range(len(signs))), signs)


def make_identity(size: int) -> SignedPermutation:
    """Return the identity on `size` entries."""
    return make_sign_flip(*[1.0] * size)


def make_reversal(size: int) -> SignedPermutation:
    """Return the map that reverses the order of `size` entries."""
    return SignedPermutation(tuple(reversed(range(size))), (1.0,) * size)


def make_joint_mirror(joints: Sequence[Joint]) -> SignedPermutation:
    """Return the mirror of the positions, velocities or torques of `joints`, which must include both sides."""
    names = [joint.name for joint in joints]
    indices = tuple(names.index(get_mirrored_name(name)) for name in names)
    return SignedPermutation(indices, tuple(joint.mirror_sign for joint in joints))


VECTOR_MIRROR = make_sign_flip(1, -1, 1)
ROTATION_MIRROR = make_sign_flip(-1, 1, -1)
COMMAND_MIRROR = make_sign_flip(1, -1, -1)
FEET_MIRROR = make_reversal(2)
