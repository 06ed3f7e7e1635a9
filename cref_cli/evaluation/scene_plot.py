"""The report's figure of where on a scene the episodes failed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from cref_cli.terrains.scenes.pieces import triangulate_boxes
from cref_cli.terrains.scenes.scene import Scene

_MARKERS = "Xo^sDv*P"
_MARKER_COLORS = ("#d62728", "#ff9d00", "#c51b8a", "#2ca02c", "#ffe100", "#8c564b", "#000000", "#ffffff")
_PLAN_MARGIN, _HEIGHT_MARGIN = 1.5, 0.5
"""How far the plan extends around the path, and above and below its floor (m)."""
_MIN_NORMAL_Z = 0.2


def format_scene_caption(scene_metrics: dict[str, Any]) -> str:
    """Return the caption of `plot_scene_failures` for an entry of `metrics["scenes"]`."""
    return (
        f"{scene_metrics['level']}: {len(scene_metrics['failure_positions'])} of {scene_metrics['episodes']} episodes "
        "failed. Markers show the pelvis at each failure, from above and on the floor's profile along the path. "
        "Dark grey is above the color scale, and white is below it or empty."
    )


def plot_scene_failures(scene: Scene, failures: Sequence[dict[str, Any]]) -> Figure:
    """Plot `failures`, which are the JSON key "failure_positions", on the plan and on the floor profile of `scene`."""
    figure = Figure((12, 4.2), layout="constrained")
    plan_axes, profile_axes = figure.subplots(1, 2, width_ratios=(4, 3))
    progress, x, y, z = scene.floor_profile.T
    _plot_plan(plan_axes, scene)
    plan_axes.plot(x, y, color="black", linewidth=1, linestyle="--")
    for label, index in (("start", 0), ("goal", -1)):
        plan_axes.plot(x[index], y[index], "k.")
        plan_axes.annotate(label, (x[index], y[index]), (0, 5), textcoords="offset points", ha="center")
    profile_axes.fill_between(progress, scene.ground_height - _HEIGHT_MARGIN, z, color="#c3cfe0")
    profile_axes.plot(progress, z, color="black", linewidth=1)
    profile_axes.set(xlabel="distance along the path (m)", ylabel="z (m)")
    for index, reason in enumerate(sorted({failure["reason"] for failure in failures})):
        points = np.array([[row["progress_m"], *row["position"]] for row in failures if row["reason"] == reason])
        style = {"marker": _MARKERS[index], "color": _MARKER_COLORS[index], "edgecolors": "black", "linewidths": 0.4}
        plan_axes.scatter(points[:, 1], points[:, 2], zorder=3, **style)
        label = f"{reason.replace('_', ' ')} ({len(points)})"
        profile_axes.scatter(points[:, 0], points[:, 3], zorder=3, label=label, **style)
    if failures:
        figure.legend(loc="outside upper right", ncols=len(_MARKERS), frameon=False)
    return figure


def _plot_plan(axes: Axes, scene: Scene) -> None:
    """Draw the surfaces that face up, lowest first. A mesh's storeys above the path are omitted."""
    _, x, y, z = scene.floor_profile.T
    min_z, max_z = scene.ground_height - _HEIGHT_MARGIN, np.nanmax([*z, scene.ground_height]) + _HEIGHT_MARGIN
    triangles = triangulate_boxes(scene)
    if scene.mesh:
        mesh_triangles = scene.mesh.triangles
        triangles = np.concatenate([triangles, mesh_triangles[mesh_triangles[..., 2].min(1) < max_z]])
    edges: np.ndarray = triangles[:, 1:] - triangles[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    triangles = triangles[normals[:, 2] > _MIN_NORMAL_Z * np.linalg.norm(normals, axis=1)]
    corners = triangles[triangles[..., 2].max(1).argsort()].reshape(-1, 3)
    colormap = ListedColormap(colormaps["GnBu"](np.linspace(0.05, 0.85))).with_extremes(under="white", over="#444")
    if len(corners):
        image = axes.tripcolor(
            *corners.T,
            triangles=np.arange(len(corners)).reshape(-1, 3),
            shading="gouraud",
            cmap=colormap,
            vmin=min_z,
            vmax=max_z,
        )
        axes.figure.colorbar(image, label="z (m)")
    x_range, y_range = ((values.min() - _PLAN_MARGIN, values.max() + _PLAN_MARGIN) for values in (x, y))
    axes.set(xlim=x_range, ylim=y_range, xlabel="x (m)", ylabel="y (m)", aspect="equal")
