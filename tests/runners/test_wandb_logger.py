"""Weights & Biases is run only offline. The other cases use a fake module."""

import json
import math
import os
import struct
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import Mock

import pytest
import torch
from support import TEST_OVERRIDES, build_set_options, make_test_profile

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.errors import InputError
from cref_cli.runners.training import train_policy
from cref_cli.runners.wandb_logger import WandbLogger
from cref_cli.runs import CHECKPOINT_FILENAME, METRICS_FILENAME, create_run_directory

ITERATION_STEPS = 6 * 12
OPTIONS = build_set_options(TEST_OVERRIDES)


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


@pytest.fixture
def fake_wandb(monkeypatch):
    module = Mock(__spec__=ModuleSpec("wandb", None, origin="fake"))
    monkeypatch.setitem(sys.modules, "wandb", module)
    return module


def read_wandb_records(path):
    """Parse a .wandb file, which is a 7-byte header and then protocol buffers in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, payload, records = path.read_bytes(), 7, b"", []
    while offset + 7 <= len(content):
        if (block_remainder := -offset % 32768) < 7:
            offset += block_remainder
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        payload += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if fragment_type in (1, 4):  # A whole record, or its last fragment.
            records.append(Record.FromString(payload))
            payload = b""
    return records


def parse_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_offline_run_logs_profile_and_metrics_without_changing_training(cli, tmp_path, request):
    request.addfinalizer(pytest.importorskip("wandb").teardown)
    for arguments in (
        [*OPTIONS, "--out", "plain", "--steps", 2 * ITERATION_STEPS],
        [*OPTIONS, "--out", "logged", "--steps", ITERATION_STEPS, "--wandb", "offline"],
        ["--resume", "--out", "logged", "--steps", 2 * ITERATION_STEPS, "--wandb", "offline"],
    ):
        result = cli("train", *arguments, "--json")
        assert result.code == 0 and "run" in json.loads(result.out), result.err
    plain, logged = (load_checkpoint(tmp_path / name / CHECKPOINT_FILENAME) for name in ("plain", "logged"))
    torch.testing.assert_close(logged.tensors, plain.tensors, atol=0, rtol=0)
    assert not (tmp_path / "plain" / "wandb").exists()

    paths = (tmp_path / "logged" / "wandb").glob("offline-run-*/*.wandb")
    records = [record for path in paths for record in read_wandb_records(path)]
    runs = [record.run for record in records if record.HasField("run")]
    assert [(run.project, run.run_group) for run in runs] == [("cref", f"{tmp_path.name}/logged")] * 2
    assert parse_items(runs[0].config.update)["train.num_envs"] == 6
    rows = [parse_items(record.history.item) for record in records if record.HasField("history")]
    lines = (tmp_path / "logged" / METRICS_FILENAME).read_text().splitlines()
    for row, expected in zip(sorted(rows, key=lambda row: row["iteration"]), map(json.loads, lines), strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert not any(record.HasField(name) for record in records for name in ("output_raw", "stats"))


def test_logger_disables_error_reporting_and_drops_non_finite_values(fake_wandb, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    WandbLogger("offline", tmp_path, make_test_profile(), pytest.fail).write_metrics({"env_steps": 1, "kl": math.nan})
    assert (os.environ["WANDB_ERROR_REPORTING"], fake_wandb.init.call_args.kwargs["project"]) == ("false", "mine")
    fake_wandb.init.return_value.log.assert_called_once_with({"env_steps": 1})


def test_write_failure_warns_once_and_stops_logging(fake_wandb, tmp_path):
    run, warnings = fake_wandb.init.return_value, []
    run.log.side_effect = run.finish.side_effect = BrokenPipeError()
    logger = WandbLogger("offline", tmp_path, make_test_profile(), warnings.append)
    for env_steps in (1, 2):
        logger.write_metrics({"env_steps": env_steps})
    logger.close()
    assert (run.log.call_count, len(warnings)) == (1, 1) and "BrokenPipeError" in warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "run_name"), [("train", "."), ("compare", "full")])
def test_start_failure_is_reported_and_leaves_directory_usable(cli, fake_wandb, tmp_path, command, run_name):
    def fail_to_start(**arguments):
        (arguments["dir"] / "wandb").mkdir()
        raise RuntimeError("no API key")

    fake_wandb.init.side_effect = fail_to_start
    result = cli(command, *OPTIONS, "--out", "out", "--steps", 4, "--wandb", "offline")
    assert result.code == 2 and "--wandb offline could not start: no API key" in result.err
    run_directory = tmp_path / "out" / run_name
    assert create_run_directory(run_directory, "x2") == run_directory


@pytest.mark.parametrize("command", ["train", "compare"])
@pytest.mark.parametrize("spec", [None, ModuleSpec("wandb", None)], ids=["absent", "data directory"])
def test_missing_package_is_reported_before_any_run(cli, tmp_path, monkeypatch, command, spec):
    monkeypatch.setattr("cref_cli.runners.wandb_logger.find_spec", lambda name: spec)
    result = cli(command, *OPTIONS, "--minutes", 0, "--wandb", "offline")
    assert (result.code, "cref[wandb]" in result.err, (tmp_path / "runs").exists()) == (2, True, False)


def test_train_policy_with_invalid_mode_names_it(fake_wandb, tmp_path):
    with pytest.raises(InputError, match="wandb_mode is True; expected"):
        train_policy(make_test_profile(), output_directory=tmp_path, minutes=0, wandb_mode=True)
