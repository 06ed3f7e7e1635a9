import pytest
from robot_support import import_biped

from cref_cli.config.loading import load_profile
from cref_cli.robots.model import load_robot_model
from cref_cli.robots.recipe import scale_profile

SCALED_PROFILE = load_profile("x2", ["robot.scale_recipe=true", "rewards.feet_distance=0"])


def test_scale_profile_for_x2_changes_no_value():
    assert scale_profile(SCALED_PROFILE, load_robot_model()) == load_profile("x2", ["rewards.feet_distance=0"])


def test_scale_profile_without_key_returns_profile():
    profile = load_profile("x2")
    assert scale_profile(profile, load_robot_model("g1")) is profile


def test_scale_profile_for_small_robot_reduces_heights_and_obstacles(tmp_path):
    robot = import_biped(tmp_path).robot
    profile, hip_ratio = scale_profile(SCALED_PROFILE, robot), robot.compute_hip_height() / 0.6404
    assert profile.terrain.riser_height_range == pytest.approx((0.02 * hip_ratio, 0.2 * hip_ratio), rel=1e-3)
    assert profile.rewards["base_height_l2"].target_height == pytest.approx(
        0.97 * robot.compute_standing_height(), 0.01
    )
    assert profile.rewards["feet_proximity"].min_distance == pytest.approx(0.16 * 0.06 / 0.137, rel=0.01)
    assert profile.foothold.window_length == pytest.approx(0.24 * 0.12 / 0.204, rel=1e-3)
    assert profile.randomization.armature_range[1] == pytest.approx(1.2 * 0.004)


def test_scale_profile_for_taller_robot_keeps_obstacles():
    assert scale_profile(SCALED_PROFILE, load_robot_model("g1")).terrain == SCALED_PROFILE.terrain


@pytest.mark.parametrize("schedule", ["{{ start = {0}, end = {1} }}", "[[0, {0}], [20, {1}]]"])
def test_scale_profile_scales_values_of_schedule(schedule):
    key, robot = "rewards.base_height_l2.target_height", load_robot_model("g1")
    ratio = robot.compute_standing_height() / load_robot_model().compute_standing_height()
    profile, expected = (
        load_profile("g1", [f"{key}={schedule.format(f'{0.5 * scale:.6g}', f'{0.6 * scale:.6g}')}"])
        for scale in (1, ratio)
    )
    assert scale_profile(profile, robot).rewards["base_height_l2"] == expected.rewards["base_height_l2"]
