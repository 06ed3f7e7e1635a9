"""The recorder, the deployment log, its replay and the display."""

import errno
import json
import socket
import threading

import pytest
from deployment_support import DEPLOYMENT_DATA_DIRECTORY, PRETRAINED_ONNX_PATH, TINY_ONNX_PATH, ControlLoopHarness
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from cref_cli.deployment.recording import recorder
from cref_cli.deployment.recording.display import format_status_line
from cref_cli.deployment.recording.log import LogWriter
from cref_cli.deployment.recording.replay import McapLogReader, replay_log
from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.errors import CrefError, InputError


@pytest.fixture(scope="module")
def completed_run():
    harness = ControlLoopHarness()
    harness.run_script(harness.enter_walk_mode())
    return harness


def make_recorder_job(path):
    return recorder.RecorderJob(
        path, TINY_ONNX_PATH.read_bytes(), {"policy": "tiny"}, ControlLoopHarness.control_labels, 2.0, JOINT_NAMES
    )


@pytest.mark.slow
def test_recorded_log_replays_exactly(completed_run, cli, tmp_path):
    with recorder.start_recorder(make_recorder_job(tmp_path / "f.mcap")) as log_queue:
        for record in completed_run.records:
            log_queue.put_record(record)
    with (tmp_path / "f.mcap").open("rb") as file:
        messages = [json.loads(message.data) for _, _, message in make_reader(file).iter_messages(topics="/step")]
    assert [message["mode"] for message in messages] == [record.mode.value for record in completed_run.records]
    report = json.loads(cli("replay", "f.mcap", "--json").out)
    assert log_queue.first_error == ""
    assert report["complete"] and report["difference"] == 0
    assert report["policy_steps"] == sum(bool(record.output) for record in completed_run.records) > 10
    assert report["events"][-1]["reason"] == "the controller received a signal to terminate"
    assert cli("replay", "f.mcap", "--policy", PRETRAINED_ONNX_PATH).code == 1


@pytest.mark.slow
def test_recorder_with_existing_file_keeps_it(tmp_path):
    (tmp_path / "f.mcap").write_text("mine")
    with pytest.raises(CrefError, match="File exists"), recorder.start_recorder(make_recorder_job(tmp_path / "f.mcap")):
        pass
    assert (tmp_path / "f.mcap").read_text() == "mine"


@pytest.fixture(scope="module")
def unfinished_log(completed_run, tmp_path_factory):
    """A log that was never closed, and its size in bytes after each sync, by step count."""
    path, synced_sizes = tmp_path_factory.mktemp("log") / "whole.mcap", {}
    with path.open("wb") as file:
        log = LogWriter(file, TINY_ONNX_PATH.read_bytes(), {})
        for record in completed_run.records:
            log.write_step(record)
            if record.step_index % 10 == 0:
                log.sync_file()
                synced_sizes[record.step_index + 1] = file.tell()
    return path, synced_sizes


@given(fraction=st.floats(0, 1))
@pytest.mark.slow
def test_truncated_log_yields_every_synced_step(completed_run, unfinished_log, fraction):
    path, synced_sizes = unfinished_log
    byte_count = int(synced_sizes[1] + fraction * (max(synced_sizes.values()) - synced_sizes[1]))
    path.with_name("truncated.mcap").write_bytes(path.read_bytes()[:byte_count])
    log = McapLogReader(path.with_name("truncated.mcap"))
    result = replay_log(log, completed_run.controller)
    assert result.step_count >= max(step_count for step_count, size in synced_sizes.items() if size <= byte_count)
    assert not log.is_complete and result.max_abs_error == 0


def test_log_queue_with_blocked_recorder_bounds_memory(completed_run, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", 100_000)
    controller_end, recorder_end = socket.socketpair()
    with controller_end, recorder_end:
        log_queue = recorder.LogQueue(controller_end, lambda record: None)
        for record in completed_run.records * 5:
            log_queue.put_record(record)
        assert 100_000 <= len(log_queue._backlog) < 120_000
        assert "steps were dropped" in log_queue.get_error()


def test_unresponsive_recorder_is_reported_and_bypassed(completed_run, monkeypatch):
    monkeypatch.setattr(recorder, "_CLOSE_TIMEOUT_S", 0.05)
    controller_end, recorder_end = socket.socketpair()
    with controller_end, recorder_end:
        fallback_records, record = [], completed_run.records[0]
        log_queue = recorder.LogQueue(controller_end, fallback_records.append, lambda: record.timestamp_s)
        for record in completed_run.records[:100]:
            log_queue.put_record(record)
        assert not log_queue.get_error() and not fallback_records
        log_queue.put_record(record := completed_run.records[102])
        assert "has not responded for 2 s" in log_queue.get_error() and len(fallback_records) == 1
        recorder_end.sendall(recorder._ACK * 101)
        log_queue.put_record(record)
        assert not log_queue.get_error()
        log_queue.close()
        assert "has not responded" in log_queue.first_error


@pytest.mark.parametrize("failing_method", ["write_step", "finish_log"])
def test_full_disk_is_reported_to_controller(completed_run, tmp_path, monkeypatch, failing_method):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LogWriter, failing_method, raise_disk_full)
    monkeypatch.setattr(recorder, "release_real_time_priority", lambda: None)
    controller_end, recorder_end = socket.socketpair()
    with controller_end, recorder_end:
        thread = threading.Thread(target=make_recorder_job(tmp_path / "f.mcap"), args=[recorder_end])
        thread.start()
        assert controller_end.recv(1) == recorder.READY_MESSAGE
        log_queue = recorder.LogQueue(controller_end, lambda record: None)
        log_queue.put_record(completed_run.records[0])
        log_queue.close()
        thread.join()
    assert log_queue.first_error == "the log has stopped: No space left on device"


def test_replay_without_policy_steps_reports_nothing_compared(completed_run, cli, tmp_path):
    with (tmp_path / "f.mcap").open("wb") as file:
        log = LogWriter(file, TINY_ONNX_PATH.read_bytes(), {})
        log.write_step(completed_run.records[0])
        log.finish_log()
    result = cli("replay", "f.mcap")
    assert result.code == 1 and "Nothing was compared" in result.out and "differ" not in result.out
    report = json.loads(cli("replay", "f.mcap", "--json").out)
    assert (report["ok"], report["policy_steps"], report["difference"]) == (False, 0, None)


def test_replay_refuses_override(cli):
    result = cli("replay", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap", "--set", "deploy.max_tilt=0.5")
    assert result.code == 2 and "--set deploy.max_tilt would have no effect" in result.err


@pytest.mark.parametrize("version", [1, 2])
def test_replay_accepts_only_known_log_versions(cli, tmp_path, version):
    result = cli("replay", DEPLOYMENT_DATA_DIRECTORY / f"flight-v{version}.mcap")
    assert result.code == 0 and "walk" in result.out and "Replayed 20 policy steps" in result.out
    assert cli("replay", TINY_ONNX_PATH).code == 2
    with (tmp_path / "new.mcap").open("wb") as file:
        LogWriter(file, b"", {"format_version": "3"})
    with pytest.raises(InputError, match="upgrade cref"):
        McapLogReader(tmp_path / "new.mcap")


def test_status_line_escapes_policy_name(completed_run):
    line = format_status_line(completed_run.records[5], "[red]p\x1b[2J.onnx", ControlLoopHarness.control_labels)
    assert line.startswith(r"[passive] Policy [red]p\x1b[2J.onnx")
