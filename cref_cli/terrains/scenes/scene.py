"""The terrain that a scene file describes. This module needs only numpy."""

from dataclasses import dataclass

import numpy as np

from cref_cli.terminations import TerminationReason
from cref_cli.terrains.scenes.triangles import TriangleMesh
from cref_cli.terrains.terrain import Terrain

_REFERENCE_PATH_LENGTH = 10.0
"""A longer path gets proportionally more than the protocol's time limit (m)."""
_GOAL_HEIGHT_TOLERANCE = 0.3
_FEATURE_REACH, _MIN_FEATURE_HEIGHT, _MIN_FEATURE_TURN = 0.5, 0.05, 0.3
FEATURE_NAMES = ("ascent", "descent", "gap", "turn", "flat")


@dataclass(frozen=True, kw_only=True)
class Scene(Terrain):
    """A terrain with waypoints. The batched simulators can run it only if it has no `mesh`.

    Attributes:
        name: The label in results.
        mesh: The surface besides `boxes`, if any.
        start_offset: The largest random offset of the start, along each horizontal axis, that the scene allows (m).
        floor_profile: The result of `surface.trace_floor`.
    """

    name: str
    mesh: TriangleMesh | None
    start_offset: float
    floor_profile: np.ndarray

    def compute_time_limit_s(self, episode_length_s: float) -> float:
        """Scale the protocol's `episode_length_s` to the length of the path."""
        return episode_length_s * max(self.goal_x / _REFERENCE_PATH_LENGTH, 1.0)

    def find_goal_failure(self, sole_height: float) -> str | None:
        """Return the failure reason of a robot that ends the path above or below the last waypoint, or else None."""
        assert self.waypoints is not None
        is_at_goal = abs(sole_height - self.waypoints[-1, 2]) <= _GOAL_HEIGHT_TOLERANCE
        return None if is_at_goal else TerminationReason.LEFT_COURSE.serialized_name

    def classify_location(self, progress: float) -> str:
        """Return the one of `FEATURE_NAMES` that describes the path within 0.5 m of `progress`."""
        distances = np.abs(self.floor_profile[:, 0] - np.clip(progress, 0.0, self.goal_x))
        _, x, y, z = self.floor_profile[distances <= _FEATURE_REACH].T
        if np.isnan(z).any():
            return "gap"
        if np.ptp(z) > _MIN_FEATURE_HEIGHT:
            return "ascent" if z.argmax() > z.argmin() else "descent"
        headings = np.unwrap(np.arctan2(np.diff(y), np.diff(x)))
        return "turn" if np.ptp(headings) > _MIN_FEATURE_TURN else "flat"


def get_terrain_mesh(terrain: Terrain) -> TriangleMesh | None:
    """Return the mesh of `terrain`, if it is a scene that has one."""
    return terrain.mesh if isinstance(terrain, Scene) else None
