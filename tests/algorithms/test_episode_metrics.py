import pytest
import torch
from support import CPU, make_test_profile

from cref_cli.algorithms.distributed import SINGLE_PROCESS
from cref_cli.algorithms.episode_metrics import EpisodeMetrics
from cref_cli.envs.curriculum import EpisodeOutcome, TerrainCurriculum
from cref_cli.envs.env import StepResult


@pytest.fixture
def episode_metrics():
    return EpisodeMetrics(["term"], TerrainCurriculum(make_test_profile().terrain, 2, CPU), SINGLE_PROCESS)


def record_steps(episode_metrics, step_count, final_dones):
    """Record `step_count` steps of two environments, of which only the last can end an episode."""
    dones, zeros = torch.tensor(final_dones), torch.zeros(2)
    for outcome in [None] * (step_count - 1) + [EpisodeOutcome(dones, zeros.bool(), zeros.long(), zeros)]:
        episode_metrics.record_step(StepResult(zeros, zeros[None], outcome))


def test_episode_length_is_mean_of_finished_episodes(episode_metrics):
    record_steps(episode_metrics, 10, [False, False])
    assert "episode_length_s" not in episode_metrics.pop_metrics()
    record_steps(episode_metrics, 40, [True, False])
    record_steps(episode_metrics, 25, [True, True])
    assert episode_metrics.pop_metrics()["episode_length_s"] == pytest.approx((1.0 + 0.5 + 1.5) / 3)


def test_episode_length_includes_time_before_resumption(episode_metrics):
    episode_metrics.set_episode_times(torch.tensor([3.0, 9.0]))
    record_steps(episode_metrics, 5, [True, False])
    assert episode_metrics.pop_metrics()["episode_length_s"] == pytest.approx(3.1)
