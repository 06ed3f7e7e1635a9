"""Instrumental-variable fit of the leg joints' equation of motion, averaged over each interval.

While joint j slides, with PD torque p_j for an action delay d, and the links' torque r_j:

    strength * p_j(d) = r_j + armature_j * acc_j + friction_j * sign(vel_j) + viscosity_j * vel_j + offset_j + B_j a

Divided by `strength`, this is linear in every parameter but d. Viscosity and the offset (encoder, IMU and center of
mass errors) are nuisance parameters. So is the base's linear acceleration a, which is not logged, and which is not zero
for a robot on a rope.

Noise in the accelerations would bias a least-squares fit, so their predictions from the commands are the instruments.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, stats

from cref_cli.identification.intervals import MotionIntervals
from cref_cli.identification.rigid_body import LegDynamics

DELAY_SEARCH_RANGE_S = (-0.005, 0.08)
_DELAY_STEP_S = 0.002
_TORQUE_NOISE, _BASE_ACC_NOISE = 0.2, 0.5
"""Prior standard deviations (N m and m/s^2). Their ratio sets how much residual is attributed to the base's motion."""
_FILTER_SIGMA_INTERVALS = 1.5
"""Of the Gaussian filter on both sides of the equation. It attenuates the noise in differenced velocities."""
_MIN_RESIDUAL = 0.02
"""The smallest residual that is assumed for a joint (N m), which bounds its weight."""
_BLOCK_INTERVAL_COUNT, _GROUP_COUNT = 40, 16
"""The jackknife deletes one group at a time. Blocks of consecutive intervals are assigned to the groups in turn."""
_ITERATION_COUNT = 3
_RIDGE = 1e-8


class Parameters(NamedTuple):
    """One number for each fitted parameter. `joint_friction` and `armature` have shape (num_leg_joints,)."""

    action_delay_s: float
    motor_strength: float
    joint_friction: np.ndarray
    armature: np.ndarray

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> "Parameters":
        """Split `vector`, which concatenates the fields in their order."""
        return cls(float(vector[0]), float(vector[1]), *vector[2:].reshape(2, -1))


class RegressionResult(NamedTuple):
    """The estimates, and the half-widths of their 95% intervals.

    Attributes:
        residual_fraction: The RMS of the residual over the RMS variation of the PD torque.
    """

    estimate: Parameters
    half_width: Parameters
    residual_fraction: float


def fit_parameters(intervals: MotionIntervals, dynamics: LegDynamics, mass_error: float) -> RegressionResult:
    """Fit the equation in this module's docstring.

    Args:
        intervals: The motion.
        dynamics: Gives r and B.
        mass_error: See `LegDynamics.generate_perturbed_models`. The change that each perturbed model causes in an
            estimate is added to its half-width in quadrature.
    """
    mask, joint_count = intervals.is_sliding.astype(float), intervals.is_sliding.shape[1]
    raw_design, raw_instruments = (
        _build_design(each, dynamics) for each in (intervals, intervals.project_accelerations())
    )
    base_coupling, weights, delay_s = dynamics.compute_base_coupling(intervals), np.ones(joint_count), math.nan
    for iteration in range(_ITERATION_COUNT):
        transform = _RowTransform(mask * weights, base_coupling)
        design, instruments = transform.apply(raw_design), transform.apply(raw_instruments)
        if not iteration:
            delay_s = _search_delay(intervals, transform, instruments)
        response, upper, lower = (
            transform.apply(intervals.compute_pd_torque(delay_s + offset_s)[..., None])
            for offset_s in (0, _DELAY_STEP_S / 2, -_DELAY_STEP_S / 2)
        )
        # The first coefficient is a Gauss-Newton step of the delay, so the intervals include the delay's uncertainty.
        design, instruments = (np.dstack([(lower - upper) / _DELAY_STEP_S, each]) for each in (design, instruments))
        coefficients = _solve_equations(instruments, design, response)[:, 0]
        residual = response[..., 0] - design @ coefficients
        torque_residual = residual / weights
        joint_residual = np.sqrt((torque_residual**2).sum(0) / np.maximum(mask.sum(0), 1))
        weights = _TORQUE_NOISE / np.maximum(joint_residual, _MIN_RESIDUAL)
        linearization_delay_s, delay_s = delay_s, float(np.clip(delay_s + coefficients[0], *DELAY_SEARCH_RANGE_S))

    def convert_coefficients(values: np.ndarray) -> np.ndarray:
        strength = 1 / np.copysign(max(abs(values[1]), 1e-6), values[1])
        return np.concatenate(
            [[linearization_delay_s + values[0], strength], strength * values[2 : 2 + 2 * joint_count]]
        )

    estimate = convert_coefficients(coefficients)
    jacobian = optimize.approx_fprime(coefficients, convert_coefficients)
    variance = np.max(
        [np.diag(jacobian @ each @ jacobian.T) for each in _compute_covariances(instruments, design, residual)], 0
    )
    squared_half_width = stats.t.ppf(0.975, _GROUP_COUNT - 1) ** 2 * variance
    for model in dynamics.generate_perturbed_models(mass_error):
        design[..., 1:2] = transform.apply(dynamics.compute_link_torque(intervals, model)[..., None])
        squared_half_width += (
            convert_coefficients(_solve_equations(instruments, design, response)[:, 0]) - estimate
        ) ** 2
    pd_torque = intervals.compute_pd_torque(delay_s)
    variation = mask * (pd_torque - (mask * pd_torque).sum(0) / np.maximum(mask.sum(0), 1))
    return RegressionResult(
        Parameters.from_vector(estimate),
        Parameters.from_vector(np.sqrt(squared_half_width)),
        float(np.linalg.norm(torque_residual) / max(np.linalg.norm(_filter_rows(variation)), 1e-9)),
    )


class _RowTransform:
    """Weights each interval's equations, whitens the torque from the base's acceleration, and filters over time.

    Each operation is linear, so an equation that holds before it holds after it.
    """

    def __init__(self, weights: np.ndarray, base_coupling: np.ndarray) -> None:
        coupling = weights[..., None] * base_coupling * (_BASE_ACC_NOISE / _TORQUE_NOISE)
        basis, singular_values, _ = np.linalg.svd(coupling, full_matrices=False)
        attenuation = 1 - 1 / np.sqrt(1 + singular_values**2)
        whitening = np.eye(weights.shape[1]) - (basis * attenuation[:, None]) @ basis.transpose(0, 2, 1)
        self._matrices = whitening * weights[:, None]

    def apply(self, columns: np.ndarray) -> np.ndarray:
        """Transform `columns`, shape (num_intervals, num_joints, num_columns)."""
        return _filter_rows(self._matrices @ columns)


def _build_design(intervals: MotionIntervals, dynamics: LegDynamics) -> np.ndarray:
    """Return the columns for 1 / strength, then each joint's friction, armature, viscosity and offset."""
    velocity = intervals.joint_vel
    terms = (np.sign(velocity), intervals.joint_acc, velocity, np.ones_like(velocity))
    link_torque = dynamics.compute_link_torque(intervals, dynamics.model)
    return np.dstack([link_torque, *(term[..., None] * np.eye(velocity.shape[1]) for term in terms)])


def _filter_rows(values: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter1d(values, _FILTER_SIGMA_INTERVALS, axis=0, mode="constant")


def _search_delay(intervals: MotionIntervals, transform: _RowTransform, design: np.ndarray) -> float:
    """Return the delay on a grid over `DELAY_SEARCH_RANGE_S` that has the smallest residual."""
    delays_s = np.arange(*DELAY_SEARCH_RANGE_S, _DELAY_STEP_S)
    responses = transform.apply(np.stack([intervals.compute_pd_torque(delay_s) for delay_s in delays_s], -1))
    residuals = responses - design @ _solve_equations(design, design, responses)
    return float(delays_s[(residuals**2).sum((0, 1)).argmin()])


def _multiply_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the inner product of each column of `left` with each column of `right`, over intervals and joints."""
    return np.tensordot(left, right, ((0, 1), (0, 1)))


def _invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """The ridge makes the variance of a parameter without data large, where a pseudoinverse would make it zero."""
    return np.linalg.inv(matrix + _RIDGE * np.eye(len(matrix)))


def _solve_equations(instruments: np.ndarray, design: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Return the coefficients, shape (num_columns, num_responses), whose residual is orthogonal to `instruments`."""
    return _invert_matrix(_multiply_columns(instruments, design)) @ _multiply_columns(instruments, responses)


def _compute_covariances(instruments: np.ndarray, design: np.ndarray, residual: np.ndarray) -> list[np.ndarray]:
    """Return the coefficients' jackknife covariance, and their classical one.

    The first allows for correlated residuals. The second detects a parameter that no group of the data constrains.
    """
    group_indices = np.arange(len(design)) // _BLOCK_INTERVAL_COUNT % _GROUP_COUNT
    masks = (group_indices != index for index in range(_GROUP_COUNT))
    changes = np.array([_solve_equations(instruments[mask], design[mask], residual[mask]) for mask in masks])
    inverse = _invert_matrix(_multiply_columns(instruments, design))
    gram_matrix = _multiply_columns(instruments, instruments) + _RIDGE * np.eye(len(inverse))
    return [
        (_GROUP_COUNT - 1) * np.cov(changes.T, bias=True),
        max(residual.var(), _MIN_RESIDUAL**2) * inverse @ gram_matrix @ inverse.T,
    ]
