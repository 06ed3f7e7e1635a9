"""The training loop: run iterations, log them, save checkpoints, and stop only between iterations."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from cref_cli.checkpoints.checkpoint import Checkpoint, save_checkpoint
from cref_cli.config.loading import serialize_profile
from cref_cli.errors import CrefError, InputError, SimulatorError
from cref_cli.files import write_atomically
from cref_cli.runners.display import TrainingProgressDisplay
from cref_cli.runners.logger import DAMAGED_METRICS_FILENAME, MetricsLogger
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.runners.wandb_logger import WandbLogger, WandbMode
from cref_cli.runs import CHECKPOINT_FILENAME, LOCK_FILENAME, METRICS_FILENAME, PROFILE_FILENAME

_WARNING_METRICS = {
    "failures/diverged": "environments diverged and were reset",
    "skipped_updates": "updates had non-finite gradients and were skipped",
    "overflows": "overflows of the buffers for contacts or collision boxes; raise sim.max_collision_boxes, or on "
    "Isaac Gym terrain.num_variants",
}
"""Each metric that causes a warning the first time that it is not 0, and the text that follows its value."""


def run_main_rank(
    runner: OnPolicyRunner,
    run_directory: Path,
    max_env_steps: int,
    timeout_s: float,
    label: str = "",
    has_legacy_names: bool = False,
    wandb_mode: WandbMode | None = None,
) -> dict[str, float]:
    """Train on rank 0, which writes the files, until a limit is reached or a stop signal arrives.

    Args:
        runner: This rank's runner.
        run_directory: An existing directory.
        max_env_steps: The total at which to stop, including earlier runs' steps.
        timeout_s: Wall time after which to stop.
        label: See `TrainingProgressDisplay`.
        has_legacy_names: See `MetricsLogger`.
        wandb_mode: The mode of a `WandbLogger`. None creates none.

    Returns:
        The last iteration's metrics or, if none ran, only the counters.
    """
    profile, progress = runner.profile, runner.progress
    deadline_s = time.monotonic() + timeout_s
    metrics, pending_warnings = progress.get_metrics(), dict(_WARNING_METRICS)
    writer = _CheckpointWriter(runner, run_directory)
    display = TrainingProgressDisplay(
        runner.curriculum.terrain_types, profile.terrain.num_levels, max_env_steps, deadline_s, label
    )
    with (
        _translate_write_errors(run_directory),
        _lock_run_directory(run_directory),
        # This comes before the signal handlers, so that Ctrl-C can interrupt W&B's login prompt and its last upload.
        _open_wandb_logger(wandb_mode, run_directory, runner, display) as wandb_logger,
        handle_stop_signals() as stop_event,
        closing(display),
    ):
        logger = MetricsLogger(run_directory, progress, has_legacy_names)
        if line_count := logger.damaged_line_count:
            display.show_warning(
                f"moved {line_count} damaged line(s) of {METRICS_FILENAME} to {DAMAGED_METRICS_FILENAME}"
            )
        write_atomically(run_directory / PROFILE_FILENAME, serialize_profile(profile).encode())
        try:
            while True:
                has_reached_limit = progress.env_steps >= max_env_steps or time.monotonic() >= deadline_s
                checkpoint, should_stop = _synchronize_ranks(
                    runner, should_save=writer.is_save_due(), should_stop=stop_event.is_set() or has_reached_limit
                )
                if checkpoint:
                    writer.write_checkpoint(checkpoint)
                if should_stop:
                    return metrics
                metrics = runner.run_iteration()
                logger.write_metrics(metrics)
                if wandb_logger:
                    wandb_logger.write_metrics(metrics)
                display.show_metrics(metrics, logger.history.compute_trends())
                for name in [name for name in pending_warnings if metrics.get(name)]:
                    description = pending_warnings.pop(name)
                    display.show_warning(f"{metrics[name]} {description} ({METRICS_FILENAME} counts these as {name})")
        except SimulatorError as error:
            if runner.distributed.world_size == 1:  # Other ranks are in an iteration, and cannot join a checkpoint.
                writer.write_checkpoint(runner.create_checkpoint())
            raise CrefError(f"{error}. {run_directory} has a checkpoint; continue with --resume") from None


def run_worker_rank(runner: OnPolicyRunner) -> None:
    """Train on a rank above 0 until any rank stops."""
    with handle_stop_signals() as stop_event:
        while not _synchronize_ranks(runner, should_save=False, should_stop=stop_event.is_set())[1]:
            runner.run_iteration()


@contextmanager
def handle_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set, so that an iteration can finish before the run saves.

    Python allows signal handlers only in the main thread. In another thread, the event is never set.
    """
    stop_event, previous_handlers = threading.Event(), {}
    if threading.current_thread() is threading.main_thread():
        signal_numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
            signal_numbers.append(signal.SIGHUP)
        previous_handlers = {number: signal.signal(number, lambda *_: stop_event.set()) for number in signal_numbers}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _open_wandb_logger(
    mode: WandbMode | None, run_directory: Path, runner: OnPolicyRunner, display: TrainingProgressDisplay
) -> AbstractContextManager[WandbLogger | None]:
    return closing(WandbLogger(mode, run_directory, runner.profile, display.show_warning)) if mode else nullcontext()


class _CheckpointWriter:
    """Writes the latest checkpoint at a time interval, and an archived copy at an interval of env steps."""

    def __init__(self, runner: OnPolicyRunner, run_directory: Path) -> None:
        self._config, self._progress, self._run_directory = runner.profile.train, runner.progress, run_directory
        self._next_save_time_s = 0.0
        self._last_archive_index = self._get_archive_index()

    def is_save_due(self) -> bool:
        return self._get_archive_index() > self._last_archive_index or time.monotonic() >= self._next_save_time_s

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._next_save_time_s = time.monotonic() + self._config.checkpoint_minutes * 60
        save_checkpoint(checkpoint, self._run_directory / CHECKPOINT_FILENAME)
        if self._get_archive_index() > self._last_archive_index:
            save_checkpoint(checkpoint, self._run_directory / f"step-{self._progress.env_steps:010}.safetensors")
            self._last_archive_index = self._get_archive_index()

    def _get_archive_index(self) -> int:
        return self._progress.env_steps // self._config.checkpoint_archive_interval_steps


def _synchronize_ranks(runner: OnPolicyRunner, should_save: bool, should_stop: bool) -> tuple[Checkpoint | None, bool]:
    """Return a checkpoint if any rank should save or stop, and whether any rank should stop."""
    requests = runner.distributed.all_gather_objects((should_save, should_stop))
    should_save, should_stop = map(any, zip(*requests, strict=True))
    return runner.create_checkpoint() if should_save or should_stop else None, should_stop


@contextmanager
def _translate_write_errors(run_directory: Path) -> Iterator[None]:
    """Turn an `OSError` into a message that says how to continue, which depends on whether there is a checkpoint."""
    try:
        yield
    except OSError as error:
        if (run_directory / CHECKPOINT_FILENAME).exists():
            recovery = "The last checkpoint is intact; continue with --resume"
        else:
            recovery = "No checkpoint was saved and no training was lost; correct that and run the same command again"
        raise CrefError(f"cannot write to {run_directory}: {error.strerror or error}. {recovery}") from None


@contextmanager
def _lock_run_directory(run_directory: Path) -> Iterator[None]:
    try:
        lock = FileLock(run_directory / LOCK_FILENAME).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another cref train is writing to {run_directory}") from None
    with lock:
        yield
