"""Jobs are built from standard-library functions, because a spawned process cannot import a test module."""

import multiprocessing
import operator
import os
import signal
import threading
import time
from functools import partial

import pytest

from cref_cli.errors import SimulatorError
from cref_cli.process_pool import map_jobs, run_jobs_concurrently

call_function = operator.methodcaller("__call__")
GET_PID = "__import__('os').getpid()"


def test_map_jobs_with_few_jobs_runs_in_process_with_one_state():
    jobs = [f"(counts.append(0), len(counts), {GET_PID})[1:]"] * 3
    results = list(map_jobs(eval, jobs, lambda: {"counts": []}, max_workers=8))
    assert results == [(count, os.getpid()) for count in (1, 2, 3)]


@pytest.mark.slow
def test_map_jobs_with_slow_first_job_keeps_job_order():
    jobs = [f"(__import__('time').sleep({0.5 * (index == 0)}), {index}, {GET_PID})[1:]" for index in range(6)]
    indices, pids = zip(*map_jobs(eval, jobs, dict, max_workers=2), strict=True)
    assert indices == tuple(range(6))
    assert len(set(pids)) == 2 and os.getpid() not in pids
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_pool_reraises_job_error_and_terminates_other_jobs(tmp_path):
    jobs = [partial(int, "1"), partial(time.sleep, 600), (tmp_path / "absent").read_text]
    results = run_jobs_concurrently(call_function, jobs, 2)
    assert next(results) == (0, 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        next(results)
    assert not multiprocessing.active_children()


def test_pool_reports_dead_worker_with_job_name_and_exit_code():
    with pytest.raises(SimulatorError, match=r"_exit\(3\) died with exit code 3"):
        list(run_jobs_concurrently(eval, ["__import__('os')._exit(3)"], 2))


def test_pool_after_stop_event_starts_no_job():
    stop_event, jobs = threading.Event(), iter([600, 601])
    stop_event.set()
    assert list(run_jobs_concurrently(time.sleep, jobs, 1, stop_event=stop_event)) == []
    assert list(jobs) == [601]
    assert not multiprocessing.active_children()


def test_pool_configures_worker_without_changing_parent(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    environment, handler = os.environ.copy(), signal.getsignal(signal.SIGINT)
    jobs = [partial(os.getenv, "OMP_NUM_THREADS"), partial(signal.getsignal, signal.SIGINT)]
    results = list(run_jobs_concurrently(call_function, jobs, 1, threads_per_worker=3))
    assert results == [(0, "3"), (1, signal.SIG_IGN)]
    assert (os.environ.copy(), signal.getsignal(signal.SIGINT)) == (environment, handler)
