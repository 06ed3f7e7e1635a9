import pytest
import torch
from envs.helpers import PROCESSOR
from support import ROBOT, assert_symmetric, make_runner, make_test_profile
from torch import nn
from torch.nn import functional

from cref_cli.config import registry
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.errors import InputError
from cref_cli.export.convert import compute_max_abs_error, export_policy_to_onnx
from cref_cli.export.graph import ExportablePolicy
from cref_cli.models.actor_critic import ActorCritic, build_actor
from cref_cli.models.encoder import DepthEncoder
from cref_cli.robots.symmetry import make_identity


class ConvEncoder(DepthEncoder):
    """Gives 12 tokens for a 48 by 64 image, and has no symmetry of its own."""

    def __init__(self, image_shape, token_dim):
        super().__init__(image_shape, token_dim)
        self.conv = nn.Conv2d(1, token_dim, 16, stride=16)
        self.position = nn.Parameter(torch.randn(12, token_dim))

    def forward(self, image):
        return self.conv(image.mul_(4)[:, None]).flatten(2).transpose(1, 2) + self.position


class ChannelsFirstEncoder(ConvEncoder):
    def forward(self, image):
        return self.conv(image[:, None])


class BatchNormEncoder(ConvEncoder):
    def __init__(self, image_shape, token_dim):
        super().__init__(image_shape, token_dim)
        self.norm = nn.BatchNorm2d(token_dim)


@pytest.fixture
def select_encoder(monkeypatch):
    """Return a function that registers a class for this test, and returns the override that selects it."""

    def register_class(encoder_class):
        monkeypatch.setitem(registry.DEPTH_ENCODERS, "custom", encoder_class)
        return "policy.encoder=custom"

    return register_class


@pytest.mark.parametrize("overrides", [(), ("policy.teacher_steps=100",)])
def test_actor_with_asymmetric_custom_encoder_is_symmetric(select_encoder, overrides):
    actor_critic = ActorCritic(make_test_profile(select_encoder(ConvEncoder), *overrides), PROCESSOR, make_identity(4))
    assert_symmetric(actor_critic.actor, PROCESSOR)


@torch.no_grad()
def test_custom_encoder_without_symmetry_gives_its_tokens_for_sequences(select_encoder):
    actor = build_actor(make_test_profile(select_encoder(ConvEncoder), "policy.symmetric=false"), PROCESSOR)
    tokenizer, images = actor.tokenizer, torch.rand(3, 2, 48, 64) - 0.5
    patches = torch.stack([tokenizer.extract_patches(image) for image in images])
    torch.testing.assert_close(tokenizer(patches), torch.stack([tokenizer.encoder(image.clone()) for image in images]))
    assert torch.equal(patches, images) and tokenizer.token_grid_shape is None
    torch.testing.assert_close(tokenizer.pool_patches(patches), 4 * functional.avg_pool2d(images, 8).flatten(2))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_custom_encoder_in_training_updates_its_parameters(select_encoder, precision):
    runner = make_runner(select_encoder(ConvEncoder), f"train.precision={precision}")
    actor = runner.actor_critic.actor
    initial_weight = actor.tokenizer.encoder.conv.weight.clone()
    assert runner.run_iteration()["skipped_updates"] == 0
    assert not torch.equal(actor.tokenizer.encoder.conv.weight, initial_weight)
    assert_symmetric(actor, runner.env.processor)


@pytest.mark.parametrize(
    ("encoder_class", "expected_message"),
    [
        (nn.Identity, "not a subclass of cref_cli.DepthEncoder"),
        (DepthEncoder, r"failed with image_shape = \(48, 64\).*must define forward"),
        (ChannelsFirstEncoder, r"returned \(2, \d+, 3, 4\).*expected a tensor of shape \(2, token_count, \d+\)"),
        (BatchNormEncoder, "BatchNorm2d layer, 'norm'"),
    ],
)
def test_build_actor_with_invalid_encoder_raises_input_error(select_encoder, encoder_class, expected_message):
    with pytest.raises(InputError, match=f"policy.encoder = 'custom' .*{expected_message}"):
        build_actor(make_test_profile(select_encoder(encoder_class)), PROCESSOR)


@pytest.mark.slow
def test_custom_encoder_after_onnx_export_gives_same_joint_targets(select_encoder):
    policy = ExportablePolicy(make_test_profile(select_encoder(ConvEncoder)), ROBOT, env_steps=0)
    assert compute_max_abs_error(policy, OnnxPolicy(export_policy_to_onnx(policy), "the export")) < 1e-4
