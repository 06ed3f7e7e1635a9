"""Runs an exported policy, one control step at a time."""

import os
from typing import NamedTuple

import numpy as np

from cref_cli.deployment.metadata import METADATA_KEY, Metadata
from cref_cli.errors import InputError

# Recent builds otherwise start a thread that uploads usage data, which can delay the control loop.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

INPUT_NAMES = ("gyro", "gravity", "command", "joint_pos", "joint_vel", "depth", "state")
OUTPUT_NAMES = ("joint_target", "next_state", "velocity", "gate")


class PolicyOutput(NamedTuple):
    """The outputs of one step, without the batch axis, under their ONNX names.

    Attributes:
        joint_target: Absolute joint position targets (rad), in the order of `policy_joints`.
        velocity: Estimated linear velocity of the base (m/s), shape (3,).
        gate: Mean activation of the highway gate.
    """

    joint_target: np.ndarray
    velocity: np.ndarray
    gate: float


class OnnxPolicy:
    """An ONNX export and its recurrent state, run on one CPU thread.

    Args:
        content: The bytes of the ONNX file.
        origin: The file's name in error messages.
    """

    def __init__(self, content: bytes, origin: str) -> None:
        self.content = content
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors have no narrower common base.
            raise InputError(f"{origin} is not an ONNX file, or is truncated") from None
        self.metadata = metadata = Metadata.from_json(
            self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), origin
        )
        input_shapes = {item.name: item.shape for item in self._session.get_inputs()}
        joint_shape, camera = [1, len(metadata.policy_joints)], metadata.camera
        expected_shapes = [
            [1, 3],
            [1, 3],
            [1, 3],
            joint_shape,
            joint_shape,
            [1, camera.height, camera.width],
            input_shapes.get("state"),
        ]
        output_names = {item.name for item in self._session.get_outputs()}
        if input_shapes != dict(zip(INPUT_NAMES, expected_shapes, strict=True)) or not output_names >= set(
            OUTPUT_NAMES
        ):
            raise InputError(f"{origin} has a graph that does not match its metadata; export it again")
        self.state = np.zeros(input_shapes["state"], np.float32)
        self._last_inputs: dict[str, np.ndarray] = {}

    def reset(self) -> None:
        """Zero the recurrent state, as at the start of an episode."""
        self.state = np.zeros_like(self.state)

    def step(
        self,
        gyro: np.ndarray,
        gravity: np.ndarray,
        command: np.ndarray,
        joint_pos: np.ndarray,
        joint_vel: np.ndarray,
        depth: np.ndarray,
    ) -> PolicyOutput:
        """Run the policy once, and advance its recurrent state.

        Args:
            gyro: Angular velocity in the base frame (rad/s), shape (3,).
            gravity: Unit gravity in the base frame, shape (3,).
            command: Forward and left velocity (m/s) and yaw rate (rad/s), shape (3,).
            joint_pos: Absolute joint positions (rad), in the order of `policy_joints`.
            joint_vel: Joint velocities (rad/s), in the same order.
            depth: Distance along the optical axis (m), with 0 for no reading, shape (height, width).
        """
        batched_inputs = [
            np.asarray(value, np.float32)[None] for value in (gyro, gravity, command, joint_pos, joint_vel, depth)
        ]
        self._last_inputs = dict(zip(INPUT_NAMES, [*batched_inputs, self.state], strict=True))
        joint_target, self.state, velocity, gate = self._run_inference(self._last_inputs)
        return PolicyOutput(joint_target[0], velocity[0], float(gate[0, 0]))

    def warm_caches(self) -> None:
        """Repeat the last step and discard the result. After a sleep, cold caches make a step four times slower."""
        if self._last_inputs:
            self._run_inference(self._last_inputs)

    def _run_inference(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(OUTPUT_NAMES, inputs)
