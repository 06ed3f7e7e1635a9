"""Plans, runs and scores the behaviour checks."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from cref_cli.deployment.controller import Controller
from cref_cli.deployment.metadata import Metadata
from cref_cli.errors import InputError, find_closest_match
from cref_cli.evaluation.behaviour.commands import COMMAND_STEPS, TRACKING
from cref_cli.evaluation.behaviour.loads import JOINT_LOADS
from cref_cli.evaluation.behaviour.posture import POSTURE
from cref_cli.evaluation.behaviour.refusal import HAZARDS, NO_FALSE_REFUSAL
from cref_cli.evaluation.behaviour.standing import STANDING
from cref_cli.evaluation.behaviour.stops import CAMERA_LOSS, STOP, STOP_AT_EDGE
from cref_cli.evaluation.behaviour.trial import Criterion, Measurements, TrialCase, TrialResult
from cref_cli.evaluation.closed_loop import ClosedLoop, SimulationConfig, TrialFailure, run_closed_loop_jobs

_STOP_CHECKS = (STOP, STOP_AT_EDGE, CAMERA_LOSS)
_OTHER_CHECKS = (COMMAND_STEPS, TRACKING, NO_FALSE_REFUSAL, STANDING, HAZARDS, JOINT_LOADS, POSTURE)
CHECKS = {check.name: check for check in (*_STOP_CHECKS, *_OTHER_CHECKS)}


@dataclass(frozen=True)
class Trial:
    """One case under one noise condition. `seed` fixes its start pose, action delay and noise."""

    name: str
    check_name: str
    case: TrialCase
    has_noise: bool
    seed: int


def select_checks(names: Sequence[str]) -> list[str]:
    """Return the named checks in the protocol's order, or all if `names` is empty. Hyphens equal underscores."""
    selected_names = [name.replace("-", "_") for name in names]
    for name in selected_names:
        if name not in CHECKS:
            raise InputError(f"there is no check {name!r}; the nearest is {find_closest_match(name, CHECKS)!r}")
    return [name for name in CHECKS if name in selected_names or not selected_names]


def plan_trials(check_name: str, metadata: Metadata, seed: int = 0, repeat_count: int = 1) -> list[Trial]:
    """Sample new cases for each repeat and noise condition. More repeats only append trials."""
    trials: list[Trial] = []
    for repeat, has_noise in product(range(repeat_count), (False, True)):
        rng = np.random.default_rng([zlib.crc32(check_name.encode()), seed, repeat, has_noise])
        for case in CHECKS[check_name].sample_cases(rng, metadata):
            trials.append(Trial(f"{check_name}-{len(trials)}", check_name, case, has_noise, int(rng.integers(2**63))))
    return trials


def run_trial(
    trial: Trial, controller: Controller, config: SimulationConfig, on_step: Callable[[ClosedLoop], None] | None = None
) -> TrialResult:
    """Run one trial from a reset policy state. `on_step` is called after each control step."""
    case, rng = trial.case, np.random.default_rng(trial.seed)
    y, yaw = rng.uniform(-case.start_variation, case.start_variation, 2)
    action_delay_s = round(rng.uniform(*config.protocol.randomization.action_delay_range_s), 3)
    start_pose = (case.start_x, y, yaw, case.start_z)
    loop = ClosedLoop(controller, config, case.terrain, rng, start_pose, action_delay_s, trial.has_noise)
    if on_step:
        loop.step_callbacks.append(lambda: on_step(loop))
    measurements: Measurements = {}
    failure_reason = None
    try:
        CHECKS[trial.check_name].run_case(loop, case.parameters, measurements)
    except TrialFailure as error:
        failure_reason = str(error)
    return TrialResult(
        name=trial.name,
        check_name=trial.check_name,
        has_noise=trial.has_noise,
        failure_reason=failure_reason,
        parameters=case.parameters | {"action_delay_s": action_delay_s},
        measurements=measurements,
        duration_s=round(loop.robot.get_time_s(), 3),
        end_position=loop.robot.root_pose[:3].round(3).tolist(),
        depth_error=loop.depth_error,
    )


def run_checks(
    plans: Sequence[Sequence[Trial]], onnx_bytes: bytes, config: SimulationConfig
) -> Iterator[tuple[list[Criterion], list[TrialResult]]]:
    """Yield the criteria and the trial results of each check in `plans`, as soon as it has finished."""
    results = run_closed_loop_jobs(run_trial, [trial for plan in plans for trial in plan], onnx_bytes, config)
    for plan in plans:
        check_results = list(islice(results, len(plan)))
        yield CHECKS[plan[0].check_name].score_results(check_results), check_results
