"""The Humanoid Parkour Learning baseline: a height-scan teacher, then a depth student."""

import pytest
import torch
from support import TEST_OVERRIDES, assert_symmetric, build_set_options, make_test_profile
from torch.nn import functional

from cref_cli.runners.hpl_runner import HplRunner
from cref_cli.sim.backends import choose_backend

pytestmark = pytest.mark.slow
STEPS_PER_ITERATION = 6 * 12


def make_hpl_runner(teacher_iteration_count, *overrides):
    profile = make_test_profile(f"policy.teacher_steps={teacher_iteration_count * STEPS_PER_ITERATION}", *overrides)
    return HplRunner(profile, choose_backend("mujoco"))


def test_student_starts_from_teacher_weights_then_reduces_distillation_loss():
    runner = make_hpl_runner(2, "train.num_envs=12", "ppo.learning_rate=3e-3")
    student, teacher = runner.actor_critic.actor, runner.actor_critic.teacher
    initial_encoder_weight = student.tokenizer.first.weight.clone()
    assert "kl" in runner.run_iteration()
    torch.testing.assert_close(student.gru.state_dict(), teacher.gru.state_dict())
    assert student.tokenizer.first.weight.equal(initial_encoder_weight)
    with torch.no_grad():
        teacher.head[-1].bias[[0, 3, 6, 9]] += 0.5
    teacher_weights = {name: value.clone() for name, value in teacher.state_dict().items()}
    losses = [runner.run_iteration()["distillation_loss"] for _ in range(6)]
    assert losses[-1] < losses[0] / 2
    assert not student.tokenizer.first.weight.equal(initial_encoder_weight)
    torch.testing.assert_close(teacher.state_dict(), teacher_weights)
    assert_symmetric(student, runner.env.processor)


def test_dagger_rollout_has_student_actions_and_teacher_labels():
    runner = make_hpl_runner(1)
    rollout = runner.collector.collect_rollout(runner.policy, 12, teacher=runner.teacher_policy)
    student_output = runner.distillation.evaluate_sequences(rollout, torch.arange(6))
    torch.testing.assert_close(student_output.action_mean, rollout.actions, atol=1e-6, rtol=0)
    reference_runner = make_hpl_runner(1)
    teacher_output = reference_runner.teacher_policy.compute_action(reference_runner.env.observation.proprio, True)
    torch.testing.assert_close(teacher_output.action_mean, rollout.action_mean[0])
    assert functional.l1_loss(rollout.action_mean, rollout.actions) > 1e-3


@pytest.fixture(scope="module")
def uninterrupted_run():
    """The checkpoint after each of four iterations, and the final weights."""
    torch.set_num_threads(1)  # As in the tests. The autouse fixture runs after a module-scoped one.
    torch.set_flush_denormal(False)
    runner, checkpoints = make_hpl_runner(2), {}
    for iteration in range(1, 5):
        runner.run_iteration()
        checkpoints[iteration] = checkpoint = runner.create_checkpoint()
        checkpoint.tensors = {name: value.clone() for name, value in checkpoint.tensors.items()}
    return checkpoints, runner.actor_critic.state_dict()


@pytest.mark.parametrize("iteration", [1, 2, 3])
def test_hpl_resumes_exactly_in_either_stage(uninterrupted_run, iteration):
    checkpoints, expected_weights = uninterrupted_run
    runner = make_hpl_runner(2)
    runner.load_checkpoint(checkpoints[iteration])
    for _ in range(4 - iteration):
        runner.run_iteration()
    torch.testing.assert_close(runner.actor_critic.state_dict(), expected_weights, atol=0, rtol=0)


def test_export_rejects_untrained_student(cli):
    assert cli("train", "--profile", "x2-hpl", *build_set_options(TEST_OVERRIDES), "--steps", 1).code == 0
    result = cli("export", "--out", "student.onnx")
    assert result.code == 2 and "only its teacher" in result.err
