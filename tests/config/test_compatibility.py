"""Which profiles a trained policy can be used with."""

import pytest

from cref_cli.config.compatibility import resolve_policy_profile, resolve_training_profile
from cref_cli.config.loading import load_profile
from cref_cli.errors import InputError


def test_resolve_policy_profile_changed_network_key_names_trained_value():
    assert resolve_policy_profile(load_profile(), None, ["camera.hz=10"]).camera.hz == 10
    with pytest.raises(InputError, match=r'another policy\.encoder \("patch"\)'):
        resolve_policy_profile(load_profile(), None, ["policy.encoder=mine"])


def test_resolve_policy_profile_ignores_critic_inputs():
    trained_profile = load_profile(overrides=["policy.use_critic_lateral_inputs=false"])
    assert resolve_policy_profile(trained_profile, "x2", None) == load_profile("x2")


@pytest.mark.parametrize("key", ["use_status_inputs", "use_critic_lateral_inputs"])
def test_resolve_training_profile_can_only_enable_optional_inputs(key):
    disable = [f"policy.{key}=false"]
    assert getattr(resolve_training_profile(load_profile(overrides=disable), "x2", None).policy, key)
    with pytest.raises(InputError, match=key):
        resolve_training_profile(load_profile(), None, disable)
