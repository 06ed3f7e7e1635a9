"""`cref doctor`, against fake sysfs trees, programs and packages."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cref_cli.doctor import checks, devices, software
from cref_cli.doctor.diagnosis import Diagnosis

CAMERA_DIRECTORY, GAMEPAD_DIRECTORY = "sys/bus/usb/devices/2-1", "sys/class/input/event7/device"
DEVICE_FILES = {
    f"{CAMERA_DIRECTORY}/product": "Intel(R) RealSense(TM) Depth Camera 435i\n",
    f"{CAMERA_DIRECTORY}/speed": "5000\n",
    f"{CAMERA_DIRECTORY}/busnum": "2\n",
    f"{CAMERA_DIRECTORY}/devnum": "13\n",
    "dev/bus/usb/002/013": "",
    f"{GAMEPAD_DIRECTORY}/name": "Wireless Controller\n",
    f"{GAMEPAD_DIRECTORY}/capabilities/key": "7fdb000000000000 0 0 0 0\n",
    f"{GAMEPAD_DIRECTORY}/id/bustype": "0003\n",
    "dev/input/event7": "",
}


def write_files(directory, contents):
    """Write each file whose content is not None."""
    for name, content in contents.items():
        if content is not None:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content)


@pytest.fixture
def module_directory(tmp_path, monkeypatch):
    """A directory that is first in the probes' module path and in PATH."""
    for variable in ("PYTHONPATH", "PATH"):
        monkeypatch.setenv(variable, str(tmp_path), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize(
    ("check", "changes", "expected_fix"),
    [
        (devices.check_camera, {f"{CAMERA_DIRECTORY}/product": "USB Hub"}, "connect the D435i"),
        (devices.check_camera, {f"{CAMERA_DIRECTORY}/speed": "480"}, "USB 3 port and cable"),
        (devices.check_camera, {"sys/bus/usb/devices/2-2/product": "RealSense D455"}, "all but one"),
        (devices.check_camera, {"dev/bus/usb/002/013": None}, "99-realsense-libusb.rules"),
        (devices.check_gamepad, {f"{GAMEPAD_DIRECTORY}/capabilities/key": "1f0000 0 0 0 0"}, "xpad"),
        (devices.check_gamepad, {f"{GAMEPAD_DIRECTORY}/id/bustype": "0005"}, "connect it by cable"),
        (devices.check_gamepad, {"dev/input/event7": None}, "--groups input"),
    ],
)
def test_device_problem_has_its_own_fix(tmp_path, check, changes, expected_fix):
    write_files(tmp_path / "valid", DEVICE_FILES)
    write_files(tmp_path / "invalid", DEVICE_FILES | changes)
    assert not check(tmp_path / "valid").fix
    assert expected_fix in check(tmp_path / "invalid").fix


def test_ros_check_only_imports(module_directory, monkeypatch):
    """The fake rclpy has no `init` and no `create_node`, so calling either would fail the check."""
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    write_files(module_directory, {"rclpy.py": "", "sensor_msgs/msg.py": ""})
    assert "AimDK" in software.check_ros().fix
    write_files(module_directory, {"aimdk_msgs/msg.py": "JointCommandArray = JointStateArray = object"})
    assert not software.check_ros().fix
    monkeypatch.setenv("ROS_DISTRO", "humble")
    monkeypatch.setattr(software.metadata, "version", lambda name: "2.1.0")
    assert "numpy<2" in software.check_ros().fix


@pytest.mark.parametrize(
    ("code", "expected_detail"),
    [("import os; os._exit(9)", "exit status 9"), ("import time; time.sleep(9)", "timed out")],
)
def test_library_that_crashes_or_hangs_is_reported(module_directory, monkeypatch, code, expected_detail):
    monkeypatch.setattr(software, "PROBE_TIMEOUT_S", 0.2 if "sleep" in code else 60)
    write_files(module_directory, {"rclpy.py": code})
    assert expected_detail in software.check_ros().detail


@pytest.mark.parametrize(
    ("driver_script", "torch_code", "expected_text"),
    [
        ("echo version mismatch; exit 18", "", "reinstall the NVIDIA driver"),
        ("echo H100", "raise AssertionError('Torch not compiled with CUDA')", "install a CUDA build"),
        ("echo H100", "from unittest.mock import Mock as ones; version = ones(cuda='13.0')", "H100, CUDA 13.0"),
    ],
)
def test_gpu_check_tells_the_driver_from_torch(module_directory, driver_script, torch_code, expected_text):
    torch_code += "\nmock_class = ones\nones = lambda *args, **kwargs: mock_class()"
    write_files(module_directory, {"nvidia-smi": f"#!/bin/sh\n{driver_script}\n", "torch.py": torch_code})
    (module_directory / "nvidia-smi").chmod(0o755)
    assert expected_text in " ".join(software.check_gpu())


def test_missing_and_outdated_packages_are_named(monkeypatch):
    requirements = [
        "typer",
        "numpy>=99; extra == 'sim'",
        "not-installed; extra == 'train'",
        "cref[sim]; extra == 'train'",
    ]
    monkeypatch.setattr(software.metadata, "requires", lambda name: requirements)
    detail, fix = software.check_extra("train")
    assert "not-installed is missing" in detail and "not >=99" in detail and ".[train]" in fix
    assert not software.check_extra("").fix


def test_target_selects_the_checks_that_fail(cli, monkeypatch):
    for name in ("check_install", "check_extra", "check_ros"):
        monkeypatch.setattr(software, name, lambda *arguments: Diagnosis("present"))
    monkeypatch.setattr(software, "check_gpu", lambda: Diagnosis("absent", "install it"))
    monkeypatch.setattr(devices, "check_gamepad", lambda: Diagnosis("pad\x1b[2J"))
    monkeypatch.setattr(checks, "request_real_time_priority", lambda priority: False)
    result = cli("doctor")
    assert (
        result.code == 0 and "warn gpu" in result.out and "fix: install it" in result.out and "\x1b" not in result.out
    )
    assert cli("doctor", "--target", "train").code == 1
    options = ["doctor", "--target", "robot", "--profile", "x2-stock-camera", "--json"]
    statuses = {check["name"]: check["status"] for check in json.loads(cli(*options).out)["checks"]}
    assert (statuses["camera"], statuses["priority"]) == ("skip", "fail") and "gpu" not in statuses
    assert cli(*options, "--set", "deploy.require_real_time=false").code == 0
    assert cli("doctor", "--set", "deploy.max_tilt=0.5").code == 2


def test_priority_check_keeps_the_callers_scheduler():
    scheduler = os.sched_getscheduler(0)
    checks.check_priority()
    assert os.sched_getscheduler(0) == scheduler


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_doctor_creates_no_network_socket(tmp_path):
    trace_path = tmp_path / "trace.txt"
    tracer = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=socket,execve", f"--output={trace_path}"]
    arguments = ["-m", "cref_cli", "doctor", "--target", "robot", "--json"]
    process = subprocess.run([*tracer, sys.executable, *arguments], capture_output=True)
    assert json.loads(process.stdout)["checks"][0]["status"] == "ok"
    assert trace_path.read_text().count("execve(") >= 3 and "AF_INET" not in trace_path.read_text()
