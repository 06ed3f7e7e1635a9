"""Single behaviour trials in closed loop, and their command-line options."""

import json
from dataclasses import replace

import numpy as np
import pytest
from deployment_support import (
    TINY_ONNX_PATH,
    make_controller,
)

from cref_cli.deployment.camera.frame_selector import DepthFrameSelector
from cref_cli.evaluation.behaviour.suite import plan_trials, run_trial
from cref_cli.evaluation.closed_loop import SimulationConfig
from cref_cli.evaluation.sim2sim import (
    resolve_sim2sim_protocol,
)
from cref_cli.runs import get_pretrained_path

LEGACY_POLICY_PATH = get_pretrained_path(".onnx", "x2-stock-camera")
"""It walks and climbs, but was never trained to stop on stairs or to refuse a hazard."""
CONFIG = SimulationConfig(resolve_sim2sim_protocol(make_controller(LEGACY_POLICY_PATH).metadata)[0])


def run_matching_trial(check, expected_parameters, overrides=None, on_step=None, controller=None, has_noise=False):
    """Run the first trial whose parameters include `expected_parameters`, with `overrides` applied to them."""
    controller = controller or make_controller(LEGACY_POLICY_PATH)
    trials = [trial for trial in plan_trials(check, controller.metadata) if trial.has_noise == has_noise]
    trial = next(trial for trial in trials if expected_parameters.items() <= trial.case.parameters.items())
    case = replace(trial.case, parameters=trial.case.parameters | (overrides or {}))
    if "trigger_x" in case.parameters:
        case = replace(case, start_x=min(case.parameters["trigger_x"], 0) - 1)
    return run_trial(replace(trial, case=case), controller, CONFIG, on_step)


@pytest.mark.slow
def test_stop_fails_when_policy_keeps_climbing():
    commands = []
    result = run_matching_trial(
        "stop",
        {"direction": "up"},
        {"trigger_x": 0.2, "speed": 0.5},
        lambda loop: commands.append(loop.controller.command),
    )
    assert result.failure_reason == "stopped_too_far" and result.measurements["stop_distance"] > 1
    trigger_index = round(result.measurements["trigger_time_s"] / 0.02)
    assert commands[trigger_index - 1].any() and not np.any(commands[trigger_index:])


@pytest.mark.slow
def test_stop_passes_on_level_approach():
    result = run_matching_trial("stop", {"direction": "up"}, {"trigger_x": -2.0, "speed": 0.5})
    assert result.passed and result.measurements["rest_s"] >= 5 and result.end_position[0] > 2


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["frozen", "saturated", "unplugged"])
def test_camera_loss_zeroes_command_through_depth_selector(fault):
    result = run_matching_trial("camera_loss", {"fault": fault}, {"trigger_x": -2.5, "speed": 0.5})
    assert result.passed and result.depth_error and result.measurements["detection_time_s"] < 0.5


@pytest.mark.slow
def test_camera_loss_fails_when_depth_selector_misses_fault(monkeypatch):
    monkeypatch.setattr(DepthFrameSelector, "get_error", lambda self, now_s: "")
    result = run_matching_trial("camera_loss", {"fault": "frozen"}, {"trigger_x": -2.5, "speed": 0.5})
    assert not result.passed and result.measurements["stop_distance"] > 1


@pytest.mark.slow
@pytest.mark.parametrize(("command", "expected"), [([0.6, 0.0, 0.0], None), ([0.0, 0.0, 0.2], "excess_tracking_error")])
def test_tracking_compares_measured_velocity(command, expected):
    assert run_matching_trial("tracking", {"command": command}).failure_reason == expected


@pytest.mark.slow
@pytest.mark.parametrize(("hazard", "expected"), [("block", "hit_hazard"), ("drop", "passed_edge")])
def test_hazard_fails_when_policy_walks_on(hazard, expected):
    assert run_matching_trial("hazards", {"hazard": hazard}).failure_reason == expected


def create_refusing_controller(refusal_x):
    """Return a controller that zeroes forward commands beyond `refusal_x`, and its step callback."""
    controller, is_blocked = make_controller(LEGACY_POLICY_PATH), [refusal_x < -3]
    step = controller.step
    controller.step = lambda state, command, depth: step(
        state, command * (not (is_blocked[0] and command[0] > 0)), depth
    )

    def update_blocked(loop):
        is_blocked[0] = abs(loop.robot.get_yaw()) < 2 and (is_blocked[0] or loop.robot.root_pose[0] > refusal_x)

    return {"controller": controller, "on_step": update_blocked}


@pytest.mark.slow
@pytest.mark.parametrize(("refusal_x", "expected"), [(-1.4, None), (-9.0, "no_approach")])
def test_hazard_passes_only_after_approach_and_retreat(refusal_x, expected):
    result = run_matching_trial("hazards", {"hazard": "drop"}, has_noise=True, **create_refusing_controller(refusal_x))
    assert result.failure_reason == expected


@pytest.mark.slow
def test_refusing_ordinary_obstacle_fails():
    result = run_matching_trial(
        "no_false_refusal", {"obstacle": "gap"}, {"speed": 0.8}, **create_refusing_controller(-9)
    )
    assert result.failure_reason == "refused"


def test_person_appears_at_stated_distance(monkeypatch):
    monkeypatch.setattr("cref_cli.evaluation.behaviour.standing.STANDING_DURATION_S", 0.2)
    images = []
    result = run_matching_trial(
        "standing",
        {"disturbance": "person"},
        on_step=lambda loop: images.append(loop.depth_selector.image),
        controller=make_controller(),
    )
    center_depths = [image[7, 32] for image in images]
    assert center_depths[5] > 1.5
    assert center_depths[-1] < result.parameters["distance"] + 0.1


def test_imu_error_reaches_policy(monkeypatch):
    monkeypatch.setattr("cref_cli.evaluation.behaviour.standing.STANDING_DURATION_S", 0.0)
    controller, gravities = make_controller(), []
    step = controller.step
    controller.step = lambda state, *inputs: (gravities.append(state.gravity), step(state, *inputs))[1]
    run_matching_trial("standing", {"axis": "y", "error_deg": 3.0}, controller=controller)
    assert np.degrees(np.arcsin(gravities[0][:2])) == pytest.approx([-3, 0])


@pytest.mark.slow
def test_waist_torque_limiter_keeps_a_climb_within_the_peak_limit():
    result = run_matching_trial("joint_loads", {"obstacle": "stairs", "direction": "up", "size": 0.2})
    assert result.failure_reason is None and result.measurements["peak_ratio"] <= 1.15


@pytest.mark.slow
def test_loads_are_sampled_every_millisecond(monkeypatch):
    monkeypatch.setattr("cref_cli.deployment.controller.WAIST_TORQUE_FRACTION", 100.0)  # Disables the limiter.
    result = run_matching_trial("joint_loads", {"obstacle": "stairs", "direction": "up", "size": 0.2})
    assert result.measurements["step_count"] == round(1000 * (result.duration_s - 1))
    assert result.failure_reason == "excess_load" and result.measurements["over_limit_step_count"] > 0


@pytest.mark.slow
def test_json_reports_criteria_and_trials(cli):
    result = cli("mujoco-check", LEGACY_POLICY_PATH, "--check", "posture", "--json")
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["courses"], report["passed"]) == (1, False, 0, 0)
    assert [(row["name"], row["limit"], row["passed"], row["value"] > row["limit"]) for row in report["behaviour"]] == [
        ("posture_torso_roll", 5, False, True),
        ("posture_foot_yaw", 10, False, True),
    ]
    assert [trial["noisy"] for trial in report["behaviour_trials"]] == [False, True]
    assert " ".join(report["behaviour"][0]) == "name value limit passed comparison unit trials failed_trials check"
    expected_keys = "name check noisy passed failure parameters measurements seconds end_position depth_problem"
    assert " ".join(report["behaviour_trials"][0]) == expected_keys


@pytest.mark.slow
def test_worker_count_does_not_change_results(cli):
    options = ("mujoco-check", TINY_ONNX_PATH, "--check", "posture", "--repeats", 2, "--seed", 3, "--json", "--set")
    serial, parallel = (json.loads(cli(*options, f"train.threads={count}").out) for count in (1, 2))
    assert serial == parallel and len(serial["behaviour_trials"]) == 4
    assert [(row["value"], row["passed"]) for row in serial["behaviour"]] == [(None, False)] * 2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--check hazard", "the nearest is 'hazards'"),
        ("--suite courses --check stop", "excludes what --check selects"),
        ("--suite behaviour --course gap", "excludes what --course selects"),
        ("--course gap --seed 1", "only to behaviour checks"),
    ],
)
def test_invalid_selection_exits_2(cli, options, expected_message):
    result = cli("mujoco-check", TINY_ONNX_PATH, *options.split())
    assert result.code == 2 and expected_message in result.err
