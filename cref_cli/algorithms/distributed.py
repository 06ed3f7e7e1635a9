"""Data-parallel training: each rank simulates its own environments, and the ranks average their gradients."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cref_cli.errors import CrefError

_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}


class RankFailureError(CrefError):
    """A collective operation failed because another rank has exited."""


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank, and the collective operations, which do nothing when `world_size` is 1.

    Every rank must call the same operations in the same order. Only rank 0 writes files and prints.
    """

    rank: int = 0
    world_size: int = 1

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, with its mean over the ranks."""
        self._run_collective(tensors, lambda buffer: dist.all_reduce(buffer.div_(self.world_size)))

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, with rank 0's."""
        self._run_collective(tensors, lambda buffer: dist.broadcast(buffer, 0))

    def all_gather_objects(self, value: Any) -> list[Any]:
        """Return every rank's `value`, which must be picklable, in rank order."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _translate_collective_errors():
                dist.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def _run_collective(self, tensors: Sequence[Tensor], collective: Callable[[Tensor], Any]) -> None:
        """Apply `collective` once, to the concatenation of `tensors`, and copy the result back."""
        if self.world_size > 1:
            buffer = torch.cat([tensor.reshape(-1) for tensor in tensors])
            with _translate_collective_errors():
                collective(buffer)
            for tensor, chunk in zip(tensors, buffer.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(chunk.view_as(tensor))


SINGLE_PROCESS = DistributedContext()
RankFunction = Callable[[DistributedContext], Any]


@contextmanager
def _translate_collective_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankFailureError(
            "another training process has stopped. Continue from the last checkpoint with --resume"
        ) from error


def is_torchrun_process() -> bool:
    """Whether torchrun started this process."""
    return "WORLD_SIZE" in os.environ and "RANK" in os.environ


@contextmanager
def join_torchrun_group(device: torch.device) -> Iterator[DistributedContext]:
    """Join the process group that torchrun started: over NCCL if `device` is a GPU, and otherwise over gloo."""
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


@contextmanager
def spawn_local_group(world_size: int, run_rank: RankFunction) -> Iterator[DistributedContext]:
    """Make this process rank 0 of a group that communicates over loopback. The other ranks are killed on exit.

    Args:
        world_size: Number of ranks, including this process.
        run_rank: What each spawned rank runs. It must be picklable.

    Raises:
        CrefError: A spawned rank failed to start, or raised this error.
    """
    if world_size == 1:
        yield SINGLE_PROCESS
        return
    with tempfile.TemporaryDirectory() as directory:
        init_method = Path(directory, "rendezvous").as_uri()
        context = multiprocessing.get_context("spawn")
        workers, receivers = [], []
        try:
            with _ignore_sigint():
                for rank in range(1, world_size):
                    receiver, sender = context.Pipe(duplex=False)
                    arguments = DistributedContext(rank, world_size), init_method, run_rank, sender
                    with sender:
                        worker = context.Process(target=_run_spawned_rank, args=arguments)
                        worker.start()
                    workers.append(worker)
                    receivers.append(receiver)
            _wait_for_workers(receivers)
            yield _init_local_group(DistributedContext(0, world_size), init_method)
        except RankFailureError as error:
            raise _receive_worker_error(receivers) or error from None
        finally:
            for worker, receiver in zip(workers, receivers, strict=True):
                worker.kill()
                worker.join()
                receiver.close()
            if dist.is_initialized():
                dist.destroy_process_group()


@contextmanager
def _ignore_sigint() -> Iterator[None]:
    """Processes started in this block inherit the ignored signal, which leaves Ctrl-C to rank 0."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _wait_for_workers(receivers: Sequence[Connection]) -> None:
    """`init_process_group` would wait 30 minutes for a rank that exited while it was starting."""
    for rank, receiver in enumerate(receivers, 1):
        try:
            receiver.recv()
        except EOFError:
            raise CrefError(
                f"training process {rank} exited during start-up. A script must call train_policy under "
                '`if __name__ == "__main__":`, or set train.processes = 1'
            ) from None


def _receive_worker_error(receivers: Sequence[Connection]) -> CrefError | None:
    for rank, receiver in enumerate(receivers, 1):
        with suppress(EOFError):
            if receiver.poll():
                return CrefError(f"training process {rank} failed: {receiver.recv()}")
    return None


def _init_local_group(distributed: DistributedContext, init_method: str) -> DistributedContext:
    if interface := _LOOPBACK_INTERFACES.get(sys.platform):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    dist.init_process_group("gloo", init_method, world_size=distributed.world_size, rank=distributed.rank)
    return distributed


def _run_spawned_rank(
    distributed: DistributedContext, init_method: str, run_rank: RankFunction, sender: Connection
) -> None:
    """Send None once started, and then the message of any `CrefError`, which rank 0 reports."""
    sender.send(None)
    try:
        run_rank(_init_local_group(distributed, init_method))
    except RankFailureError:
        pass
    except CrefError as error:
        with suppress(OSError):
            sender.send(str(error))
