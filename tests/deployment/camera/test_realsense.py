"""Tests through librealsense's software device, recorder and playback."""

import gc
import json
import time

import numpy as np
import pytest
from deployment_support import (
    CAMERA,
    DEPLOYMENT_DATA_DIRECTORY,
    SHARED_DIRECTORY,
    generate_timestamps,
    make_floor_image,
    requires_shared_files,
)

from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.deployment.timing.calibration import Calibration
from cref_cli.errors import CrefError

rs = pytest.importorskip("pyrealsense2", exc_type=ImportError)
from cref_cli.deployment.camera import realsense  # noqa: E402

BAG_PATH = SHARED_DIRECTORY / "realsense" / "single_depth_color_640x480.bag"


class SoftwareCamera:
    def __init__(self, width=640, height=480, meters_per_unit=0.001):
        self.device, self.meters_per_unit, self._frame_number = rs.software_device(), meters_per_unit, 0
        self.device.register_info(rs.camera_info.serial_number, "1234")
        self._sensor = self.device.add_sensor("Depth")
        intrinsics, stream = rs.intrinsics(), rs.video_stream()
        intrinsics.width, intrinsics.height, intrinsics.ppx, intrinsics.ppy = (
            width,
            height,
            (width - 1) / 2,
            (height - 1) / 2,
        )
        intrinsics.fx = intrinsics.fy = 384 * width / 640
        stream.type, stream.fmt, stream.bpp, stream.fps = rs.stream.depth, rs.format.z16, 2, 60
        stream.width, stream.height, stream.intrinsics = width, height, intrinsics
        self._profile = self._sensor.add_video_stream(stream).as_video_stream_profile()
        self._sensor.add_read_only_option(rs.option.depth_units, meters_per_unit)

    def emit_frame(self, pixels, **metadata):
        for key, value in metadata.items():
            self._sensor.set_metadata(getattr(rs.frame_metadata_value, key), int(value))
        self._frame_number += 1
        frame = rs.software_video_frame()
        frame.pixels, frame.bpp, frame.stride, frame.depth_units = pixels, 2, 2 * pixels.shape[1], self.meters_per_unit
        frame.frame_number, frame.timestamp, frame.profile = (
            self._frame_number,
            self._frame_number * 33.0,
            self._profile,
        )
        frame.domain = rs.timestamp_domain.global_time
        self._sensor.on_video_frame(frame)


def make_camera(device, calibration=None):
    return realsense.RealSenseCamera(device, CAMERA, False, 0.009, calibration)


def test_camera_delivers_100_frames_then_reports_stale_depth():
    source = SoftwareCamera(meters_per_unit=0.0005)
    camera, frames = make_camera(source.device), []
    with realsense.stream_depth_frames(source.device, camera.on_frame):
        for frame_number in range(100):
            source.emit_frame(
                np.full((480, 640), 2000 + frame_number, np.uint16), frame_timestamp=(2**32 - 50 + frame_number) % 2**32
            )
            frames += camera.poll_frames()
        assert [frame.get_image()[24, 32] for frame in frames] == pytest.approx(1 + 0.0005 * np.arange(100))
        assert (np.diff([frame.timestamp_s for frame in frames]) >= 0).all()
        depth_selector = DepthFrameSelector(camera, CAMERA)
        floor = make_floor_image(size=(480, 640), focal_lengths=(384, 384))
        source.emit_frame((floor / source.meters_per_unit).astype(np.uint16), frame_timestamp=51)
        assert depth_selector.update_frame(time.monotonic()) and not depth_selector.get_error(
            depth_selector.timestamp_s + 0.15
        )
        assert depth_selector.get_error(depth_selector.timestamp_s + 0.2) == "depth is stale"


def test_camera_uses_device_intrinsics_with_mid_exposure_time():
    source = SoftwareCamera()
    camera, floor = make_camera(source.device), make_floor_image(size=(480, 640), focal_lengths=(384, 384))
    with realsense.stream_depth_frames(source.device, camera.on_frame):
        start_time_s = time.monotonic()
        source.emit_frame((floor * 1000).astype(np.uint16), frame_timestamp=1000, sensor_timestamp=-3000)
        end_time_s = time.monotonic()
        (frame,) = camera.poll_frames()
    assert start_time_s - 1e-6 <= frame.timestamp_s + 0.009 + 0.004 <= end_time_s + 1e-6
    assert frame.get_image().clip(max=2) == pytest.approx(make_floor_image().clip(max=2), abs=0.02)


def test_camera_without_hardware_timestamp_reports_error():
    source = SoftwareCamera()
    camera = make_camera(source.device)
    depth_selector = DepthFrameSelector(camera, CAMERA)
    with realsense.stream_depth_frames(source.device, camera.on_frame):
        source.emit_frame(np.ones((480, 640), np.uint16))
        assert not depth_selector.update_frame(
            time.monotonic()
        ) and "no hardware timestamp" in depth_selector.get_error(time.monotonic())


def test_camera_with_other_serial_calibration_raises():
    calibration = Calibration.from_file(DEPLOYMENT_DATA_DIRECTORY / "calibration-v1.json").model_copy(
        update={"serial": "999"}
    )
    with pytest.raises(CrefError, match="of camera '999', not '1234'"):
        make_camera(SoftwareCamera().device, calibration)


@pytest.mark.slow
def test_calibrate_live_camera_finds_drift(cli, monkeypatch):
    source, (counter_us, arrivals_s, _) = SoftwareCamera(16, 12), generate_timestamps(60)

    class FakeClock:
        def monotonic(self):
            return self.now_s

        def sleep(self, duration_s):
            for stamp, self.now_s in zip(counter_us, arrivals_s, strict=True):
                source.emit_frame(np.ones((12, 16), np.uint16), frame_timestamp=stamp)

    monkeypatch.setattr(realsense, "get_connected_device", lambda: source.device)
    monkeypatch.setattr(realsense, "time", FakeClock())
    report = json.loads(cli("calibrate-latency", "--json").out)
    assert report["drift_ppm"] == pytest.approx(75, abs=1.5) and report["serial"] == "1234"


@pytest.mark.slow
def test_calibrate_recording_finds_drift(cli, tmp_path):
    source, (counter_us, arrivals_s, _) = SoftwareCamera(16, 12), generate_timestamps(100, hz=6, start_us=2**32 - 10**7)
    recorder = rs.recorder(str(tmp_path / "walk.db3"), source.device)
    with realsense.stream_depth_frames(recorder, lambda frame: None):
        for stamp, arrival_s in zip(counter_us, arrivals_s, strict=True):
            frame_metadata = {
                "frame_timestamp": stamp,
                "sensor_timestamp": stamp - 3000,
                "time_of_arrival": arrival_s * 1000,
            }
            source.emit_frame(np.ones((12, 16), np.uint16), **frame_metadata)
            time.sleep(0.002)
    del recorder
    gc.collect()
    report = json.loads(cli("calibrate-latency", "--from", "walk.db3", "--json").out)
    assert report["drift_ppm"] == pytest.approx(75, abs=5)
    assert (report["counter_wraps"], report["exposure_lead_ms"]) == (1, 3)


@requires_shared_files
@pytest.mark.slow
def test_short_real_recording_gives_timestamps_but_no_fit(cli):
    timestamps = realsense.read_recorded_timestamps(BAG_PATH)
    assert timestamps.camera_us.tolist() == [360815089, 360981765]
    assert timestamps.host_s == pytest.approx([1534232519.732, 1534232519.900], abs=1e-4)
    assert timestamps.exposure_lead_s == pytest.approx(0.003226)
    result = cli("calibrate-latency", "--from", BAG_PATH)
    assert result.code == 2 and "there are 2 frames" in result.err


@requires_shared_files
@pytest.mark.slow
def test_real_frame_resamples_without_false_near_pixels():
    context = rs.context()
    device = context.load_device(str(BAG_PATH))
    device.set_real_time(False)
    camera, frames, deadline_s = make_camera(device), [], time.monotonic() + 30
    with realsense.stream_depth_frames(device, camera.on_frame):
        while not frames and time.monotonic() < deadline_s:
            time.sleep(0.02)
            frames += camera.poll_frames()
    image = frames[0].get_image()
    assert 0.85 < np.mean(image > 0) < 0.97
    assert image[image > 0].min() >= 0.341 - 1e-6 and np.median(image[image > 0]) == pytest.approx(1.471, abs=0.05)


@pytest.mark.parametrize("name", ["walk.bag", "walk.db3"])
def test_calibrate_invalid_recording_exits_2(cli, tmp_path, name):
    (tmp_path / name).write_text("not a recording")
    result = cli("calibrate-latency", "--from", name)
    assert result.code == 2 and "is not a RealSense recording" in result.err and result.err.count("\n") == 1
