"""A run's `metrics.jsonl` and TensorBoard events."""

import codecs
import json
import math
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cref_cli.checkpoints.progress import TrainingProgress
from cref_cli.config.renames import REWARD_RENAMES, TERRAIN_RENAMES
from cref_cli.files import write_atomically
from cref_cli.runners.trends import TrendHistory
from cref_cli.runs import METRICS_FILENAME

DAMAGED_METRICS_FILENAME = "metrics-damaged.txt"
_METRIC_RENAMES = {
    "overreach": "action_bound_loss",
    "forecast_loss": "auxiliary_loss",
    "imitation_error": "distillation_loss",
    **{f"reward/{old_name}": f"reward/{new_name}" for old_name, new_name in REWARD_RENAMES.items()},
    **{
        f"{prefix}/{old_name}": f"{prefix}/{new_name}"
        for prefix in ("level", "success", "progress")
        for old_name, new_name in TERRAIN_RENAMES.items()
    },
}
"""The current name of each key that was written with checkpoint formats 1 and 2."""


class MetricsLogger:
    """Appends one record for each iteration.

    Existing records from after `progress` describe iterations that the checkpoint lacks, and are dropped.

    Args:
        run_directory: An existing directory.
        progress: The counters that the run starts from.
        has_legacy_names: Whether to rename the keys of the existing records. A user's own reward term may have an old
            name, so this is true only for a run that an earlier release wrote.

    Attributes:
        damaged_line_count: How many existing lines were not records, and were moved to `DAMAGED_METRICS_FILENAME`.
        history: Holds every record of the file, including those of earlier invocations.
    """

    def __init__(self, run_directory: Path, progress: TrainingProgress, has_legacy_names: bool = False) -> None:
        self._metrics_path = run_directory / METRICS_FILENAME
        self.damaged_line_count, self.history = 0, TrendHistory()
        if self._metrics_path.exists():
            self.damaged_line_count = _rewrite_metrics(
                self._metrics_path, progress.iteration, has_legacy_names, self.history
            )
        self._metrics_path.touch()
        # TensorBoard reads the files of a run in the order of their names, and expects seconds in the first field.
        self._events_path = run_directory / f"events.out.tfevents.{time.time():.6f}"
        self._append_event(file_version="brain.Event:2")
        # This event makes TensorBoard discard the earlier ones from its step onwards.
        self._append_event(step=progress.env_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write_metrics(self, metrics: dict[str, float]) -> None:
        """Append the finite values of `metrics`, which must include `env_steps`, to both files."""
        metrics = filter_finite_metrics(metrics)
        record = {name: value if isinstance(value, int) else float(f"{value:.6g}") for name, value in metrics.items()}
        self.history.add_record(record)
        with self._metrics_path.open("ab") as file:
            file.write(json.dumps(record).encode() + b"\n")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._append_event(step=int(metrics["env_steps"]), summary=Summary(value=values))

    def _append_event(self, **fields: object) -> None:
        """Write synchronously: on a full disk, the thread of `SummaryWriter` exits and prints a traceback."""
        with self._events_path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def filter_finite_metrics(metrics: dict[str, float]) -> dict[str, float]:
    """Drop NaN and infinite values, which JSON cannot represent."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _rewrite_metrics(path: Path, last_iteration: int, has_legacy_names: bool, history: TrendHistory) -> int:
    """Keep the records of `path` up to `last_iteration`, add them to `history`, and return the damaged line count."""
    # After a power loss, a file system returns NUL bytes for blocks that it had not written.
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\0", b"\n").splitlines()
    kept_lines, damaged_lines = [], []
    for line in filter(bytes.strip, lines):
        try:
            record = json.loads(line)
            if record["iteration"] > last_iteration:
                continue
        except (ValueError, KeyError, TypeError, RecursionError):
            damaged_lines.append(line + b"\n")
            continue
        if has_legacy_names:
            line = json.dumps({_METRIC_RENAMES.get(name, name): value for name, value in record.items()}).encode()
        history.add_record(record)
        kept_lines.append(line + b"\n")
    if damaged_lines:
        with path.with_name(DAMAGED_METRICS_FILENAME).open("ab") as file:
            file.writelines(damaged_lines)
    write_atomically(path, b"".join(kept_lines))
    return len(damaged_lines)
