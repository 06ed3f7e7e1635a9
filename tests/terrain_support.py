"""Measures terrains with MuJoCo's ray caster, which shares no code with the sensors."""

import mujoco
import numpy as np

from cref_cli.robots.mjcf import add_box
from cref_cli.terrains.paths import compute_segment_lengths


def cast_rays(terrain, origins, directions):
    """Return the ray parameter of each first hit, or infinity."""
    spec = mujoco.MjSpec()
    for corners, quaternion in zip(terrain.boxes, terrain.box_quaternions, strict=True):
        add_box(spec.worldbody, *corners).quat = quaternion
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    rays = zip(*(np.array(values, float) for values in np.broadcast_arrays(origins, directions)), strict=True)
    distances = np.array([mujoco.mj_ray(model, data, *ray, None, True, -1, None) for ray in rays])
    return np.where(distances < 0, np.inf, distances)


def measure_heights(terrain, points, origin_z=20.0):
    """Return the height of the first surface below `origin_z` at `points`, shape (count, 2)."""
    origins = np.column_stack([points, np.broadcast_to(origin_z, len(points))])
    return origin_z - cast_rays(terrain, origins, (0.0, 0.0, -1.0))


def sample_path(terrain, progress, lateral_offset=0.0):
    """Return the world x and y at each `progress`, moved `lateral_offset` to the left of the path."""
    progress = np.asarray(progress, float)
    if terrain.waypoints is None:
        return np.column_stack([progress, progress * np.tan(terrain.heading) + lateral_offset])
    lengths = compute_segment_lengths(terrain.waypoints)
    starts = lengths.cumsum() - lengths
    indices = (np.searchsorted(starts, progress) - 1).clip(0)
    directions = (np.diff(terrain.waypoints[:, :2], axis=0) / lengths[:, None])[indices]
    offsets = (progress - starts[indices])[:, None] * directions + lateral_offset * directions[:, ::-1] * (-1, 1)
    return terrain.waypoints[indices, :2] + offsets
