"""A robot, a camera and an input device in simulated time. It imports only what the robot has installed."""

import contextlib
import math
import socket
import time
from pathlib import Path

import numpy as np
import pytest

from cref_cli.config.deploy import load_deploy_config
from cref_cli.deployment.camera.frame_selector import DepthFrame, DepthFrameSelector
from cref_cli.deployment.control_loop import ControlLoop
from cref_cli.deployment.controller import Controller
from cref_cli.deployment.operator_input import ControlLabels, Mode, OperatorInput
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.deployment.robot import RobotState
from cref_cli.deployment.startup_checks import check_robot
from cref_cli.deployment.state_machine import SafetyStateMachine
from cref_cli.deployment.watchdog import Heartbeat

ROOT = Path(__file__).parents[1]
SHARED_DIRECTORY = ROOT.parent / "shared"
requires_shared_files = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="the reference files are not beside this checkout"
)
DEPLOYMENT_DATA_DIRECTORY = Path(__file__).parent / "deployment" / "data"
PRETRAINED_ONNX_PATH = ROOT / "assets" / "policies" / "x2.onnx"
TINY_ONNX_PATH = DEPLOYMENT_DATA_DIRECTORY / "tiny.onnx"
"""It cannot walk. Its targets stay within 0.02 rad of the default pose, and depend on every input and on its state;
`velocity` is the command that it was given, and `gate` the mean depth."""
DEPLOY_CONFIG = load_deploy_config()
RELAXED_TIMEOUT_OPTIONS = [
    "--set",
    "deploy.stop_timeout_s=1",
    "--set",
    "deploy.watchdog_timeout_s=1",
    "--set",
    "deploy.max_deadline_misses_per_s=50",
]
CAMERA_HEIGHT = 0.741
"""The vendor's standing pelvis height of 0.641 m, plus the camera's offset."""


def retry_on_overload(run_attempt, directory, attempt_count=4):
    """Call `run_attempt(subdirectory)` until it passes.

    A host that suspends a process for 70 ms correctly ends a run at the shipped timeouts. A defect fails every attempt.
    """
    for index in range(attempt_count):
        (subdirectory := directory / str(index)).mkdir()
        with contextlib.suppress(AssertionError) if index < attempt_count - 1 else contextlib.nullcontext():
            return run_attempt(subdirectory)


def wait_until(condition, describe_failure, timeout_s=60):
    """Return the first truthy result of `condition()`. After `timeout_s`, fail with `describe_failure()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, describe_failure()
        time.sleep(0.02)
    return result


def make_controller(path=TINY_ONNX_PATH):
    return Controller(OnnxPolicy(path.read_bytes(), str(path)))


CAMERA = make_controller().metadata.camera


def make_floor_image(
    height=CAMERA_HEIGHT, pitch_deg=25.0, size=(48, 64), focal_lengths=(CAMERA.fy, CAMERA.fx), center_row=None
):
    """Compute the depth image (m) of a level floor by trigonometry. Pixels above the horizon are 10 m."""
    rows = np.arange(size[0]) - ((size[0] - 1) / 2 if center_row is None else center_row)
    downward_slope = math.sin(math.radians(pitch_deg)) + math.cos(math.radians(pitch_deg)) * rows / focal_lengths[0]
    return np.repeat(np.minimum(height / downward_slope.clip(1e-9), 10)[:, None], size[1], 1).astype(np.float32)


class ControlLoopHarness:
    """Runs the real control loop against fake hardware, whose protocols this class implements.

    A script is a generator that changes the harness's attributes, and yields the number of seconds to wait.
    """

    control_labels = ControlLabels("confirm", "walk", "hand back", "damp")

    def __init__(self, excite=False):
        self.controller, self.now_s = make_controller(), 100.0
        self.joint_pos = self.controller.default_pose_command.position / 2
        self.state_overrides, self.operator_input = {}, OperatorInput()
        self.image, self.frame_age_s, self.frame_period_s = make_floor_image(), 0.012, 1 / 60
        self.publisher_count, self.has_subscribers = 0, True
        self.blocked_joint_indices, self.is_watchdog_responding = [], True
        self.sent_commands, self.records, self.heartbeat_times_s = [], [], []
        self.input_device = self
        self.before_read = self.before_send = lambda: None
        self.depth_selector = DepthFrameSelector(_FakeDepthSource(self), CAMERA)
        self.state_machine = SafetyStateMachine(self.controller, DEPLOY_CONFIG, excite)
        self._script, self._resume_time_s = iter(()), math.inf

    def read_state(self):
        self.before_read()
        state = RobotState(self.now_s, np.zeros(3), np.array([0.0, 0.0, -1.0]), self.joint_pos.copy(), np.zeros(31))
        return state._replace(**self.state_overrides)

    def count_command_publishers(self):
        return self.publisher_count

    def has_command_subscribers(self):
        return self.has_subscribers

    def send_command(self, command):
        self.before_send()
        self.sent_commands.append((self.now_s, command))
        is_moving = command.kp > 0
        is_moving[self.blocked_joint_indices] = False
        self.joint_pos = np.where(is_moving, command.position, self.joint_pos)

    def poll_input(self, now_s, mode):
        operator_input = self.operator_input
        self.set_input(confirm=False, hand_back=False, damp=False)
        return operator_input

    def set_input(self, **changes):
        self.operator_input = self.operator_input._replace(**changes)

    def sleep(self, duration_s):
        self.now_s += duration_s
        if self.now_s + 1e-6 >= self._resume_time_s:
            self._resume_time_s = self.now_s + next(self._script, math.inf)
            self.control_loop.signal_flags.is_terminated |= self._resume_time_s == math.inf

    def run_robot_checks(self):
        """Return the details of the failed checks, by name."""
        checks = check_robot(
            self.controller, self, self.depth_selector, self, DEPLOY_CONFIG, lambda: self.now_s, self.sleep
        )
        return {check.name: check.detail for check in checks if not check.ok}

    def run_script(self, script):
        """Run the loop, with a SIGTERM flag set once `script` ends. Its failed assertions fail the test."""
        self._script, self._resume_time_s = script, self.now_s
        controller_end, self._watchdog_end = socket.socketpair()
        with controller_end, self._watchdog_end:
            self._watchdog_end.setblocking(False)
            self.control_loop = ControlLoop(
                state_machine=self.state_machine,
                state_reader=self,
                command_writer=self,
                depth_selector=self.depth_selector,
                input_device=self.input_device,
                heartbeat=Heartbeat(controller_end, DEPLOY_CONFIG.watchdog_timeout_s, lambda: self.now_s),
                config=DEPLOY_CONFIG,
                report_step=self._record_step,
                clock=lambda: self.now_s,
                sleep=self.sleep,
            )
            self.control_loop.run_loop()

    def _record_step(self, record):
        self.records.append(record)
        with contextlib.suppress(OSError):
            self.heartbeat_times_s += [self.now_s] * len(self._watchdog_end.recv(100))
            self._watchdog_end.send(b"." * self.is_watchdog_responding)

    @property
    def mode(self):
        return self.state_machine.mode

    def enter_stand_mode(self):
        yield 0.3
        self.set_input(confirm=True)
        yield 2.2
        assert self.mode == Mode.STAND

    def enter_balance_mode(self):
        yield from self.enter_stand_mode()
        self.set_input(confirm=True)
        yield 0.2
        assert self.mode == Mode.BALANCE

    def enter_walk_mode(self):
        yield from self.enter_balance_mode()
        self.set_input(dead_man=True, stick_axes=(0.5, 0.0, 0.0))
        yield 0.2
        assert self.mode == Mode.WALK


class _FakeDepthSource:
    def __init__(self, harness):
        self._harness, self._next_frame_time_s = harness, harness.now_s

    def poll_frames(self):
        harness, frames = self._harness, []
        while self._next_frame_time_s <= harness.now_s:
            if isinstance(harness.image, Exception):
                raise harness.image
            if harness.image is not None:
                frames.append(DepthFrame(self._next_frame_time_s - harness.frame_age_s, harness.image.copy))
            self._next_frame_time_s += harness.frame_period_s
        return frames


def generate_timestamps(
    duration_s,
    drift_ppm=75.0,
    hz=30,
    start_us=1_000_000,
    jitter_s=0.001,
    late_probability=0.03,
    drop_probability=0.02,
    seed=0,
):
    """Return the counter (us), arrival times (s) and jitter-free arrival times (s), with late and dropped frames."""
    rng = np.random.default_rng(seed)
    camera_times_s = np.arange(int(duration_s * hz)) / hz
    camera_times_s = camera_times_s[rng.random(len(camera_times_s)) >= drop_probability]
    ideal_arrivals_s = 5000.0 + camera_times_s * (1 + drift_ppm / 1e6)
    frame_count = len(camera_times_s)
    delays_s = rng.exponential(jitter_s, frame_count)
    delays_s += (rng.random(frame_count) < late_probability) * rng.uniform(0, 0.08, frame_count)
    return (
        (start_us + np.rint(camera_times_s * 1e6)) % 2**32,
        np.maximum.accumulate(ideal_arrivals_s + delays_s),
        ideal_arrivals_s,
    )
