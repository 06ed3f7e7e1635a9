"""Renders videos by ray casting on the CPU, with no display or OpenGL."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import torch
import warp as wp
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh.util import append_faces

from cref_cli.control_rate import CONTROL_HZ
from cref_cli.depth_colors import DepthPanel
from cref_cli.envs.env import LocomotionEnv
from cref_cli.sensors.depth import DepthCamera
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.terrains.scenes.scene import Scene
from cref_cli.viewer.appearance import RobotAppearance
from cref_cli.viewer.cutaway import CutawayRenderer
from cref_cli.viewer.session import PlaybackSession, Session
from cref_cli.viewer.shading import MAX_RANGE, shade_pixels
from cref_cli.viewer.video_options import Viewpoint

_STEPS_PER_FRAME = 2
_SHORT_SIDE_FOV_DEG = 40.0
_LOOK_AT_OFFSET_W = np.array([0.3, 0.0, -0.02])
_TRACKING_WEIGHT = 0.15
_INSET_WIDTH_FRACTION, _INSET_MARGIN_FRACTION = 0.32, 0.02
"""As fractions of the frame's shorter side."""


class _BoxRenderer:
    """Renders the terrain of `env` with its depth kernel. The other arguments are those of `CutawayRenderer`."""

    def __init__(self, env: LocomotionEnv, size: tuple[int, int], focal_length: float) -> None:
        fov_deg = tuple(2 * math.degrees(math.atan(side / 2 / focal_length)) for side in size)
        intrinsics = {"width": size[0], "height": size[1], "fov_deg": fov_deg, "max_range": MAX_RANGE}
        config = env.profile.camera.model_copy(update=intrinsics)
        launcher = KernelLauncher(env.device, torch.get_num_threads())
        self._camera = DepthCamera(config, env.robot, env.terrains, launcher)
        self._env, self._normals_w = env, wp.full(size[::-1], wp.vec3(0.0, 0.0, 1.0), device="cpu")

    def render_surface(
        self, camera_pos_w: np.ndarray, camera_rot_w: np.ndarray, base_pos_w: np.ndarray
    ) -> tuple[wp.array, wp.array]:
        """See `CutawayRenderer`. Every normal is vertical, because `shade_pixels` computes those of boxes."""
        env = self._env
        link_pos_w, link_rot_w = env.kinematics.compute_link_poses(env.robot_data.pose)
        position, rotation = (link_pos_w.new_tensor(value)[None] for value in (camera_pos_w, camera_rot_w))
        # Moving the collision capsules out of range leaves only the terrain.
        depth_m = self._camera.render_depth(env.episode.terrain_ids, position, rotation, link_pos_w + 1e3, link_rot_w)
        return wp.from_torch(depth_m[0]), self._normals_w


class ChaseCamera:
    """Follows the robot of `session` from `viewpoint`. `size` is the width and the height in pixels."""

    def __init__(
        self, session: Session, appearance: RobotAppearance, size: tuple[int, int], viewpoint: Viewpoint
    ) -> None:
        self._session, self._appearance, self._distance = session, appearance, viewpoint.distance
        self._focal_length = min(size) / 2 / math.tan(math.radians(_SHORT_SIDE_FOV_DEG / 2))
        self._terrain_renderer: CutawayRenderer | _BoxRenderer
        if isinstance(session.terrain, Scene):
            self._terrain_renderer = CutawayRenderer(session.terrain, size, self._focal_length)
        else:
            assert isinstance(session, PlaybackSession)
            self._terrain_renderer = _BoxRenderer(session.env, size, self._focal_length)
        angles_deg = viewpoint.azimuth_deg + 180, viewpoint.elevation_deg
        self._camera_rot_w = Rotation.from_euler("ZY", angles_deg, degrees=True).as_matrix()
        self._boxes = (
            wp.array(session.terrain.boxes, wp.vec3, device="cpu"),
            wp.array(session.terrain.box_rotations, wp.mat33, device="cpu"),
        )
        self._depth_panel = DepthPanel(session.max_depth, round(_INSET_WIDTH_FRACTION * min(size)))
        self._inset_margin = round(_INSET_MARGIN_FRACTION * min(size))

        pose, meshes = session.capture_snapshot().pose, appearance.meshes
        self._tracked_pos_w = pose[:3]
        vertices_w, faces = append_faces(appearance.compute_world_vertices(pose), [mesh.faces for mesh in meshes])
        self._mesh = wp.Mesh(
            wp.array(vertices_w, wp.vec3, device="cpu"), wp.array(faces.ravel(), wp.int32, device="cpu")
        )
        face_colors = np.repeat([mesh.color for mesh in meshes], [len(mesh.faces) for mesh in meshes], 0)
        self._face_colors = wp.array(face_colors.astype(np.float32), wp.vec3, device="cpu")

    def render_frame(self) -> np.ndarray:
        """Return a uint8 RGB image, shape (height, width, 3), with the policy's depth input inset."""
        snapshot = self._session.capture_snapshot()
        self._tracked_pos_w = self._tracked_pos_w + _TRACKING_WEIGHT * (snapshot.pose[:3] - self._tracked_pos_w)
        camera_pos_w = self._tracked_pos_w + _LOOK_AT_OFFSET_W - self._distance * self._camera_rot_w[:, 0]
        vertices_w = np.concatenate(self._appearance.compute_world_vertices(snapshot.pose))
        self._mesh.points.numpy()[:] = vertices_w
        self._mesh.refit()
        offsets_w = vertices_w - snapshot.pose[:3]
        radius = np.linalg.norm(offsets_w, axis=1).max()
        depth_m, normals_w = self._terrain_renderer.render_surface(
            camera_pos_w, self._camera_rot_w, self._tracked_pos_w
        )
        image = wp.empty(depth_m.shape, wp.vec3, device="cpu")
        view = wp.vec3(camera_pos_w), wp.mat33(self._camera_rot_w), self._focal_length
        robot = self._mesh.id, self._face_colors, wp.vec4(*snapshot.pose[:3], radius)
        wp.launch(shade_pixels, depth_m.shape, [depth_m, normals_w, image, *view, *self._boxes, *robot], device="cpu")
        frame = image.numpy().clip(0, 255).astype(np.uint8)
        inset = self._depth_panel.render_image(snapshot.depth_m)
        region = frame[self._inset_margin :, self._inset_margin :][: inset.shape[0], : inset.shape[1]]
        region[:] = inset[: region.shape[0], : region.shape[1]]
        return frame


def render_frames(session: Session, camera: ChaseCamera, max_duration_s: float) -> Iterator[np.ndarray]:
    """Step `session` and yield 25 frames a second, until the episode ends or `max_duration_s` has passed."""
    for step in range(max(round(max_duration_s * CONTROL_HZ), 1)):
        if step % _STEPS_PER_FRAME == 0:
            yield camera.render_frame()
        session.step()
        if session.completed_count:
            return


def encode_video(frames: Iterable[np.ndarray], suffix: str) -> bytes:
    """Encode the output of `render_frames`. `suffix` is ".gif" or ".mp4". Only a GIF is held in memory."""
    frame_rate_hz = CONTROL_HZ / _STEPS_PER_FRAME
    with tempfile.TemporaryDirectory(prefix="cref-") as directory:
        path = Path(directory) / f"video{suffix}"
        if suffix == ".gif":
            images = map(Image.fromarray, frames)
            next(images).save(path, save_all=True, append_images=images, duration=1000 / frame_rate_hz, loop=0)
        else:
            # The default macro_block_size would resize the frames to a multiple of 16.
            with imageio.get_writer(path, fps=frame_rate_hz, macro_block_size=2) as writer:
                for frame in frames:
                    writer.append_data(frame)
        return path.read_bytes()
