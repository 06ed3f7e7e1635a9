"""`cref calibrate-latency`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cref_cli.commands.options import (
    JsonOption,
    ProfileOption,
    SetOption,
    log_message,
    print_json,
    reject_unused_overrides,
)
from cref_cli.errors import InputError
from cref_cli.files import write_atomically

if TYPE_CHECKING:
    from cref_cli.deployment.timing.calibration import Calibration
    from cref_cli.deployment.timing.timestamps import FrameTimestamps

DEFAULT_CALIBRATION_PATH = Path("camera-calibration.json")
_CONSTANT_DELAY_NOTICE = (
    "A regression sees only how the delay changes. The part that every frame shares, from its timestamp to the "
    "earliest arrival, is inside the offset; the frame age assumes it (deploy.transport_delay_s)."
)
_GLOBAL_TIME_NOTICE = (
    "The file's camera timestamps are librealsense's global time, which already follows the host's clock. The jitter "
    "is valid, but the drift is what that correction left, not the camera's own; calibrate live to measure that."
)


def calibrate_latency_command(
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="A .bag or .db3 recording, or a CSV from rs-data-collect or of camera_us and host_s. Default: live.",
        ),
    ] = None,
    seconds: Annotated[int, typer.Option(min=3, max=86_400, help="How long to record a live camera.")] = 60,
    out: Annotated[
        Path, typer.Option(metavar="FILE.json", help="The output path. The plot is saved beside it.")
    ] = DEFAULT_CALIBRATION_PATH,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Fit the depth camera's clock to this computer's, and save the result for cref run."""
    from cref_cli.config.deploy import load_deploy_config
    from cref_cli.deployment.timing.calibration import Calibration, render_fit_plot
    from cref_cli.deployment.timing.regression import fit_clocks

    config = load_deploy_config(None, profile, overrides)
    reject_unused_overrides(overrides, "deploy.transport_delay_s", "deploy.depth_source")
    if out.suffix.lower() != ".json":
        raise InputError(f"--out {out} must end in .json")
    plot_path = out.with_suffix(".png")
    if out.exists():
        try:
            Calibration.from_file(out)
        except InputError as error:
            raise InputError(f"{error}; it would be lost, so choose another --out") from None
    elif plot_path.exists():
        raise InputError(f"the plot would replace {plot_path}; remove it, or choose another --out")
    if not source and config.depth_source == "ros":
        raise InputError("this profile's ROS camera needs no calibration: its images are stamped in host time")

    timestamps = _load_timestamps(source, seconds)
    try:
        fit = fit_clocks(timestamps.camera_us, timestamps.host_s)
    except InputError as error:
        raise InputError(f"{source or 'the camera'}: {error}") from None
    calibration = Calibration.from_fit(timestamps, fit, config.transport_delay_s)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, calibration.model_dump_json(indent=2).encode() + b"\n")
    if has_plot := find_spec("matplotlib") is not None:
        write_atomically(plot_path, render_fit_plot(fit))
    log_message(f"Saved {out} and {plot_path}" if has_plot else f"Saved {out}; install matplotlib to get a plot too")
    if timestamps.is_global_time:
        log_message(_GLOBAL_TIME_NOTICE)
    if json:
        files = {"calibration": str(out), "plot": str(plot_path) if has_plot else None}
        print_json(
            calibration.model_dump()
            | files
            | {"unseen": _CONSTANT_DELAY_NOTICE, "global_time": timestamps.is_global_time}
        )
    else:
        print(_format_report(calibration))


def _load_timestamps(source: Path | None, duration_s: int) -> "FrameTimestamps":
    if source and not source.is_file():
        raise InputError(f"there is no file {source}")
    if source and source.suffix.lower() not in (".bag", ".db3"):
        from cref_cli.deployment.timing.timestamps import read_timestamp_csv

        return read_timestamp_csv(source)

    from cref_cli.deployment.camera.realsense import capture_timestamps, get_connected_device, read_recorded_timestamps

    if source:
        return read_recorded_timestamps(source)
    device = get_connected_device()
    log_message(f"Recording the camera's timestamps for {duration_s} s")
    return capture_timestamps(device, duration_s)


def _format_report(calibration: "Calibration") -> str:
    def format_quantiles(values: dict[str, float]) -> str:
        return ", ".join(f"{name} {value:.1f}" for name, value in values.items())

    exposure_lead = (
        "unknown, taken as 0" if calibration.exposure_lead_ms is None else f"{calibration.exposure_lead_ms:.1f} ms"
    )
    return (
        f"Frames     {calibration.frames:,} at {calibration.frame_rate_hz:.1f} Hz; "
        f"dropped {calibration.dropped_frames:,}, "
        f"counter wraps {calibration.counter_wraps}, clock steps {calibration.clock_steps}\n"
        f"Drift      {calibration.drift_ppm:+.2f} +/- {calibration.drift_error_ppm:.2f} ppm "
        "(positive: the host's clock is faster)\n"
        f"Offset     {calibration.offset_s:.6f} s\n"
        f"Residual   {calibration.residual_ms:.3f} ms\n"
        f"Jitter     {format_quantiles(calibration.jitter_ms)} ms after the fitted line\n"
        f"Exposure   mid-exposure to timestamp: {exposure_lead}\n"
        f"Frame age  {format_quantiles(calibration.frame_age_ms)} ms on arrival, "
        f"of which {calibration.assumed_transport_ms:g} ms is assumed\n\n"
        f"{_CONSTANT_DELAY_NOTICE}"
    )
