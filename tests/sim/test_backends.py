import sys

import pytest
import torch

from cref_cli.errors import InputError
from cref_cli.sim.backends import choose_backend
from cref_cli.sim.isaacgym import client


def patch_gpu_count(monkeypatch, gpu_count):
    monkeypatch.setenv(client.PYTHON_VARIABLE, sys.executable)
    for name, value in (("is_available", True), ("device_count", gpu_count), ("set_device", None)):
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)


@pytest.mark.parametrize("name", ["isaacgym", "mujoco-warp"])
@pytest.mark.parametrize("local_rank", ["0", "2"])
def test_every_rank_rejects_more_ranks_than_gpus(monkeypatch, name, local_rank):
    patch_gpu_count(monkeypatch, gpu_count=2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    with pytest.raises(InputError, match=r"3 ranks.*--nproc-per-node 2"):
        choose_backend(name)


@pytest.mark.parametrize(("gpu_count", "expected_index"), [(4, 3), (1, 0)])
def test_worker_uses_same_gpu_as_torch(monkeypatch, gpu_count, expected_index):
    patch_gpu_count(monkeypatch, gpu_count)
    monkeypatch.setenv("LOCAL_RANK", "3")
    backend = choose_backend("isaacgym")
    assert backend.device.index == backend.build_simulator.keywords["gpu_index"] == expected_index


def test_choose_backend_with_unknown_name_lists_choices():
    with pytest.raises(InputError, match="simulator = 'bullet': expected one of auto, mujoco"):
        choose_backend("bullet")
