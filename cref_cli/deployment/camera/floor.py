"""Checks the camera's mount, by comparing the floor plane in its image with the IMU and the joint positions."""

import math
from typing import NamedTuple

import numpy as np

from cref_cli.deployment.camera.geometry import compute_pixel_rays
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.robot import RobotState, get_joint_layout
from cref_cli.robots.model import RobotModel
from cref_cli.robots.rotations import make_axis_rotation

ANGLE_TOLERANCE_DEG = 3.0
HEIGHT_TOLERANCE_M = 0.03
MAX_HANG_HEIGHT_M = 0.3
"""How far above the floor the soles of a hanging robot may be (m)."""
MIN_CLEARANCE_M = 0.05
"""How far above the floor the soles must be for the legs to move freely (m)."""
_INLIER_DISTANCE_M, _MIN_INLIER_FRACTION, _RANSAC_ITERATION_COUNT = 0.015, 0.5, 64


class MountError(NamedTuple):
    """The camera's measured pose minus its expected pose. `height_m` is positive for a hanging robot."""

    pitch_deg: float
    roll_deg: float
    height_m: float


def estimate_mount_error(
    depth: np.ndarray, state: RobotState, camera: CameraInfo, robot: RobotModel
) -> MountError | None:
    """Estimate the mount error, or return None if no plane fills most of the image's lower half.

    Args:
        depth: The policy's view (m), shape (height, width).
        state: The robot's state at that time.
        camera: The camera that the policy was trained with.
        robot: Provides the kinematics of the camera's link and of the left foot.
    """
    lower_half = np.s_[camera.height // 2 :: 2, ::2]
    ranges = depth[lower_half]
    points = (compute_pixel_rays(camera)[lower_half] * ranges[..., None])[(ranges > 0) & (ranges < camera.max_range)]
    plane = _fit_largest_plane(points, _MIN_INLIER_FRACTION * ranges.size)
    if plane is None:
        return None
    measured_up, measured_height = plane
    up_b = -state.gravity / np.linalg.norm(state.gravity)
    layout = get_joint_layout(robot)
    joint_pos = state.joint_pos[[layout.names.index(name) for name in robot.joint_names]]
    link_pos_b, link_rotation_b = robot.compute_link_pose(camera.link, joint_pos)
    foot_link, foot = robot.feet[0]
    foot_pos_b, foot_rotation_b = robot.compute_link_pose(foot_link.name, joint_pos)
    sole_pos_b = foot_pos_b + foot_rotation_b @ foot.sole_center
    expected_up = up_b @ link_rotation_b @ make_axis_rotation("y", math.radians(camera.pitch_deg))
    pitch_deg, roll_deg = np.degrees(_compute_pitch_roll(measured_up) - _compute_pitch_roll(expected_up))
    expected_height = up_b @ (link_pos_b + link_rotation_b @ camera.position - sole_pos_b)
    return MountError(pitch_deg, math.remainder(roll_deg, 360), measured_height - expected_height)


def check_mount_error(mount_error: MountError | None, is_hanging: bool) -> str:
    """Return why `mount_error` is out of tolerance, or "". `is_hanging` allows up to `MAX_HANG_HEIGHT_M`."""
    if mount_error is None:
        return "the camera sees no flat floor; face 1.5 m of clear, level ground, and check deploy.upside_down"
    for name, angle_deg in (("pitch", mount_error.pitch_deg), ("roll", mount_error.roll_deg)):
        if abs(angle_deg) > ANGLE_TOLERANCE_DEG:
            return f"the camera's {name} is {angle_deg:+.1f} degrees from the policy's; check it and deploy.upside_down"
    if not -HEIGHT_TOLERANCE_M <= mount_error.height_m <= (MAX_HANG_HEIGHT_M if is_hanging else HEIGHT_TOLERANCE_M):
        advice = "lower the robot, or check the mount" if mount_error.height_m > 0 else "check the mount"
        return f"the camera's height is {mount_error.height_m * 100:+.0f} cm from the policy's; {advice}"
    return ""


def check_foot_clearance(mount_error: MountError | None) -> str:
    """Return why `mount_error` does not show a robot that hangs at least `MIN_CLEARANCE_M` above the floor, or ""."""
    if mount_error and mount_error.height_m < MIN_CLEARANCE_M:
        return (
            f"the feet are {mount_error.height_m * 100:.0f} cm above the floor, under {MIN_CLEARANCE_M * 100:.0f} cm; "
            "raise the robot"
        )
    return check_mount_error(mount_error, is_hanging=True)


def _compute_pitch_roll(up: np.ndarray) -> np.ndarray:
    return np.arctan2([-up[0], up[1]], [np.hypot(up[1], up[2]), up[2]])


def _fit_largest_plane(points: np.ndarray, min_inlier_count: float) -> tuple[np.ndarray, float] | None:
    """Fit a plane by RANSAC and least squares. Return its unit normal towards the camera, and its distance."""
    if len(points) < max(min_inlier_count, 3):
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, _RANSAC_ITERATION_COUNT))]
    normals = np.cross(b - a, c - a)
    scaled_distances = np.abs(points @ normals.T - (a * normals).sum(1))
    inlier_masks = scaled_distances < _INLIER_DISTANCE_M * np.linalg.norm(normals, axis=1)
    inliers = points[inlier_masks[:, inlier_masks.sum(0).argmax()]]
    if len(inliers) < max(min_inlier_count, 3):
        return None
    centroid = inliers.mean(0)
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    return -np.sign(normal @ centroid) * normal, abs(float(normal @ centroid))
