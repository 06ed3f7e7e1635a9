from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from support import make_runner
from torch.utils._python_dispatch import TorchDispatchMode

from cref_cli.algorithms.losses import compute_smoothness_loss
from cref_cli.config.registry import REWARD_TERMS, get_reward_term

KNEE_INDICES = [3, 9]


def collect_rollout(runner):
    return runner.collector.collect_rollout(runner.policy, 12)


def corrupt_env(env, source, value, monkeypatch):
    """Make `source` give `value` for environment 2."""
    if source == "physics":
        env.sim.batch.qvel[2, 8] = value
    elif source == "simulation_state":
        get_simulation_state = env.sim.get_simulation_state

        def get_corrupted_state():
            state = get_simulation_state()
            state.joint_vel[2].fill_(value)
            return state

        monkeypatch.setattr(env.sim, "get_simulation_state", get_corrupted_state)
    elif source == "depth":
        render_depth = env.camera.render_depth
        monkeypatch.setattr(
            env.camera, "render_depth", lambda episode: render_depth(episode).index_fill(0, torch.tensor(2), value)
        )


@pytest.mark.slow
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("source", ["physics", "simulation_state", "reward", "depth"])
def test_diverged_env_is_counted_without_corrupting_update(source, value, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to the working directory.
    if source == "reward":
        term = replace(
            get_reward_term("lin_vel_command_ratio"), function=lambda _: torch.tensor([0, 0, value, 0, 0, 0])
        )
        monkeypatch.setitem(REWARD_TERMS, "lin_vel_command_ratio", term)
    runner = make_runner()
    corrupt_env(runner.env, source, value, monkeypatch)
    weight = runner.actor_critic.actor.head[0].weight
    initial_weight = weight.clone()
    metrics = runner.run_iteration()
    assert all(parameter.isfinite().all() for parameter in runner.actor_critic.parameters())
    assert metrics["failures/diverged"] >= 1
    assert metrics["value_loss"] < 100
    assert metrics["skipped_updates"] == 0 and not torch.equal(initial_weight, weight)


def test_non_finite_gradient_counts_as_skipped_update():
    runner = make_runner()
    optimizer = runner.ppo.optimizers["actor"]
    runner.actor_critic.actor.head[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    initial_parameters = {name: parameter.clone() for name, parameter in optimizer.parameters.items()}
    assert runner.run_iteration()["skipped_updates"] == 2 * runner.profile.ppo.num_learning_epochs
    torch.testing.assert_close(dict(optimizer.parameters), initial_parameters)
    assert any("exp_avg" in name for name in optimizer.get_state())
    assert all(tensor.isfinite().all() for tensor in optimizer.get_state().values())


@pytest.mark.slow
def test_action_std_under_negative_entropy_coef_stops_at_min_std():
    runner = make_runner(
        "ppo.entropy_coef=-100", "ppo.learning_rate=0.5", "ppo.learning_rate_range=[0.5, 0.5]", "ppo.min_std=0.1"
    )
    for _ in range(4):
        runner.run_iteration()
    torch.testing.assert_close(runner.actor_critic.actor.log_std.exp(), torch.full((12,), 0.1))


@pytest.mark.slow
def test_smoothness_loss_reduces_second_difference_of_action_mean():
    losses = []
    for coefficient in (0, 1000):
        runner = make_runner(f"ppo.smoothness_loss_coef={coefficient}")
        rollout = collect_rollout(runner)
        runner.ppo.update_policy(rollout)
        action_mean = runner.ppo.evaluate_sequences(rollout, torch.arange(6)).action_mean
        losses.append(compute_smoothness_loss(action_mean, rollout.dones))
    assert losses[1] < 0.8 * losses[0]


@pytest.mark.slow
def test_critic_epochs_reduce_value_error_without_changing_actor():
    errors, actor_states = [], []
    for num_critic_epochs in (0, 8):
        runner = make_runner(f"ppo.num_critic_epochs={num_critic_epochs}", "ppo.gamma=0")
        rollout = collect_rollout(runner)
        runner.ppo.update_policy(rollout)
        values, _ = runner.actor_critic.compute_value(rollout.critic_obs[:-1])
        errors.append((values - rollout.rewards).square().mean())
        actor_states.append(runner.actor_critic.actor.state_dict())
    assert errors[1] < errors[0] / 2
    torch.testing.assert_close(*actor_states)


@pytest.mark.slow
def test_advantage_scale_head_downweights_high_variance_states():
    runner = make_runner(
        "train.num_envs=16", "policy.use_advantage_scale_head=true", "ppo.gamma=0", "ppo.critic_learning_rate=0.003"
    )
    rollout, is_noisy = collect_rollout(runner), torch.arange(16) < 8
    rollout.critic_obs[:] = 0
    rollout.critic_obs[..., 0::2] = is_noisy[:, None].float()
    for _ in range(25):
        rollout.rewards = torch.randn(12, 16) * torch.where(is_noisy, 5.0, 1.0)
        runner.ppo.update_policy(rollout)

    def compute_std_ratio(advantage_scale_epsilon):
        advantages = runner.ppo._compute_targets(rollout, 0.0, 0.95, advantage_scale_epsilon).advantages
        return advantages[:, is_noisy].std() / advantages[:, ~is_noisy].std()

    assert 0.8 < compute_std_ratio(0.3) < 3
    assert compute_std_ratio(100.0) > 3


def test_auxiliary_loss_trains_tokenizer_but_not_action_head():
    runner = make_runner(
        "policy.use_auxiliary_head=true", 'policy.auxiliary_reward_terms=["action_rate_l2", "lin_vel_z_l2"]'
    )
    rollout, actor = collect_rollout(runner), runner.actor_critic.actor
    features = runner.ppo.evaluate_sequences(rollout, torch.arange(6)).features
    targets = runner.ppo._compute_targets(rollout, 0.99, 0.9, 0.3).auxiliary_targets
    assert targets.std((0, 1), correction=0).tolist() == pytest.approx([1, 1, 0], abs=1e-3)  # The last weight is 0.
    runner.ppo._compute_auxiliary_loss(features, targets).backward()
    assert actor.tokenizer.first.weight.grad.any() and actor.head[0].weight.grad is None


@pytest.mark.slow
def test_kl_in_bfloat16_excludes_rounding_error():
    runner = make_runner("train.precision=bfloat16", "ppo.initial_std=0.05", "ppo.learning_rate=1e-12")
    rollout = collect_rollout(runner)
    rollout.action_mean += 0.01
    assert runner.ppo.update_policy(rollout)["kl"] < 1e-5


@pytest.mark.slow
def test_estimator_with_zero_loss_coef_is_unchanged():
    runner = make_runner("ppo.estimator_loss_coef=0")
    estimator = runner.actor_critic.actor.estimator
    initial_parameters = [parameter.clone() for parameter in estimator.parameters()]
    runner.run_iteration()
    torch.testing.assert_close(list(estimator.parameters()), initial_parameters)


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "precision"), [("muon", "bfloat16"), ("adam", "float32")])
def test_ppo_increases_action_mean_under_linear_reward(optimizer, precision):
    runner = make_runner(
        "train.num_envs=32", f"ppo.optimizer={optimizer}", f"train.precision={precision}", "ppo.gamma=0"
    )
    for _ in range(8):
        rollout = collect_rollout(runner)
        rollout.rewards = rollout.actions[..., KNEE_INDICES].sum(-1)
        runner.ppo.update_policy(rollout)
    assert collect_rollout(runner).action_mean[..., KNEE_INDICES].mean() > 0.4


@pytest.mark.slow
def test_compiled_update_matches_eager_update(monkeypatch):
    """Every network must trace as one graph. The code generator is skipped, as it is slow and is torch's to test."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    states = []
    for should_compile in ("false", "true"):
        runner = make_runner(f"train.compile={should_compile}", "ppo.num_steps_per_env=5", "ppo.optimizer=adam")
        runner.run_iteration()
        states.append(runner.actor_critic.state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_float32_training_uses_no_bfloat16_tensor():
    runner, dtypes = make_runner(), set()

    class DtypeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            dtypes.update(value.dtype for value in args if isinstance(value, torch.Tensor))
            return function(*args, **(kwargs or {}))

    with DtypeRecorder():
        runner.run_iteration()
    assert torch.float32 in dtypes and torch.bfloat16 not in dtypes


def test_action_range_ends_where_joint_target_reaches_its_limit():
    processor = make_runner("actions.clip=100").env.processor
    joint_limits, joint_vel = (processor.joints.joint_pos_lower, processor.joints.joint_pos_upper), torch.zeros(12)
    for actions, joint_limit in zip(processor.compute_action_range(), joint_limits, strict=True):
        torch.testing.assert_close(processor.compute_joint_targets(actions, joint_limit, joint_vel), joint_limit)
        assert (processor.compute_joint_targets(actions * 0.9, joint_limit, joint_vel) - joint_limit).abs().min() > 0.01


@pytest.mark.slow
def test_action_bound_loss_moves_saturated_mean_towards_range():
    knee_means = []
    for coefficient in (0, 10):
        runner = make_runner(
            f"ppo.action_bound_loss_coef={coefficient}", "ppo.initial_std=0.1", "ppo.whitening_strength=0"
        )
        with torch.no_grad():
            runner.actor_critic.actor.head[-1].bias[KNEE_INDICES] = -5.0
        records = [runner.run_iteration() for _ in range(6)]
        knee_means.append(collect_rollout(runner).action_mean[..., KNEE_INDICES].mean())
        assert records[0]["action_bound_loss"] == pytest.approx(2 * (5 - 0.669 / 0.4) ** 2, rel=0.05)
    assert knee_means[1] > max(knee_means[0], -5) + 0.1
