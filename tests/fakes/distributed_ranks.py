"""Functions for spawned ranks, which cannot import a test module under pytest's importlib mode."""

from unittest import mock

import torch

from cref_cli.algorithms.distributed import DistributedContext
from cref_cli.errors import InputError


def train_without_broadcast(distributed):
    """Run three iterations with no parameter broadcast, which would hide gradients or statistics that are not shared.

    Returns each rank's weights, last metrics and proprioceptive observation.
    """
    from support import make_test_profile

    from cref_cli.runners.runner import OnPolicyRunner
    from cref_cli.sim.backends import choose_backend

    torch.set_num_threads(1)
    runner = OnPolicyRunner(make_test_profile(), choose_backend("mujoco"), distributed)
    with mock.patch.object(DistributedContext, "broadcast_tensors"):
        metrics = [runner.run_iteration() for _ in range(3)][-1]
    return distributed.all_gather_objects((runner.actor_critic.state_dict(), metrics, runner.env.observation.proprio))


def raise_on_worker_rank(distributed):
    """Raise on rank 1 after one collective operation, while rank 0 waits in a second."""
    distributed.all_gather_objects(None)
    if distributed.rank:
        raise InputError(f"rank {distributed.rank} has no such term")
    distributed.all_gather_objects(None)
