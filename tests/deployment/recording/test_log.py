"""The measured torques and the named joints in the deployment log."""

import base64
import json

import numpy as np
from deployment_support import DEPLOYMENT_DATA_DIRECTORY
from mcap.reader import make_reader

from cref_cli.deployment.recording.log import LogWriter

TORQUES = np.arange(31) / 3


def write_log(harness, joint_torque, file):
    harness.state_overrides = {"joint_torque": joint_torque}
    harness.run_script(harness.enter_stand_mode())
    log_writer = LogWriter(file, b"", {})
    for record in (harness.records[0], harness.records[50], harness.records[-1]):
        log_writer.write_step(record)
    log_writer.finish_log()


def read_topic(file, topic):
    file.seek(0)
    entries = list(make_reader(file).iter_messages(topics=topic))
    return json.loads(entries[0][0].data), [json.loads(message.data) for _, _, message in entries]


def test_joints_topic_names_each_value(harness, tmp_path):
    with (tmp_path / "log.mcap").open("w+b") as file:
        write_log(harness, TORQUES, file)
        schema, (passive, ramp, damp) = read_topic(file, "/joints")
        assert read_topic(file, "/step")[1][1]["joint_torque"] == TORQUES.tolist()
    record = harness.records[50]
    assert ramp["right_knee_joint"] == {
        "position": round(record.state.joint_pos[9], 4),
        "velocity": 0,
        "torque": 3.0,
        "target": round(record.sent_command.position[9], 4),
    }
    assert "target" not in passive["right_knee_joint"] and "target" not in damp["right_knee_joint"]
    assert {name: list(joint["properties"]) for name, joint in schema["properties"].items()} == {
        name: list(joint) for name, joint in ramp.items()
    }


def test_non_finite_torque_is_logged_as_null_without_damping(harness, tmp_path):
    with (tmp_path / "log.mcap").open("w+b") as file:
        write_log(harness, np.full(31, np.nan), file)
        assert read_topic(file, "/joints")[1][1]["left_knee_joint"]["torque"] is None


def test_depth_preview_is_in_centimeters(harness, tmp_path):
    harness.run_script(iter([0.1]))
    with (tmp_path / "log.mcap").open("w+b") as file:
        log_writer = LogWriter(file, b"", {})
        log_writer.write_step(harness.records[0]._replace(depth=np.array([[0, 0.5, 1.8], [9, np.nan, np.inf]])))
        log_writer.finish_log()
        (image,) = read_topic(file, "/depth_preview")[1]
    assert (image["encoding"], image["width"], image["step"], image["height"]) == ("mono8", 3, 3, 2)
    assert list(base64.b64decode(image["data"])) == [0, 50, 180, 255, 0, 255]


def test_stored_version_2_log_has_torques():
    with (DEPLOYMENT_DATA_DIRECTORY / "flight-v2.mcap").open("rb") as file:
        assert read_topic(file, "/step")[1][0]["joint_torque"] == TORQUES.tolist()
        assert read_topic(file, "/joints")[1][0]["left_knee_joint"]["torque"] == 1.0
