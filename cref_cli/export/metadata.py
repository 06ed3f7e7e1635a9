"""Converts between a training profile and an export's metadata. It needs no torch."""

from typing import Any

from cref_cli.config.compatibility import resolve_policy_profile
from cref_cli.config.documents import Overrides
from cref_cli.config.loading import parse_stored_profile, serialize_profile
from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_HZ
from cref_cli.deployment.metadata import FORMAT_VERSION, CameraInfo, CommandRanges, JointInfo, Metadata
from cref_cli.robots.links import Joint
from cref_cli.robots.model import RobotModel

_FIXED_KEY_PREFIXES = ("policy.", "actions.", "camera.")
"""The profile keys whose values are built into an exported graph or its camera description."""


def build_metadata(profile: Profile, robot: RobotModel, env_steps: int) -> Metadata:
    """Build the metadata of a policy that was trained for `env_steps` with `profile` on the full model `robot`."""
    camera, max_acceleration = profile.camera, profile.commands.max_acceleration
    fx, fy = camera.focal_lengths
    rate_limit: dict[str, Any] = {} if max_acceleration == "unlimited" else {"command_acceleration": max_acceleration}
    return Metadata(
        format_version=FORMAT_VERSION,
        control_hz=CONTROL_HZ,
        robot=robot.name,
        robot_model=robot.source,
        policy_joints=[joint.name for joint in robot.leg_joints],
        joints={joint.name: _build_joint_info(joint) for joint in robot.joints},
        command_ranges=build_command_ranges(profile),
        camera=CameraInfo(
            link=camera.link,
            position=camera.position,
            pitch_deg=camera.pitch_deg,
            width=camera.width,
            height=camera.height,
            fx=fx,
            fy=fy,
            max_range=camera.max_range,
            hz=camera.hz,
            latency_s=camera.latency_s,
        ),
        env_steps=env_steps,
        profile=serialize_profile(profile),
        **rate_limit,
    )


def build_command_ranges(profile: Profile) -> CommandRanges:
    """Return the ranges of the velocity commands that `profile` trains on (m/s and rad/s). Each includes zero."""
    commands = profile.commands
    min_forward, max_forward = commands.lin_vel_x_range
    return CommandRanges(
        forward=(min(min_forward, 0.0), max(max_forward, commands.path_speed_range[1])),
        lateral=(-commands.max_lin_vel_y, commands.max_lin_vel_y),
        yaw=(-commands.max_ang_vel_z, commands.max_ang_vel_z),
    )


def resolve_export_profile(
    metadata: Metadata, profile_name: str | None = None, overrides: Overrides = None, *fixed_prefixes: str
) -> Profile:
    """Return the export's training profile, or the profile `profile_name`, with `overrides` applied.

    Raises:
        InputError: The result contradicts the export, or changes a key that starts with one of `fixed_prefixes`.
    """
    trained = parse_stored_profile(metadata.profile)
    return resolve_policy_profile(trained, profile_name, overrides, (*_FIXED_KEY_PREFIXES, *fixed_prefixes))


def _build_joint_info(joint: Joint) -> JointInfo:
    return JointInfo(
        kp=joint.kp,
        kd=joint.kd,
        nominal=joint.nominal,
        range=joint.range,
        torque_limit=joint.torque_limit,
        speed_limit=joint.speed_limit,
    )
