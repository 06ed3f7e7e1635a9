"""Selects the simulator and its device."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from cref_cli.errors import InputError
from cref_cli.sim.isaacgym.client import PYTHON_VARIABLE, IsaacGymSimulator, find_worker_python
from cref_cli.sim.mujoco_cpu import MujocoSimulator
from cref_cli.sim.protocol import SceneSpec, Simulator

SIMULATOR_NAMES = ("auto", "mujoco", "mujoco-warp", "isaacgym")


@dataclass(frozen=True)
class Backend:
    """A simulator's constructor, and the device that the environment and the networks share with it."""

    name: str
    device: torch.device
    build_simulator: Callable[[SceneSpec], Simulator]


def choose_backend(name: str = "auto") -> Backend:
    """Return the back end called `name`. Under torchrun, each rank on a machine selects its own GPU.

    Args:
        name: One of `SIMULATOR_NAMES`. "auto" is Isaac Gym if it is set up, else MuJoCo Warp on a GPU, else MuJoCo.
    """
    if name not in SIMULATOR_NAMES:
        raise InputError(f"simulator = {name!r}: expected one of {', '.join(SIMULATOR_NAMES)}")
    device, has_gpu = torch.device("cpu"), torch.cuda.is_available()
    if name == "auto":
        name = "isaacgym" if os.environ.get(PYTHON_VARIABLE) else "mujoco-warp" if has_gpu else "mujoco"
    if name == "mujoco":
        return Backend(name, device, MujocoSimulator)
    gpu_index = int(os.environ.get("LOCAL_RANK", "0"))
    if has_gpu:
        gpu_count, rank_count = torch.cuda.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        if rank_count > gpu_count:
            raise InputError(
                f"torchrun started {rank_count} ranks on this machine, but each needs its own GPU and CUDA lists "
                f"{gpu_count}; use --nproc-per-node {gpu_count}"
            )
        gpu_index %= gpu_count  # A scheduler may make only its own GPU visible to each rank.
        device = torch.device("cuda", gpu_index)
        torch.cuda.set_device(device)
    if name == "isaacgym":
        return Backend(name, device, partial(IsaacGymSimulator, python=find_worker_python(), gpu_index=gpu_index))

    from cref_cli.sim.mujoco_warp import WarpSimulator  # Slow to import.

    return Backend(name, device, WarpSimulator)
