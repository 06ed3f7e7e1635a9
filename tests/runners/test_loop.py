"""A run saves at its intervals, and continues after a signal, a crash or a full disk."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import TEST_OVERRIDES, build_set_options

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.errors import InputError
from cref_cli.runners.logger import DAMAGED_METRICS_FILENAME
from cref_cli.runs import CHECKPOINT_FILENAME, METRICS_FILENAME, create_run_directory

ITERATION_STEPS = 6 * 12
TRAIN_COMMAND = ("train", *build_set_options(TEST_OVERRIDES), "--out", "run")


def read_logged_iterations(run_directory):
    return [json.loads(line)["iteration"] for line in (run_directory / METRICS_FILENAME).read_text().splitlines()]


def simulate_full_disk(patch, successful_write_count):
    """Make `os.fsync` fail after `successful_write_count` calls."""
    successful_writes = list(range(successful_write_count))

    def sync_until_full(file_descriptor):
        if not successful_writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        successful_writes.pop()

    patch.setattr(os, "fsync", sync_until_full)


@pytest.mark.slow
def test_loop_archives_checkpoint_after_each_interval(cli, tmp_path):
    interval_option = "--set", "train.checkpoint_archive_interval_steps=100"
    assert cli(*TRAIN_COMMAND, *interval_option, "--steps", 4 * ITERATION_STEPS).code == 0
    archives = sorted((tmp_path / "run").glob("step-*"))
    assert [path.name for path in archives] == ["step-0000000144.safetensors", "step-0000000216.safetensors"]
    assert [load_checkpoint(path).progress.env_steps for path in archives] == [144, 216]


@pytest.mark.slow
def test_resume_reports_damaged_metrics(cli, tmp_path):
    assert cli(*TRAIN_COMMAND, "--steps", 1).code == 0
    with (tmp_path / "run" / METRICS_FILENAME).open("ab") as file:
        file.write(b'\n{"iteration": 2, "env\0\0\0\n')
    result = cli("train", "--resume", "--out", "run", "--steps", ITERATION_STEPS + 1)
    assert result.code == 0
    assert f"1 damaged line(s) of {METRICS_FILENAME} to {DAMAGED_METRICS_FILENAME}" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("successful_write_count", [0, 1])
def test_run_restarts_after_disk_fills_before_first_checkpoint(cli, tmp_path, monkeypatch, successful_write_count):
    with monkeypatch.context() as patch:
        simulate_full_disk(patch, successful_write_count)
        result = cli(*TRAIN_COMMAND, "--steps", 1)
    assert result.code == 1 and "No space left" in result.err
    assert "run the same command again" in result.err and "--resume" not in result.err
    result = cli(*TRAIN_COMMAND, "--resume")
    assert result.code == 2 and "without --resume" in result.err
    assert cli(*TRAIN_COMMAND, "--steps", 1).code == 0 and (tmp_path / "run" / CHECKPOINT_FILENAME).exists()


@pytest.mark.slow
def test_run_resumes_after_disk_fills(cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        simulate_full_disk(patch, 3)
        result = cli(*TRAIN_COMMAND, "--set", "train.checkpoint_minutes=1e-9")
    assert (result.code, "No space left" in result.err, "--resume" in result.err) == (1, True, True)
    with (tmp_path / "run" / METRICS_FILENAME).open("a") as file:
        file.write('{"iteration": 3, "env_st')
    assert cli("train", "--resume", "--out", "run", "--steps", 3 * ITERATION_STEPS).code == 0
    assert read_logged_iterations(tmp_path / "run") == [1, 2, 3]


@pytest.mark.parametrize(
    "files",
    [
        {"profile.toml": b"# Mine."},
        {METRICS_FILENAME: b'{"iteration": 1}', "profile.toml": b""},
        {METRICS_FILENAME: b"", "step-1.safetensors": b"x"},
    ],
    ids=["user's profile", "run without its checkpoint", "archived checkpoint"],
)
def test_new_run_rejects_directory_with_data(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="choose another --out"):
        create_run_directory(tmp_path, "x2")


@pytest.mark.slow
def test_run_with_closed_terminal_saves_checkpoint(cli, tmp_path, monkeypatch):
    def raise_io_error(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr("rich.console.Console.print", raise_io_error)
    assert cli(*TRAIN_COMMAND, "--steps", ITERATION_STEPS).code == 0
    assert load_checkpoint(tmp_path / "run" / CHECKPOINT_FILENAME).progress.env_steps == ITERATION_STEPS


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name)
def test_run_resumes_after_signal(cli, tmp_path, stop_signal):
    run_directory = tmp_path / "run é"
    metrics_path = run_directory / METRICS_FILENAME
    options = [*build_set_options(TEST_OVERRIDES), "--out", run_directory, "--minutes", "2"]
    with subprocess.Popen(
        [sys.executable, "-m", "cref_cli", "train", *options], stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (metrics_path.exists() and metrics_path.read_text().count("\n") >= 2):
            time.sleep(0.05)
        process.send_signal(stop_signal)
        assert "Traceback" not in process.stderr.read()
    progress = load_checkpoint(run_directory / CHECKPOINT_FILENAME).progress
    if stop_signal != signal.SIGKILL:
        assert (process.returncode, progress.iteration) == (0, read_logged_iterations(run_directory)[-1])
    assert cli("train", "--resume", "--out", run_directory, "--steps", progress.env_steps + 1).code == 0
    assert read_logged_iterations(run_directory) == list(range(1, progress.iteration + 2))
