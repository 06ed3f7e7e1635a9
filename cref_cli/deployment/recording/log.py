"""The deployment log: an MCAP file of JSON messages, with the policy attached. Foxglove opens it directly."""

import base64
import json
import math
import os
import time
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from mcap.writer import Writer

from cref_cli.deployment.control_loop import ControlStepRecord
from cref_cli.deployment.robot import JOINT_NAMES

FORMAT_VERSION = 2
"""Version 2 adds `joint_torque`, `JOINTS_TOPIC`, `DEPTH_PREVIEW_TOPIC` and the excitation modes."""
METADATA_NAME, POLICY_ATTACHMENT_NAME, STEP_TOPIC, DEPTH_TOPIC = "cref", "policy.onnx", "/step", "/depth"
JOINTS_TOPIC = "/joints"
"""The joint values of `STEP_TOPIC` by joint name, rounded, for plotting."""
DEPTH_PREVIEW_TOPIC = "/depth_preview"
"""Depth in centimeters as 8-bit gray, because Lichtblick draws every 32FC1 value over 1 as white."""
SYNC_INTERVAL_S = 0.25
"""The longest interval of data that a power loss can discard."""

_STRING, _NUMBER, _INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
_NUMBER_ARRAY = {"type": "array", "items": _NUMBER}
_STEP_SCHEMA = {
    **dict.fromkeys(["mode", "hold", "ending"], _STRING),
    **dict.fromkeys(["number", "state_age", "depth_age", "latency", "missed", "gate"], _NUMBER),
    **dict.fromkeys(
        ["gyro", "gravity", "joint_pos", "joint_vel", "command", "position", "kp", "kd", "joint_target", "velocity"],
        _NUMBER_ARRAY,
    ),
    "joint_torque": _NUMBER_ARRAY,
}
_JOINT_FIELDS = ("position", "velocity", "torque", "target")
_JOINT_SCHEMA = {"type": "object", "properties": dict.fromkeys(_JOINT_FIELDS, _NUMBER)}
_JOINT_DECIMALS = 4
_IMAGE_SCHEMA = {
    "timestamp": {"type": "object", "title": "time", "properties": {"sec": _INTEGER, "nsec": _INTEGER}},
    **dict.fromkeys(["frame_id", "encoding"], _STRING),
    **dict.fromkeys(["width", "height", "step"], _INTEGER),
    "data": {"type": "string", "contentEncoding": "base64"},
}


class LogWriter:
    """Writes a log. Each depth frame precedes the first step that uses it.

    Args:
        file: The open output file.
        onnx_bytes: The policy, which is stored as an attachment.
        metadata: Entries for the log's metadata record.
        joint_names: The order of the joint arrays. The default is the X2's.
    """

    def __init__(
        self, file: BinaryIO, onnx_bytes: bytes, metadata: dict[str, str], joint_names: Sequence[str] = JOINT_NAMES
    ) -> None:
        self._file, self._writer, self._joint_names = file, Writer(file), joint_names
        self._writer.start(library="cref")
        self._writer.add_metadata(
            METADATA_NAME, {"format_version": str(FORMAT_VERSION), "joints": " ".join(joint_names)} | metadata
        )
        self._writer.add_attachment(
            time.time_ns(), time.time_ns(), POLICY_ATTACHMENT_NAME, "application/onnx", onnx_bytes
        )
        self._step_channel_id = self._register_channel(STEP_TOPIC, "cref.Step", _STEP_SCHEMA)
        self._joints_channel_id = self._register_channel(
            JOINTS_TOPIC, "cref.Joints", dict.fromkeys(joint_names, _JOINT_SCHEMA)
        )
        self._depth_channel_id = self._register_channel(DEPTH_TOPIC, "foxglove.RawImage", _IMAGE_SCHEMA)
        self._preview_channel_id = self._register_channel(DEPTH_PREVIEW_TOPIC, "foxglove.RawImage", _IMAGE_SCHEMA)
        self._wall_clock_offset_s = time.time() - time.monotonic()
        self.sync_file()

    def write_step(self, record: ControlStepRecord) -> None:
        """Append `record`, and sync the file if `SYNC_INTERVAL_S` has elapsed."""
        stamp_ns = round((record.timestamp_s + self._wall_clock_offset_s) * 1e9)
        if record.depth is not None:
            self._write_image(self._depth_channel_id, stamp_ns, record.depth.astype("<f4"), "32FC1")
            depth_cm = np.rint(np.nan_to_num(record.depth).clip(0, 2.55) * 100).astype(np.uint8)
            self._write_image(self._preview_channel_id, stamp_ns, depth_cm, "mono8")
        self._write_message(self._step_channel_id, stamp_ns, _serialize_record(record))
        self._write_message(self._joints_channel_id, stamp_ns, _serialize_joints(record, self._joint_names))
        if time.monotonic() - self._last_sync_time_s > SYNC_INTERVAL_S:
            self.sync_file()

    def sync_file(self) -> None:
        """Flush all written messages to the disk."""
        self._writer.flush()
        os.fsync(self._file.fileno())
        self._last_sync_time_s = time.monotonic()

    def finish_log(self) -> None:
        """Write the index, and sync the file."""
        self._writer.finish()
        self._file.flush()
        os.fsync(self._file.fileno())

    def _register_channel(self, topic: str, schema_name: str, properties: dict[str, Any]) -> int:
        schema = json.dumps({"type": "object", "properties": properties}).encode()
        return self._writer.register_channel(
            topic, "json", self._writer.register_schema(schema_name, "jsonschema", schema)
        )

    def _write_image(self, channel_id: int, stamp_ns: int, pixels: np.ndarray, encoding: str) -> None:
        height, width = pixels.shape
        image = {"width": width, "height": height, "step": pixels.itemsize * width, "encoding": encoding}
        timestamp = dict(zip(("sec", "nsec"), divmod(stamp_ns, 10**9), strict=True))
        data = base64.b64encode(pixels.tobytes()).decode()
        self._write_message(channel_id, stamp_ns, image | {"frame_id": "camera", "timestamp": timestamp, "data": data})

    def _write_message(self, channel_id: int, stamp_ns: int, message: dict[str, Any]) -> None:
        self._writer.add_message(channel_id, stamp_ns, json.dumps(message, separators=(",", ":")).encode(), stamp_ns)


def _serialize_record(record: ControlStepRecord) -> dict[str, Any]:
    """Return the message for `STEP_TOPIC`. Its keys are the stored names, in the order of `_STEP_SCHEMA`."""
    state = record.state
    values: dict[str, Any] = {
        "mode": record.mode.value,
        "hold": record.stop_reason,
        "ending": record.exit_reason,
        "number": record.step_index,
        "state_age": record.timestamp_s - state.timestamp_s,
        "depth_age": record.timestamp_s - record.depth_timestamp_s,
        "latency": record.latency_s,
        "missed": record.deadline_miss_count,
        "gyro": state.gyro,
        "gravity": state.gravity,
        "joint_pos": state.joint_pos,
        "joint_vel": state.joint_vel,
        "command": record.command,
    }
    if state.joint_torque is not None:
        values["joint_torque"] = state.joint_torque
    if sent_command := record.sent_command:
        values |= {"position": sent_command.position, "kp": sent_command.kp, "kd": sent_command.kd}
    if output := record.output:
        values |= {"joint_target": output.joint_target, "velocity": output.velocity, "gate": output.gate}
    return {key: _to_json_value(values[key]) for key in _STEP_SCHEMA if key in values}


def _serialize_joints(record: ControlStepRecord, joint_names: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """Return the message for `JOINTS_TOPIC`. It has no target while the stiffness is zero or nothing is sent."""
    state, sent_command = record.state, record.sent_command
    target = sent_command.position if sent_command and sent_command.kp.any() else None
    arrays = zip(_JOINT_FIELDS, (state.joint_pos, state.joint_vel, state.joint_torque, target), strict=True)
    columns = {key: _to_json_value(array.round(_JOINT_DECIMALS)) for key, array in arrays if array is not None}
    return {name: {key: column[index] for key, column in columns.items()} for index, name in enumerate(joint_names)}


def _to_json_value(value: Any) -> Any:
    """Convert arrays to lists. JSON has no NaN or infinity, so they become null."""
    if isinstance(value, np.ndarray):
        return [_to_json_value(item) for item in value.tolist()]
    return None if isinstance(value, float) and not math.isfinite(value) else value
