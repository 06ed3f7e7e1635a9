"""`cref train` and `train_policy`: run directories, resuming, the stored robot, and plugins."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from filelock import FileLock
from support import DATA_DIRECTORY, ROBOT, TEST_OVERRIDES, build_set_options, make_runner, make_test_profile
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cref_cli.checkpoints.checkpoint import load_checkpoint, save_checkpoint
from cref_cli.config import registry
from cref_cli.config.loading import load_profile
from cref_cli.errors import InputError
from cref_cli.runners.training import train_policy
from cref_cli.runs import CHECKPOINT_FILENAME, LOCK_FILENAME, METRICS_FILENAME, PROFILE_FILENAME

OPTIONS = build_set_options(TEST_OVERRIDES)
ITERATION_STEPS = 6 * 12
PLUGIN_SOURCE = """
from pathlib import Path

from torch import nn

from cref_cli import DepthEncoder, register_encoder, register_reward

with Path(__file__).with_name("imports.txt").open("a") as file:
    file.write("imported\\n")


@register_reward("constant")
def compute_constant_reward(state):
    return state.episode.time_s * 0 + 1


@register_encoder("conv")
class ConvEncoder(DepthEncoder):
    def __init__(self, image_shape, token_dim):
        super().__init__(image_shape, token_dim)
        self.conv = nn.Conv2d(1, 8, 16, stride=16)
        self.projection = nn.Linear(8, token_dim)

    def forward(self, image):
        return self.projection(self.conv(image[:, None]).flatten(2).transpose(1, 2))
"""


def read_records(run_directory):
    return [json.loads(line) for line in (run_directory / METRICS_FILENAME).read_text().splitlines()]


@pytest.fixture
def unload_plugins():
    """A function that restores the registries, as in a new process. It also runs after the test."""
    tables = registry.load_reward_terms(), registry.load_depth_encoders()
    initial_tables, plugin_count = [dict(table) for table in tables], len(registry.get_imported_plugins())

    def restore_registries():
        for table, initial_table in zip(tables, initial_tables, strict=True):
            table.clear()
            table.update(initial_table)
        del registry._imported_plugin_paths[plugin_count:]

    yield restore_registries
    restore_registries()


@pytest.mark.slow
@pytest.mark.parametrize(("num_steps", "process_count"), [(10, 1), (12, 2)])
def test_resumed_run_equals_uninterrupted_run(cli, tmp_path, num_steps, process_count):
    """Short episodes and schedules make the levels, the resets and the reward weights all change during the run."""
    overrides = [
        "termination.episode_length_s=0.3",
        "rewards.feet_slip=[[0, -1], [0.001, -5]]",
        f"ppo.num_steps_per_env={num_steps}",
        f"train.processes={process_count}",
    ]
    options, iteration_steps = OPTIONS + build_set_options(overrides), 6 * num_steps
    assert cli("train", *options, "--out", "uninterrupted", "--steps", 5 * iteration_steps).code == 0
    assert cli("train", *options, "--out", "resumed", "--steps", 2 * iteration_steps).code == 0
    torch.manual_seed(123)
    assert cli("train", "--resume", "--out", "resumed", "--steps", 5 * iteration_steps).code == 0
    expected, resumed = (
        load_checkpoint(tmp_path / name / CHECKPOINT_FILENAME) for name in ("uninterrupted", "resumed")
    )
    assert expected.tensors["curriculum.level"].any()
    assert expected.learning_rate == resumed.learning_rate != expected.profile.ppo.learning_rate
    torch.testing.assert_close(resumed.tensors, expected.tensors, atol=0, rtol=0)
    assert [record["iteration"] for record in read_records(tmp_path / "resumed")] == [1, 2, 3, 4, 5]
    assert 0.3 <= read_records(tmp_path / "resumed")[-1]["episode_length_s"] <= 0.37  # The next frame ends an episode.


def test_run_directory_holds_profile_and_every_reward_term(cli, tmp_path):
    result = cli("train", "--profile", "x2", *OPTIONS, "--seed", 7, "--steps", ITERATION_STEPS, "--json")
    run_directory = tmp_path / json.loads(result.out)["run"]
    assert run_directory.parent == tmp_path / "runs" and run_directory.name.startswith("x2-seed7-")
    profile = load_profile(run_directory / PROFILE_FILENAME)
    assert profile == load_profile("x2", [*TEST_OVERRIDES, "train.seed=7"])
    expected_keys = {f"reward/{name}" for name, term in profile.rewards.items() if term.weight}
    expected_keys |= {"iteration", "env_steps", "seconds", "steps_per_s", "level/stairs", "success/gap"}
    assert expected_keys <= set(read_records(run_directory)[0])
    assert expected_keys <= set(EventAccumulator(str(run_directory)).Reload().Tags()["scalars"])


@pytest.mark.slow
def test_schedules_rewind_only_for_finished_policy_in_new_directory(cli, tmp_path):
    runner = make_runner("train.steps=auto", f"train.fine_tune_steps={2 * ITERATION_STEPS}")
    end_step = runner.get_max_env_steps()
    for name, env_steps in (("unfinished", end_step - ITERATION_STEPS), ("finished", end_step)):
        runner.progress.env_steps = runner.progress.schedule_steps = env_steps
        (tmp_path / name).mkdir()
        save_checkpoint(runner.create_checkpoint(), tmp_path / name / CHECKPOINT_FILENAME)
    for name, expected_env_steps in (("unfinished", end_step), ("finished", end_step + 2 * ITERATION_STEPS)):
        record = json.loads(cli("train", "--from", name, "--json").out)
        assert (record["env_steps"], record["schedule_steps"]) == (expected_env_steps, end_step)
    assert "larger --steps" in cli("train", "--resume", "--out", "finished").err


@pytest.mark.slow
def test_resume_with_new_learning_rate_keeps_step_limit(cli):
    assert cli("train", *OPTIONS, "--out", "run", "--steps", ITERATION_STEPS, "--minutes", 0).code == 0
    record = json.loads(cli("train", "--resume", "--out", "run", "--set", "ppo.learning_rate=1e-4", "--json").out)
    assert (record["env_steps"], record["learning_rate"] < 2e-4) == (ITERATION_STEPS, True)


@pytest.mark.slow
def test_paper_profile_trains_with_21_reward_terms(cli):
    result = cli("train", "--profile", "x2-paper", *OPTIONS, "--steps", 1, "--json")
    assert sum(name.startswith("reward/") for name in json.loads(result.out)) == 21


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--resume"], "no run to resume"),
        (["--resume", "--from", "x2"], "give one of them"),
        (["--resume", "--out", "x2"], "no run directory x2"),
        (["--set", "camera.latency_s=0.15"], "randomization.depth_latency_range_s"),
        (["--set", "train.num_envs=65536", "--set", "ppo.num_steps_per_env=1000"], "GB"),
        (["--set", "train.num_envs=65536", "--set", "ppo.num_steps_per_env=[[1, 1], [2, 1000]]"], "1000-step rollouts"),
    ],
)
def test_train_with_invalid_request_creates_no_run(cli, tmp_path, arguments, expected_message):
    result = cli("train", *OPTIONS, "--steps", 1, *arguments)
    assert (result.code, expected_message in result.err) == (2, True), result.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_train_never_overwrites_existing_files(cli, tmp_path):
    for _ in range(2):
        assert cli("train", *OPTIONS, "--steps", 1).code == 0
    run_directory, _ = (tmp_path / "runs").iterdir()
    checkpoint_bytes = (run_directory / CHECKPOINT_FILENAME).read_bytes()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / PROFILE_FILENAME).write_text("mine")
    for arguments, expected_message in (
        (["--out", run_directory, *OPTIONS], "--resume"),
        (["--out", "notes", *OPTIONS], "not an empty directory"),
        (["--out", run_directory, "--resume", "--set", "policy.rnn_hidden_dim=8"], "does not fit"),
        (["--out", run_directory, "--resume", "--set", "actions.clip=2"], "does not fit"),
        (["--out", run_directory, "--resume", "--steps", 1], "larger --steps"),
        (["--out", "notes", "--resume"], "not a run directory"),
    ):
        result = cli("train", *arguments)
        assert (result.code, expected_message in result.err) == (2, True), result.err
    with FileLock(run_directory / LOCK_FILENAME):
        assert "another cref train" in cli("train", "--out", run_directory, "--resume").err
    assert (run_directory / CHECKPOINT_FILENAME).read_bytes() == checkpoint_bytes
    assert (tmp_path / "notes" / PROFILE_FILENAME).read_text() == "mine"


@pytest.mark.slow
def test_train_from_checkpoint_with_other_num_envs_and_camera_keeps_levels(cli, tmp_path):
    runner = make_runner()
    runner.run_iteration()
    curriculum = runner.curriculum
    curriculum.levels[curriculum.type_ids == curriculum.terrain_types.index("stairs")] = 2
    save_checkpoint(runner.create_checkpoint(), tmp_path / "start.safetensors")
    options = build_set_options(["train.num_envs=20", "camera.pitch_deg=50"])
    result = cli("train", "--from", "start.safetensors", *options, "--steps", ITERATION_STEPS + 1, "--json")
    record = json.loads(result.out)
    assert (record["iteration"], record["level/stairs"], record["level/gap"]) == (2, 2, 0)
    assert "train.num_envs, camera.pitch_deg" in result.err


@pytest.mark.slow
def test_checkpoint_without_status_inputs_trains_with_them(cli, tmp_path):
    source = DATA_DIRECTORY / "checkpoint-v2.safetensors"
    result = cli("train", "--from", source, "--set", "policy.use_status_inputs=true", "--steps", 73, "--out", "run")
    assert result.code == 0, result.err
    weight = load_checkpoint(tmp_path / "run" / CHECKPOINT_FILENAME).tensors["agent.critic.0.weight"]
    assert weight[:, :10].any()


@pytest.mark.slow
def test_resume_of_format_2_run_renames_its_metrics(cli, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(DATA_DIRECTORY / "checkpoint-v2.safetensors", tmp_path / "run" / CHECKPOINT_FILENAME)
    (tmp_path / "run" / METRICS_FILENAME).write_text('{"iteration": 1, "overreach": 1, "reward/linear_tracking": 2}\n')
    assert cli("train", "--resume", "--out", "run", "--steps", 73).code == 0
    old_record, new_record = read_records(tmp_path / "run")
    assert old_record == {"iteration": 1, "action_bound_loss": 1, "reward/track_lin_vel_xy_exp": 2}
    assert old_record.keys() <= new_record.keys()


@pytest.mark.slow
def test_resume_uses_stored_robot_unless_robot_model_changes(cli, tmp_path):
    def train_iteration(iteration, *arguments):
        result = cli("train", *arguments, "--out", "run", "--steps", iteration * ITERATION_STEPS)
        assert result.code == 0, result.err
        return load_checkpoint(tmp_path / "run" / CHECKPOINT_FILENAME)

    robot_source = ROBOT.source + "\n# The user's copy.\n"
    (tmp_path / "robot.toml").write_text(robot_source, encoding="utf-8")
    assert train_iteration(1, *OPTIONS, "--set", "robot.model=robot.toml").robot.source == robot_source
    (tmp_path / "robot.toml").unlink()
    checkpoint = train_iteration(2, "--resume")
    assert (checkpoint.robot.source, checkpoint.tensors["rank0.task.steps"]) == (robot_source, 24)
    checkpoint = train_iteration(3, "--resume", "--set", "robot.model=x2-ultra")
    assert (checkpoint.robot.source, checkpoint.tensors["rank0.task.steps"]) == (ROBOT.source, 12)


@pytest.mark.slow
def test_plugin_is_imported_on_every_rank_but_never_from_checkpoint(cli, tmp_path, unload_plugins):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "mine.toml").write_text(
        'plugins = ["plugin.py"]\n[rewards]\nconstant = 2\n[policy]\nencoder = "conv"\n'
    )
    import_log, checkpoint_path = tmp_path / "imports.txt", tmp_path / "run" / CHECKPOINT_FILENAME
    options = "--profile", "mine.toml", *OPTIONS, "--out", "run"
    result = cli("train", *options, "--set", "train.processes=2", "--steps", 1, "--json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["reward/constant"] == pytest.approx(2)
    assert import_log.read_text().count("\n") == 2
    first_weight = load_checkpoint(checkpoint_path).tensors["agent.actor.tokenizer.encoder.conv.weight"]

    unload_plugins()
    result = cli("train", "--resume", "--out", "run", "--steps", ITERATION_STEPS + 1)
    assert (result.code, "--profile" in result.err, import_log.read_text().count("\n")) == (2, True, 2)

    assert cli("train", "--resume", *options, "--steps", ITERATION_STEPS + 1).code == 0
    assert not load_checkpoint(checkpoint_path).tensors["agent.actor.tokenizer.encoder.conv.weight"].equal(first_weight)


@pytest.mark.slow
def test_train_policy_in_thread_returns_run_directory_and_last_metrics(tmp_path):
    profile, run_directory = make_test_profile(), tmp_path / "run"
    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(train_policy, profile, output_directory=str(run_directory), max_env_steps=1).result()
    assert (result.run_directory, result.metrics["env_steps"]) == (run_directory, ITERATION_STEPS)
    result = train_policy(profile, output_directory=run_directory, resume=True, max_env_steps=ITERATION_STEPS + 1)
    assert result.metrics["iteration"] == 2
    assert result.metrics == pytest.approx(read_records(run_directory)[-1], rel=1e-5)


def test_train_policy_with_profile_that_does_not_fit_checkpoint_raises(checkpoint_file, tmp_path):
    with pytest.raises(InputError, match=r"actions\.clip"):
        train_policy(
            make_test_profile("actions.clip=2"), start_from=checkpoint_file, output_directory=tmp_path, minutes=0
        )


def test_train_policy_with_invalid_argument_names_it():
    with pytest.raises(InputError, match="max_env_steps must be at least 1; got 0"):
        train_policy(make_test_profile(), max_env_steps=0, minutes=0)
    with pytest.raises(InputError, match="minutes must be at least 0; got nan"):
        train_policy(make_test_profile(), max_env_steps=1, minutes=float("nan"))
    with pytest.raises(InputError, match="profile must be the result of load_profile; got 'x2'"):
        train_policy("x2")
