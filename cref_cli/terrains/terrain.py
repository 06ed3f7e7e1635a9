"""A terrain: oriented boxes, and a path across them. Units are m and rad."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from cref_cli.terrains import paths, shapes

_TerrainType = TypeVar("_TerrainType", bound="Terrain")


@dataclass(frozen=True)
class Obstacle:
    """One feature along the path. `edges` holds the progress at each riser, or else at the feature's two ends."""

    kind: Literal["ascent", "descent", "gap", "slope", "turn", "beam", "stones"]
    edges: tuple[float, ...]


@dataclass(frozen=True)
class Terrain:
    """The geometry of one episode.

    An `x` in a name is a progress along the path: the horizontal distance along `waypoints`, or without them world x.

    Attributes:
        boxes: The lower and upper corner of each box before its rotation, shape (box_count, 2, 3).
        goal_x: The progress at which the path ends.
        heading: Without `waypoints`, the path is a straight line that leaves the origin in this direction.
        half_width: A robot farther than this from the path has left the terrain.
        ground_height: The height of the lowest walkable surface.
        is_open: Whether there is no path to follow.
        obstacles: In order along the path.
        tread_centers: The world x and z of each tread that is centered on y = 0 and deep enough for a whole foot.
        hazard_x: The progress at the first wall, tall block or drop that the robot must not walk into.
        rotations: By box index, the matrix that rotates a box about its center. Other boxes are axis-aligned.
        waypoints: Points of the path on the walkable surface, shape (waypoint_count, 3).
    """

    boxes: np.ndarray
    goal_x: float
    heading: float = 0.0
    half_width: float = 1.5
    ground_height: float = 0.0
    is_open: bool = False
    obstacles: tuple[Obstacle, ...] = ()
    tread_centers: tuple[tuple[float, float], ...] = ()
    hazard_x: float = math.inf
    rotations: Mapping[int, np.ndarray] = field(default_factory=dict)
    waypoints: np.ndarray | None = None

    @property
    def box_rotations(self) -> np.ndarray:
        """The rotation matrix of every box, shape (box_count, 3, 3)."""
        matrices = np.tile(np.eye(3), (len(self.boxes), 1, 1))
        for index, matrix in self.rotations.items():
            matrices[index] = matrix
        return matrices

    @property
    def box_quaternions(self) -> np.ndarray:
        """`box_rotations` as w, x, y, z, shape (box_count, 4)."""
        return shapes.compute_quaternions(self.box_rotations)

    @property
    def box_bounds(self) -> np.ndarray:
        """The lower and upper corner of each box's axis-aligned bounding box, shape (box_count, 2, 3)."""
        return shapes.compute_bounds(self.boxes, self.rotations)

    @property
    def start_pose(self) -> tuple[float, float, float, float]:
        """The world x and y, the yaw and the surface's height at the start of the path."""
        if self.waypoints is None:
            return 0.0, 0.0, self.heading, 0.0
        (x, y, z), (next_x, next_y, _) = self.waypoints[:2].tolist()
        return x, y, math.atan2(next_y - y, next_x - x), z

    @cached_property
    def path_segments(self) -> np.ndarray:
        """The path, in the form that `paths.project_onto_path` takes."""
        if self.waypoints is None:
            return paths.build_straight_segments(self.heading)
        return paths.build_path_segments(self.waypoints)

    def replace_path(self: _TerrainType, waypoints: Any) -> _TerrainType:
        """Return a copy whose path follows `waypoints`, shape (waypoint_count, 3), with rounded corners.

        `goal_x` is at the last waypoint, and `ground_height` is at most the height of the lowest.

        Raises:
            InputError: See `paths.round_corners`.
        """
        points = paths.round_corners(waypoints)
        goal_x = float(paths.compute_segment_lengths(points).sum())
        ground_height = min(self.ground_height, float(points[:, 2].min()))
        return replace(
            self, waypoints=points, goal_x=goal_x, heading=0.0, ground_height=ground_height, tread_centers=()
        )

    def project_onto_path(self, position_w: np.ndarray, previous_progress: float) -> paths.PathPosition:
        """Apply `paths.project_onto_path` to one robot at `position_w`, which starts with its world x and y."""
        position = paths.project_onto_path(self.path_segments, position_w, np.array(previous_progress))
        return paths.PathPosition(*map(float, position))

    def find_nearest_obstacle(self, x: float) -> Obstacle:
        """Return the obstacle that contains the progress `x`, or else the nearest one. `obstacles` must have one."""
        return min(self.obstacles, key=lambda obstacle: max(obstacle.edges[0] - x, x - obstacle.edges[-1]))
