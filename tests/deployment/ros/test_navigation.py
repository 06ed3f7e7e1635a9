"""`cref run --input cmd-vel` over real rclpy and Fast DDS. Run by .ci/deploy."""

import time

import numpy as np
import pytest
from deployment.ros.ros_session import IS_ISOLATED, RosSession
from deployment_support import PRETRAINED_ONNX_PATH, RELAXED_TIMEOUT_OPTIONS, wait_until

from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.robot import compute_yaw

pytestmark = [
    pytest.mark.ros,
    pytest.mark.slow,
    pytest.mark.skipif(not IS_ISOLATED, reason="needs ROS 2 in a loopback-only namespace: run .ci/deploy"),
]
WARN, ERROR = 1, 2


def test_cmd_vel_drives_robot_under_gamepad_authority(tmp_path):
    with RosSession(tmp_path, PRETRAINED_ONNX_PATH) as session:

        def wait_for_status(level, message):
            start_index = len(session.diagnostics_messages) - 1
            wait_until(
                lambda: (
                    [level, message]
                    in [statuses["cref: controller"] for statuses in session.diagnostics_messages[start_index:]]
                ),
                lambda: f"{session.diagnostics_messages[start_index:]}\n{session.get_transcript()}",
            )

        session.start_navigation_stack()
        session.start_cref("--input", "cmd-vel", *RELAXED_TIMEOUT_OPTIONS)
        session.set_navigation_command(velocity=[0.5, 0, 0.4])
        session.start_balancing()
        session.set_gantry_mode("balance")
        session.start_walking()
        time.sleep(3)
        session.set_navigation_command(velocity=None)
        wait_for_status(WARN, "stopped: /cmd_vel: its last command is older than 0.5 s")
        start_index = len(session.output_lines)
        session.set_navigation_command(velocity=[0.5, 0, 0], stamp_age_s=2)
        session.wait_for_output("[balance] STOPPED: /cmd_vel: its last timestamp differs", start_index)
        session.set_navigation_command(has_twist_publisher=True)
        session.wait_for_output("all publishers must use Twist, or all TwistStamped", start_index)
        base_pose, odometry = session.get_base_pose(), session.odometry_messages[-1]
        session.set_navigation_command(velocity=[0.2, 0, -5], stamp_age_s=0, has_twist_publisher=False)
        session.start_walking()
        time.sleep(0.6)
        session.send_gamepad_command("set_control circle 1")
        report = session.wait_for_report()
        assert report["ending"] == "the damping button was pressed" and session.has_stayed_damped()
        wait_for_status(ERROR, "damped: the damping button was pressed")

    distance_m, yaw = np.hypot(*base_pose[:2]), compute_yaw(*base_pose[3:])
    assert distance_m > 0.7 and yaw > 0.5
    assert np.hypot(*(odometry["pose"][:2] - base_pose[:2])) < 0.25 * distance_m, (odometry, base_pose)
    assert odometry["pose"][2] == pytest.approx(yaw, abs=0.1) and odometry["frames"] == ["odom", "base_footprint"]
    assert 0 < np.median([message["age_s"] for message in session.odometry_messages]) < 0.5
    steps = list(McapLogReader(tmp_path / report["log"]).read_steps())
    commands = [step["command"] for step in steps if step["mode"] == "walk"]
    assert [0.5, 0, 0.4] in commands and [0.2, 0, -1.0] in commands and [0.5, 0, 0] not in commands
    assert not np.any([step["command"] for step in steps if step["mode"] != "walk"])
    assert np.abs([step["joint_torque"] for step in steps if step["mode"] == "walk"]).max() > 10
