"""A pool of spawned worker processes, shared by the closed-loop checks and `cref compare`.

Unlike `concurrent.futures.ProcessPoolExecutor`, it takes a job only when a worker is free, names the job whose worker
died, and sends SIGTERM to running jobs, which lets a training job save its checkpoint.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from cref_cli.errors import SimulatorError

_Job = TypeVar("_Job")
_State = TypeVar("_State")
_Result = TypeVar("_Result")
_SPAWN_CONTEXT = multiprocessing.get_context("spawn")
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_MAX_DEFAULT_WORKERS = 16
_MIN_JOBS_PER_WORKER = 2
_POLL_INTERVAL_S = 0.2


def map_jobs(
    run_job: Callable[[_Job, _State], _Result],
    jobs: Sequence[_Job],
    create_state: Callable[[], _State],
    max_workers: int = 0,
) -> Iterator[_Result]:
    """Yield `run_job(job, state)` for each job, in job order.

    Args:
        run_job: A picklable function.
        jobs: Picklable arguments. If there are too few to give two workers two each, they run in this process.
        create_state: A picklable function, called once in each process that runs a job.
        max_workers: The maximum number of worker processes. 0 means one for each core, up to 16.
    """
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    worker_count = min(max_workers or min(core_count, _MAX_DEFAULT_WORKERS), len(jobs) // _MIN_JOBS_PER_WORKER)
    job_runner = _StatefulJobRunner(run_job, create_state)
    if worker_count <= 1:
        yield from map(job_runner, jobs)
        return
    buffered_results: dict[int, _Result] = {}
    next_index = 0
    with closing(run_jobs_concurrently(job_runner, jobs, worker_count)) as completed_jobs:
        for index, result in completed_jobs:
            buffered_results[index] = result
            while next_index in buffered_results:
                yield buffered_results.pop(next_index)
                next_index += 1


def run_jobs_concurrently(
    run_job: Callable[[_Job], _Result],
    jobs: Iterable[_Job],
    max_workers: int,
    *,
    threads_per_worker: int | None = None,
    stop_event: threading.Event | None = None,
) -> Generator[tuple[int, _Result], None, None]:
    """Run jobs in worker processes, and yield each job's index and result in order of completion.

    After a failure, a stop request or `close()`, no job starts, and running jobs receive SIGTERM and are awaited.

    Args:
        run_job: A picklable function, sent once to each worker.
        jobs: Picklable arguments. The iterable is advanced only when a worker is free.
        max_workers: The maximum number of worker processes.
        threads_per_worker: The OpenMP and MKL thread count of each worker. None inherits this process's environment.
        stop_event: Ends the iteration once it is set.

    Raises:
        SimulatorError: A worker process died. An exception from `run_job` is re-raised unchanged.
    """
    pending_jobs = enumerate(jobs)
    initial_jobs = list(islice(pending_jobs, max_workers))
    workers: list[_Worker] = []
    try:
        # A large message blocks until the worker has read it, so start every process before sending anything.
        workers.extend(_Worker(threads_per_worker) for _ in initial_jobs)
        for worker, (index, job) in zip(workers, initial_jobs, strict=True):
            worker.send_message(run_job)
            worker.submit_job(index, job)
        while busy_workers := [worker for worker in workers if worker.is_busy]:
            ready_connections = wait([worker.connection for worker in busy_workers], _POLL_INTERVAL_S)
            if stop_event and stop_event.is_set():
                return
            for worker in busy_workers:
                # A dead worker's child processes can hold its end of the pipe open, so check the process as well.
                if worker.connection in ready_connections or not worker.process.is_alive():
                    yield worker.job_index, worker.receive_result()
                    if indexed_job := next(pending_jobs, None):
                        worker.submit_job(*indexed_job)
                    else:
                        worker.connection.close()  # The worker exits, which frees its memory.
    finally:
        for worker in workers:
            worker.connection.close()
            if worker.is_busy:
                worker.process.terminate()
        for worker in workers:
            worker.process.join()


class _StatefulJobRunner(Generic[_Job, _State, _Result]):
    """Calls `run_job(job, state)`, creating the state in the process that runs the first job."""

    def __init__(self, run_job: Callable[[_Job, _State], _Result], create_state: Callable[[], _State]) -> None:
        self._run_job, self._create_state = run_job, create_state

    @cached_property
    def _state(self) -> _State:
        return self._create_state()

    def __call__(self, job: _Job) -> _Result:
        return self._run_job(job, self._state)


class _Worker:
    """The parent's handle to one worker process, which runs one job at a time."""

    def __init__(self, thread_count: int | None) -> None:
        self.connection, child_connection = _SPAWN_CONTEXT.Pipe()
        self.process = _SPAWN_CONTEXT.Process(target=_run_worker, args=(child_connection,))
        with child_connection, _configure_child_environment(thread_count):
            self.process.start()
        self.is_busy, self.job_index, self._job_name = False, 0, ""

    def send_message(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive_result` reports a dead worker.
            self.connection.send(message)

    def submit_job(self, index: int, job: object) -> None:
        self.is_busy, self.job_index = True, index
        self._job_name = job if isinstance(job, str) else f"job {index}"
        self.send_message(job)

    def receive_result(self) -> Any:
        """Return the result of the job that has ended, or raise its exception."""
        self.is_busy, response = False, None
        with suppress(EOFError, ConnectionError):
            response = self.connection.recv() if self.connection.poll() else None
        if response is None:
            self.process.join()
            raise SimulatorError(
                f"the worker process for {self._job_name} died with exit code {self.process.exitcode}; "
                "if memory is short, use --set train.threads=1"
            )
        result, error, formatted_traceback = response
        if error is not None:
            raise error from RuntimeError(f"in the worker process for {self._job_name}:\n{formatted_traceback}")
        return result


@contextmanager
def _configure_child_environment(thread_count: int | None) -> Iterator[None]:
    """Make a process that is started in this context inherit `thread_count` and ignore SIGINT from its start."""
    variables = dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)) if thread_count else {}
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN) if is_main_thread else None
    os.environ.update(variables)
    try:
        yield
    finally:
        if previous_handler is not None:
            signal.signal(signal.SIGINT, previous_handler)
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)


def _run_worker(connection: Connection) -> None:
    """Receive the job function, then run jobs until the parent closes `connection`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    with suppress(EOFError, ConnectionError):
        run_job = connection.recv()
        while True:
            connection.send(_run_job_catching_errors(run_job, connection.recv()))


def _run_job_catching_errors(run_job: Callable[[Any], Any], job: object) -> tuple[Any, Exception | None, str]:
    try:
        return run_job(job), None, ""
    except Exception as error:
        return None, error, traceback.format_exc()
