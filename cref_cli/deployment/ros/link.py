"""Reads and commands the X2's joint groups, and reads its pelvis IMU."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from aimdk_msgs import msg as aimdk
from sensor_msgs.msg import Imu

from cref_cli.deployment.robot import (
    COMMAND_TOPIC,
    JOINT_GROUPS,
    JOINT_NAMES,
    STATE_TOPIC,
    JointCommand,
    RobotState,
    compute_projected_gravity,
    compute_yaw,
)
from cref_cli.deployment.ros.node import PollingSubscription, make_keep_last_qos, open_ros_node
from cref_cli.errors import CrefError

IMU_TOPICS = ("/aima/hal/imu/torso/state", "/aima/hal/imu/torse/state")
"""The vendor's "torso" IMU is the one in the pelvis. Some firmware misspells it."""
_DOMAIN_STATES = {1: "damping", 2: "powered down", 3: "disabled", 4: "disconnected"}
_MATCH_TIMEOUT_S = 10.0
_HEAD_TOPIC = STATE_TOPIC.format("head")
_NO_MESSAGES_ERROR = (
    "nothing arrives on {}; check ROS_DOMAIN_ID, that FASTRTPS_DEFAULT_PROFILES_FILE names the robot's "
    "ros_dds_configuration.xml, and that aimdk_msgs matches the firmware"
)


class RosStateReader:
    """A `StateReader` over ROS 2. It creates no publisher."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._joint_subscriptions = {
            group: PollingSubscription(node, aimdk.JointStateArray, STATE_TOPIC.format(group)) for group in JOINT_GROUPS
        }
        self._imu_subscriptions = [PollingSubscription(node, Imu, topic) for topic in IMU_TOPICS]
        self._arrival_times_s = dict.fromkeys([*map(STATE_TOPIC.format, JOINT_GROUPS), IMU_TOPICS[0]], -math.inf)
        self._errors = {topic: _NO_MESSAGES_ERROR.format(topic) for topic in self._arrival_times_s}
        self._joint_states = dict.fromkeys(JOINT_NAMES, (0.0, 0.0, 0.0))
        self._gyro, self._gravity, self._yaw = np.zeros(3), np.zeros(3), 0.0

    def read_state(self) -> RobotState:
        """See `StateReader`."""
        now_s = time.monotonic()
        for group, subscription in self._joint_subscriptions.items():
            if (message := subscription.take_message()) is not None:
                topic = STATE_TOPIC.format(group)
                self._arrival_times_s[topic], self._errors[topic] = now_s, self._read_group(group, message)
        for subscription in self._imu_subscriptions:
            if (message := subscription.take_message()) is not None:
                angular_velocity, quaternion = message.angular_velocity, message.orientation
                self._arrival_times_s[IMU_TOPICS[0]], self._errors[IMU_TOPICS[0]] = now_s, ""
                self._gyro = np.array([angular_velocity.x, angular_velocity.y, angular_velocity.z])
                self._gravity = compute_projected_gravity(quaternion.w, quaternion.x, quaternion.y, quaternion.z)
                self._yaw = compute_yaw(quaternion.w, quaternion.x, quaternion.y, quaternion.z)
        body_topics = [topic for topic in self._arrival_times_s if topic != _HEAD_TOPIC]
        oldest_topic = min(body_topics, key=self._arrival_times_s.__getitem__)
        joint_pos, joint_vel, joint_torque = np.array(list(self._joint_states.values())).T
        return RobotState(
            timestamp_s=self._arrival_times_s[oldest_topic],
            gyro=self._gyro,
            gravity=self._gravity,
            joint_pos=joint_pos,
            joint_vel=joint_vel,
            error=next(filter(None, map(self._errors.get, body_topics)), ""),
            oldest_source=oldest_topic,
            head_timestamp_s=self._arrival_times_s[_HEAD_TOPIC],
            head_error=self._errors[_HEAD_TOPIC],
            joint_torque=joint_torque,
            yaw=self._yaw,
        )

    def count_command_publishers(self) -> int:
        """See `StateReader`."""
        return max(self._node.count_publishers(COMMAND_TOPIC.format(group)) for group in JOINT_GROUPS)

    def has_command_subscribers(self) -> bool:
        """See `StateReader`."""
        return all(self._node.count_subscribers(COMMAND_TOPIC.format(group)) for group in JOINT_GROUPS)

    def _read_group(self, group: str, message: Any) -> str:
        """Store the joint states in `message`, and return its error, or "". Older firmware leaves the names empty."""
        expected_names, joints = JOINT_GROUPS[group], message.joints
        if len(joints) != len(expected_names):
            return f"the robot reports {len(joints)} {group} joints, not {len(expected_names)}"
        names = [joint.name for joint in joints]
        if not any(names):
            names = expected_names
        elif missing_names := set(expected_names).difference(names):
            return f"the robot's {group} joints do not include {min(missing_names)}"
        error = ""
        for name, joint in zip(names, joints, strict=True):
            self._joint_states[name] = (joint.position, joint.velocity, joint.effort)
            if error_code := getattr(joint, "error_code", 0):  # Before SDK 1.0 these bytes were temperatures.
                error = f"{name} reports error {error_code}; if every joint does, aimdk_msgs is newer than the firmware"
        if domain_state := hasattr(message, "state") and message.state.value:
            description = _DOMAIN_STATES.get(domain_state, f"in state {domain_state}")
            return f"the robot reports that its {group} joints are {description}"
        return error


class RosCommandWriter:
    """A `CommandWriter` over ROS 2. Its messages name every joint, and are allocated once."""

    def __init__(self, node: Any) -> None:
        self.publishers = [
            node.create_publisher(
                aimdk.JointCommandArray, COMMAND_TOPIC.format(group), make_keep_last_qos(reliable=True)
            )
            for group in JOINT_GROUPS
        ]
        self._messages = [
            aimdk.JointCommandArray(joints=[aimdk.JointCommand(name=name) for name in names])
            for names in JOINT_GROUPS.values()
        ]
        self._joint_messages = [joint for message in self._messages for joint in message.joints]
        self._sequence = 0

    def send_command(self, command: JointCommand) -> None:
        """See `CommandWriter`."""
        for joint, values in zip(self._joint_messages, np.stack(command, 1).tolist(), strict=True):
            joint.position, joint.stiffness, joint.damping = values
        self._sequence, stamp = (self._sequence + 1) % 2**32, divmod(time.time_ns(), 10**9)
        for publisher, message in zip(self.publishers, self._messages, strict=True):
            message.header.stamp.sec, message.header.stamp.nanosec = stamp
            message.header.sequence = self._sequence
            publisher.publish(message)


@contextmanager
def open_command_writer() -> Iterator[RosCommandWriter]:
    """Create the publishers, and wait until the robot has matched them, so that the first command is not lost."""
    with open_ros_node("motors") as node:
        command_writer, deadline_s = RosCommandWriter(node), time.monotonic() + _MATCH_TIMEOUT_S
        while not all(publisher.get_subscription_count() for publisher in command_writer.publishers):
            if time.monotonic() > deadline_s:
                raise CrefError("the robot does not subscribe to the joint command topics")
            time.sleep(0.02)
        yield command_writer
