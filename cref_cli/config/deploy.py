"""The keys that `cref run` and `cref calibrate-latency` read. This module does not import the training schema."""

from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from cref_cli.config.documents import Overrides, load_document, merge_trees, parse_overrides, parse_stored_document
from cref_cli.config.schedules import ConfigSection
from cref_cli.config.validation import validate_tree

Timeout = Annotated[float, Field(ge=0.04, le=1)]
RosTopic = Annotated[str, Field(pattern=r"^(/[A-Za-z_][A-Za-z0-9_]*)+$")]


class DeployConfig(ConfigSection):
    """Running on the robot. These keys have no effect on training."""

    host_address: Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
    """IPv4 address of the robot's development computer. Any other host on the robot's network is refused."""
    depth_source: Literal["realsense", "ros"]
    """A RealSense on USB, or a ROS 2 image topic."""
    depth_topic: RosTopic
    """The sensor_msgs/Image topic, when depth_source is "ros"."""
    depth_info_topic: RosTopic
    """The sensor_msgs/CameraInfo topic of depth_topic."""
    upside_down: bool
    """Whether images arrive rotated by 180 degrees."""
    transport_delay_s: Annotated[float, Field(ge=0, le=0.2)]
    """From a RealSense frame's timestamp to its earliest arrival. Calibration cannot measure this."""
    cmd_vel_topic: RosTopic
    """The geometry_msgs/Twist or TwistStamped topic that `cref run --input cmd-vel` follows."""
    odometry_topic: RosTopic
    """The nav_msgs/Odometry topic that `cref run --input cmd-vel` publishes."""
    stop_timeout_s: Timeout
    """Joint or IMU state older than this zeroes the command; the policy keeps balancing."""
    state_timeout_s: Timeout
    """Leg, waist, arm or IMU state older than both this and stop_timeout_s damps the robot."""
    require_real_time: bool
    """Whether the startup checks on the robot fail when the control loop is denied real-time priority."""
    watchdog_timeout_s: Timeout
    """The watchdog damps the robot after this long without a heartbeat from the controller."""
    max_deadline_misses_per_s: Annotated[int, Field(ge=1, le=50)]
    """This many missed deadlines within a second damp the robot."""
    max_tilt: Annotated[float, Field(ge=0.3, le=1.3)]
    """A larger tilt of the base damps the robot (rad)."""
    max_joint_speed: Annotated[float, Field(ge=5, le=40)]
    """A higher joint speed damps the robot (rad/s)."""


def load_deploy_config(
    stored_profile_text: str | None = None, profile_name: str | None = None, overrides: Overrides = None
) -> DeployConfig:
    """Return a profile's `[deploy]` section. No plugin is imported.

    Args:
        stored_profile_text: The profile stored in an export. It is used if `profile_name` is None.
        profile_name: A shipped profile or a TOML file. With neither argument, the default profile is used.
        overrides: The `deploy.` keys are applied. The caller applies or rejects the others.

    Raises:
        InputError: The profile cannot be read, or a key or a value is invalid.
    """
    if stored_profile_text and not profile_name:
        document = parse_stored_document(stored_profile_text)
    else:
        document = load_document(profile_name)
    tree = merge_trees(document, *parse_overrides(overrides))
    return validate_tree(DeployConfig, tree["deploy"], key_prefix="deploy.")
