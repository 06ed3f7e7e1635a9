"""Chooses thread, process and environment counts, and the precision, for this machine."""

import math
from collections.abc import Sequence

import psutil
import torch

from cref_cli.config.schedules import get_schedule_maximum
from cref_cli.config.schema import Profile
from cref_cli.control_rate import CONTROL_HZ
from cref_cli.envs.factory import get_default_num_envs
from cref_cli.errors import InputError
from cref_cli.sim.backends import Backend

_DEFAULT_THREAD_COUNT = torch.get_num_threads()
"""torch's default: one for each physical core that this process may use, or OMP_NUM_THREADS."""
_MAX_PROCESS_COUNT, _MIN_NUM_ENVS_PER_PROCESS = 16, 48
"""At 48 environments, most of a process's time is a fixed cost for each step."""
_MAX_MEMORY_FRACTION = 0.5
"""The processes of one run may use this fraction of the machine's memory."""
_BYTES_PER_PROCESS = 1_000_000_000


def configure_threads(profile: Profile, process_count: int = 1) -> None:
    """Set the thread count of torch, the physics and the kernels, for one of `process_count` local processes."""
    torch.set_num_threads(max(_get_thread_count(profile) // process_count, 1))
    torch.set_flush_denormal(True)


def choose_process_count(profile: Profile, backend: Backend) -> int:
    """Return the number of local processes that divide the environments of one run.

    Threads synchronize after every small tensor operation, so one busy core stalls them all. Processes synchronize
    only to exchange gradients.
    """
    if backend.name != "mujoco":
        return 1
    num_envs, thread_count = resolve_num_envs(profile, backend.device, 1), _get_thread_count(profile)
    if profile.train.processes:
        return profile.train.processes
    # The limit follows the total memory and not the free memory, so that a resumed run gets the same count.
    memory_limit = int(psutil.virtual_memory().total * _MAX_MEMORY_FRACTION // _BYTES_PER_PROCESS)
    max_count = max(min(_MAX_PROCESS_COUNT, num_envs // _MIN_NUM_ENVS_PER_PROCESS, memory_limit), 1)
    divisors = [count for count in range(1, max_count + 1) if num_envs % count == 0]
    return max(divisors, key=lambda count: (thread_count // count * count, count))


def choose_worker_count(profiles: Sequence[Profile], backend: Backend) -> tuple[int, int]:
    """Return how many of `profiles` to train concurrently to finish soonest, and the thread count of each.

    Independent runs scale better than one run's processes. If any profile sets `train.threads` or `train.processes`,
    the runs are sequential.
    """
    run_count, thread_count = len(profiles), _DEFAULT_THREAD_COUNT
    has_explicit_counts = any(profile.train.threads or profile.train.processes for profile in profiles)
    if run_count < 2 or backend.name != "mujoco" or has_explicit_counts:
        return 1, thread_count
    rollout_bytes = max(
        _estimate_rollout_bytes(profile, resolve_num_envs(profile, backend.device, 1)) for profile in profiles
    )
    process_bytes = _BYTES_PER_PROCESS * min(thread_count, run_count * _MAX_PROCESS_COUNT)
    free_bytes = psutil.virtual_memory().available - process_bytes
    max_count = max(min(run_count, thread_count, free_bytes // rollout_bytes), 1)
    worker_count = min(
        range(max_count, 0, -1), key=lambda count: math.ceil(run_count / count) / (thread_count // count)
    )
    return worker_count, thread_count // worker_count


def resolve_num_envs(profile: Profile, device: torch.device, world_size: int) -> int:
    """Return the number of environments on each of `world_size` ranks.

    Raises:
        InputError: The ranks cannot divide `train.num_envs` equally, or a rollout does not fit in `device`'s memory.
    """
    is_cuda = device.type == "cuda"
    if profile.train.num_envs == "auto":
        num_envs = get_default_num_envs(device) // (1 if is_cuda else world_size)  # Each rank has its own GPU.
    elif profile.train.num_envs % world_size:
        raise InputError(f"train.num_envs = {profile.train.num_envs} is not divisible by {world_size} processes")
    else:
        num_envs = profile.train.num_envs // world_size
    required_bytes = _estimate_rollout_bytes(profile, num_envs)
    free_bytes = torch.cuda.mem_get_info(device)[0] if is_cuda else psutil.virtual_memory().available
    if required_bytes > free_bytes:
        raise InputError(
            f"{num_envs} environments with {_get_max_rollout_steps(profile)}-step rollouts need about "
            f"{required_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB is free; "
            "lower train.num_envs or ppo.num_steps_per_env"
        )
    return num_envs


def resolve_dtype(profile: Profile, device: torch.device) -> torch.dtype:
    """Return the precision of matrix products. bfloat16 is faster with hardware support, and much slower without."""
    if profile.train.precision != "auto":
        return getattr(torch, profile.train.precision)
    is_cuda = device.type == "cuda"
    has_bfloat16 = torch.cuda.is_bf16_supported(False) if is_cuda else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _get_thread_count(profile: Profile) -> int:
    return profile.train.threads or _DEFAULT_THREAD_COUNT


def _get_max_rollout_steps(profile: Profile) -> int:
    return round(get_schedule_maximum(profile.ppo.num_steps_per_env))


def _estimate_rollout_bytes(profile: Profile, num_envs: int) -> int:
    camera, num_steps = profile.camera, _get_max_rollout_steps(profile)
    frame_count = num_steps * camera.hz // CONTROL_HZ + 3
    return num_envs * (frame_count * camera.width * camera.height * 8 + num_steps * 8000 + 30_000)
