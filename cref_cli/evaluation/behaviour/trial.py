"""The types and scoring functions that the behaviour checks share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cref_cli.deployment.metadata import Metadata
from cref_cli.evaluation.closed_loop import ClosedLoop
from cref_cli.terrains.builder import Terrain, build_flat_terrain

INITIAL_REST_S = 2.0
"""How long the robot stands before a trial that starts from rest."""
Measurements = dict[str, Any]


@dataclass(frozen=True)
class TrialCase:
    """One trial's terrain and inputs.

    Attributes:
        parameters: The inputs, which are reported with the result.
        start_x: Where the robot starts along the terrain (m).
        start_z: The height of the ground there (m).
        start_variation: The bound on the random lateral offset (m) and yaw (rad) at the start.
    """

    parameters: dict[str, Any]
    terrain: Terrain = field(default_factory=build_flat_terrain)
    start_x: float = 0.0
    start_z: float = 0.0
    start_variation: float = 0.15


@dataclass(frozen=True)
class TrialResult:
    """The result of one trial.

    Attributes:
        failure_reason: None if the trial passed.
        duration_s: The simulated time.
        end_position: The base's world position at the end (m).
        depth_error: The first error that the depth checks reported, or "".
    """

    name: str
    check_name: str
    has_noise: bool
    failure_reason: str | None
    parameters: dict[str, Any]
    measurements: Measurements
    duration_s: float
    end_position: list[float]
    depth_error: str

    @property
    def passed(self) -> bool:
        return self.failure_reason is None

    def to_json(self) -> dict[str, Any]:
        """Return an entry of `behaviour_trials` in `cref mujoco-check --json`."""
        return {
            "name": self.name,
            "check": self.check_name,
            "noisy": self.has_noise,
            "passed": self.passed,
            "failure": self.failure_reason,
            "parameters": self.parameters,
            "measurements": self.measurements,
            "seconds": self.duration_s,
            "end_position": self.end_position,
            "depth_problem": self.depth_error,
        }


@dataclass(frozen=True)
class Criterion:
    """One metric and its limit. `value` is None if every trial ended before it was measured."""

    name: str
    value: float | None
    limit: float
    passed: bool
    comparison: str
    unit: str
    trial_count: int
    failed_trial_count: int

    def to_json(self) -> dict[str, Any]:
        """Return an entry of `behaviour` in `cref mujoco-check --json`, without its `check` key."""
        return {
            "name": self.name,
            "value": self.value,
            "limit": self.limit,
            "passed": self.passed,
            "comparison": self.comparison,
            "unit": self.unit,
            "trials": self.trial_count,
            "failed_trials": self.failed_trial_count,
        }


@dataclass(frozen=True)
class BehaviourCheck:
    """One row of the protocol.

    Attributes:
        sample_cases: Samples the cases for one noise condition.
        run_case: Drives the robot and fills in the measurements. It raises `TrialFailure` if the trial fails.
        score_results: Reduces the results of both noise conditions to criteria.
    """

    name: str
    sample_cases: Callable[[np.random.Generator, Metadata], list[TrialCase]]
    run_case: Callable[[ClosedLoop, dict[str, Any], Measurements], None]
    score_results: Callable[[Sequence[TrialResult]], list[Criterion]]


def score_pass_rate(results: Sequence[TrialResult], min_rate: float) -> list[Criterion]:
    """The fraction of the trials that passed must be at least `min_rate`."""
    failed_count = sum(not result.passed for result in results)
    rate = (len(results) - failed_count) / len(results)
    return [
        Criterion(results[0].check_name, rate, min_rate, rate >= min_rate, ">=", "fraction", len(results), failed_count)
    ]


def score_maximum(name: str, results: Sequence[TrialResult], key: str, limit: float, unit: str) -> Criterion:
    """Every trial must have completed with `measurements[key]` at most `limit`."""
    values = [result.measurements[key] for result in results if key in result.measurements]
    failed_count = sum(is_aborted(result) or result.measurements.get(key, np.inf) > limit for result in results)
    return Criterion(name, max(values, default=None), limit, not failed_count, "<=", unit, len(results), failed_count)


def is_aborted(result: TrialResult) -> bool:
    """Whether the trial ended early. One that completed and only exceeded a limit has a reason of `excess_*`."""
    return result.failure_reason is not None and not result.failure_reason.startswith("excess_")


def sample_stratified(rng: np.random.Generator, lower: float, upper: float, sample_count: int) -> list[float]:
    """Sample one value from each of `sample_count` equal intervals between `lower` and `upper`, in random order."""
    offsets = (upper - lower) * (rng.permutation(sample_count) + rng.random(sample_count)) / sample_count
    return (lower + offsets).round(3).tolist()
