"""Behaviour of the real watchdog process. benchmarks/deploy.py measures its latency."""

import socket
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from cref_cli.deployment.processes import spawn_worker
from cref_cli.deployment.robot import DAMPING_COMMAND
from cref_cli.deployment.watchdog import Heartbeat, run_watchdog
from cref_cli.sim2sim.transport import COMMAND_SOCKET_FILENAME, open_command_writer


@pytest.fixture
def start_watchdog(tmp_path_factory):
    directory = tmp_path_factory.mktemp("w")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as robot_socket:
        robot_socket.bind(str(directory / COMMAND_SOCKET_FILENAME))

        def receive_damping_command(timeout_s):
            robot_socket.settimeout(timeout_s)
            try:
                return np.array_equal(np.frombuffer(robot_socket.recv(4096)).reshape(3, -1), DAMPING_COMMAND)
            except TimeoutError:
                return None

        @contextmanager
        def start_process(timeout_s):
            with spawn_worker(
                "watchdog", partial(run_watchdog, partial(open_command_writer, directory), DAMPING_COMMAND, timeout_s)
            ) as connection:
                # The clock is constant, so only the watchdog can report a timeout.
                yield Heartbeat(connection, timeout_s, lambda: 0.0), receive_damping_command

        yield start_process


@pytest.mark.slow
def test_watchdog_before_first_heartbeat_sends_nothing(start_watchdog):
    with start_watchdog(0.05) as (_, receive_damping_command):
        assert receive_damping_command(0.3) is None
    assert receive_damping_command(0.01) is None


@pytest.mark.slow
def test_watchdog_on_disconnect_damps_before_timeout(start_watchdog):
    with start_watchdog(1000) as (heartbeat, receive_damping_command):
        heartbeat.send_heartbeat()
        assert receive_damping_command(0.2) is None and not heartbeat.get_error()
    assert receive_damping_command(10)


@pytest.mark.slow
def test_watchdog_after_timeout_keeps_damping_despite_heartbeats(start_watchdog):
    with start_watchdog(0.05) as (heartbeat, receive_damping_command):
        heartbeat.send_heartbeat()
        assert receive_damping_command(10) and heartbeat.has_timed_out()
        end_time_s = time.monotonic() + 0.6
        while time.monotonic() < end_time_s:
            heartbeat.send_heartbeat()
            assert receive_damping_command(10)
