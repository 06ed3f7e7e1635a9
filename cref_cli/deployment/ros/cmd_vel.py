"""Reads velocity commands from a topic of geometry_msgs/Twist or TwistStamped."""

import time
from typing import Any

from geometry_msgs.msg import Twist, TwistStamped

from cref_cli.deployment.navigation import VelocitySample, create_velocity_sample
from cref_cli.deployment.ros.node import PollingSubscription, get_stamp_s

_MESSAGE_TYPES = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}


class CmdVelReader:
    """Subscribes to `topic` with its publishers' message type, because a node cannot subscribe with two."""

    def __init__(self, node: Any, topic: str) -> None:
        self._node, self._topic, self._type_name = node, topic, ""
        self._subscription: PollingSubscription | None = None
        self._sample = VelocitySample()

    def read_sample(self) -> VelocitySample:
        """Return the latest command, without blocking. Without a header stamp, its age is from its publication time."""
        if error := self._update_subscription():
            return VelocitySample(error=error)
        if self._subscription and (message_and_info := self._subscription.take_message_with_info()):
            message, info = message_and_info
            twist, stamp_s = (message, 0.0) if isinstance(message, Twist) else (message.twist, get_stamp_s(message))
            stamp_s = stamp_s or info["source_timestamp"] / 1e9
            velocity = (twist.linear.x, twist.linear.y, twist.angular.z)
            self._sample = create_velocity_sample(velocity, time.time() - stamp_s, time.monotonic())
        return self._sample

    def _update_subscription(self) -> str:
        """Subscribe again if the publishers' type has changed. Return why their types cannot be used, or ""."""
        type_names = {publisher.topic_type for publisher in self._node.get_publishers_info_by_topic(self._topic)}
        if len(type_names) > 1 or not type_names <= _MESSAGE_TYPES.keys():
            return f"it has {' and '.join(sorted(type_names))}; all publishers must use Twist, or all TwistStamped"
        if type_names and self._type_name not in type_names:
            if self._subscription:
                self._subscription.destroy_subscription()
            (self._type_name,) = type_names
            self._subscription = PollingSubscription(self._node, _MESSAGE_TYPES[self._type_name], self._topic)
        return ""
