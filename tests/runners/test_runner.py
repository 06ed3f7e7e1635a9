"""The runner's schedules, its moving average, and continuing from a checkpoint with other settings."""

from pathlib import Path

import pytest
import torch
from support import ROOT, make_runner, make_test_profile

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.config.loading import apply_overrides, load_profile
from cref_cli.config.schedules import SchedulePosition, interpolate_schedule
from cref_cli.errors import InputError
from cref_cli.export.graph import ExportablePolicy

ITERATION_STEPS = 6 * 12


def test_default_profile_is_short_without_step_schedules():
    text = (ROOT / "profiles" / "x2.toml").read_text(encoding="utf-8")
    assert len(text.splitlines()) < 200 and "[[" not in text
    assert sum(term.weight != 0 for term in load_profile().rewards.values()) <= 35


def test_ramped_value_follows_ramp_then_anneal():
    schedule = make_test_profile("ppo.entropy_coef={ start = 1, end = 3, annealed = 0 }").ppo.entropy_coef
    positions = [SchedulePosition(1e9, ramp, anneal) for ramp, anneal in [(0, 0), (0.5, 0), (1, 0), (1, 0.5), (0.5, 1)]]
    assert [interpolate_schedule(schedule, position) for position in positions] == [1, 2, 3, 1.5, 0]


@pytest.mark.parametrize("value", ["{ start = 1 }", "{ start = 1, end = 2, final = 3 }", "{ start = -1, end = 1 }"])
def test_invalid_ramp_error_names_key(value):
    with pytest.raises(InputError, match=r"ppo\.clip_param"):
        make_test_profile(f"ppo.clip_param={value}")


def test_ramp_rises_monotonically_within_level_and_rate_limits():
    runner, ramps = make_runner("train.ramp_steps=360", "train.ramp_level=1", "terrain.demotion_probability=0"), []
    for level in (0, 1, 1, 1, 0, 2):
        runner._advance_ramp({f"level/{name}": level for name in runner.curriculum.terrain_types}, 72)
        ramps.append(runner.progress.ramp)
    assert ramps == pytest.approx([0, 0.2, 0.25, 0.25, 0.25, 0.45])


def test_scheduled_reward_weight_scales_its_term():
    env = make_runner("rewards.lin_vel_command_ratio={ start = 0, end = 0, annealed = 2 }").env
    env.update_schedules(SchedulePosition(anneal=0.5))
    assert env.step(torch.zeros(6, 12)).reward_terms[env.reward_names.index("lin_vel_command_ratio")].max() == 1


@pytest.mark.slow
def test_rollout_length_follows_its_schedule():
    runner = make_runner("ppo.num_steps_per_env=[[0.00005, 5], [0.00006, 10]]")
    assert [runner.run_iteration()["env_steps"] for _ in range(4)] == [30, 60, 120, 180]


@pytest.mark.slow
def test_num_envs_above_reference_scales_schedules_and_automatic_step_limit():
    unscaled, scaled = (make_runner("train.steps=auto", f"train.schedule_reference_num_envs={n}") for n in (6, 2))
    end_step = unscaled.profile.train.anneal_steps[1]
    assert (unscaled.get_max_env_steps(), scaled.get_max_env_steps()) == (end_step, 3 * end_step)
    metrics = scaled.run_iteration()
    assert (metrics["env_steps"], metrics["schedule_steps"]) == (ITERATION_STEPS, ITERATION_STEPS / 3)
    assert scaled.get_max_env_steps() == 3 * end_step
    unscaled.load_checkpoint(scaled.create_checkpoint())
    assert unscaled.get_max_env_steps() == end_step + ITERATION_STEPS * 2 / 3


def test_ema_moves_towards_actor_by_inverse_of_window():
    runner = make_runner("ppo.ema_window_iterations=4")
    runner.progress.iteration = 1000
    ema_weight, weight = runner.ema_actor.head[0].weight, runner.actor_critic.actor.head[0].weight
    initial_weight = ema_weight.clone()
    runner.run_iteration()
    torch.testing.assert_close(4 * (ema_weight - initial_weight), weight - initial_weight)


@pytest.mark.parametrize("override", ["camera.pitch_deg=60", "commands.lin_vel_x_range=[-2, 3]", "robot.model=r.toml"])
def test_export_after_untrained_setting_change_raises(checkpoint_file, override, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = load_checkpoint(checkpoint_file)
    Path("r.toml").write_text(checkpoint.robot.source.replace("armature = 0.03", "armature = 0.05"))
    runner = make_runner(override)
    runner.load_checkpoint(checkpoint)
    with pytest.raises(InputError, match="0 steps since its robot, camera or command ranges changed"):
        ExportablePolicy.from_checkpoint(runner.create_checkpoint())
    runner.progress.env_steps += 1_000_000
    policy = ExportablePolicy.from_checkpoint(runner.create_checkpoint())
    assert policy.profile == apply_overrides(checkpoint.profile, [override])


@pytest.mark.parametrize(
    ("override", "expected_step_count"),
    [
        ("randomization.max_push_velocity=0.1", 12),
        ("rewards.feet_air_time.target_s=0.3", 12),
        ("randomization.friction_range=[1, 1]", 0),
    ],
)
def test_load_checkpoint_restarts_episodes_only_if_simulation_changed(checkpoint_file, override, expected_step_count):
    runner = make_runner(override)
    runner.load_checkpoint(load_checkpoint(checkpoint_file))
    assert runner.env.step_count == expected_step_count


def test_load_checkpoint_without_curriculum_raises(checkpoint_file):
    checkpoint = load_checkpoint(checkpoint_file)
    del checkpoint.tensors["curriculum.level"]
    with pytest.raises(InputError, match=r"corrupt: it has no curriculum\.level"):
        make_runner().load_checkpoint(checkpoint)


def test_runner_with_too_many_terrains_raises():
    with pytest.raises(InputError, match=r"terrain\.num_levels \(100\) times terrain\.num_variants \(1024\)"):
        make_runner("terrain.num_levels=100", "terrain.num_variants=1024")
