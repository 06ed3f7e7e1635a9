"""Runs every check, and grades it by what the computer is for."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.host import WATCHDOG_PRIORITY, request_real_time_priority
from cref_cli.doctor import devices, software
from cref_cli.doctor.diagnosis import Diagnosis


class CheckReport(NamedTuple):
    """One entry of `checks` in the output of `cref doctor --json`. The field names are its keys."""

    name: str
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str
    fix: str


def run_checks(target: str | None, config: DeployConfig) -> Iterator[CheckReport]:
    """Yield each check's result as it completes.

    Args:
        target: "train" or "robot" runs only the checks for that use, and a problem is a failure. None runs all checks,
            and only a problem in the core install is a failure.
        config: Gives the depth source, and whether real-time priority is required.
    """
    has_realsense = config.depth_source == "realsense"
    robot_modules = ["mcap", "pygame", *["pyrealsense2"] * has_realsense]
    checks: list[tuple[str, str | None, Callable[[], Diagnosis]]] = [
        ("install", None, software.check_install),
        ("train extra", "train", lambda: software.check_extra("train", "mujoco", "torch", "warp")),
        ("gpu", "train", software.check_gpu),
        ("robot extra", "robot", lambda: software.check_extra("robot", *robot_modules)),
        ("ros", "robot", software.check_ros),
        ("camera", "robot", devices.check_camera),
        ("gamepad", "robot", devices.check_gamepad),
        ("priority", "robot", check_priority),
    ]
    for name, check_target, run_check in checks:
        if target and check_target not in (None, target):
            continue
        if name == "camera" and not has_realsense:
            yield CheckReport(
                name, "skip", f"depth is the ROS topic {config.depth_topic}; cref run --check tests it", ""
            )
            continue
        detail, fix = run_check()
        is_required = check_target in (None, target) and (name != "priority" or config.require_real_time)
        yield CheckReport(name, "ok" if not fix else "fail" if is_required else "warn", detail, fix)


def check_priority() -> Diagnosis:
    """Check that the watchdog's real-time priority is allowed. Only a temporary thread acquires it."""
    with ThreadPoolExecutor(1) as executor:
        if executor.submit(request_real_time_priority, WATCHDOG_PRIORITY).result():
            return Diagnosis(f"real-time priority {WATCHDOG_PRIORITY} is allowed")
    return Diagnosis(
        f"real-time priority {WATCHDOG_PRIORITY} is not allowed",
        'add "USER - rtprio 98", with your user name, to /etc/security/limits.conf and log in again; '
        "give a container --ulimit rtprio=98:98",
    )
