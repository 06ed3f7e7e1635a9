"""Reads a deployment log, even a truncated one, and runs its inputs through a policy again."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mcap import records
from mcap.stream_reader import StreamReader

from cref_cli.deployment.controller import Controller
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.deployment.recording.log import (
    DEPTH_TOPIC,
    FORMAT_VERSION,
    METADATA_NAME,
    POLICY_ATTACHMENT_NAME,
    STEP_TOPIC,
)
from cref_cli.deployment.robot import RobotState
from cref_cli.errors import InputError, check_format_version

_STATE_KEYS = ("gyro", "gravity", "joint_pos", "joint_vel")
_MAX_RECORD_BYTES = 500_000_000


class McapLogReader:
    """Reads a log from `cref run`, up to the first corrupt record.

    Attributes:
        path: The log file.
        metadata: The log's metadata record.
        onnx_bytes: The policy that was run.
        is_complete: Whether the log is intact. Valid once `read_steps` is exhausted.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.is_complete = path, False
        self.metadata: dict[str, str] = {}
        for record in self._read_records():
            if isinstance(record, records.Metadata) and record.name == METADATA_NAME:
                self.metadata = record.metadata
                check_format_version(path, "log", self.metadata.get("format_version"), FORMAT_VERSION)
            elif isinstance(record, records.Attachment) and record.name == POLICY_ATTACHMENT_NAME and self.metadata:
                self.onnx_bytes = record.data
                return
        raise InputError(f"{path} is not a deployment log from cref run, or was truncated before its first step")

    def load_controller(self) -> Controller:
        """Return a controller for the policy that is attached to the log."""
        return Controller(OnnxPolicy(self.onnx_bytes, f"the policy in {self.path}"))

    def read_steps(self) -> Iterator[dict[str, Any]]:
        """Yield each step's message, with its depth frame under "depth" and its wall-clock time under "time"."""
        topics, depth = {}, None
        for record in self._read_records():
            if isinstance(record, records.Channel):
                topics[record.id] = record.topic
            elif isinstance(record, records.Message) and topics.get(record.channel_id) == DEPTH_TOPIC:
                image = json.loads(record.data)
                depth = np.frombuffer(base64.b64decode(image["data"]), "<f4").reshape(image["height"], -1)
            elif isinstance(record, records.Message) and topics.get(record.channel_id) == STEP_TOPIC:
                yield json.loads(record.data) | {"depth": depth, "time": record.log_time / 1e9}

    def _read_records(self) -> Iterator[records.McapRecord]:
        with self.path.open("rb") as file:
            try:
                yield from StreamReader(file, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES).records
                self.is_complete = True
            except Exception:  # Depending on its offset, truncation raises in mcap, struct or the decompressor.
                return


@dataclass
class ReplayResult:
    """The result of `replay_log`.

    Attributes:
        max_abs_error: The largest difference between a logged and a recomputed joint target (rad).
        events: Each change of mode or of its reason.
    """

    step_count: int = 0
    policy_step_count: int = 0
    lost_step_count: int = 0
    max_abs_error: float = 0.0
    events: list[dict[str, Any]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the entries for `cref replay --json`."""
        return {
            "steps": self.step_count,
            "policy_steps": self.policy_step_count,
            "lost_steps": self.lost_step_count,
            "difference": self.max_abs_error if self.policy_step_count else None,
            "events": self.events,
        }


def replay_log(log_reader: McapLogReader, controller: Controller) -> ReplayResult:
    """Recompute the log's joint targets. Comparison ends at a lost step, after which the recurrent state is unknown."""
    result, start_time_s, status = ReplayResult(), None, None
    controller.reset()
    camera = controller.metadata.camera
    image_shape, joint_count = (camera.height, camera.width), len(controller.policy_joint_indices)
    for step in log_reader.read_steps():
        start_time_s = start_time_s or step["time"]
        result.lost_step_count = step["number"] - result.step_count
        result.step_count += 1
        if status != (status := (step["mode"], step["ending"] or step["hold"])):
            result.events.append(
                {"seconds": round(step["time"] - start_time_s, 2), "mode": status[0], "reason": status[1]}
            )
        if "joint_target" not in step or None in step["joint_target"] or result.lost_step_count:
            continue
        if step["depth"].shape != image_shape or len(step["joint_target"]) != joint_count:
            raise InputError(
                f"the policy does not fit this log: it has image shape {image_shape} and {joint_count} joints, "
                f"and the log has {step['depth'].shape} and {len(step['joint_target'])}"
            )
        if len(step["joint_pos"]) != len(controller.layout.names):
            raise InputError(
                f"the policy does not fit this log: its robot has {len(controller.layout.names)} joints, and the log's "
                f"has {len(step['joint_pos'])}"
            )
        state = RobotState(0.0, *(np.array(step[key], float) for key in _STATE_KEYS))  # type: ignore[arg-type]
        output = controller.run_policy(state, np.array(step["command"]), step["depth"])
        abs_error = np.nan_to_num(np.abs(output.joint_target - step["joint_target"]), nan=np.inf)
        result.policy_step_count += 1
        result.max_abs_error = max(result.max_abs_error, float(np.nan_to_num(abs_error.max())))
    return result
