"""A fake X2 on the vendor's topics. It repeats the topic names and the joint order, as an independent check of them.

Run it with one SDK's `aimdk_msgs` on the path. Each input line is JSON that sets attributes of `FakeX2`. Each output
line is JSON that describes a received command.
"""

import json
import math
import select
import sys
import time
from array import array
from pathlib import Path

import numpy as np
import rclpy
from aimdk_msgs import msg as aimdk
from aimdk_msgs.msg import JointCommandArray, JointState, JointStateArray
from deployment_support import make_controller
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image, Imu

from cref_cli.deployment.host import request_real_time_priority
from cref_cli.deployment.robot import DAMPING_COMMAND, JointCommand
from cref_cli.sim2sim.transport import SimulatedStateReader, open_command_writer

SIDES = ("left", "right")
LEG_PARTS = ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
ARM_PARTS = ("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow", "wrist_yaw", "wrist_pitch", "wrist_roll")
JOINT_GROUPS = {
    "leg": [f"{side}_{part}_joint" for side in SIDES for part in LEG_PARTS],
    "waist": [f"waist_{part}_joint" for part in ("yaw", "pitch", "roll")],
    "arm": [f"{side}_{part}_joint" for side in SIDES for part in ARM_PARTS],
    "head": ["head_yaw_joint", "head_pitch_joint"],
}
JOINT_INDICES = {name: index for index, name in enumerate(name for names in JOINT_GROUPS.values() for name in names)}
STATE_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL)
COMMAND_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
CAMERA_TOPIC, IMAGE_SCALE, PERIOD_S = "/aima/hal/sensor/rgbd_head_front/depth", 5, 0.005


class FakeX2:
    """With SDK 0.9 its joints have no names, and are in order. With 1.0 they are named, and in reverse.

    Depth is reliable with 0.9, and best-effort with 1.0, which also publishes the system mode.
    """

    silent_topics = repeating_topics = ()
    domain_state = error_code = 0
    extra_speed = extra_pitch = 0.0
    has_holes = has_other_publisher = False
    name_replacement = ("", "")
    system_mode, depth_scale, is_frozen = "Develop_MC", 1.0, False

    def __init__(self, node, state_reader, command_writer, camera):
        self._node, self._state_reader, self._command_writer, self._camera = node, state_reader, command_writer, camera
        self._has_joint_names, self._other_publisher = hasattr(JointState(), "error_code"), None
        self._publishers = {
            group: node.create_publisher(JointStateArray, f"/aima/hal/joint/{group}/state", STATE_QOS)
            for group in JOINT_GROUPS
        }
        self._publishers["imu"] = node.create_publisher(Imu, "/aima/hal/imu/torso/state", STATE_QOS)
        self._publishers["depth"] = node.create_publisher(
            Image, f"{CAMERA_TOPIC}_image", STATE_QOS if self._has_joint_names else 1
        )
        if self._has_joint_names:
            self._publishers["mode"] = node.create_publisher(aimdk.SmSystemState, "/aima/sm/system_state", STATE_QOS)
        self._rng, self._depth = np.random.default_rng(0), np.zeros((camera.height, camera.width))
        self._publishers["camera_info"] = node.create_publisher(CameraInfo, f"{CAMERA_TOPIC}_camera_info", 1)
        self._subscriptions = {
            group: node.create_subscription(
                JointCommandArray, f"/aima/hal/joint/{group}/command", lambda _: 0, COMMAND_QOS
            )
            for group in JOINT_GROUPS
        }
        self._state_messages = {
            group: JointStateArray(joints=[JointState() for _ in names]) for group, names in JOINT_GROUPS.items()
        }
        self._imu, self._command, self._is_damped = Imu(), np.array(DAMPING_COMMAND), {}

    def run_step(self):
        if self.has_other_publisher and not self._other_publisher:
            self._other_publisher = self._node.create_publisher(JointCommandArray, "/aima/hal/joint/arm/command", 1)
        self._take_commands()
        state = self._state_reader.read_state()
        for group, message in self._state_messages.items():
            message.state.value = self.domain_state
            for joint, name in zip(
                message.joints, JOINT_GROUPS[group][:: -1 if self._has_joint_names else 1], strict=True
            ):
                joint.position, joint.velocity = (
                    state.joint_pos[JOINT_INDICES[name]],
                    state.joint_vel[JOINT_INDICES[name]] + self.extra_speed,
                )
                joint.effort = state.joint_torque[JOINT_INDICES[name]]
                if self._has_joint_names:
                    joint.name, joint.error_code = name.replace(*self.name_replacement), self.error_code
                else:
                    joint.coil_temp = joint.motor_temp = 47
            self._publish_message(group, message)
        # Heading is arbitrary on the real robot too.
        yaw, pitch, roll = (
            2.0 + state.yaw,
            math.asin(state.gravity[0]) + self.extra_pitch,
            math.atan2(*-state.gravity[1:]),
        )
        (cy, cp, cr), (sy, sp, sr) = np.cos(np.divide([yaw, pitch, roll], 2)), np.sin(np.divide([yaw, pitch, roll], 2))
        quaternion, angular_velocity = self._imu.orientation, self._imu.angular_velocity
        quaternion.w, quaternion.x = cr * cp * cy + sr * sp * sy, sr * cp * cy - cr * sp * sy
        quaternion.y, quaternion.z = cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy
        angular_velocity.x, angular_velocity.y, angular_velocity.z = state.gyro
        self._publish_message("imu", self._imu)
        for frame in self._state_reader.poll_frames():
            self._publish_depth(frame)
            if self._has_joint_names:
                self._publish_message(
                    "mode", aimdk.SmSystemState(cur_state=self.system_mode, cur_status=aimdk.SystemStatus(value=1))
                )

    def _publish_depth(self, frame):
        """Upside down, as from the stock camera. With SDK 0.9 it is big-endian meters; with 1.0, millimeters."""
        if not self.is_frozen:
            self._depth = self._rng.normal(frame.get_image(), 0.001)
        meters = (
            (self._depth[::-1, ::-1] * self.depth_scale * (not self.has_holes))
            .repeat(IMAGE_SCALE, 0)
            .repeat(IMAGE_SCALE, 1)
        )
        pixels = (meters * 1000).round().astype("<u2") if self._has_joint_names else meters.astype(">f4")
        (height, width), fx, fy = pixels.shape, self._camera.fx * IMAGE_SCALE, self._camera.fy * IMAGE_SCALE
        k = [fx, 0.0, (width - 1) / 2, 0.0, fy, (height - 1) / 2, 0.0, 0.0, 1.0]
        self._publish_message("camera_info", CameraInfo(width=width, height=height, k=k))
        padded = np.pad(pixels.view(np.uint8), [(0, 0), (0, 1)])
        image = Image(width=width, height=height, step=padded.strides[0], data=array("B", padded.tobytes()))
        image.encoding, image.is_bigendian = ("16UC1", 0) if self._has_joint_names else ("32FC1", 1)
        self._publish_message("depth", image, age_s=time.monotonic() - frame.timestamp_s)

    def _publish_message(self, name, message, age_s=0.0):
        if name not in self.repeating_topics:
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(time.time_ns() - int(age_s * 1e9), 10**9)
        if name not in self.silent_topics:
            self._publishers[name].publish(message)

    def _take_commands(self):
        for group, subscription in self._subscriptions.items():
            while message_and_info := subscription.handle.take_message(JointCommandArray, False):
                joints = message_and_info[0].joints
                assert [joint.name for joint in joints] == JOINT_GROUPS[group]
                assert not any(joint.effort or joint.velocity for joint in joints)
                for joint in joints:
                    self._command[:, JOINT_INDICES[joint.name]] = joint.position, joint.stiffness, joint.damping
                is_damped = all(joint.stiffness == 0 and joint.damping > 0 for joint in joints)
                if is_damped != self._is_damped.get(group):
                    self._is_damped[group] = is_damped
                    print(json.dumps({"group": group, "damped": is_damped, "time": time.monotonic()}), flush=True)
        self._command_writer.send_command(JointCommand(*self._command))


def main(directory, policy_path):
    request_real_time_priority(38)
    rclpy.init()
    camera = make_controller(policy_path).metadata.camera
    state_reader = SimulatedStateReader(directory, camera)
    with open_command_writer(directory) as command_writer, open(0, "rb", buffering=0) as stdin:
        robot = FakeX2(rclpy.create_node("x2"), state_reader, command_writer, camera)
        print("ready", flush=True)
        while True:
            if select.select([stdin], [], [], PERIOD_S - time.monotonic() % PERIOD_S)[0]:
                if not (line := stdin.readline()):
                    return
                vars(robot).update(json.loads(line))
            if state_reader.read_state().timestamp_s > 0:
                robot.run_step()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
