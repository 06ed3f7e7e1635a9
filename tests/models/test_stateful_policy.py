import torch
from envs.helpers import PROCESSOR
from support import make_test_profile

from cref_cli.models.actor_critic import build_actor
from cref_cli.models.stateful_policy import StatefulPolicy


@torch.no_grad()
def test_compute_action_fetches_image_only_for_first_step_and_new_frames():
    actor = build_actor(make_test_profile(), PROCESSOR)
    proprio = torch.randn(2, len(PROCESSOR.proprio_mirror))
    images = []

    def get_image():
        images.append(torch.rand(2, 48, 64) - 0.5)
        return images[-1]

    policy, hidden_state = StatefulPolicy(actor, get_image, 2), actor.create_hidden_state(2)
    for is_new_frame, expected_image_count in ((False, 1), (False, 1), (True, 2)):
        output = policy.compute_action(proprio, is_new_frame)
        expected = actor(proprio, actor.encode_image(actor.tokenizer.extract_patches(images[-1])), hidden_state)
        hidden_state = expected.hidden_state
        assert len(images) == expected_image_count and torch.equal(output.action_mean, expected.action_mean)


def test_reset_hidden_state_zeroes_only_done_envs():
    policy = StatefulPolicy(build_actor(make_test_profile(), PROCESSOR), lambda: None, 2)
    policy.hidden_state += 1
    policy.reset_hidden_state(torch.tensor([True, False]))
    assert policy.hidden_state.mean(1).tolist() == [0, 1]
