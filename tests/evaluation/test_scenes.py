"""`--scene` and `--stairs` in `cref eval`, `cref mujoco-check` and `cref run`."""

import json

import numpy as np
import pytest
from deployment_support import PRETRAINED_ONNX_PATH, TINY_ONNX_PATH, make_controller
from scene_support import EXAMPLE_DIRECTORY, LANDING_HEIGHT, build_stairwell_scan, write_scene

from cref_cli.config.loading import load_profile
from cref_cli.evaluation.closed_loop import SimulationConfig
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.evaluation.scene_plot import plot_scene_failures
from cref_cli.evaluation.sim2sim import build_scene_courses, fit_protocol_to_terrain, start_episode
from cref_cli.terrains.scenes.loading import load_scene

PORCH_PATH = EXAMPLE_DIRECTORY / "porch.toml"
SPEED_OPTIONS = ["--set", "commands.path_speed_range=[0.7, 0.7]"]


@pytest.mark.slow
def test_pretrained_policy_climbs_scan_of_500000_triangles(cli, tmp_path):
    scan = build_stairwell_scan(520_000, hole_count=300)
    assert len(scan.faces) > 500_000
    result = cli("eval", "x2", "--scene", write_scene(tmp_path, scan), "--episodes", 1, "--json", *SPEED_OPTIONS)
    metrics = json.loads(result.out)
    (entry,) = metrics["scenes"]
    assert (result.code, metrics["cells"], entry["simulator"]) == (0, [], "mujoco-full-robot")
    assert (entry["episodes"], entry["success_rate"], entry["failure_positions"]) == (1, 1.0, [])


@pytest.mark.slow
def test_eval_reports_where_robots_fail(cli, checkpoint_file, tmp_path):
    pieces = [{"type": "flat", "length": 1.0}, {"type": "gap", "length": 3.0}]
    keys = {"name": "<b>$pit", "pieces_origin": [10, 5, 2], "pieces_yaw_deg": 90}
    options = ["--episodes", 2, "--report", "report.html", "--json", "--set", "termination.episode_length_s=2.5"]
    result = cli("eval", checkpoint_file, "--scene", write_scene(tmp_path, pieces=pieces, **keys), *options)
    (entry,) = json.loads(result.out)["scenes"]
    assert (entry["level"], entry["success_rate"], sum(entry["failures_at"].values())) == ("<b>$pit", 0.0, 2)
    for failure in entry["failure_positions"]:
        np.testing.assert_allclose(failure["position"], [10, 5 + failure["progress_m"], 2.4], atol=1.0)
        assert failure["position"][1] == pytest.approx(5 + failure["progress_m"], abs=0.01)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$pit: 2 of 2 episodes failed" in html and "Failures on scenes" in html and "<b>" not in html


def test_plot_marks_failures_in_plan_and_profile():
    failure = {"reason": "fell", "progress_m": 2.1, "position": [2.0, 0.2, 0.6]}
    plan_axes, profile_axes, _ = plot_scene_failures(load_scene(PORCH_PATH), [failure]).axes
    assert plan_axes.collections[-1].get_offsets().tolist() == [[2.0, 0.2]]
    assert profile_axes.collections[-1].get_offsets().tolist() == [[2.1, 0.6]]


@pytest.mark.slow
def test_mujoco_check_follows_waypoints_down_and_around_corner(cli, tmp_path):
    waypoints = [[4.5, 0, LANDING_HEIGHT], [0.3, 0, 0], [-0.3, 0.4, 0]]
    scan = build_stairwell_scan(2000, start_x=-3.0)  # The floor ends in a drop, for which the policy would stop.
    path = write_scene(tmp_path, scan, waypoints=waypoints)
    result = cli("mujoco-check", PRETRAINED_ONNX_PATH, "--scene", path, "--json", *SPEED_OPTIONS)
    report = json.loads(result.out)
    assert (result.code, report["courses"], report["passed"], report["behaviour"]) == (0, 1, 1, [])
    np.testing.assert_allclose(report["results"][0]["end_position"], [-0.3, 0.4, 0.6], atol=0.25)


def test_mujoco_check_repeats_staircase(cli):
    result = cli("mujoco-check", TINY_ONNX_PATH, "--stairs", "17x28", "--repeats", 2, "--json")
    first, second = json.loads(result.out)["results"]
    assert (result.code, first["name"], second["name"]) == (1, "stairs-17x28", "stairs-17x28")
    assert first["speed"] != second["speed"]


def test_mesh_episode_has_protocol_dynamics():
    overrides = ["randomization.added_torso_mass_range=[3, 3]", "randomization.friction_range=[0.6, 0.6]"]
    protocol, _ = apply_protocol(load_profile(), [*overrides, "randomization.pd_gain_scale_range=[0.9, 0.9]"])
    courses = [build_scene_courses(load_scene(PORCH_PATH), 1, 0, is_random)[0] for is_random in (False, True)]
    loops = [start_episode(course, make_controller(), SimulationConfig(protocol))[0] for course in courses]
    nominal_model, model = (loop.robot.model for loop in loops)
    assert model.body_subtreemass[0] - nominal_model.body_subtreemass[0] == pytest.approx(3)
    np.testing.assert_allclose(model.actuator_gainprm[:, 0], 0.9 * nominal_model.actuator_gainprm[:, 0])
    loops[1].robot.step_simulation(0.05)
    assert set(loops[1].robot.data.contact.friction[:, 0]) == {0.6}


def test_protocol_is_fitted_to_long_narrow_scene(tmp_path):
    scene = load_scene(write_scene(tmp_path, width=1.0, pieces=[{"type": "flat", "length": 25}]))
    protocol = fit_protocol_to_terrain(apply_protocol(load_profile())[0], scene)
    assert (protocol.termination.episode_length_s, protocol.randomization.reset_position_offset) == (100, 0.2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["eval", "x2", "--scene", "missing.toml"], "there is no scene file missing.toml"),
        (["eval", "x2", "--scene", "scan.obj"], "is a mesh; --scene takes a TOML file"),
        (["eval", "x2", "--scene", PORCH_PATH, "--blind"], "--blind cannot be used with the mesh"),
        (["eval", "x2", "--scene", PORCH_PATH, "--gates"], "--gates measures nothing"),
        (["eval", "x2", "--scene", PORCH_PATH, "--set", "randomization.max_push_velocity=1"], "no effect"),
        (["mujoco-check", "--scene", PORCH_PATH, "--engine", "physx"], "cannot simulate the mesh"),
        (["mujoco-check", "--stairs", "17x28", "--suite", "behaviour"], "excludes what --scene or --stairs selects"),
        (["mujoco-check", "--stairs", "170x280"], "must be a riser of 2-50 cm"),
        (["run", "--robot", "sim", "--course", "gap-40", "--stairs", "17x28"], "replace --course"),
        (["run", "--robot", "sim", "--scene", PORCH_PATH, "--stairs", "17x28"], "give only one"),
    ],
)
def test_invalid_options_name_cause(cli, arguments, expected_message):
    result = cli(*arguments)
    assert result.code == 2 and expected_message in result.err
