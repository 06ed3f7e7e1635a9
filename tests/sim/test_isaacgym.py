"""The Isaac Gym back end's worker process and shared files. `test_simulators.py` checks its physics."""

import errno
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CPU, TRAINING_ROBOT, make_test_profile

from cref_cli.envs.randomization import sample_dynamics
from cref_cli.errors import SimulatorError
from cref_cli.sim.backends import choose_backend
from cref_cli.sim.protocol import SceneSpec
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import build_flat_terrain
from cref_cli.terrains.mesh import ENVS_PER_TILE


def make_simulator(num_envs=1):
    profile = make_test_profile()
    dynamics = sample_dynamics(profile.randomization, TRAINING_ROBOT, num_envs, 0)
    scene = SceneSpec(TRAINING_ROBOT, dynamics, TerrainBatch([build_flat_terrain()], CPU), profile.sim, 1)
    return closing(choose_backend("isaacgym").build_simulator(scene))


def reset_simulator(simulator, mask):
    pose = torch.tensor([[0.0, 0.0, 5.0, 1.0, 0.0, 0.0, 0.0]]).repeat(len(mask), 1)
    simulator.reset(mask, torch.zeros(len(mask), dtype=torch.int32), pose, torch.zeros(len(mask), 15))


@pytest.mark.slow
def test_reset_puts_each_env_on_its_own_tile(isaacgym_double):
    num_envs = 2 * ENVS_PER_TILE
    with make_simulator(num_envs) as simulator:
        for env_id in range(num_envs):
            reset_simulator(simulator, torch.arange(num_envs) == env_id)
        assert simulator._shared["root"][:, :2].unique(dim=0, return_counts=True)[1].tolist() == [ENVS_PER_TILE] * 2
        assert simulator.get_simulation_state().base_pos_w.tolist() == [[0.0, 0.0, 5.0]] * num_envs


@pytest.mark.slow
def test_worker_finds_ninja_when_its_environment_is_not_activated(isaacgym_double, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with make_simulator() as simulator:
        reset_simulator(simulator, torch.tensor([True]))
        simulator.step(torch.zeros(1, 4, 12))
        assert simulator.get_simulation_state().base_lin_vel_w[0, 2] < -0.1


@pytest.mark.slow
def test_each_physx_overflow_message_counts_once(isaacgym_double, monkeypatch):
    monkeypatch.setenv("ISAACGYM_DOUBLE_FAULT", "overflow@6")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with make_simulator() as simulator:
        counts = []
        for _ in range(3):
            simulator.step(torch.zeros(1, 4, 12))
            counts.append(simulator.get_overflow_count())
    assert counts == [0, 2, 2]


@pytest.mark.slow
def test_shared_files_are_in_tmpdir_until_close(isaacgym_double, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with make_simulator():
        assert list(tmp_path.glob("cref-isaacgym-*/root.npy"))
    assert not list(tmp_path.glob("cref-isaacgym-*"))


def test_simulator_with_full_tmpdir_raises_simulator_error(isaacgym_double, monkeypatch, tmp_path):
    def fail_to_save(path: Path, array):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(np, "save", fail_to_save)
    with pytest.raises(SimulatorError, match=r"No space left on device.*TMPDIR"):
        make_simulator()
    assert not list(tmp_path.glob("cref-isaacgym-*"))
