"""A triangle mesh, and segment queries on it that need no simulator. Units are m."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MIN_DETERMINANT = 1e-14
_EDGE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class TriangleMesh:
    """A surface that need not be closed or convex. Instances compare and hash by identity.

    Attributes:
        vertices: Shape (vertex_count, 3).
        faces: Vertex indices, shape (triangle_count, 3), counterclockwise when seen from the front.
    """

    vertices: np.ndarray
    faces: np.ndarray

    @property
    def triangles(self) -> np.ndarray:
        """The corners of each face, shape (triangle_count, 3, 3)."""
        return self.vertices[self.faces]


class SurfaceQuery:
    """Intersects line segments with both sides of `triangles`, which has shape (triangle_count, 3, 3)."""

    def __init__(self, triangles: np.ndarray) -> None:
        self.triangles = triangles

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each triangle's lower and upper corner, both of shape (3, triangle_count)."""
        corners = np.ascontiguousarray(self.triangles.transpose(1, 2, 0))
        return corners.min(0), corners.max(0)

    def crop_to_box(self, lower: np.ndarray, upper: np.ndarray) -> "SurfaceQuery":
        """Return a query of the triangles whose bounding boxes overlap the box from `lower` to `upper`."""
        overlap_mask = (self._bounds[0] <= upper[:, None]) & (self._bounds[1] >= lower[:, None])
        return SurfaceQuery(self.triangles[overlap_mask.all(0)])

    def select_by_slope(self, min_normal_z: float) -> "SurfaceQuery":
        """Return a query of the triangles whose unit normal has a z of at least `min_normal_z`, up or down."""
        normals = np.cross(*(self.triangles[:, corner] - self.triangles[:, 0] for corner in (1, 2)))
        return SurfaceQuery(self.triangles[np.abs(normals[:, 2]) >= min_normal_z * np.linalg.norm(normals, axis=1)])

    def intersect_segment(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intersection points, shape (hit_count, 3), and whether each is on the front of its triangle."""
        triangles = self.crop_to_box(np.minimum(start, end), np.maximum(start, end)).triangles
        direction, offset = end - start, start - triangles[:, 0]
        first_edge, second_edge = triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
        # Cramer's rule for start + fraction * direction = corner + u * first_edge + v * second_edge.
        normal, moment = np.cross(first_edge, second_edge), np.cross(offset, direction)
        determinant = -normal @ direction
        determinant[np.abs(determinant) < _MIN_DETERMINANT] = np.nan
        fraction = (normal * offset).sum(1) / determinant
        u, v = (moment * second_edge).sum(1) / determinant, -(moment * first_edge).sum(1) / determinant
        hit_mask = np.min([u, v, 1 - u - v, fraction, 1 - fraction], 0) >= -_EDGE_TOLERANCE
        return start + fraction[hit_mask, None] * direction, determinant[hit_mask] > 0

    def find_heights(self, point: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the z of each surface that is at most `max_distance` directly above or below `point`."""
        offset = np.array([0.0, 0.0, max_distance])
        return self.intersect_segment(point + offset, point - offset)[0][:, 2]
