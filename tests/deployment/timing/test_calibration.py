"""`cref calibrate-latency` on CSV files."""

import json

import pytest
from deployment_support import DEPLOYMENT_DATA_DIRECTORY, SHARED_DIRECTORY, generate_timestamps, requires_shared_files

from cref_cli.config.deploy import load_deploy_config
from cref_cli.deployment.timing.calibration import Calibration
from cref_cli.deployment.timing.timestamps import read_timestamp_csv
from cref_cli.errors import InputError

COUNTER_US, ARRIVALS_S, _ = generate_timestamps(60, start_us=2**32 - 20_000_000)


def format_csv(row="{0:.0f},{1:.6f}", header="camera_us,host_s", row_count=None):
    return "\n".join([header, *map(row.format, COUNTER_US[:row_count], ARRIVALS_S)]) + "\n"


@pytest.mark.slow
def test_calibrate_csv_writes_report_with_plot(cli, tmp_path):
    (tmp_path / "t.csv").write_text(format_csv())
    result = cli("calibrate-latency", "--from", "t.csv", "--json")
    report = json.loads(result.out)
    assert result.code == 0 and report["drift_ppm"] == pytest.approx(75, abs=1.5)
    assert 0.5 < report["residual_ms"] < 1.0 and report["counter_wraps"] == 1
    assert report["frame_age_ms"]["median"] == pytest.approx(9 + 0.65, abs=0.2)
    assert Calibration.from_file(tmp_path / report["calibration"]).drift_ppm == report["drift_ppm"]
    assert (tmp_path / report["plot"]).read_bytes().startswith(b"\x89PNG")
    assert "regression sees only" in cli("calibrate-latency", "--from", "t.csv").out


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + format_csv().replace("\n", "\r\n"),
        format_csv().replace(",", ";").replace(".", ","),
        format_csv('"{0:.0f}","{1:.6f}"').replace(".", ","),
        format_csv("{1:.6f}\t{0:.0f}\tok", " Host_S \tCAMERA_US\tnote"),
        "Camera log, Tuesday\n\n" + format_csv().replace("\n", "\n,\n\n", 50),
        format_csv(header="# camera_us, host_s"),
    ],
    ids=["windows", "european", "quoted", "reordered", "title", "numpy"],
)
def test_csv_dialects_give_same_timestamps(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    timestamps = read_timestamp_csv(tmp_path / "t.csv")
    assert (timestamps.camera_us == COUNTER_US).all() and timestamps.host_s == pytest.approx(ARRIVALS_S, abs=1e-6)


def format_rs_data_collect(camera_ms=COUNTER_US / 1000, stream="Depth"):
    header = "\n\nStream Type,Index,F#,HW Timestamp (ms),Host Timestamp(ms)"
    lines = ["Configuration:", "Stream Type,Stream Name,Format,FPS,Width,Height", f"{stream},{stream},Z16,30,640,480"]
    lines += [header, "Color,0,1,5.000,6.000", header]
    lines += [
        f"{stream},0,1,{camera:.3f},{host * 1000:.3f}" for camera, host in zip(camera_ms, ARRIVALS_S, strict=True)
    ]
    return "\n".join([*lines, f"{header},3DOF_x,3DOF_y,3DOF_z", "Gyro,0,1,5.000,6.000,0.1,0.2,0.3"])


def test_rs_data_collect_file_gives_its_depth_timestamps(tmp_path):
    (tmp_path / "t.csv").write_text(format_rs_data_collect())
    timestamps = read_timestamp_csv(tmp_path / "t.csv")
    assert timestamps.camera_us == pytest.approx(COUNTER_US, abs=1e-3) and timestamps.host_s == pytest.approx(
        ARRIVALS_S, abs=1e-6
    )
    assert not timestamps.is_global_time


@pytest.mark.slow
def test_rs_data_collect_global_time_is_identified(cli, tmp_path):
    (tmp_path / "t.csv").write_text(format_rs_data_collect(1.8e12 + generate_timestamps(60)[2] * 1000))
    result = cli("calibrate-latency", "--from", "t.csv", "--json")
    assert json.loads(result.out)["global_time"] and "not the camera's own" in result.err


@requires_shared_files
@pytest.mark.slow
def test_reference_rs_data_collect_file_gives_known_drift(cli):
    result = cli(
        "calibrate-latency", "--from", SHARED_DIRECTORY / "realsense" / "rs_data_collect_synthetic.csv", "--json"
    )
    assert json.loads(result.out)["drift_ppm"] == pytest.approx(50, abs=2)


def test_unused_override_is_refused(cli):
    result = cli("calibrate-latency", "--set", "camera.hz=10")
    assert result.code == 2 and "--set camera.hz would have no effect" in result.err


INVALID_CSV_CASES = {
    "no Depth rows": format_rs_data_collect(stream="Infrared"),
    "there are 20 frames": format_csv(row_count=20),
    "there are 0 frames": "camera_us,host_s\n",
    "no header row": format_csv(header="a,b"),
    "line 2: more values than columns": format_csv().replace(".", ","),
    "line 2: camera_us is '4,274,967,296'": format_csv("{0:,.0f};{1:.6f}", "camera_us;host_s"),
    "host_s is 'nan'": format_csv() + "5,nan\n",
    "host_s is ''": format_csv() + "5\n",
    "rounded when saved": format_csv("{0:.2E},{1:.6f}"),
    "three decimals": format_csv("{0:.0f},{1:.0f}"),
    "must be microseconds": format_csv("{0:.0f},{1:.6f}e3"),
    "order of arrival": "camera_us,host_s\n" + "\n".join(format_csv().split()[:0:-1]),
    r"'\x1b[2J'": format_csv() + "\x1b[2J,1\n",
}


@pytest.mark.parametrize("expected_message", INVALID_CSV_CASES)
def test_calibrate_invalid_csv_exits_2_without_output(cli, tmp_path, expected_message):
    (tmp_path / "t.csv").write_text(INVALID_CSV_CASES[expected_message])
    result = cli("calibrate-latency", "--from", "t.csv")
    assert result.code == 2 and expected_message in result.err and result.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@requires_shared_files
def test_calibrate_viewer_metadata_file_exits_2(cli):
    result = cli("calibrate-latency", "--from", SHARED_DIRECTORY / "realsense" / "sdk_doc_depth_metadata.csv")
    assert result.code == 2 and "camera_us and host_s" in result.err


def test_calibrate_with_unrelated_output_file_keeps_it(cli, tmp_path):
    (tmp_path / "t.csv").write_text(format_csv())
    (tmp_path / "mine.json").write_text("{}")
    assert cli("calibrate-latency", "--from", "t.csv", "--out", "mine.json").code == 2
    assert (tmp_path / "mine.json").read_text() == "{}"


def test_calibration_opens_only_known_format_version(tmp_path):
    assert Calibration.from_file(DEPLOYMENT_DATA_DIRECTORY / "calibration-v1.json").drift_ppm == pytest.approx(
        75, abs=1.5
    )
    (tmp_path / "new.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade cref"):
        Calibration.from_file(tmp_path / "new.json")


def test_transport_delay_from_run_takes_precedence_over_calibration():
    calibration = Calibration.from_file(DEPLOYMENT_DATA_DIRECTORY / "calibration-v1.json")
    measured_calibration, overrides = (
        calibration.model_copy(update={"assumed_transport_ms": 20.0}),
        ["deploy.transport_delay_s=0.015"],
    )
    assert measured_calibration.apply_transport_delay(load_deploy_config(), None).transport_delay_s == 0.02
    assert calibration.apply_transport_delay(load_deploy_config(overrides=overrides), None).transport_delay_s == 0.015
    assert (
        measured_calibration.apply_transport_delay(
            load_deploy_config(), ["deploy.transport_delay_s=0.009"]
        ).transport_delay_s
        == 0.009
    )


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [('{"format_version": 1,}', "trailing comma at line 1"), ('{"format_version": 1}', "serial: Field required")],
)
def test_corrupt_calibration_error_names_cause(tmp_path, text, expected_cause):
    (tmp_path / "camera.json").write_text(text)
    with pytest.raises(InputError, match=expected_cause):
        Calibration.from_file(tmp_path / "camera.json")


def test_out_of_range_transport_delay_raises_input_error():
    calibration = Calibration.from_file(DEPLOYMENT_DATA_DIRECTORY / "calibration-v1.json")
    with pytest.raises(InputError, match="assumed_transport_ms is 900"):
        calibration.model_copy(update={"assumed_transport_ms": 900.0}).apply_transport_delay(load_deploy_config(), None)
