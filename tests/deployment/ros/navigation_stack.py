"""A fake navigation stack. Each input line is JSON that sets its attributes; each output line is a received message."""

import json
import math
import select
import time

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry

from cref_cli.deployment.host import request_real_time_priority

PERIOD_S = 0.05


class FakeNavigationStack:
    """Publishes `velocity`, unless it is None, on /cmd_vel. With a `stamp_age_s`, the type is TwistStamped."""

    velocity = stamp_age_s = None
    has_twist_publisher = False

    def __init__(self, node):
        self._node, self._publisher = node, None
        # A second DDS participant, because one cannot have two types on a topic.
        rclpy.init(context=(context := rclpy.Context()))
        self._other_node, self._other_publisher = rclpy.create_node("teleoperation", context=context), None
        self._printers = {
            node.create_subscription(Odometry, "/odom", lambda _: 0, 50): print_odometry,
            node.create_subscription(DiagnosticArray, "/diagnostics", lambda _: 0, 50): print_diagnostics,
        }

    def run_step(self):
        for subscription, print_message in self._printers.items():
            while message_and_info := subscription.handle.take_message(subscription.msg_type, False):
                print_message(message_and_info[0])
        if self.has_twist_publisher and not self._other_publisher:
            self._other_publisher = self._other_node.create_publisher(Twist, "/cmd_vel", 1)
        elif not self.has_twist_publisher and self._other_publisher:
            self._other_node.destroy_publisher(self._other_publisher)
            self._other_publisher = None
        if self.velocity is None:
            return
        message = Twist()
        message.linear.x, message.linear.y, message.angular.z = map(float, self.velocity)
        if self.stamp_age_s is not None:
            message = TwistStamped(twist=message)
            stamp_ns = time.time_ns() - round(self.stamp_age_s * 1e9)
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        if self._publisher and self._publisher.msg_type is not type(message):
            self._node.destroy_publisher(self._publisher)
            self._publisher = None
        self._publisher = self._publisher or self._node.create_publisher(type(message), "/cmd_vel", 1)
        self._publisher.publish(message)


def print_odometry(message):
    position, orientation = message.pose.pose.position, message.pose.pose.orientation
    pose = [position.x, position.y, 2 * math.atan2(orientation.z, orientation.w)]
    frames = [message.header.frame_id, message.child_frame_id]
    age_s = time.time() - message.header.stamp.sec - message.header.stamp.nanosec / 1e9
    print(json.dumps({"pose": pose, "frames": frames, "age_s": age_s}), flush=True)


def print_diagnostics(message):
    print(json.dumps({status.name: [status.level[0], status.message] for status in message.status}), flush=True)


def main():
    rclpy.init()
    navigation_stack = FakeNavigationStack(rclpy.create_node("navigation_stack"))
    request_real_time_priority(37)
    print("ready", flush=True)
    with open(0, "rb", buffering=0) as stdin:
        while True:
            if select.select([stdin], [], [], PERIOD_S)[0]:
                if not (line := stdin.readline()):
                    return
                vars(navigation_stack).update(json.loads(line))
            navigation_stack.run_step()


if __name__ == "__main__":
    main()
