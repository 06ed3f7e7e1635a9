"""Times `cref run --robot x2-ultra` over real rclpy and Fast DDS, against a simulated X2, at the default limits.

.ci/deploy benchmarks/deploy.py faults [--repeats N]
.ci/deploy benchmarks/deploy.py soak [--minutes M] [--policy FILE]
.ci/deploy benchmarks/deploy.py odometry [--policy FILE]
"""

import argparse
import json
import math
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from deployment.ros.ros_session import FAULTS, IS_ISOLATED, RosSession, inject_fault
from deployment_support import PRETRAINED_ONNX_PATH, RELAXED_TIMEOUT_OPTIONS, wait_until


def measure_damping_delay(fault: str) -> float:
    """Return the seconds from injecting `fault` until the robot has damping commands for all four joint groups."""
    with tempfile.TemporaryDirectory() as directory, RosSession(Path(directory)) as session:
        session.start_cref()
        delay_s, report = inject_fault(session, fault)
        assert FAULTS[fault][0] in report.get("ending", "") and delay_s > 0, session.get_transcript()
        if not session.has_stayed_damped():
            print(f"{fault}: a stiff command followed the damping: {session.command_events}")
    return delay_s


def run_soak_test(minutes: float, policy: Path) -> dict[str, object]:
    """Walk on flat ground for `minutes`, hand back, and return the run's report."""
    with tempfile.TemporaryDirectory() as directory, RosSession(Path(directory), policy.resolve()) as session:
        session.start_cref()
        session.start_balancing()
        session.set_gantry_mode("balance")
        session.start_walking()
        end_time_s = time.monotonic() + 60 * minutes
        while time.monotonic() < end_time_s and session.cref_process.poll() is None:
            time.sleep(1)
        session.send_gamepad_command("set_control l1 0")
        time.sleep(1)
        session.set_gantry_mode("hand back")
        session.send_gamepad_command("set_control create 1")
        report = session.wait_for_report()
        byte_count = (Path(directory) / report.pop("log")).stat().st_size
        stop_lines = [line for line in session.output_lines if "STOPPED" in line]
    return {key: value for key, value in report.items() if key != "checks"} | {
        "log_bytes": byte_count,
        "stops": stop_lines,
    }


def print_odometry_errors(policy: Path) -> None:
    """Follow each of four /cmd_vel commands for 10 s, and print the odometry's error. The timeouts are widened."""
    with tempfile.TemporaryDirectory() as directory, RosSession(Path(directory), policy.resolve()) as session:
        session.start_navigation_stack()
        session.start_cref("--input", "cmd-vel", *RELAXED_TIMEOUT_OPTIONS)
        session.start_balancing()
        session.set_gantry_mode("balance")
        session.start_walking()
        wait_until(lambda: session.odometry_messages, session.get_transcript)
        for velocity in ([0.5, 0, 0], [0.5, 0, 0.15], [0, 0.2, 0], [-0.3, 0, 0]):
            start_position, start_estimate = session.get_base_pose()[:2], session.odometry_messages[-1]["pose"][:2]
            for command, duration_s in ((velocity, 10), ([0, 0, 0], 2)):
                session.set_navigation_command(velocity=command)
                time.sleep(duration_s)
            displacement = session.get_base_pose()[:2] - start_position
            error_m = math.dist(session.odometry_messages[-1]["pose"][:2], start_estimate + displacement)
            print(f"{velocity}: moved {math.hypot(*displacement):.2f} m, error {error_m:.2f} m", flush=True)
        print(*(line for line in session.output_lines if "STOPPED" in line), end="")
        session.send_gamepad_command("set_control circle 1")
        session.wait_for_report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["faults", "soak", "odometry"])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--fault", choices=FAULTS, action="append")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--policy", type=Path, default=PRETRAINED_ONNX_PATH)
    options = parser.parse_args()
    if not IS_ISOLATED:
        parser.error("run this through .ci/deploy, which isolates it from any real robot")
    if options.benchmark == "soak":
        print(json.dumps(run_soak_test(options.minutes, options.policy), indent=2))
        return
    if options.benchmark == "odometry":
        print_odometry_errors(options.policy)
        return
    for fault in options.fault or FAULTS:
        delays_ms = " ".join(f"{measure_damping_delay(fault) * 1000:4.0f}" for _ in range(options.repeats))
        print(f"{fault:<20}{delays_ms} ms", flush=True)


if __name__ == "__main__":
    main()
