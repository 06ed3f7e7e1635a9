"""The behaviour protocol's measurements, scores and trial plans, on inputs with known results."""

import numpy as np
import pytest
from deployment_support import make_controller
from scipy.spatial.transform import Rotation

from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.evaluation.behaviour.commands import compute_mean_velocity
from cref_cli.evaluation.behaviour.loads import summarize_loads
from cref_cli.evaluation.behaviour.posture import measure_posture
from cref_cli.evaluation.behaviour.suite import CHECKS, plan_trials
from cref_cli.evaluation.behaviour.trial import TrialResult

METADATA = make_controller().metadata
TIMES_S = np.arange(401) * 0.02


def make_result(check, failure_reason=None, parameters=None, **measurements):
    return TrialResult("trial", check, False, failure_reason, parameters or {}, measurements, 1.0, [0, 0, 0], "")


def list_parameters(check, key, **options):
    return [trial.case.parameters[key] for trial in plan_trials(check, METADATA, **options)]


def test_mean_velocity_is_in_yaw_frame():
    forward, left, yaw_rate = 0.5, -0.2, 0.9
    path = (forward + 1j * left) * np.exp(1j * yaw_rate * TIMES_S) / (1j * yaw_rate)
    poses = np.stack([path.real, path.imag, np.angle(np.exp(1j * yaw_rate * TIMES_S))], 1)
    assert compute_mean_velocity(poses) == pytest.approx([forward, left, yaw_rate], abs=1e-4)


def test_posture_angles_ignore_heading_and_pitch():
    angles_deg = np.zeros((len(TIMES_S), 4, 3)) + np.array([[175, 0, 0], [175, 10, 0], [187, 60, 0], [170, 0, 0]])
    angles_deg[:, 0, 0] += 6 * np.sin(2 * np.pi * TIMES_S)
    angles_deg[100, 1, 2] = -7
    rotations = Rotation.from_euler("ZYX", angles_deg.reshape(-1, 3), degrees=True).as_matrix().reshape(-1, 4, 3, 3)
    assert measure_posture(rotations) == pytest.approx({"torso_roll_deg": 7, "foot_yaw_deg": 12}, abs=0.2)


def test_load_summary_counts_each_physics_step_once():
    ratios = np.full((1000, 2, len(JOINT_NAMES)), 0.5)
    ratios[10, 0, 3], ratios[10, 1, 4], ratios[20, 1, 5] = 1.2, 1.1, 1.4
    summary = summarize_loads(ratios, JOINT_NAMES)
    assert (summary["peak_ratio"], summary["torque_ratio"], summary["over_limit_step_count"]) == (1.4, 1.2, 2)
    assert (summary["torque_joint"], summary["speed_joint"]) == (JOINT_NAMES[3], JOINT_NAMES[5])


@pytest.mark.parametrize(
    ("check", "max_failures"),
    [
        ("stop", 2),
        ("stop_at_edge", 2),
        ("camera_loss", 5),
        ("command_steps", 0),
        ("no_false_refusal", 2),
        ("hazards", 5),
    ],
)
def test_pass_rate_limit_matches_protocol(check, max_failures):
    for failure_count in (max_failures, max_failures + 1):
        results = [make_result(check, "fell" if index < failure_count else None) for index in range(100)]
        (criterion,) = CHECKS[check].score_results(results)
        assert (criterion.value, criterion.passed) == ((100 - failure_count) / 100, failure_count == max_failures)


def test_fall_fails_standing_despite_small_drift():
    (criterion,) = CHECKS["standing"].score_results([make_result("standing", "fell", drift=0.01)])
    assert (criterion.value, criterion.limit, criterion.passed) == (0.01, 0.1, False)


@pytest.mark.parametrize(("excess", "over_count", "expected"), [(0.0, 9, True), (0.01, 11, False)])
def test_load_limits_match_protocol(excess, over_count, expected):
    counts = {"step_count": 10_000, "over_limit_step_count": over_count}
    results = [
        make_result("joint_loads", None, {"terrain": terrain}, peak_ratio=limit + excess, **counts)
        for terrain, limit in (("flat", 1.0), ("stairs", 1.15), ("hard", 1.3))
    ]
    assert [criterion.passed for criterion in CHECKS["joint_loads"].score_results(results)] == [expected] * 4


@pytest.mark.parametrize("check", CHECKS)
def test_plan_covers_both_noise_conditions_equally(check):
    trials = plan_trials(check, METADATA)
    assert 2 * sum(trial.has_noise for trial in trials) == len(trials) == len({trial.name for trial in trials})


def test_stop_plan_spans_protocol_ranges():
    for key, (low, high) in {"size": (0.12, 0.20), "speed": (0.3, 0.8), "trigger_x": (-1.0, 1.65)}.items():
        values = list_parameters("stop", key)
        assert (min(values), max(values)) == pytest.approx((low, high), abs=0.1 * (high - low))
        assert low <= min(values) and max(values) <= high
    assert list_parameters("stop", "direction").count("down") == 26


def test_repeats_extend_plan():
    speeds = list_parameters("stop", "speed")
    repeated = list_parameters("stop", "speed", repeat_count=2)
    assert repeated[: len(speeds)] == speeds != repeated[len(speeds) :]


def test_seed_changes_plan():
    assert list_parameters("stop", "speed", seed=1) != list_parameters("stop", "speed")


def test_command_steps_reverse_from_every_corner():
    sequences = list_parameters("command_steps", "commands")[:26]
    assert len({tuple(commands[0]) for commands in sequences}) == 26
    corners = [commands for commands in sequences if all(commands[0])]
    assert len(corners) == 8 and all((np.multiply(*commands) < 0).all() for commands in corners)
