"""`cref identify` on simulated logs with planted parameters."""

import json
from dataclasses import replace

import numpy as np
import pytest
from deployment_support import DEPLOYMENT_DATA_DIRECTORY, make_controller
from identification_support import LEG_JOINT_NAMES, PlantedParameters, write_excitation_log

from cref_cli.config.loading import diff_profiles, load_profile
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.recording.series import read_series
from cref_cli.identification.estimates import identify_parameters
from cref_cli.robots.model import load_robot_model
from cref_cli.robots.recipe import scale_profile

pytestmark = pytest.mark.slow
PLANTED, ROBOT = PlantedParameters(), make_controller().robot


@pytest.fixture(scope="module")
def noisy_log(tmp_path_factory):
    return write_excitation_log(tmp_path_factory.mktemp("log") / "excite.mcap", PLANTED)


def identify_simulated_log(directory, planted=PLANTED, **options):
    path = write_excitation_log(directory / "excite.mcap", planted, duration_s=11, **options)
    return identify_parameters(read_series(McapLogReader(path)), ROBOT, 0)


def find_missed_estimates(estimates, planted=PLANTED):
    """Return the estimates whose interval excludes the planted value."""
    return [
        estimate
        for estimate, value in zip(estimates, planted.get_values(), strict=True)
        if estimate.interval and not estimate.interval[0] <= value <= estimate.interval[1]
    ]


@pytest.mark.parametrize(("suspension", "action_delay_s"), [("weld", 0.027), ("rope", 0.004)])
def test_noiseless_log_determines_every_planted_value(tmp_path, suspension, action_delay_s):
    planted = PlantedParameters(action_delay_s)
    estimates = identify_simulated_log(tmp_path, planted, suspension=suspension, noise_scale=0).estimates
    assert not find_missed_estimates(estimates, planted)
    assert all(estimate.value is not None for estimate in estimates)
    assert estimates[0].value == pytest.approx(action_delay_s, abs=2e-4)
    assert [estimate.value for estimate in estimates[2:14]] == pytest.approx(planted.joint_friction, rel=0.03)


def test_noisy_log_gives_a_centered_profile_that_extends_the_users(cli, noisy_log, tmp_path):
    (tmp_path / "mine.toml").write_text("[ppo]\ngamma = 0.9\n")
    (tmp_path / "out").mkdir()
    result = cli("identify", noisy_log, "--profile", "mine.toml", "--out", "out/robot.toml", "--json")
    report, profile = json.loads(result.out), load_profile(tmp_path / "out/robot.toml")
    assert result.code == 0 and report["mass_error"] == 0
    assert np.mean(profile.randomization.action_delay_range_s) == pytest.approx(PLANTED.action_delay_s, abs=0.001)
    assert np.mean(profile.randomization.pd_gain_scale_range) == pytest.approx(PLANTED.motor_strength, abs=0.025)
    changed_keys = diff_profiles(load_profile(tmp_path / "mine.toml"), profile)
    assert len(report["randomization"]) == 5
    assert set(changed_keys) == {"description", *(f"randomization.{key}" for key in report["randomization"])}
    # The leg's inertia about the hip is over ten times the rotor's, so the noise hides the rotor's.
    armatures = {each["joint"]: each for each in report["estimates"] if each["parameter"] == "armature"}
    assert (
        armatures["left_hip_roll_joint"]["value"] is None and "too wide" in armatures["left_hip_roll_joint"]["reason"]
    )
    assert armatures["left_ankle_pitch_joint"]["value"] == pytest.approx(0.02, abs=0.004)


def test_ranges_are_not_scaled_twice(cli, noisy_log, tmp_path):
    (tmp_path / "robot.toml").write_text(ROBOT.source.replace("armature = 0.03", "armature = 0.06"))
    (tmp_path / "mine.toml").write_text('[robot]\nmodel = "robot.toml"\nscale_recipe = true\n')
    ranges = json.loads(cli("identify", noisy_log, "--profile", "mine.toml", "--json").out)["randomization"]
    profile = scale_profile(load_profile("excite.toml"), load_robot_model("robot.toml"))
    assert profile.randomization.armature_range == pytest.approx(ranges["armature_range"])
    assert load_profile("excite.toml").randomization.armature_range[1] == pytest.approx(ranges["armature_range"][1] / 2)


def test_existing_file_is_kept(cli, noisy_log, tmp_path):
    assert "undetermined" in cli("identify", noisy_log).out
    content = (tmp_path / "excite.toml").read_text()
    result = cli("identify", noisy_log, "--profile", "x2-paper")
    assert result.code == 2 and "is kept" in result.err and (tmp_path / "excite.toml").read_text() == content


def test_mass_error_widens_the_intervals_over_the_planted_values(tmp_path):
    path = write_excitation_log(tmp_path / "f.mcap", PLANTED, duration_s=11, noise_scale=0, link_mass_scale=1.025)
    series = read_series(McapLogReader(path))
    assert "motor_strength" in [
        each.parameter for each in find_missed_estimates(identify_parameters(series, ROBOT, 0).estimates)
    ]
    assert not find_missed_estimates(identify_parameters(series, ROBOT, 0.05).estimates)


def test_joint_that_never_moves_is_undetermined(tmp_path):
    planted = PlantedParameters()
    planted.joint_friction[5], planted.armature[5] = 20.0, 5.0  # MuJoCo's friction lets a light joint creep.
    estimates = identify_simulated_log(tmp_path, planted, noise_scale=0).estimates
    undetermined = [estimate for estimate in estimates if estimate.value is None]
    assert [estimate.joint for estimate in undetermined] == [LEG_JOINT_NAMES[5]] * 2
    assert "the joint moved for 0.0 s" in undetermined[0].reason and not find_missed_estimates(estimates, planted)


def test_feet_on_the_floor_determine_nothing(tmp_path):
    result = identify_simulated_log(tmp_path, suspension="floor", noise_scale=0)
    assert "does not fit" in result.error and not any(estimate.interval for estimate in result.estimates)


def test_invalid_readings_and_pauses_are_skipped(noisy_log):
    series = read_series(McapLogReader(noisy_log))
    series.joint_pos[300, 3], series.mode[600:700], series.gyro[600:700] = np.nan, "ramp", 9.0
    result = identify_parameters(series, ROBOT, 0)
    assert 27.5 < result.excitation_s < 28 and result.estimates[1].value == pytest.approx(0.88, abs=0.03)
    frozen_series = replace(series, joint_pos=np.zeros_like(series.joint_pos))
    assert "no leg joint moved" in identify_parameters(frozen_series, ROBOT, 0).error


def test_log_without_excitation_writes_no_profile(cli, tmp_path):
    result = cli("identify", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap")
    assert result.code == 1 and "cref run --excite" in result.out and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        ("--mass-error", "nan"),
        ("--out", "missing/a.toml"),
        ("--out", "x2"),
        ("--profile", "x2-n"),
        ("--set", "ppo.gamma=0.9"),
    ],
)
def test_invalid_option_is_an_input_error(cli, options):
    result = cli("identify", DEPLOYMENT_DATA_DIRECTORY / "flight-v1.mcap", *options)
    assert result.code == 2 and options[0] in result.err
