import subprocess
import sys

import pytest
from support import make_test_profile

from cref_cli.evaluation.protocol import CONDITIONS, apply_protocol, build_grid_scenarios


@pytest.fixture(scope="module")
def lenient_profile():
    overrides = ["noise.gyro=0", "randomization.friction_range=[2, 2]", "termination.max_tilt=3", "sim.decimation=2"]
    return make_test_profile(*overrides)


def test_apply_protocol_replaces_training_settings(lenient_profile):
    profile, changed_keys = apply_protocol(lenient_profile, ["ppo.num_learning_epochs=1"])
    assert (profile.noise.gyro, profile.randomization.friction_range, profile.sim.decimation) == (0.2, (0.5, 1.2), 4)
    assert changed_keys == []


def test_apply_protocol_reports_overridden_condition(lenient_profile):
    assert apply_protocol(lenient_profile, ["noise.gyro=0"])[1] == ["noise.gyro"]


def test_conditions_fix_every_noise_termination_and_randomization_key(lenient_profile):
    assert set(CONDITIONS["noise"]) == set(dict(lenient_profile.noise))
    assert set(CONDITIONS["termination"]) == set(dict(lenient_profile.termination))
    push_only_keys = {"push_interval_s", "flat_push_scale"}
    assert set(dict(lenient_profile.randomization)) - set(CONDITIONS["randomization"]) == push_only_keys


def test_grid_uses_higher_of_paper_versions():
    rates = [scenario.paper_success_rate for scenario in build_grid_scenarios()]
    assert rates == [0.9985, 0.9975, 0.9785, 0.7345, 0.993, 0.9835, 0.9215, 0.447, 0.9965, 0.9935, 0.9735, 0.8435]


@pytest.mark.slow
def test_protocol_applies_and_builds_terrains_without_torch():
    script = """
import sys
import cref_cli.evaluation.tables, cref_cli.process_pool
from cref_cli.config.loading import load_profile
from cref_cli.evaluation import protocol
protocol.apply_protocol(load_profile())
for scenario in protocol.build_grid_scenarios() + protocol.build_extra_scenarios():
    scenario.sample_terrains(1, 0)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
