"""Display meshes for a robot file, which has no visual geometry. No simulator or camera uses them."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from cref_cli.robots.model import RobotModel

Color = tuple[int, int, int]

SHELL_COLOR, CHEST_COLOR, FRAME_COLOR, VISOR_COLOR = (250, 135, 50), (84, 112, 158), (70, 76, 88), (20, 26, 38)
_REFERENCE_HEIGHT = 0.64
"""The base height (m) for which the lengths below are given. They are scaled to the robot's own."""
_FRAME_RADIUS, _JOINT_RADIUS, _CHEST_RADIUS, _HEAD_RADIUS = 0.034, 0.052, 0.075, 0.066
_HEAD_HALF_EXTENTS, _NECK_LENGTH = np.array([0.016, 0.006, 0.022]), 0.17
_SOLE_CORNER_RADIUS = 0.008


class LinkMesh(NamedTuple):
    """A triangle mesh in the frame of the link called `link_name`."""

    link_name: str
    mesh: trimesh.Trimesh
    color: Color


def build_humanoid_meshes(robot: RobotModel) -> Iterator[LinkMesh]:
    """Yield the robot's collision capsules, a frame that connects all its joints, and a chest, a head and feet."""
    scale = robot.compute_standing_height() / _REFERENCE_HEIGHT
    for link in robot.links:
        child_positions = [child.position for child in robot.links if child.parent == link.name]
        for position in child_positions:
            yield LinkMesh(link.name, _build_hull([np.zeros(3), position], scale * _FRAME_RADIUS), FRAME_COLOR)
        if link.name == robot.torso_link and len(child_positions) > 1:
            # The torso's collision capsule also encloses the head, so the chest is drawn from the shoulders instead.
            yield LinkMesh(link.name, _build_chest(np.array(child_positions), scale), CHEST_COLOR)
            continue
        for capsule in link.capsules:
            yield LinkMesh(link.name, _build_hull([capsule.start, capsule.end], capsule.radius), SHELL_COLOR)
        if link.name in robot.shin_links:
            knee_centers = [(0, y * scale, 0) for y in (-0.012, 0.012)]
            yield LinkMesh(link.name, _build_hull(knee_centers, scale * _JOINT_RADIUS), FRAME_COLOR)
        if link.foot:
            sole = _compute_box_corners(link.foot.center, link.foot.half_size - _SOLE_CORNER_RADIUS)
            ankle = _compute_box_corners(np.zeros(3), scale * np.array([0.025, 0.022, 0.0]))
            yield LinkMesh(link.name, _build_hull([*sole, *ankle], _SOLE_CORNER_RADIUS), FRAME_COLOR)
    yield from _build_head(robot, scale)


def _build_chest(child_positions: np.ndarray, scale: float) -> trimesh.Trimesh:
    """Span the torso from above the waist to the two outermost of `child_positions`, which are the shoulders."""
    shoulders = child_positions[[child_positions[:, 1].argmin(), child_positions[:, 1].argmax()]]
    centers = [*(shoulders * [1, 0.55, 0.93]), *(shoulders * [1, 0.15, 0.35])]
    return _build_hull(centers, scale * _CHEST_RADIUS)


def _build_head(robot: RobotModel, scale: float) -> Iterator[LinkMesh]:
    """Place the head on the last link of the joint group "head", or on a neck above the torso if there is none."""
    if head_joint_names := robot.joint_groups.get("head"):
        link = robot.links[robot.get_joint_index(head_joint_names[-1]) + 1]
        center = link.com + np.array([0, 0, scale * _HEAD_HALF_EXTENTS[2]])
    else:
        link = robot.get_link(robot.torso_link)
        heights = [child.position[2] for child in robot.links if child.parent == link.name]
        center = np.array([0, 0, max([link.com[2], *heights]) + scale * _NECK_LENGTH])
        yield LinkMesh(link.name, _build_hull([np.zeros(3), center], scale * _FRAME_RADIUS), FRAME_COLOR)
    head_corners = _compute_box_corners(center, scale * _HEAD_HALF_EXTENTS)
    yield LinkMesh(link.name, _build_hull(head_corners, scale * _HEAD_RADIUS), SHELL_COLOR)
    visor_centers = [center + scale * np.array([0.046, y, 0.008]) for y in (-0.024, 0.024)]
    yield LinkMesh(link.name, _build_hull(visor_centers, scale * 0.044), VISOR_COLOR)


def _compute_box_corners(center: np.ndarray, half_size: np.ndarray) -> np.ndarray:
    return center + half_size * np.array(list(itertools.product((-1, 1), repeat=3)))


def _build_hull(centers: ArrayLike, radius: float) -> trimesh.Trimesh:
    """Return the convex hull of spheres at `centers`, shape (n, 3). Two centers give a capsule."""
    points = np.asarray(centers)[:, None] + radius * _get_unit_sphere_vertices()
    hull = ConvexHull(points.reshape(-1, 3))
    mesh = trimesh.Trimesh(hull.points, hull.simplices, process=False)
    # Qhull's winding is arbitrary, and browsers cull back faces. trimesh's general repair is far slower than this.
    is_inverted = (mesh.triangles_cross * hull.equations[:, :3]).sum(1) < 0
    mesh.faces = np.where(is_inverted[:, None], hull.simplices[:, ::-1], hull.simplices)
    mesh.remove_unreferenced_vertices()
    return mesh


@cache
def _get_unit_sphere_vertices() -> np.ndarray:
    return np.array(trimesh.creation.icosphere(subdivisions=2).vertices)
