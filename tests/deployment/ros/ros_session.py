"""Runs `cref run --robot x2-ultra` with a virtual gamepad, against `ros_x2.py`. For the tests and the benchmark."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from deployment_support import ROOT, TINY_ONNX_PATH, make_controller, wait_until

from cref_cli.sim2sim.transport import SimulatedStateReader

HELPER_DIRECTORY = Path(__file__).parent
PYTHON_PATH = f"{ROOT / 'tests'}:{ROOT}"
CREF_COMMAND = [sys.executable, "-c", "from deployment.virtual_gamepad import run_cref; run_cref()"]
ROBOT_ENV_DIRECTORY = os.environ.get("CREF_ROBOT_ENV")
IS_ISOLATED = bool(ROBOT_ENV_DIRECTORY) and [name for _, name in socket.if_nameindex()] == ["lo"]
"""True only under .ci/deploy. Anywhere else, these commands might reach a real robot."""
IS_REAL_TIME_ALLOWED = (
    IS_ISOLATED and subprocess.run(["chrt", "--fifo", "45", "true"], capture_output=True).returncode == 0
)


def build_ros_environment(sdk):
    messages_prefix = f"{ROBOT_ENV_DIRECTORY}/sdk-{sdk}"
    return os.environ | {
        "AMENT_PREFIX_PATH": f"{messages_prefix}:{ROBOT_ENV_DIRECTORY}",
        "LD_LIBRARY_PATH": f"{messages_prefix}/lib:{ROBOT_ENV_DIRECTORY}/lib",
        "PYTHONPATH": f"{messages_prefix}/lib/python3.10/site-packages:{PYTHON_PATH}",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_HOME": f"{ROBOT_ENV_DIRECTORY}/ros-home",
        "OPENBLAS_NUM_THREADS": "1",
    }


class RosSession(ExitStack):
    """`command_events` lists each group's first command as received, and each change between stiff and damped."""

    def __init__(self, directory, policy_path=TINY_ONNX_PATH, sdk="1.0"):
        super().__init__()
        assert IS_ISOLATED
        self.directory, self._policy_path, self._environment = directory, policy_path, build_ros_environment(sdk)
        self.output_lines, self.command_events = [], []
        os.mkfifo(directory / "gamepad")
        self._gamepad_pipe = os.open(directory / "gamepad", os.O_RDWR)
        self.callback(os.close, self._gamepad_pipe)
        self._simulator_process = self._start_process(
            [os.environ["CREF_SIM_PYTHON"], HELPER_DIRECTORY / "mujoco_x2.py", policy_path],
            env=os.environ | {"PYTHONPATH": PYTHON_PATH},
        )
        self.simulator_directory = Path(self._simulator_process.stdout.readline().strip())
        self._robot_process = self._start_process(
            [sys.executable, HELPER_DIRECTORY / "ros_x2.py", self.simulator_directory, policy_path],
            env=self._environment,
        )
        assert self._robot_process.stdout.readline() == "ready\n"
        _start_line_reader(self._robot_process.stdout, lambda line: self.command_events.append(json.loads(line)))

    def start_cref(self, *arguments):
        camera_options = ["--set", "deploy.depth_source=ros", "--set", "deploy.upside_down=true"]
        priority_options = ["--set", f"deploy.require_real_time={str(IS_REAL_TIME_ALLOWED).lower()}"]
        command = [*CREF_COMMAND, "run", "--robot", "x2-ultra", "--revision", "original", "--policy", self._policy_path]
        self.cref_process = self._start_process(
            [*command, "--json", *camera_options, *priority_options, *arguments],
            env=self._environment,
            stderr=subprocess.PIPE,
        )
        self.callback(self.cref_process.kill)
        self._output_reader = _start_line_reader(self.cref_process.stderr, self.output_lines.append)

    def start_navigation_stack(self):
        """Start `navigation_stack.py`. `odometry_messages` and `diagnostics_messages` list what it has received."""
        self.odometry_messages, self.diagnostics_messages = [], []
        self._navigation_process = self._start_process(
            [sys.executable, HELPER_DIRECTORY / "navigation_stack.py"], env=self._environment
        )
        assert self._navigation_process.stdout.readline() == "ready\n"

        def store_message(line):
            message = json.loads(line)
            (self.odometry_messages if "pose" in message else self.diagnostics_messages).append(message)

        _start_line_reader(self._navigation_process.stdout, store_message)

    def set_navigation_command(self, **attributes):
        print(json.dumps(attributes), file=self._navigation_process.stdin, flush=True)

    def send_gamepad_command(self, line):
        os.write(self._gamepad_pipe, f"{line}\n".encode())

    def inject_controller_fault(self, fault_name):
        print(fault_name, file=self.cref_process.stdin, flush=True)

    def set_robot_faults(self, **faults):
        print(json.dumps(faults), file=self._robot_process.stdin, flush=True)

    def set_gantry_mode(self, mode):
        print(mode, file=self._simulator_process.stdin, flush=True)

    def wait_for_output(self, expected_message, start_index=0):
        def has_message():
            return any(expected_message in line for line in self.output_lines[start_index:])

        wait_until(lambda: has_message() or not self._output_reader.is_alive(), self.get_transcript)
        assert has_message(), f"no {expected_message!r} in\n{self.get_transcript()}"

    def get_transcript(self):
        return "".join(self.output_lines)

    def confirm_mode(self, mode):
        """Confirm until the controller enters `mode`."""

        def try_input():
            for line in ("set_control l1 1", "set_control options 1", "set_control options 0", "set_control l1 0"):
                self.send_gamepad_command(line)
                time.sleep(0.1)
            assert self.cref_process.poll() is None, self.get_transcript()
            return any(line.startswith(f"[{mode}]") for line in self.output_lines)

        wait_until(try_input, self.get_transcript)

    def start_balancing(self):
        """Start the policy. The gantry keeps supporting the robot until its mode is set to "balance"."""
        self.wait_for_output("[passive]")
        assert not self.command_events
        self.confirm_mode("ramp")
        self.wait_for_output("[stand]")
        self.set_gantry_mode("stand")
        time.sleep(0.6)
        self.confirm_mode("balance")

    def start_walking(self):
        start_index = len(self.output_lines)

        def try_input():
            for line in ("set_control left_y -0.575", "set_control l1 0", "set_control l1 1"):
                self.send_gamepad_command(line)
                time.sleep(0.1)
            assert self.cref_process.poll() is None, self.get_transcript()
            return any(line.startswith("[walk]") for line in self.output_lines[start_index:])

        wait_until(try_input, self.get_transcript)

    def wait_for_damping(self):
        """Return the time at which the last of the four groups was first damped."""

        def get_damping_time():
            first_times_s = {item["group"]: item["time"] for item in reversed(self.command_events) if item["damped"]}
            return len(first_times_s) == 4 and max(first_times_s.values())

        return wait_until(get_damping_time, self.get_transcript)

    def get_base_pose(self):
        camera = make_controller(self._policy_path).metadata.camera
        return SimulatedStateReader(self.simulator_directory, camera).get_base_pose()

    def get_distance_traveled(self):
        return self.get_base_pose()[0]

    def has_stayed_damped(self):
        return [item["damped"] for item in self.command_events] == [False] * 4 + [True] * 4

    def wait_for_report(self):
        self.cref_process.wait(60)
        return json.loads(self.cref_process.stdout.read() or "{}")

    def _start_process(self, command, **options):
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=self.directory, **options
        )
        self.callback(process.wait, 60)
        self.callback(_close_pipe, process.stdin)
        return process


def _close_pipe(pipe):
    with suppress(BrokenPipeError):
        pipe.close()


def _start_line_reader(stream, on_line):
    thread = threading.Thread(target=lambda: [on_line(line) for line in stream], daemon=True)
    thread.start()
    return thread


FAULTS = {
    "kill -9": ("", lambda session: session.cref_process.kill()),
    "suspended controller": ("watchdog took over", lambda session: session.cref_process.send_signal(signal.SIGSTOP)),
    "stale joints": ("waist/state is stale", lambda session: session.set_robot_faults(silent_topics=["waist"])),
    "stale IMU": ("imu/torso/state is stale", lambda session: session.set_robot_faults(repeating_topics=["imu"])),
    "robot error state": ("powered down", lambda session: session.set_robot_faults(domain_state=2)),
    "joint error code": ("reports error 7", lambda session: session.set_robot_faults(error_code=7)),
    "tilt": ("tilted", lambda session: session.set_robot_faults(extra_pitch=1.2)),
    "joint speed": ("is moving", lambda session: session.set_robot_faults(extra_speed=30.0)),
    "non-finite reading": ("not finite", lambda session: session.set_robot_faults(extra_speed=float("nan"))),
    "deadline misses": ("deadlines", lambda session: session.inject_controller_fault("delay")),
    "exception": ("ZeroDivisionError", lambda session: session.inject_controller_fault("raise")),
    "damping button": ("damping button", lambda session: session.send_gamepad_command("set_control circle 1")),
    "SIGTERM": ("terminate", lambda session: session.cref_process.terminate()),
    "second Ctrl-C": ("twice", lambda session: session.cref_process.send_signal(signal.SIGINT)),
}
"""For each fault, a substring of the expected exit reason, and the function that injects it."""


def inject_fault(session, fault):
    """Start balancing, inject `fault`, and return the seconds until damping and cref's report."""
    session.start_balancing()
    if fault == "second Ctrl-C":
        session.cref_process.send_signal(signal.SIGINT)
        session.wait_for_output("STOPPED: Ctrl-C")
    start_time_s = time.monotonic()
    FAULTS[fault][1](session)
    delay_s = session.wait_for_damping() - start_time_s
    session.cref_process.send_signal(signal.SIGCONT)
    return delay_s, session.wait_for_report()
