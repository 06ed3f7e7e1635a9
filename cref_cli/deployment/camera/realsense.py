"""An Intel RealSense, live or played back from a recording."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cref_cli.deployment.camera.frame_selector import DepthFrame
from cref_cli.deployment.camera.geometry import Intrinsics, Resampler
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.timing.calibration import Calibration
from cref_cli.deployment.timing.clock import CameraClock
from cref_cli.deployment.timing.regression import compute_elapsed_us
from cref_cli.deployment.timing.timestamps import FrameTimestamps
from cref_cli.errors import CrefError, InputError

try:
    import pyrealsense2 as rs
except ImportError as error:
    raise InputError(
        f"a RealSense needs pyrealsense2 and libusb ({error}): on the robot, use the image built from cref's "
        'Containerfile; elsewhere, run pip install ".[robot]" in the checkout, and install libusb-1.0-0'
    ) from None

STREAM_MODE = (640, 480, 60)
"""The camera has no 20 Hz mode, and at 60 Hz some frame is always within 8 ms of the target age."""
_PLAYBACK_TIMEOUT_S = 10.0
_FRAME_METADATA = rs.frame_metadata_value
_NO_TIMESTAMPS_ERROR = (
    "the depth frames carry no hardware timestamp; librealsense needs Linux 4.16 or later, or its RSUSB build"
)


def get_connected_device() -> Any:
    """Return the RealSense on USB. There must be exactly one."""
    try:
        devices = list(rs.context().query_devices())
    except RuntimeError as error:
        raise CrefError(f"librealsense cannot list the cameras: {error}") from None
    if not devices:
        raise CrefError(
            "no RealSense camera was found on USB; check the cable, that the host has librealsense's udev rules, "
            "and that a container is given /dev and the video group"
        )
    if len(devices) > 1:
        raise CrefError(f"{len(devices)} RealSense cameras were found on USB, and exactly one is needed")
    return devices[0]


def _select_depth_stream(device: Any) -> tuple[Any, Any]:
    """Return the depth sensor of `device`, and its stream profile that is nearest `STREAM_MODE`."""
    streams = [
        (sensor, profile.as_video_stream_profile())
        for sensor in device.query_sensors()
        for profile in sensor.get_stream_profiles()
        if profile.stream_type() == rs.stream.depth and profile.format() == rs.format.z16
    ]
    if not streams:
        raise InputError("the camera or recording has no 16-bit depth stream")
    return min(
        streams,
        key=lambda stream: (
            (stream[1].width(), stream[1].height()) != STREAM_MODE[:2],
            abs(stream[1].fps() - STREAM_MODE[2]),
        ),
    )


@contextmanager
def stream_depth_frames(device: Any, on_frame: Callable[[Any], None]) -> Iterator[None]:
    """Have librealsense call `on_frame` from its own thread. Retaining 16 frames in the callback stalls the stream."""
    sensor, profile = _select_depth_stream(device)
    try:
        sensor.open(profile)
        sensor.start(on_frame)
    except RuntimeError as error:
        raise CrefError(f"the RealSense cannot start, perhaps because another program has it: {error}") from None
    try:
        yield
    finally:
        with suppress(RuntimeError):  # It may have been unplugged.
            sensor.stop()
            sensor.close()


class RealSenseCamera:
    """A `DepthSource` that is timed by the hardware counter. Pass its `on_frame` to `stream_depth_frames`."""

    def __init__(
        self,
        device: Any,
        camera: CameraInfo,
        upside_down: bool,
        transport_delay_s: float,
        calibration: Calibration | None,
    ) -> None:
        serial = _get_serial(device)
        if calibration and calibration.serial and calibration.serial != serial:
            raise CrefError(
                f"the calibration is of camera {calibration.serial!r}, not {serial!r}; run cref calibrate-latency"
            )
        device_intrinsics = _select_depth_stream(device)[1].get_intrinsics()
        intrinsics = Intrinsics(
            device_intrinsics.width,
            device_intrinsics.height,
            device_intrinsics.fx,
            device_intrinsics.fy,
            device_intrinsics.ppx,
            device_intrinsics.ppy,
        )
        self._resampler, self._transport_delay_s = Resampler(intrinsics, camera, upside_down), transport_delay_s
        self._clock = CameraClock(calibration.drift_ppm / 1e6 if calibration else 0.0)
        self._default_exposure_lead_s = (calibration.exposure_lead_ms or 0.0) / 1000 if calibration else 0.0
        self._received_frames: deque[tuple[float, float | None, float | None, np.ndarray, float]] = deque(maxlen=32)

    def on_frame(self, frame: Any) -> None:
        """Record the arrival time and copy the pixels. `poll_frames` does the remaining work."""
        arrival_time_s = time.monotonic()
        pixels, meters_per_unit = np.array(frame.get_data()), frame.as_depth_frame().get_units()
        self._received_frames.append(
            (arrival_time_s, _get_counter_us(frame), _get_exposure_lead_s(frame), pixels, meters_per_unit)
        )

    def poll_frames(self) -> list[DepthFrame]:
        """See `DepthSource`."""
        frames = []
        while self._received_frames:
            arrival_time_s, counter_us, exposure_lead_s, pixels, meters_per_unit = self._received_frames.popleft()
            if counter_us is None:
                raise CrefError(_NO_TIMESTAMPS_ERROR)
            timestamp_s = (
                self._clock.map_timestamp(counter_us, arrival_time_s)
                - self._transport_delay_s
                - (exposure_lead_s or self._default_exposure_lead_s)
            )
            frames.append(DepthFrame(timestamp_s, partial(self._resampler.resample_image, pixels, meters_per_unit)))
        return frames


def capture_timestamps(device: Any, duration_s: float) -> FrameTimestamps:
    """Stream from `device` for `duration_s`, and return the timestamps of its frames."""
    rows: list[tuple[float | None, ...]] = []
    with stream_depth_frames(
        device, lambda frame: rows.append((_get_counter_us(frame), time.monotonic(), _get_exposure_lead_s(frame)))
    ):
        time.sleep(duration_s)
    return _build_timestamps(rows, device)


def read_recorded_timestamps(path: Path) -> FrameTimestamps:
    """Read a .bag or .db3 recording's timestamps. Arrival times are those of the host that recorded it."""
    rows: list[tuple[float | None, ...]] = []

    def on_frame(frame: Any) -> None:
        arrival_ms = _get_frame_metadata(frame, _FRAME_METADATA.time_of_arrival)
        arrival_ms = arrival_ms or _get_frame_metadata(frame, _FRAME_METADATA.backend_timestamp)
        rows.append((_get_counter_us(frame), arrival_ms and arrival_ms / 1000, _get_exposure_lead_s(frame)))

    try:
        context = rs.context()
        device = context.load_device(str(path))
    except RuntimeError as error:
        raise InputError(
            f"{path} is not a RealSense recording, or is corrupt: {' '.join(str(error).split())}"
        ) from None
    device.set_real_time(False)
    playback_ended = threading.Event()
    device.set_status_changed_callback(
        lambda status: playback_ended.set() if status == rs.playback_status.stopped else None
    )
    with stream_depth_frames(device, on_frame):
        frame_count = -1
        while frame_count < (frame_count := len(rows)) and not playback_ended.wait(_PLAYBACK_TIMEOUT_S):
            pass
    return _build_timestamps(rows, device)


def _build_timestamps(rows: list[tuple[float | None, ...]], device: Any) -> FrameTimestamps:
    camera_us, host_s, exposure_leads_s = np.array(rows, float).reshape(-1, 3).T
    if np.isnan(camera_us).any():
        raise InputError(_NO_TIMESTAMPS_ERROR)
    if np.isnan(host_s).any():
        raise InputError("the recording has no arrival times for its frames")
    known_leads_s = exposure_leads_s[~np.isnan(exposure_leads_s)]
    return FrameTimestamps(
        camera_us, host_s, float(np.median(known_leads_s)) if len(known_leads_s) else None, _get_serial(device)
    )


def _get_serial(device: Any) -> str | None:
    key = rs.camera_info.serial_number
    return device.get_info(key) if device.supports(key) else None


def _get_frame_metadata(frame: Any, key: Any) -> float | None:
    return frame.get_frame_metadata(key) if frame.supports_frame_metadata(key) else None


def _get_counter_us(frame: Any) -> float | None:
    """Return the frame's time on the camera's clock. librealsense's "global time" can jump, and is not used."""
    counter_us = _get_frame_metadata(frame, _FRAME_METADATA.frame_timestamp)
    if counter_us is None and frame.get_frame_timestamp_domain() == rs.timestamp_domain.hardware_clock:
        return frame.get_timestamp() * 1000
    return counter_us


def _get_exposure_lead_s(frame: Any) -> float | None:
    readout_us = _get_frame_metadata(frame, _FRAME_METADATA.frame_timestamp)
    mid_exposure_us = _get_frame_metadata(frame, _FRAME_METADATA.sensor_timestamp)
    if readout_us is None or mid_exposure_us is None:
        return None
    exposure_lead_s = float(compute_elapsed_us(readout_us - mid_exposure_us)) / 1e6
    return exposure_lead_s if 0 <= exposure_lead_s <= 0.2 else None
