"""The browser's 3D scene, depth image and load plot, which playback and rehearsal share. It imports no torch."""

from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from cref_cli.deployment.metadata import CameraInfo
from cref_cli.depth_colors import DepthPanel
from cref_cli.robots.model import RobotModel
from cref_cli.robots.rotations import make_axis_rotation
from cref_cli.terrains.builder import Terrain
from cref_cli.terrains.scenes.scene import get_terrain_mesh
from cref_cli.terrains.shapes import compute_corners
from cref_cli.viewer.appearance import EDGE_COLOR, EDGE_WIDTH, RobotAppearance
from cref_cli.viewer.load_plot import LoadPlot
from cref_cli.viewer.snapshot import Snapshot

DEFAULT_PORT = 8080
_FRUSTUM_COLOR, _TOUCHDOWN_COLOR, _CANDIDATE_COLOR = (30, 100, 240), (215, 30, 150), (20, 170, 70)
_TERRAIN_COLOR, _PIT_COLOR = (112, 122, 140), (66, 72, 86)
_FRUSTUM_DEPTH = 0.6
_TOUCHDOWN_DIAMETER, _CANDIDATE_DIAMETER, _MARKER_HEIGHT = 0.045, 0.02, 0.02
_INITIAL_CAMERA_POSITION, _INITIAL_LOOK_AT = (-0.5, -2.2, 0.7), (0.35, 0.0, 0.0)
_DEPTH_PANEL_WIDTH = 256
_TRACKING_WEIGHT = 0.3
_GRID_SIZE = 60


def start_server(port: int) -> viser.ViserServer:
    """Listen on localhost only. If `port` is in use, the server takes the next free one."""
    server = viser.ViserServer("127.0.0.1", port, label="cref", verbose=False)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    server.gui.main_panel.dock_right()
    server.initial_camera.position, server.initial_camera.look_at = _INITIAL_CAMERA_POSITION, _INITIAL_LOOK_AT
    return server


def format_connection_message(server: viser.ViserServer) -> str:
    """Return the instructions for opening the viewer."""
    port = server.get_port()
    return f"Open http://localhost:{port} (over SSH, connect with ssh -L {port}:localhost:{port})."


def compute_frustum_corners(robot: RobotModel, camera: CameraInfo, pose: np.ndarray) -> np.ndarray:
    """Return the world positions of the camera and of its image's corners at a depth of 0.6 m, shape (5, 3)."""
    link_pos_b, link_rot_b = robot.compute_link_pose(camera.link, pose[7:])
    left, up = camera.width / 2 / camera.fx, camera.height / 2 / camera.fy
    rays = np.array([(0, 0, 0), (1, left, up), (1, -left, up), (1, -left, -up), (1, left, -up)])
    points_link = camera.position + _FRUSTUM_DEPTH * rays @ make_axis_rotation("y", np.radians(camera.pitch_deg)).T
    return pose[:3] + Rotation.from_quat(pose[3:7], scalar_first=True).apply(link_pos_b + points_link @ link_rot_b.T)


class SceneView:
    """Displays snapshots on `server`. Call `set_terrain` before `show_snapshot`."""

    def __init__(self, server: viser.ViserServer, appearance: RobotAppearance, camera: CameraInfo) -> None:
        self._server, self._appearance, self._camera = server, appearance, camera
        gui, scene = server.gui, server.scene
        self._depth_panel = DepthPanel(camera.max_range, _DEPTH_PANEL_WIDTH)
        blank_image = self._depth_panel.render_image(np.zeros((camera.height, camera.width)))
        self._depth_image = gui.add_image(blank_image, label="Depth", format="png")
        self.load_plot = LoadPlot(gui, appearance.robot)
        self._world = scene.add_frame("/world", show_axes=False)
        self._mesh_handles = [
            scene.add_mesh_simple(
                f"/world/robot/mesh{index}",
                mesh.vertices,
                mesh.faces,
                color=mesh.color,
                flat_shading=appearance.is_vendor_model,
            )
            for index, mesh in enumerate(appearance.meshes)
        ]
        self.frustum = scene.add_line_segments("/world/frustum", np.zeros((8, 2, 3)), _FRUSTUM_COLOR, thickness=0.006)
        self._add_visibility_checkbox("Camera frustum", self.frustum, "The depth camera's field of view, to 0.6 m.")
        self._markers = scene.add_frame("/world/markers", show_axes=False)
        self.touchdowns = self._add_markers("touchdowns", _TOUCHDOWN_COLOR, _TOUCHDOWN_DIAMETER)
        self.candidates = self._add_markers("candidates", _CANDIDATE_COLOR, _CANDIDATE_DIAMETER)
        self._grid: Any = None

    def add_foothold_checkbox(self) -> None:
        """Add the control for the foothold markers, for a source whose snapshots have them."""
        hint = "Magenta: recent touchdowns. Green: the foothold candidates of the foot in the air."
        self._add_visibility_checkbox("Footholds", self._markers, hint)

    def set_terrain(self, terrain: Terrain) -> None:
        """Replace the terrain, and clear the load plot."""
        scene, boxes = self._server.scene, terrain.boxes.astype(float)
        scene.remove_by_name("/world/terrain")
        corners = compute_corners(boxes, terrain.rotations)
        for index, ((lower, upper), quaternion) in enumerate(zip(boxes, terrain.box_quaternions, strict=True)):
            name = f"/world/terrain/box{index}"
            color = _PIT_COLOR if corners[index, :, 2].max() < terrain.ground_height - 1e-3 else _TERRAIN_COLOR
            scene.add_box(name, color, tuple(upper - lower), wxyz=quaternion, position=(lower + upper) / 2)
        top_corners = corners[:, [0b001, 0b101, 0b111, 0b011]]
        edges = np.stack([top_corners, np.roll(top_corners, 1, 1)], 2).reshape(-1, 2, 3)
        self._grid = None
        if terrain.is_open:
            self._grid = scene.add_grid("/world/terrain/grid", _GRID_SIZE, _GRID_SIZE, cell_color=EDGE_COLOR)
        else:
            scene.add_line_segments("/world/terrain/edges", edges, EDGE_COLOR, thickness=EDGE_WIDTH)
        if mesh := get_terrain_mesh(terrain):  # Back faces are culled, so a scanned room is visible from outside.
            scene.add_mesh_simple(
                "/world/terrain/mesh", mesh.vertices, mesh.faces, color=_TERRAIN_COLOR, flat_shading=True, side="front"
            )
        self.load_plot.clear_samples()

    def show_snapshot(self, snapshot: Snapshot) -> None:
        """Update the scene, the depth image and the load plot."""
        positions, quaternions = self._appearance.compute_body_poses(snapshot.pose)
        corners = compute_frustum_corners(self._appearance.robot, self._camera, snapshot.pose)
        with self._server.atomic():
            # Translating the world instead of the camera follows the robot and keeps the client's orbit controls.
            self._world.position = (1 - _TRACKING_WEIGHT) * self._world.position - _TRACKING_WEIGHT * snapshot.pose[:3]
            for handle, mesh in zip(self._mesh_handles, self._appearance.meshes, strict=True):
                handle.position, handle.wxyz = positions[mesh.body_id], quaternions[mesh.body_id]
            self.frustum.points = corners[[(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)], :]
            offset = np.array([0, 0, _MARKER_HEIGHT])
            self.touchdowns.points = snapshot.touchdowns_w + offset
            self.candidates.points = snapshot.foothold_candidates_w + offset
            if self._grid:  # Moving by whole cells keeps the grid under the robot without visible motion.
                self._grid.position = (*snapshot.pose[:2].round(), 0.002)
        self._depth_image.image = self._depth_panel.render_image(snapshot.depth_m)
        self.load_plot.add_sample(snapshot.time_s, snapshot.leg_loads)

    def _add_markers(self, name: str, color: tuple[int, int, int], diameter: float) -> viser.PointCloudHandle:
        return self._server.scene.add_point_cloud(
            f"/world/markers/{name}",
            np.empty((0, 3)),
            color,
            point_size=diameter,
            point_shape="circle",
            precision="float32",
        )

    def _add_visibility_checkbox(self, label: str, node: viser.SceneNodeHandle, hint: str) -> None:
        checkbox = self._server.gui.add_checkbox(label, True, hint=hint)
        checkbox.on_update(lambda _: setattr(node, "visible", checkbox.value))
