"""The navigation process, which subscribes to velocity commands and publishes odometry and diagnostics.

It runs at normal priority and has no joint command publisher, so that its failure can only stop the robot.
"""

import json
import math
import select
import socket
import time
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from nav_msgs.msg import Odometry

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.diagnostics import Status, get_command_status, get_controller_status
from cref_cli.deployment.host import release_real_time_priority
from cref_cli.deployment.navigation import DIAGNOSTICS_TOPIC
from cref_cli.deployment.odometry import OdometryEstimator
from cref_cli.deployment.processes import READY_MESSAGE, LineChannel
from cref_cli.deployment.ros.cmd_vel import CmdVelReader
from cref_cli.deployment.ros.node import open_ros_node
from cref_cli.deployment.telemetry import Telemetry

ODOMETRY_FRAME, BASE_FRAME = "odom", "base_footprint"
_POLL_PERIOD_S, _DIAGNOSTICS_PERIOD_S, _SHUTDOWN_GRACE_S = 0.01, 1.0, 0.2
_QUEUE_DEPTH = 10
_VELOCITY_VARIANCE, _VARIANCE_PER_METER, _MIN_POSE_VARIANCE, _UNMEASURED_VARIANCE = 0.01, 0.01, 1e-4, 1e6
"""Nominal values in SI units. They have not been identified on a robot."""


def run_navigation_process(config: DeployConfig, connection: socket.socket) -> None:
    """Run until `connection` to the controller closes. Nothing is published before the first control step."""
    release_real_time_priority()
    with open_ros_node("navigation") as node:
        command_reader = CmdVelReader(node, config.cmd_vel_topic)
        odometry_publisher = node.create_publisher(Odometry, config.odometry_topic, _QUEUE_DEPTH)
        diagnostics_publisher = _DiagnosticsPublisher(node)
        connection.sendall(READY_MESSAGE)
        channel, estimator, telemetry = LineChannel(connection), OdometryEstimator(), None
        while not channel.is_closed:
            select.select([connection], [], [], _POLL_PERIOD_S)
            sample = command_reader.read_sample()
            channel.send_json(sample)
            for line in channel.receive_lines():
                telemetry = Telemetry(*json.loads(line))
                if estimator.update_estimate(telemetry):
                    odometry_publisher.publish(_build_odometry_message(estimator, telemetry.timestamp_s))
            if telemetry:
                now_s = time.monotonic()
                controller_status = get_controller_status(telemetry, now_s, has_exited=channel.is_closed)
                diagnostics_publisher.publish_statuses([controller_status, get_command_status(sample, now_s)], now_s)
        time.sleep(_SHUTDOWN_GRACE_S)  # Destroying the publisher at once could discard the last status.


class _DiagnosticsPublisher:
    """Publishes when a level or a message changes, and otherwise every `_DIAGNOSTICS_PERIOD_S`."""

    def __init__(self, node: Any) -> None:
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS_TOPIC, _QUEUE_DEPTH)
        self._last_summary: list[tuple[str, str]] = []
        self._last_time_s = -math.inf

    def publish_statuses(self, statuses: list[Status], now_s: float) -> None:
        summary: list[tuple[str, str]] = [(status.level, status.message) for status in statuses]
        if summary == self._last_summary and now_s - self._last_time_s < _DIAGNOSTICS_PERIOD_S:
            return
        self._last_summary, self._last_time_s = summary, now_s
        message = DiagnosticArray(status=[_build_status_message(status) for status in statuses])
        _set_stamp(message, now_s)
        self._publisher.publish(message)


def _build_status_message(status: Status) -> Any:
    return DiagnosticStatus(
        level=getattr(DiagnosticStatus, status.level),
        name=status.name,
        message=status.message,
        hardware_id="cref",
        values=[KeyValue(key=key, value=value) for key, value in status.values.items()],
    )


def _build_odometry_message(estimator: OdometryEstimator, timestamp_s: float) -> Any:
    message = Odometry(child_frame_id=BASE_FRAME)
    message.header.frame_id = ODOMETRY_FRAME
    _set_stamp(message, timestamp_s)
    pose, twist = message.pose.pose, message.twist.twist
    pose.position.x, pose.position.y = estimator.position.tolist()
    pose.orientation.z, pose.orientation.w = math.sin(estimator.yaw / 2), math.cos(estimator.yaw / 2)
    twist.linear.x, twist.linear.y, twist.angular.z = estimator.velocity.tolist()
    message.pose.covariance = _make_planar_covariance(_MIN_POSE_VARIANCE + _VARIANCE_PER_METER * estimator.distance_m)
    message.twist.covariance = _make_planar_covariance(_VELOCITY_VARIANCE)
    return message


def _make_planar_covariance(variance: float) -> np.ndarray:
    """Make a flattened 6x6 covariance with `variance` for x, y and yaw."""
    return np.diag([variance, variance, *[_UNMEASURED_VARIANCE] * 3, variance]).ravel()


def _set_stamp(message: Any, timestamp_s: float) -> None:
    """Set the header stamp to the wall-clock time of `timestamp_s`, which is on the monotonic clock."""
    stamp_ns = time.time_ns() - round((time.monotonic() - timestamp_s) * 1e9)
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
