from types import SimpleNamespace

import pytest

from cref_cli.config.loading import load_profile
from cref_cli.runners import resources
from cref_cli.sim.backends import choose_backend


@pytest.mark.parametrize(
    ("core_count", "memory_gb", "num_envs", "expected_count"),
    [
        (1, 64, "auto", 1),
        (2, 8, "auto", 2),
        (6, 32, "auto", 6),
        (16, 64, "auto", 16),
        (64, 256, "auto", 16),
        (16, 17, "auto", 8),
        (16, 64, 192, 4),
        (16, 64, 16, 1),
        (16, 1, "auto", 1),
    ],
)
def test_process_count_follows_cores_memory_and_environments(
    monkeypatch, core_count, memory_gb, num_envs, expected_count
):
    memory = SimpleNamespace(total=memory_gb * 10**9, available=memory_gb * 10**9)
    monkeypatch.setattr(resources, "_DEFAULT_THREAD_COUNT", core_count)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: memory)
    profile = load_profile("x2", {"train.num_envs": num_envs})
    assert resources.choose_process_count(profile, choose_backend("mujoco")) == expected_count
