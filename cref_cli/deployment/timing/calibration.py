"""The result that `cref calibrate-latency` reports and saves, and that `cref run` loads."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cref_cli.config.deploy import DeployConfig, load_deploy_config
from cref_cli.config.documents import get_override_keys
from cref_cli.deployment.timing.regression import ClockFit
from cref_cli.deployment.timing.timestamps import FrameTimestamps
from cref_cli.errors import InputError, check_format_version

FORMAT_VERSION = 1
_MAX_CALIBRATION_BYTES = 100_000
_MAX_PLOTTED_FRAMES = 20_000


class _VersionedRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    format_version: int


class Calibration(_VersionedRecord):
    """A camera's clock calibration. The field names are the stored JSON keys, which docs/calibration.md describes."""

    serial: str | None
    frames: int
    seconds: float
    frame_rate_hz: float
    dropped_frames: int
    counter_wraps: int
    clock_steps: int
    drift_ppm: float
    drift_error_ppm: float
    offset_s: float
    residual_ms: float
    jitter_ms: dict[str, float]
    exposure_lead_ms: float | None = Field(ge=0, le=200)
    assumed_transport_ms: float
    frame_age_ms: dict[str, float]

    @classmethod
    def from_fit(cls, timestamps: FrameTimestamps, fit: ClockFit, transport_delay_s: float) -> "Calibration":
        """Summarize the `fit` of `timestamps`, assuming `transport_delay_s` from timestamp to earliest arrival."""
        residuals_ms, exposure_lead_s = fit.residuals_s * 1000, timestamps.exposure_lead_s
        quantiles = np.percentile(residuals_ms.clip(0), [50, 95, 99, 100]).tolist()
        jitter_ms = dict(zip(("median", "p95", "p99", "max"), quantiles, strict=True))
        return cls(
            format_version=FORMAT_VERSION,
            serial=timestamps.serial,
            frames=len(timestamps.camera_us),
            seconds=(len(timestamps.camera_us) + fit.dropped_frame_count) * fit.frame_period_s,
            frame_rate_hz=1 / fit.frame_period_s,
            dropped_frames=fit.dropped_frame_count,
            counter_wraps=fit.wrap_count,
            clock_steps=fit.clock_step_count,
            drift_ppm=fit.drift * 1e6,
            drift_error_ppm=fit.drift_error * 1e6,
            offset_s=fit.offset_s,
            residual_ms=1.4826 * float(np.median(np.abs(residuals_ms - np.median(residuals_ms)))),
            jitter_ms=jitter_ms,
            exposure_lead_ms=exposure_lead_s and exposure_lead_s * 1000,
            assumed_transport_ms=transport_delay_s * 1000,
            frame_age_ms={
                name: delay_ms + ((exposure_lead_s or 0.0) + transport_delay_s) * 1000
                for name, delay_ms in jitter_ms.items()
            },
        )

    def apply_transport_delay(self, config: DeployConfig, overrides: Sequence[str] | None) -> DeployConfig:
        """Return `config` with this calibration's transport delay, unless the profile or `overrides` sets one."""
        is_overridden = "deploy.transport_delay_s" in get_override_keys(overrides)
        if is_overridden or config.transport_delay_s != load_deploy_config().transport_delay_s:
            return config
        try:
            return DeployConfig.model_validate(
                config.model_dump() | {"transport_delay_s": self.assumed_transport_ms / 1000}
            )
        except ValidationError as error:
            raise InputError(
                f"the calibration's assumed_transport_ms is {self.assumed_transport_ms:g}, which is invalid as "
                f"deploy.transport_delay_s: {error.errors()[0]['msg']}"
            ) from None

    @classmethod
    def from_file(cls, path: Path) -> "Calibration":
        """Read a saved calibration."""
        with path.open("rb") as file:
            text = file.read(_MAX_CALIBRATION_BYTES).decode("utf-8-sig", errors="replace")
        try:
            check_format_version(
                path, "calibration", _VersionedRecord.model_validate_json(text).format_version, FORMAT_VERSION
            )
            return cls.model_validate_json(text)
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = ": ".join([*map(str, first_error["loc"]), first_error["msg"]])
            raise InputError(
                f"{path} is not a calibration from cref calibrate-latency, or is corrupt ({cause})"
            ) from None


def render_fit_plot(fit: ClockFit) -> bytes:
    """Render a PNG of the delay against time with the fitted line, and a histogram of the residuals."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    drift_axes, histogram_axes = figure.subplots(1, 2, width_ratios=(2, 1))
    stride = len(fit.camera_times_s) // _MAX_PLOTTED_FRAMES + 1
    camera_times_s, residuals_ms = fit.camera_times_s[::stride], fit.residuals_s[::stride] * 1000
    fitted_delays_ms = fit.drift * camera_times_s * 1000
    max_residual_ms = max(np.percentile(residuals_ms, 99) * 1.2, 0.1)
    drift_axes.plot(camera_times_s, fitted_delays_ms + residuals_ms, ".", markersize=2, alpha=0.5, label="frames")
    drift_axes.plot(camera_times_s, fitted_delays_ms, label=f"fit: {fit.drift * 1e6:+.1f} ppm")
    drift_axes.set(xlabel="camera time (s)", ylabel="host minus camera time (ms)")
    drift_axes.set_ylim(fitted_delays_ms.min() - 0.2 * max_residual_ms, fitted_delays_ms.max() + max_residual_ms)
    drift_axes.legend(loc="upper left")
    histogram_axes.hist(fit.residuals_s.clip(max=max_residual_ms / 1000) * 1000, bins=60, log=True)
    histogram_axes.set(xlabel="residual (ms); the last bin includes all larger values", ylabel="frames")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
