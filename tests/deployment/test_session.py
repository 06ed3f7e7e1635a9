"""`cref run --robot sim`, with all its processes. Tests that are not about timeouts widen them."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from deployment_support import (
    PRETRAINED_ONNX_PATH,
    RELAXED_TIMEOUT_OPTIONS,
    TINY_ONNX_PATH,
    retry_on_overload,
    wait_until,
)

from cref_cli.deployment.operator_input import EXCITATION_MODES, Mode
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.sim2sim.input_devices import KeyboardInput

pytest.importorskip("mujoco")
RUN_COMMAND = [sys.executable, "-m", "cref_cli", "run", "--robot", "sim", "--json"]


@pytest.mark.slow
def test_rehearsal_with_keyboard_visits_every_mode(tmp_path):
    terminal, process_terminal = pty.openpty()
    settings = termios.tcgetattr(process_terminal)
    streams = {"stdin": process_terminal, "stderr": process_terminal, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*RUN_COMMAND, *RELAXED_TIMEOUT_OPTIONS, "--policy", PRETRAINED_ONNX_PATH], cwd=tmp_path, **streams
    ) as process:

        def send_key_until(key, expected_message):
            screen = b""
            for _ in range(1000):
                if select.select([terminal], [], [], 0.05)[0]:
                    screen += os.read(terminal, 65536)
                if expected_message in screen:
                    return
                os.write(terminal, key)
            raise AssertionError(screen[-2000:].decode(errors="replace"))

        try:
            send_key_until(b"", b"press Enter")
            send_key_until(b"\n", b"[balance]")
            send_key_until(b" w", b"[walk]")
            send_key_until(b"h", b"Log: flights")
            report = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert process.returncode == 0 and report["ending"] == "handed back"
    assert termios.tcgetattr(process_terminal) == settings
    modes = {step["mode"] for step in McapLogReader(tmp_path / report["log"]).read_steps()}
    assert modes == {mode.value for mode in Mode if mode not in EXCITATION_MODES}


@pytest.mark.slow
def test_check_option_passes_without_writing_files(tmp_path):
    def run_attempt(directory):
        command, environment = (
            [*RUN_COMMAND, "--policy", TINY_ONNX_PATH, "--check"],
            os.environ | {"TMPDIR": str(directory)},
        )
        result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert [check["name"] for check in json.loads(result.stdout)["checks"] if check["ok"]] == [
            *("priority", "policy", "export trial", "robot", "commands", "operator"),
            *("depth", "frame rate", "frame age", "camera mount"),
        ]
        assert not any(directory.iterdir())

    retry_on_overload(run_attempt, tmp_path)


@contextmanager
def start_walking(directory, *arguments):
    """Start an unattended rehearsal, and yield it once the robot walks."""
    transcript_path, command = directory / "stderr", [*RUN_COMMAND, "--policy", PRETRAINED_ONNX_PATH, *arguments]
    with (
        transcript_path.open("w") as stderr,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):

        def wait_for_output(text):
            wait_until(
                lambda: text in transcript_path.read_text() or process.poll() is not None, transcript_path.read_text
            )
            assert text in transcript_path.read_text()

        def find_child_pid(process_name):
            pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            return next(int(pid) for pid in pids if process_name in Path(f"/proc/{pid}/cmdline").read_text())

        try:
            wait_for_output("[walk]")
            yield SimpleNamespace(process=process, wait_for_output=wait_for_output, find_child_pid=find_child_pid)
        finally:
            process.kill()


def suspend_process(pid, duration_s):
    os.kill(pid, signal.SIGSTOP)
    time.sleep(duration_s)
    os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_shipped_timeouts_stop_on_state_gap_and_damp_on_controller_stall(tmp_path):
    def run_attempt(directory):
        with start_walking(directory, "--walk", "10") as run:
            suspend_process(run.find_child_pid("simulated robot"), 0.16)
            run.wait_for_output("[balance] STOPPED: joint or IMU state is stale: no update for over 0.1 s")
            run.wait_for_output("the gantry, then wait for the script.\n[balance] To walk")
            suspend_process(run.process.pid, 0.1)
            report = json.loads(run.process.communicate(timeout=60)[0])
        assert "stalled for over 0.07 s" in report["ending"] and run.process.returncode == 1

    retry_on_overload(run_attempt, tmp_path)


@pytest.mark.slow
def test_killed_recorder_stops_robot_and_fails_run(tmp_path):
    with start_walking(tmp_path, "--walk", "2", *RELAXED_TIMEOUT_OPTIONS) as run:
        os.kill(run.find_child_pid("recorder"), signal.SIGKILL)
        run.wait_for_output("[balance] STOPPED: the log has stopped: the recorder process has exited")
        run.wait_for_output("[damp] Ended: handed back")
        report = json.loads(run.process.communicate(timeout=60)[0])
    assert not report["ok"] and "has exited" in report["log_error"] and run.process.returncode == 1


@pytest.mark.slow
def test_excitation_rehearsal_moves_legs_without_policy(tmp_path):
    command = [*RUN_COMMAND, *RELAXED_TIMEOUT_OPTIONS, "--policy", TINY_ONNX_PATH, "--excite", "--walk", "2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    steps = list(McapLogReader(tmp_path / json.loads(result.stdout)["log"]).read_steps())
    assert {step["mode"] for step in steps} == {"passive", "ramp", "excite paused", "excite", "damp"}
    for key, min_range in (("joint_pos", 0.01), ("joint_torque", 0.1)):
        assert np.ptp([step[key][:12] for step in steps if step["mode"] == "excite"], axis=0).min() > min_range


def test_keyboard_maps_keys_until_eof():
    read_descriptor, write_descriptor = os.pipe()
    keyboard = KeyboardInput(read_descriptor)
    os.write(write_descriptor, b"wwwwwwwD\x1b[A")
    assert [keyboard.poll_input(0, Mode.WALK) for _ in range(12)][-1].stick_axes == (1.0, -0.2, 0.0)
    os.write(write_descriptor, b" x")
    assert not keyboard.poll_input(0, Mode.WALK).dead_man and keyboard.poll_input(0, Mode.WALK).damp
    os.close(write_descriptor)
    assert keyboard.poll_input(0, Mode.WALK).connection_error and keyboard.poll_input(4, Mode.BALANCE).hand_back
    os.close(read_descriptor)
