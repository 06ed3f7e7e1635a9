"""The HTML report of a deployment log."""

import html
import re

import numpy as np
import pytest
from deployment_support import DEPLOYMENT_DATA_DIRECTORY, TINY_ONNX_PATH, ControlLoopHarness, make_floor_image

from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.analysis import find_events, find_frame_indices, read_depth_frames
from cref_cli.deployment.recording.log import LogWriter
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.recording.series import read_series
from cref_cli.deployment.state_machine import EXCITATION_COMPLETE
from cref_cli.errors import InputError

MARKUP = "<script>alert(1)</script> $\\x$"


def write_log(path, records):
    with path.open("wb") as file:
        log_writer = LogWriter(file, TINY_ONNX_PATH.read_bytes(), {"policy": MARKUP})
        for record in records:
            log_writer.write_step(record)
        log_writer.finish_log()
    return path


@pytest.fixture(scope="module")
def records():
    """A walk with one knee over its torque limit and one at it, then a camera loss, then a robot error."""
    harness = ControlLoopHarness()

    def run_script():
        yield from harness.enter_walk_mode()
        harness.state_overrides = {"joint_torque": -150.0 * np.eye(31)[3] + 120.0 * np.eye(31)[9]}
        harness.image = make_floor_image(height=0.7)
        yield 0.4
        harness.state_overrides, harness.image = {}, None
        yield 0.6
        harness.state_overrides = {"error": MARKUP}
        yield 0.2

    harness.run_script(run_script())
    return harness.records


def test_stops_have_the_frames_that_were_held(records, tmp_path):
    log_reader = McapLogReader(write_log(tmp_path / "f.mcap", records))
    series = read_series(log_reader)
    camera_stop, fault = (event for event in find_events(series) if event.stop_number)
    assert "depth" in camera_stop.reason and (fault.mode, fault.reason, fault.stop_number) == ("damp", MARKUP, 2)
    indices = find_frame_indices(series, camera_stop)
    assert [index - camera_stop.start_index for index in indices] == [-50, -25, -5, 0, 25]
    frames = read_depth_frames(log_reader, set(indices))
    np.testing.assert_array_equal(frames[indices[0]], make_floor_image())
    np.testing.assert_array_equal(frames[indices[-1]], make_floor_image(height=0.7))


@pytest.mark.slow
def test_report_highlights_the_overload_and_escapes_text(records, cli, tmp_path):
    assert cli("replay", write_log(tmp_path / "f.mcap", records), "--report", "f.html").code == 0
    page = (tmp_path / "f.html").read_text()
    assert re.findall(r'(\w+_joint)</td>.*class="saturated">(\d+%)', page) == [
        ("left_knee_joint", "125%"),
        ("right_knee_joint", "100%"),
    ]
    assert "Stops: 2. Joints at or over a limit: 2." in page and "step period</td><td>20.00<" in page
    assert "<script" not in page and MARKUP in html.unescape(page)
    assert re.findall(r'src="([^,]*)', page) == ["data:image/png;base64"] * 6


@pytest.mark.slow
def test_report_of_version_1_log_says_that_torque_is_missing(cli, tmp_path):
    (tmp_path / "f.html").write_text("<!doctype html>an earlier report")
    assert cli("replay", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap", "--report", "f.html").code == 0
    assert "This log has no measured torque" in (tmp_path / "f.html").read_text()


@pytest.mark.slow
def test_report_of_one_passive_step_is_written(records, cli, tmp_path):
    cli("replay", write_log(tmp_path / "f.mcap", records[:1]), "--report", "f.html")
    assert "There was no stop" in (tmp_path / "f.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("output_name", ["f.mcap", ".", "missing/f.html"])
def test_report_replaces_only_a_page(records, cli, tmp_path, output_name):
    content = write_log(tmp_path / "f.mcap", records[:1]).read_bytes()
    result = cli("replay", "f.mcap", "--report", output_name)
    assert result.code == 2 and "--report" in result.err and (tmp_path / "f.mcap").read_bytes() == content


def test_changing_reason_is_one_stop_and_normal_exit_is_none(records, tmp_path):
    tilted_records = [records[20]._replace(stop_reason=f"tilted by {angle} degrees") for angle in (21, 22)]
    last_record = records[-1]._replace(exit_reason=EXCITATION_COMPLETE)
    path = write_log(tmp_path / "f.mcap", [records[0]._replace(stop_reason="no depth"), *tilted_records, last_record])
    assert [event.stop_number for event in find_events(read_series(McapLogReader(path)))] == [0, 1, 0, 0]


def test_new_cause_and_paused_excitation_are_stops(records, tmp_path):
    steps = [records[20]._replace(stop_reason=reason) for reason in ("/cmd_vel is 0.5 s old", "depth is saturated")]
    steps += [records[20]._replace(mode=mode) for mode in (Mode.EXCITE, Mode.EXCITE_PAUSED)]
    events = find_events(read_series(McapLogReader(write_log(tmp_path / "f.mcap", steps))))
    assert [event.stop_number for event in events] == [1, 2, 0, 3]


def test_releasing_the_dead_man_switch_is_a_stop(records, tmp_path):
    steps = [records[20]._replace(mode=mode) for mode in (Mode.STAND, Mode.BALANCE, Mode.WALK, Mode.BALANCE)]
    events = find_events(read_series(McapLogReader(write_log(tmp_path / "f.mcap", steps))))
    assert [event.stop_number for event in events] == [0, 0, 0, 1] and "dead-man" in events[-1].reason


def test_empty_or_malformed_log_is_an_input_error(records, tmp_path):
    with pytest.raises(InputError, match="has no steps"):
        read_series(McapLogReader(write_log(tmp_path / "f.mcap", [])))
    with pytest.raises(InputError, match=r"step 1 of .* is malformed"):
        read_series(
            McapLogReader(write_log(tmp_path / "f.mcap", [records[0], records[1]._replace(command=np.ones(2))]))
        )
