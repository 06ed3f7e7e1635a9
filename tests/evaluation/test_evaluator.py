"""`evaluate_policy` and `cref eval`."""

import json

import pytest
from support import DATA_DIRECTORY, ROBOT

from cref_cli.errors import InputError
from cref_cli.evaluation import gait
from cref_cli.evaluation.evaluator import evaluate_policy, resolve_robot_model
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES
from cref_cli.export.loading import load_policy

SHORT_EPISODE = "termination.episode_length_s=0.2"
SCENARIO_KEYS = "terrain level size_m episodes success_rate interval paper failures failures_at"
EXPECTED_KEYS = {
    "": "policy env_steps protocol_overrides cells overall paper_overall scenes seed simulator overflows tracking "
    "limits gates footholds gait compared",
    "cells/0": SCENARIO_KEYS,
    "cells/0/failures_at": "ascent descent",
    "scenes/0": SCENARIO_KEYS,
    "tracking": "velocity_rms mean_speed_error estimator_rms",
    "limits/left_knee_joint": "torque speed position",
    "limits/left_knee_joint/torque": "peak time_above_95",
    "gates": "flat stepped support flight stable risky",
    "gates/flat": "steps episodes mean interval",
    "footholds": "ascent descent",
    "footholds/ascent": "touchdowns median median_absolute_deviation riser_collisions histogram_cm",
    "gait": "flat limits stop_on_stairs max_stop_distance twenty_traversals",
    "gait/flat": "stand slow walk fast backward side-step turn curve",
    "gait/flat/stand": "command success_rate velocity speed_error stance_asymmetry flight_share steps_per_s "
    "target_jitter largest_drift",
    "gait/stop_on_stairs": "ascent descent",
    "gait/max_stop_distance": "ascent descent",
}
"""The keys that 0.8.0 prints, by their object's path."""


@pytest.mark.slow
def test_eval_json_keeps_every_key(cli, monkeypatch):
    short_tests = {"EPISODE_COUNT": 1, "FLAT_DURATION_S": 0.5, "_SETTLING_TIME_S": 0.1, "TRAVERSAL_COUNT": 1}
    for name, value in (short_tests | {"_STOP_TEST_TIMEOUT_S": 0.2, "_TRAVERSAL_TIMEOUT_S": 0.2}).items():
        monkeypatch.setattr(gait, name, value)
    options = ["--terrain", "none", "--stairs", "17x28", "--gates", "--footholds", "--gait", "--episodes", 1]
    metrics = json.loads(cli("eval", "x2", "x2", *options, "--set", SHORT_EPISODE, "--json").out)
    for path, expected_keys in EXPECTED_KEYS.items():
        node = metrics
        for key in filter(None, path.split("/")):
            node = node[int(key) if key.isdigit() else key]
        assert list(node) == expected_keys.split(), path
    assert metrics.pop("compared") == [metrics]


@pytest.mark.slow
def test_eval_of_falling_policy_is_seeded_and_attributes_every_failure(cli, checkpoint_file):
    metrics, same_seed_metrics, other_seed_metrics = (
        json.loads(cli("eval", checkpoint_file, "--episodes", 3, "--seed", seed, "--json").out) for seed in (1, 1, 2)
    )
    assert metrics == same_seed_metrics and metrics["limits"] != other_seed_metrics["limits"]
    expected_scenarios = [(terrain_type, level) for terrain_type in OBSTACLE_SIZES for level in LEVELS]
    assert [(cell["terrain"], cell["level"]) for cell in metrics["cells"]] == expected_scenarios
    assert (metrics["overall"], metrics["protocol_overrides"]) == (0, [])
    for cell in metrics["cells"]:
        assert sum(cell["failures"].values()) == sum(cell["failures_at"].values()) == cell["episodes"] == 3


def test_eval_counts_timeout_as_failure(cli):
    options = ["--terrain", "gap", "--level", "easy", "--episodes", 2, "--set", SHORT_EPISODE, "--json"]
    metrics = json.loads(cli("eval", "x2", *options).out)
    assert metrics["cells"][0]["failures"] == {"stopped_short": 2}
    assert metrics["protocol_overrides"] == ["termination.episode_length_s"]


@pytest.mark.slow
def test_evaluate_policy_matches_command(cli, checkpoint_file):
    options = ["--terrain", "gap", "--level", "easy", "--episodes", 2, "--seed", 3, "--set", SHORT_EPISODE, "--json"]
    expected_metrics = json.loads(cli("eval", checkpoint_file, *options).out)
    arguments = {"terrain": "gap", "level": "easy", "episode_count": 2, "seed": 3}
    progress = []
    result = evaluate_policy(
        checkpoint_file, **arguments, overrides=[SHORT_EPISODE], on_progress=lambda *counts: progress.append(counts)
    )
    assert (result.metrics, result.success_rate) == (expected_metrics, 0)
    assert (progress[0], progress[-1]) == ((0, 2), (2, 2))
    result = evaluate_policy(load_policy(checkpoint_file), **arguments, overrides={"termination.episode_length_s": 0.2})
    assert result.metrics == expected_metrics | {"policy": "policy"}


@pytest.mark.slow
def test_evaluate_policy_with_other_robot_uses_and_marks_it(checkpoint_file, tmp_path):
    robot_path = tmp_path / "robot.toml"
    robot_path.write_text(ROBOT.source.replace("waist_yaw_joint", "spine_joint"))
    overrides = {"robot.model": str(robot_path), "termination.episode_length_s": 0.1}
    result = evaluate_policy(checkpoint_file, terrain="gap", level="easy", episode_count=1, overrides=overrides)
    assert "robot.model" in result.metrics["protocol_overrides"] and "spine_joint" in result.metrics["limits"]
    robot_path.write_text(ROBOT.source.replace("knee_joint", "shank_joint"))
    with pytest.raises(InputError, match=r"has the leg joints .*left_shank_joint"):
        evaluate_policy(checkpoint_file, overrides=overrides)


def test_resolve_robot_model_without_override_returns_stored_robot():
    policy = load_policy(DATA_DIRECTORY / "checkpoint-v2.safetensors")
    assert resolve_robot_model(policy, policy.profile) is policy.robot


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("terrain", "ramp"),
        ("level", "extreme"),
        ("episode_count", 0),
        ("episode_count", 2.5),
        ("seed", -1),
        ("staircases", [(17, 28)]),
        ("staircases", (0.17, 0.28)),
    ],
)
def test_evaluate_policy_names_invalid_argument(name, value):
    with pytest.raises(InputError, match=f"^{name} "):
        evaluate_policy("x2", **{name: value})


@pytest.mark.parametrize(
    "options", [["--stairs", "0.17x0.28"], ["--episodes", 10**6], ["--terrain", "none"], ["--report", "p.safetensors"]]
)
def test_eval_names_invalid_option(cli, options):
    result = cli("eval", "x2", *options)
    assert (result.code, options[0] in result.err) == (2, True)
