"""The ablations' networks and profiles."""

import pytest
import torch
from support import TEST_OVERRIDES, assert_symmetric, make_test_profile

from cref_cli.config.loading import diff_profiles, load_profile
from cref_cli.errors import InputError
from cref_cli.experiments.variants import PAPER_VARIANTS, build_variant_profiles
from cref_cli.models.fusion import CrossModalAttention, GatedResidualFusion, PooledTokens, ResidualFusion
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.sim.backends import choose_backend

ABLATIONS = ["x2-no-attention", "x2-no-grf", "x2-no-highway"]


def test_token_pooling_equals_attention_with_uniform_weights():
    pooling, attention = PooledTokens(16), CrossModalAttention(16, 4).requires_grad_(False)
    attention.load_state_dict(pooling.state_dict(), strict=False)
    attention.query.weight.zero_()
    inputs = torch.randn(3, 16), torch.randn(3, 12, 16)
    torch.testing.assert_close(pooling(*inputs)[0], attention(*inputs)[0])


def test_residual_fusion_has_same_weight_count_as_gated_fusion():
    gated_count, residual_count = (
        sum(parameter.numel() for parameter in fusion_class(128).parameters() if parameter.dim() == 2)
        for fusion_class in (GatedResidualFusion, ResidualFusion)
    )
    assert gated_count == residual_count


@pytest.mark.parametrize("name", ABLATIONS)
def test_ablation_profile_changes_one_key(name):
    assert len(set(diff_profiles(load_profile(name), load_profile("x2"))) - {"description"}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ABLATIONS)
def test_ablation_stays_symmetric_after_update(name):
    runner = OnPolicyRunner(load_profile(name, TEST_OVERRIDES), choose_backend("mujoco"))
    runner.run_iteration()
    assert_symmetric(runner.actor_critic.actor, runner.env.processor)


def test_variants_differ_from_base_only_as_from_x2():
    profiles = build_variant_profiles(make_test_profile("camera.pitch_deg=50"), PAPER_VARIANTS, 1000)
    changed_keys = {
        name: set(diff_profiles(profile, profiles["full"])) - {"description"} for name, profile in profiles.items()
    }
    assert changed_keys["full-second-seed"] == {"train.seed"}
    reward_names = ("foothold", "foot_overhang", "midfoot_overhang", "contact_quality")
    weight_keys = {f"rewards.{name}.weight" for name in reward_names}
    assert changed_keys["x2-fcqr"] == weight_keys | {"policy.auxiliary_reward_terms"}
    assert changed_keys["x2-hpl"] == {"policy.teacher_steps"} and profiles["x2-hpl"].policy.teacher_steps == 750
    assert {(profile.camera.pitch_deg, profile.train.steps) for profile in profiles.values()} == {(50, 1000)}


def test_duplicate_variant_name_is_rejected():
    with pytest.raises(InputError, match="two variants would be called 'x2-hpl'"):
        build_variant_profiles(make_test_profile(), ["x2-hpl", "x2-hpl"], 1000)
