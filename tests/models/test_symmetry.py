import pytest
import torch
from support import apply_mirror, assert_symmetric, make_runner


@pytest.mark.parametrize(
    "overrides",
    [
        (),
        (
            "policy.patch_size=[4, 4]",
            "policy.patches_per_token=[3, 2]",
            "policy.edge_filter_width=0",
            "policy.num_attention_heads=1",
        ),
    ],
)
@pytest.mark.slow
def test_actor_critic_after_training_is_symmetric(overrides):
    runner = make_runner(*overrides)
    for _ in range(2):
        runner.run_iteration()
    assert_symmetric(runner.actor_critic.actor, runner.env.processor)
    critic_obs = torch.randn(len(runner.env.critic_obs_builder.mirror))
    torch.testing.assert_close(
        runner.actor_critic.compute_value(critic_obs),
        runner.actor_critic.compute_value(apply_mirror(critic_obs, runner.env.critic_obs_builder.mirror)),
    )
