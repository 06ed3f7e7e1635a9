import json
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from cref_cli.checkpoints.progress import TrainingProgress
from cref_cli.runners.logger import DAMAGED_METRICS_FILENAME, MetricsLogger
from cref_cli.runs import METRICS_FILENAME

FIRST, SECOND, THIRD = (b'{"iteration": %d}' % iteration for iteration in (1, 2, 3))


@pytest.mark.parametrize(
    ("chunks", "damaged_line"),
    [
        ([FIRST, b"\n", SECOND, b"\n\n"], None),
        ([FIRST, b"\n \n", SECOND, b"\n", THIRD, b"\n"], None),
        ([FIRST, b"\n", SECOND, b"\n", bytes(4096), b"\n"], None),
        ([FIRST, b"\n", bytes(64), SECOND, b"\n"], None),
        ([b"\xef\xbb\xbf", FIRST, b"\r\n", SECOND], None),
        *(
            ([FIRST, b"\n", line, b"\n", SECOND, b"\n"], line)
            for line in (b'{"itera', b"\xff\xfe\xfa", b"[1]", b"{}", b'{"iteration": "x"}', b"null", b"[" * 10**6)
        ),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_logger_keeps_every_record_up_to_checkpoint(tmp_path, chunks, damaged_line):
    metrics_path = tmp_path / METRICS_FILENAME
    metrics_path.write_bytes(b"".join(chunks))
    logger = MetricsLogger(tmp_path, TrainingProgress(iteration=2))
    logger.write_metrics({"iteration": 3, "env_steps": 9})
    assert [json.loads(line)["iteration"] for line in metrics_path.read_text().splitlines()] == [1, 2, 3]
    damaged_files = [path.read_bytes() for path in tmp_path.glob(DAMAGED_METRICS_FILENAME)]
    assert (logger.damaged_line_count, damaged_files) == ((1, [damaged_line + b"\n"]) if damaged_line else (0, []))


@pytest.mark.parametrize("has_legacy_names", [False, True])
def test_logger_renames_keys_only_in_legacy_run(tmp_path, has_legacy_names):
    renames = {
        "iteration": "iteration",
        "overreach": "action_bound_loss",
        "forecast_loss": "auxiliary_loss",
        "imitation_error": "distillation_loss",
        "reward/progress": "reward/lin_vel_command_ratio",
        "reward/foothold": "reward/foothold",
        "level/slight": "level/low_obstacles",
        "success/storey": "success/long_stairs",
        "progress/walled": "progress/stairs_with_walls",
    }
    (tmp_path / METRICS_FILENAME).write_text(json.dumps({name: index for index, name in enumerate(renames)}))
    MetricsLogger(tmp_path, TrainingProgress(), has_legacy_names)
    expected_names = renames.values() if has_legacy_names else renames
    record = json.loads((tmp_path / METRICS_FILENAME).read_text())
    assert record == {name: index for index, name in enumerate(expected_names)}


def test_history_continues_from_records_up_to_checkpoint(tmp_path):
    records = [{"iteration": iteration, "reward": iteration} for iteration in (1, 2, 3)]
    (tmp_path / METRICS_FILENAME).write_text("\n".join(map(json.dumps, records)))
    logger = MetricsLogger(tmp_path, TrainingProgress(iteration=2))
    logger.write_metrics({"iteration": 3, "env_steps": 9, "reward": 7.0})
    assert logger.history.compute_trends()["reward"].bin_means == [1, 2, 7]


def test_tensorboard_discards_events_after_checkpoint(tmp_path):
    for first_iteration, last_iteration, loss in ((1, 3, 0.5), (2, 2, 0.25)):
        progress = TrainingProgress(iteration=first_iteration - 1, env_steps=10 * (first_iteration - 1))
        logger = MetricsLogger(tmp_path, progress)
        for iteration in range(first_iteration, last_iteration + 1):
            logger.write_metrics({"iteration": iteration, "env_steps": 10 * iteration, "loss": loss})
    events = EventAccumulator(str(tmp_path), size_guidance={"tensors": 0}).Reload().Tensors("loss")
    assert [(event.step, event.tensor_proto.float_val[0]) for event in events] == [(10, 0.5), (20, 0.25)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_under_event_file_raises_in_calling_thread(tmp_path):
    logger = MetricsLogger(tmp_path, TrainingProgress())
    (events_path,) = tmp_path.glob("events.out.tfevents.*")
    events_path.unlink()
    events_path.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        logger.write_metrics({"iteration": 1, "env_steps": 10})
