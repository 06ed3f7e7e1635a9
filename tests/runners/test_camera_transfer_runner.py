import json

import pytest
import torch
from support import TEST_OVERRIDES, build_set_options, make_runner, make_test_profile

from cref_cli.checkpoints.checkpoint import load_checkpoint, save_checkpoint
from cref_cli.checkpoints.stored_names import TRANSFER_TEACHER_GROUP
from cref_cli.config.loading import load_profile
from cref_cli.runners.camera_transfer_runner import CameraTransferRunner, find_teacher_camera
from cref_cli.runs import CHECKPOINT_FILENAME, METRICS_FILENAME, get_pretrained_path
from cref_cli.sim.backends import choose_backend

ITERATION_STEPS = 6 * 12
NOMINAL_CAMERA_OVERRIDES = [
    "randomization.max_camera_position_error=0",
    "randomization.max_camera_rotation_error_deg=0",
    "randomization.depth_latency_range_s=[0.02, 0.02]",
]


def make_transfer_runner(checkpoint, profile):
    runner = CameraTransferRunner(profile, choose_backend("mujoco"), find_teacher_camera(profile, checkpoint))
    runner.load_checkpoint(checkpoint)
    return runner


def test_teacher_camera_is_found_only_if_image_changes(checkpoint_file):
    checkpoint = load_checkpoint(checkpoint_file)
    for override in ("camera.pitch_deg=40", "camera.hz=10", "camera.fov_deg=[70, 60]"):
        assert find_teacher_camera(make_test_profile(override), checkpoint) == checkpoint.profile.camera
        assert find_teacher_camera(make_test_profile(override, "train.distillation_steps=0"), checkpoint) is None
    assert find_teacher_camera(make_test_profile("camera.latency_s=0.04", "rewards.feet_slip=-1"), checkpoint) is None


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_teacher_matches_policy_with_old_camera_pose_and_frame_rate(precision):
    overrides = [*NOMINAL_CAMERA_OVERRIDES, f"train.precision={precision}"]
    reference = make_runner(*overrides)
    profile = make_test_profile(*overrides, "camera.pitch_deg=60", "camera.hz=10")
    runner = make_transfer_runner(reference.create_checkpoint(), profile)
    runner.env.episode, runner.env.step_count = reference.env.episode, 0
    for _ in range(6):
        obs = reference.env.observation
        expected = reference.policy.compute_action(obs.proprio, obs.is_new_frame).action_mean
        output = runner.teacher_policy.compute_action(obs.proprio, runner.env.step_count % 5 == 0)
        torch.testing.assert_close(output.action_mean, expected)
        torch.testing.assert_close(runner.teacher_policy.patches, reference.policy.patches)
        reference.env.step(expected.detach())
        runner.env.step_count += 1


@pytest.mark.slow
def test_distillation_of_pretrained_policy_to_stock_camera_reduces_loss():
    profile = load_profile("x2-stock-camera", [*TEST_OVERRIDES, "ppo.num_steps_per_env=60", "train.num_envs=12"])
    runner = make_transfer_runner(load_checkpoint(get_pretrained_path()), profile)
    runner.collector.collect_rollout(runner.policy, 60)
    rollout = runner.collector.collect_rollout(runner.policy, 60, runner.teacher_policy, record_features=True)
    losses = [runner.distillation.update_policy(rollout)["distillation_loss"] for _ in range(8)]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.slow
def test_transfer_stopped_in_either_stage_resumes_exactly(cli, tmp_path):
    save_checkpoint(make_runner().create_checkpoint(), tmp_path / "source.safetensors")
    overrides = ["camera.pitch_deg=45", f"train.distillation_steps={2 * ITERATION_STEPS}", "camera.hz=25"]
    command = "train", "--from", "source.safetensors", *build_set_options(overrides)
    assert cli(*command, "--out", "uninterrupted", "--steps", 4 * ITERATION_STEPS).code == 0
    expected_tensors = load_checkpoint(tmp_path / "uninterrupted" / CHECKPOINT_FILENAME).tensors
    for stop_iteration in (1, 2, 3):
        run_directory = tmp_path / f"stopped-{stop_iteration}"
        checkpoint_path = run_directory / CHECKPOINT_FILENAME
        assert cli(*command, "--out", run_directory, "--steps", stop_iteration * ITERATION_STEPS).code == 0
        assert bool(load_checkpoint(checkpoint_path).get_group(TRANSFER_TEACHER_GROUP)) == (stop_iteration < 2)
        assert cli("train", "--resume", "--out", run_directory, "--steps", 4 * ITERATION_STEPS).code == 0
        records = map(json.loads, (run_directory / METRICS_FILENAME).read_text().splitlines())
        assert ["kl" in record for record in records] == [False, False, True, True]
        torch.testing.assert_close(load_checkpoint(checkpoint_path).tensors, expected_tensors, atol=0, rtol=0)
