"""Identifies a log's actuator parameters, and decides which of them the log determines."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cref_cli.control_rate import CONTROL_DT
from cref_cli.deployment.operator_input import Mode
from cref_cli.deployment.recording.series import LogSeries
from cref_cli.identification.intervals import extract_intervals
from cref_cli.identification.regression import DELAY_SEARCH_RANGE_S, RegressionResult, fit_parameters
from cref_cli.identification.rigid_body import LEG_JOINT_NAMES, LegDynamics
from cref_cli.robots.model import RobotModel

MIN_EXCITATION_S, MIN_SLIDING_S = 10.0, 2.0
MAX_RESIDUAL_FRACTION = 0.25


class Precision(NamedTuple):
    """The limits on the half-width of one parameter's interval, in `unit`.

    Attributes:
        min_half_width: Added in quadrature, for the error of sampling at the control rate.
        max_half_width: The parameter is determined up to this half-width, or up to `max_fraction` of its value.
    """

    unit: str
    min_half_width: float
    max_half_width: float
    max_fraction: float = 0.0


PRECISIONS = {
    "action_delay": Precision("s", 0.0005, 0.003),
    "motor_strength": Precision("", 0.01, 0.1),
    "joint_friction": Precision("N m", 0.02, 0.1, 0.3),
    "armature": Precision("kg m^2", 0.0005, 0.004, 0.35),
}


@dataclass(frozen=True)
class Estimate:
    """One parameter, of `joint` or else of all leg joints.

    Attributes:
        value: None if the log does not determine the parameter.
        interval: The 95% interval. None if there was no valid fit.
        reason: Why the log does not determine the parameter, or "".
    """

    parameter: str
    joint: str | None
    value: float | None = None
    interval: tuple[float, float] | None = None
    reason: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of `estimates` in the output of `cref identify --json`."""
        return {
            "parameter": self.parameter,
            "joint": self.joint,
            "unit": PRECISIONS[self.parameter].unit,
            "determined": self.value is not None,
            "value": self.value,
            "interval": self.interval,
            "reason": self.reason,
        }


@dataclass(frozen=True)
class IdentificationResult:
    """The result of `identify_parameters`.

    Attributes:
        excitation_s: The duration of usable excitation.
        residual_fraction: See `RegressionResult`. None if there was no fit.
        error: Why the log determines no parameter at all, or "".
    """

    estimates: list[Estimate]
    excitation_s: float
    residual_fraction: float | None = None
    error: str = ""


def identify_parameters(series: LogSeries, robot: RobotModel, mass_error: float) -> IdentificationResult:
    """Fit the action delay, the motor strength, and each leg joint's dry friction and armature.

    Args:
        series: The log. Only its steps in `Mode.EXCITE` are used.
        robot: Gives the links' masses and the joints' limits.
        mass_error: The fractional uncertainty of the links' masses, which widens the intervals.
    """
    joints = [robot.joints[robot.get_joint_index(name)] for name in LEG_JOINT_NAMES]
    intervals = extract_intervals(
        series, np.array([joint.range for joint in joints]).T, np.array([joint.torque_limit for joint in joints])
    )
    excitation_s, sliding_s = float(intervals.duration_s.sum()), intervals.is_sliding.sum(0) * CONTROL_DT
    fit = None
    if excitation_s < MIN_EXCITATION_S:
        error = (
            f'the log has {excitation_s:.1f} s of regular steps in mode "{Mode.EXCITE.value}", and '
            f"{MIN_EXCITATION_S:g} s are needed; hang the robot, and record them with cref run --excite"
        )
    elif sliding_s.max() < MIN_SLIDING_S:
        error = f"no leg joint moved for {MIN_SLIDING_S:g} s; check that the motors are powered and the legs are free"
    else:
        fit = fit_parameters(intervals, LegDynamics(robot), mass_error)
        error = _check_fit(fit)

    estimates = []
    for field_index, parameter in enumerate(PRECISIONS):
        is_per_joint = parameter in ("joint_friction", "armature")
        for index, joint in enumerate(LEG_JOINT_NAMES if is_per_joint else [None]):
            if error or fit is None:
                estimates.append(Estimate(parameter, joint, reason=error))
            elif joint and sliding_s[index] < MIN_SLIDING_S:
                reason = f"the joint moved for {sliding_s[index]:.1f} s, and {MIN_SLIDING_S:g} s are needed"
                estimates.append(Estimate(parameter, joint, reason=reason))
            else:
                value, half_width = (np.ravel(each[field_index])[index] for each in (fit.estimate, fit.half_width))
                estimates.append(_assess_estimate(parameter, joint, float(value), float(half_width)))
    return IdentificationResult(estimates, excitation_s, fit.residual_fraction if fit else None, error)


def _check_fit(fit: RegressionResult) -> str:
    """Return why no estimate of `fit` is valid, or ""."""
    if not fit.residual_fraction <= MAX_RESIDUAL_FRACTION or fit.estimate.motor_strength <= 0:
        return (
            f"the model of a suspended robot does not fit: the residual is {fit.residual_fraction:.0%} of the torque "
            f"(the limit is {MAX_RESIDUAL_FRACTION:.0%}) at a motor strength of {fit.estimate.motor_strength:.2f}; "
            "check that nothing touches the legs, and the noise of the joint velocities"
        )
    if not DELAY_SEARCH_RANGE_S[0] < fit.estimate.action_delay_s < DELAY_SEARCH_RANGE_S[1]:
        return f"the action delay is outside the search range of {list(DELAY_SEARCH_RANGE_S)} s"
    return ""


def _assess_estimate(parameter: str, joint: str | None, value: float, half_width: float) -> Estimate:
    """No parameter can be negative, so the value and the interval are clipped at zero."""
    precision = PRECISIONS[parameter]
    half_width = float(np.hypot(half_width, precision.min_half_width))
    if value + half_width <= 0:
        return Estimate(parameter, joint, reason="the fitted value is negative, so the robot model does not match")
    interval = (max(value - half_width, 0.0), value + half_width)
    if half_width > max(precision.max_half_width, precision.max_fraction * value):
        return Estimate(parameter, joint, None, interval, "the interval is too wide")
    return Estimate(parameter, joint, max(value, 0.0), interval)
