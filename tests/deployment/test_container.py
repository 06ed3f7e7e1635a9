"""`container/run` against a mock podman. No test builds or starts the image."""

import os
import re
import subprocess
from types import SimpleNamespace

import pytest
from deployment_support import ROOT

MOCK_COMMANDS = {
    "podman": """echo "$*" >>"$HOME/calls"
case "$1" in
    image) echo 0123456789abcdef ;;
    container) echo "$RUNNING" ;;
    unshare) printf '%s\\n' "$GID_MAP" ;;
esac""",
    "loginctl": 'echo "$LINGER"',
    "getent": "printf 'video:x:44:\\ninput:x:106:\\n'",
}


@pytest.fixture
def run_container(tmp_path):
    for name, script in MOCK_COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name in ("aimdk/src/aimdk_msgs/package.xml", ".aima/env/ros_dds_configuration.xml", "calls"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def run_script(**variables):
        environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", "LINGER": "yes"}
        environment |= {"RUNNING": "false", "GID_MAP": " 0 1000 1\n 1 44 1\n 2 106 1\n 3 100000 65536"} | variables
        command = [ROOT / "container" / "run", "cref", "run", "--check"]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        calls = {line.split()[0]: line for line in (tmp_path / "calls").read_text().splitlines()}
        return SimpleNamespace(code=result.returncode, err=result.stderr, calls=calls)

    return run_script


def test_container_gets_host_namespaces_priority_devices_and_dds_profile(run_container):
    start_command = run_container().calls["run"]
    assert "--network host --ipc host --pid host --ulimit rtprio=98:98 --group-add 1 --group-add 2 " in start_command
    assert "--volume /dev:/dev" in start_command
    assert re.search(r"configuration.xml:(\S+):ro --env FASTRTPS_DEFAULT_PROFILES_FILE=\1 ", start_command)


def test_unmapped_device_groups_are_inherited(run_container):
    assert "--group-add keep-groups" in run_container(GID_MAP="0 1000 1\n1 100000 65536").calls["run"]


def test_controller_is_not_main_process_so_watchdog_outlives_it(run_container):
    calls = run_container().calls
    assert calls["run"].endswith(" cref") and calls["exec"].endswith("cref-0123456789ab with-ros cref run --check")


def test_running_container_is_not_replaced(run_container):
    result = run_container(RUNNING="true")
    assert result.code == 0 and "exec" in result.calls and "run" not in result.calls


@pytest.mark.parametrize(
    ("variables", "expected_error"),
    [
        ({"LINGER": "no"}, "enable-linger"),
        ({"DDS_PROFILE": "missing.xml"}, "set DDS_PROFILE"),
        ({"AIMDK_MSGS": "missing"}, "set AIMDK_MSGS"),
    ],
)
def test_incomplete_setup_starts_nothing(run_container, variables, expected_error):
    result = run_container(**variables)
    assert result.code == 2 and expected_error in result.err and not result.calls
