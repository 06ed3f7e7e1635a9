import pytest

from cref_cli.evaluation import gait
from cref_cli.evaluation.protocol import apply_protocol, build_stairs_terrain
from cref_cli.export.loading import load_policy
from cref_cli.sim.backends import choose_backend

pytestmark = pytest.mark.slow


@pytest.fixture
def setup(monkeypatch):
    """x2-stock-camera stops on level ground, and keeps climbing on stairs."""
    monkeypatch.setattr(gait, "EPISODE_COUNT", 2)
    policy = load_policy("x2-stock-camera")
    profile, _ = apply_protocol(policy.profile)
    return gait.GaitTestSetup(policy.actor, profile, policy.robot, choose_backend("mujoco"), seed=0)


def test_stair_stop_fails_policy_that_keeps_climbing(setup):
    metrics = gait.run_stair_stop_test(setup)
    assert metrics["stop_on_stairs"]["ascent"] == 0 and metrics["max_stop_distance"]["ascent"] > 0.6


def test_stair_stop_passes_on_level_ground(setup, monkeypatch):
    def build_level_terrain(rng, riser_height, traversal_count):
        return build_stairs_terrain(rng, 1e-4, traversal_count=traversal_count)

    monkeypatch.setattr(gait, "build_stairs_terrain", build_level_terrain)
    metrics = gait.run_stair_stop_test(setup)
    assert metrics["stop_on_stairs"] == {"ascent": 1, "descent": 1}
    assert 0 < metrics["max_stop_distance"]["ascent"] < 0.6
