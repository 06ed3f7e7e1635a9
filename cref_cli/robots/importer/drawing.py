"""Draws a robot file beside the vendor's model, in orthographic views that need no OpenGL."""

import io
from contextlib import suppress

import mujoco
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull, QhullError

from cref_cli.config.schema import CameraConfig
from cref_cli.errors import InputError
from cref_cli.robots.importer.source import SourceModel, compute_geom_points
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.robots.model import RobotModel
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.robots.vendor import get_vendor_pose

_VIEWS = {
    "front": (np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]]), "left (m)"),
    "side": (np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]), "forward (m)"),
}
"""Each matrix's rows are the image's right and up directions, and the direction towards the viewer."""
_VENDOR_COLOR, _SHAPE_COLOR, _FOOT_COLOR, _CAMERA_COLOR = "#c3c9d2", "#f5a25d", "#1f6fb2", "#1b8a4a"


def draw_robot(robot: RobotModel, camera: CameraConfig, source: SourceModel | None) -> bytes:
    """Return a PNG of the nominal pose from the front and the side, with the soles at height 0.

    Args:
        robot: Its collision shapes, joints and center of mass are drawn.
        camera: Its mount and vertical field of view are drawn.
        source: If given, its geoms are drawn in their own panels, and faintly behind those of `robot`.

    Raises:
        InputError: `source` lacks a joint of `robot`.
    """
    model = build_robot_spec(robot).compile()
    data = mujoco.MjData(model)
    data.qpos[2], data.qpos[7:] = robot.compute_standing_height(), [joint.nominal for joint in robot.joints]
    mujoco.mj_forward(model, data)
    shapes = [compute_geom_points(model, data, geom_id) for geom_id in range(model.ngeom)]
    colors = np.where(model.geom_type == mujoco.mjtGeom.mjGEOM_BOX, _FOOT_COLOR, _SHAPE_COLOR).tolist()
    vendor_shapes = _pose_vendor_geoms(source, robot, data.xanchor[1]) if source else []
    camera_points = _compute_camera_rays(robot, camera) + data.qpos[:3]

    panels = [(view, is_vendor) for view in _VIEWS for is_vendor in ((True, False) if source else (False,))]
    figure = Figure((3.2 * len(panels), 6.4), layout="constrained")
    figure.suptitle(robot.name, parse_math=False)
    for axes, (view, is_vendor) in zip(figure.subplots(1, len(panels), sharex=True, sharey=True), panels, strict=True):
        projection, label = _VIEWS[view]
        axes.set(title=f"{'vendor model' if is_vendor else 'robot file'}, {view}", xlabel=label, aspect="equal")
        axes.axhline(0, color="black", linewidth=0.8)
        _draw_hulls(axes, vendor_shapes, [_VENDOR_COLOR] * len(vendor_shapes), projection, 1.0 if is_vendor else 0.2)
        if is_vendor:
            continue
        _draw_hulls(axes, shapes, colors, projection, 0.85)
        origins, image_axes = data.xpos @ projection[:2].T, projection[:2]
        for body_id in range(2, model.nbody):
            axes.plot(*origins[[body_id, model.body_parentid[body_id]]].T, color="black", linewidth=0.7)
        axes.plot(*origins[2:].T, ".", color="black", markersize=5, label="joint")
        axes.plot(*image_axes @ data.subtree_com[1], "X", color="#c0262d", label="center of mass")
        axes.plot(*image_axes @ camera_points[1], "s", color=_CAMERA_COLOR, label="camera")
        if view == "side":
            axes.plot(*image_axes @ camera_points.T, "--", color=_CAMERA_COLOR, linewidth=1)
    figure.axes[0].set_ylabel("height (m)")
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight")
    return buffer.getvalue()


def _pose_vendor_geoms(source: SourceModel, robot: RobotModel, hip_position_w: np.ndarray) -> list[np.ndarray]:
    """Return each geom's points in the nominal pose, translated so that the first joint is at `hip_position_w`."""
    model, joint_pos = source.model, get_vendor_pose(robot)
    if missing_names := joint_pos.keys() - {model.joint(index).name for index in range(model.njnt)}:
        raise InputError(f"the vendor's model has no joint {min(missing_names)}, so it is not that of {robot.name!r}")
    data = source.compute_posed_data(joint_pos)
    offset = hip_position_w - data.joint(next(iter(joint_pos))).xanchor
    geom_ids = np.flatnonzero(np.isin(model.geom_bodyid, source.get_body_ids())).tolist()
    return [compute_geom_points(model, data, geom_id) + offset for geom_id in geom_ids]


def _compute_camera_rays(robot: RobotModel, camera: CameraConfig) -> np.ndarray:
    """Return points on the top ray, at the camera and on the bottom ray, in the base frame, shape (3, 3)."""
    link_pos_b, link_rotation_b = robot.compute_link_pose(camera.link, np.array([j.nominal for j in robot.joints]))
    pitches = np.radians(camera.pitch_deg + np.array([-0.5, 0.5]) * camera.fov_deg[1])
    top, bottom = (0.6 * robot.compute_hip_height() * make_axis_rotation("y", pitch)[:, 0] for pitch in pitches)
    return link_pos_b + (np.array([top, np.zeros(3), bottom]) + camera.position) @ link_rotation_b.T


def _draw_hulls(axes: Axes, shapes: list[np.ndarray], colors: list[str], projection: np.ndarray, alpha: float) -> None:
    """Fill the outline of each shape, from the farthest to the nearest."""
    projected = [points @ projection.T for points in shapes]
    for points, color in sorted(zip(projected, colors, strict=True), key=lambda item: item[0][:, 2].max()):
        with suppress(QhullError):  # A flat shape that is seen edge-on has no outline.
            outline = points[ConvexHull(points[:, :2]).vertices, :2]
            axes.fill(*outline.T, facecolor=color, edgecolor="#4a4f57", linewidth=0.5, alpha=alpha)
