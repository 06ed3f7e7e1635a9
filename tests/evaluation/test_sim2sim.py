"""The courses of `cref mujoco-check`."""

import json
import re

import pytest
from deployment_support import (
    DEPLOY_CONFIG,
    PRETRAINED_ONNX_PATH,
    TINY_ONNX_PATH,
    make_controller,
)
from sim2sim.helpers import MJCF_PATHS

from cref_cli.config.loading import flatten_profile, load_profile
from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.evaluation.closed_loop import SimulationConfig
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.evaluation.sim2sim import (
    USED_PROFILE_KEY_PREFIXES,
    run_sim2sim_episode,
)
from cref_cli.evaluation.sim2sim_terrains import build_course_terrain


def test_episode_is_independent_of_previous_episode():
    config = SimulationConfig(apply_protocol(load_profile(), ["termination.episode_length_s=0.5"])[0])
    controller = make_controller(PRETRAINED_ONNX_PATH)
    run_sim2sim_episode("gap-40", controller, config)
    result = run_sim2sim_episode("platform-25", controller, config)
    assert result == run_sim2sim_episode("platform-25", make_controller(PRETRAINED_ONNX_PATH), config)
    assert result.failure_reason == "stopped_short"


def test_joint_speed_fault_fails_course():
    protocol = apply_protocol(load_profile(), None)[0]
    protocol = protocol.model_copy(update={"deploy": DEPLOY_CONFIG.model_copy(update={"max_joint_speed": 1.0})})
    result = run_sim2sim_episode("gap-40", make_controller(PRETRAINED_ONNX_PATH), SimulationConfig(protocol))
    assert result.failure_reason.startswith("damped: ")


@pytest.mark.slow
def test_pretrained_policy_passes_easy_stairs(cli):
    result = cli("mujoco-check", PRETRAINED_ONNX_PATH, "--course", "stairs-12x35", "--json")
    report = json.loads(result.out)
    assert (result.code, report["courses"], report["passed"], report["overridden"]) == (0, 1, 1, [])
    assert list(report["peak_torque"]) == JOINT_NAMES and report["peak_torque"]["left_knee_joint"] > 30
    assert report["results"][0]["distance"] >= build_course_terrain("stairs-12x35").goal_x


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_untrained_policy_fails_courses(cli, mjcf_path):
    result = cli("mujoco-check", TINY_ONNX_PATH, "--course", "mixed", *(["--model", mjcf_path] if mjcf_path else []))
    assert result.code == 1 and "Passed 0 of 2" in result.out and len(re.findall("FAIL (fell|body)", result.out)) == 2


def test_json_result_has_documented_keys(cli):
    report = json.loads(
        cli("mujoco-check", TINY_ONNX_PATH, "--course", "gap-40", "--json", "--set", "noise.gyro=0.1").out
    )
    (result,) = report["results"]
    assert list(result) == [
        "name",
        "passed",
        "failure",
        "where",
        "speed",
        "seconds",
        "distance",
        "length",
        "peak_torque",
        "end_position",
    ]
    assert (result["name"], result["passed"], result["where"]) == ("gap-40", False, "gap")
    assert report["overridden"] == ["noise.gyro"]


@pytest.mark.parametrize("override", ["randomization.friction_range=[0.1, 0.2]", "robot.model=x2-ultra"])
def test_override_of_dynamics_is_refused(cli, override):
    result = cli("mujoco-check", TINY_ONNX_PATH, "--course", "gap-40", "--set", override)
    assert result.code == 2 and f"{override.partition('=')[0]} has no effect" in result.err


def test_each_used_key_prefix_matches_a_profile_key():
    keys = flatten_profile(load_profile())
    assert [prefix for prefix in USED_PROFILE_KEY_PREFIXES if not any(key.startswith(prefix) for key in keys)] == []
