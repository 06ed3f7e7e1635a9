"""A ROS 2 node that is polled instead of spun, so that no callback ever interrupts the control loop."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from cref_cli.errors import CrefError


def make_keep_last_qos(reliable: bool) -> QoSProfile:
    """Make a volatile QoS profile of depth 1. A best-effort reader and a reliable writer match any peer."""
    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=1, reliability=reliability, durability=DurabilityPolicy.VOLATILE)


@contextmanager
def open_ros_node(role: str) -> Iterator[Any]:
    """Create a node named after `role`, without rclpy's SIGINT handler, which would shut it down during a run."""
    context = rclpy.Context()
    name = f"cref_{role}_{os.getpid()}"
    try:
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node(name, context=context, enable_rosout=False, start_parameter_services=False)
    except RuntimeError as error:
        raise CrefError(f"ROS 2 cannot start: {' '.join(str(error).split())}") from None
    try:
        yield node
    finally:
        node.destroy_node()
        context.try_shutdown()


class PollingSubscription:
    """A subscription that keeps only the latest message."""

    def __init__(self, node: Any, message_type: type, topic: str, reliable: bool = False) -> None:
        self._node, self._message_type, self._last_stamp_s = node, message_type, 0.0
        self._subscription = node.create_subscription(
            message_type, topic, lambda message: None, make_keep_last_qos(reliable)
        )

    def take_message(self) -> Any:
        """Return the new message, or None. One with a repeated stamp, as from a hung driver, is not new."""
        if (message_and_info := self.take_message_with_info()) is None:
            return None
        previous_stamp_s, self._last_stamp_s = self._last_stamp_s, get_stamp_s(message_and_info[0])
        return None if previous_stamp_s == self._last_stamp_s != 0 else message_and_info[0]

    def take_message_with_info(self) -> tuple[Any, dict[str, Any]] | None:
        """Return the unread message and the middleware's metadata for it, or None."""
        with self._subscription.handle:
            return self._subscription.handle.take_message(self._message_type, False)

    def destroy_subscription(self) -> None:
        """Unsubscribe. No message can be taken afterwards."""
        self._node.destroy_subscription(self._subscription)


def get_stamp_s(message: Any) -> float:
    """Return the header stamp of `message`, on its sender's wall clock."""
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9
