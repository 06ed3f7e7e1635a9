"""Connects to a real X2 Ultra, its camera and a gamepad."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.camera.frame_selector import DepthFrame, DepthFrameSelector, DepthSource
from cref_cli.deployment.gamepad import open_gamepad
from cref_cli.deployment.host import (
    LIBRARY_PRIORITY,
    check_host_address,
    get_local_addresses,
    request_real_time_priority,
)
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.session import RobotInterface
from cref_cli.deployment.startup_checks import CheckResult
from cref_cli.deployment.timing.calibration import Calibration
from cref_cli.errors import CrefError, InputError


@contextmanager
def open_hardware_robot(
    camera: CameraInfo, config: DeployConfig, calibration: Calibration | None
) -> Iterator[RobotInterface]:
    """Connect to the robot without creating a publisher. The startup checks report a missing camera or gamepad.

    Args:
        camera: The camera that the policy was trained with.
        config: Selects the depth source.
        calibration: A RealSense's saved clock calibration, if there is one.
    """
    try:
        from cref_cli.deployment.ros.link import RosStateReader, open_command_writer
        from cref_cli.deployment.ros.node import open_ros_node
        from cref_cli.deployment.ros.system_mode import SystemModeReader
    except ImportError as error:
        raise InputError(
            f"the robot link needs ROS 2 and the vendor's aimdk_msgs ({error}): use container/run, or source "
            "/opt/ros/humble/setup.bash and the AimDK's install/setup.bash; or rehearse with --robot sim"
        ) from None
    # The libraries' threads inherit this. One that held the GIL at normal priority could stall the loop.
    request_real_time_priority(LIBRARY_PRIORITY)
    host_check = CheckResult.from_error(
        "computer", check_host_address(get_local_addresses(), config.host_address), "may run the watchdog"
    )
    with ExitStack() as stack:
        node = stack.enter_context(open_ros_node("sensors"))
        try:
            source = _open_camera(stack, node, camera, config, calibration)
        except CrefError as error:
            source = _UnavailableCamera(str(error))
        input_device = stack.enter_context(open_gamepad())
        yield RobotInterface(
            RosStateReader(node),
            DepthFrameSelector(source, camera),
            input_device,
            open_command_writer,
            checks=[host_check],
            read_system_mode=SystemModeReader(node).read_mode,
        )


def _open_camera(
    stack: ExitStack, node: Any, camera: CameraInfo, config: DeployConfig, calibration: Calibration | None
) -> DepthSource:
    if config.depth_source == "ros":
        from cref_cli.deployment.ros.depth import RosCamera

        return RosCamera(node, camera, config)

    from cref_cli.deployment.camera.realsense import RealSenseCamera, get_connected_device, stream_depth_frames

    device = get_connected_device()
    source = RealSenseCamera(device, camera, config.upside_down, config.transport_delay_s, calibration)
    stack.enter_context(stream_depth_frames(device, source.on_frame))
    return source


class _UnavailableCamera:
    """A `DepthSource` that raises the error that prevented opening the camera."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def poll_frames(self) -> list[DepthFrame]:
        raise CrefError(self._reason)
