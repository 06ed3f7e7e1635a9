"""Runs Warp kernels on torch tensors, without copies."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import warp as wp
from torch import Tensor

from cref_cli.warp_setup import get_torch_stream, initialize_warp

_MIN_WORK_PER_THREAD = 4096


class KernelLauncher:
    """Launches kernels on `device`.

    A CPU launch uses one thread and releases the GIL, so large ones are split by environment over `num_threads`.
    """

    def __init__(self, device: torch.device, num_threads: int) -> None:
        initialize_warp()
        self.device = device
        self._warp_device = wp.device_from_torch(device)
        self._num_threads = num_threads if device.type == "cpu" else 1
        self._pool = ThreadPoolExecutor(max(self._num_threads - 1, 1))
        self._loaded_kernels: set[Any] = set()

    def launch_kernel(
        self,
        kernel: Any,
        threads_per_env: int | None,
        per_env_arguments: Sequence[Tensor],
        shared_arguments: Sequence[Any],
    ) -> None:
        """Run `kernel(*per_env_arguments, *shared_arguments)`.

        Args:
            kernel: A Warp kernel.
            threads_per_env: The second dimension of the launch, or None for a one-dimensional launch.
            per_env_arguments: Tensors whose first axis is num_envs. Outputs must be contiguous.
            shared_arguments: Tensors and scalars that are the same for every environment.
        """
        num_envs = len(per_env_arguments[0])
        chunk_count = max(min(self._num_threads, num_envs * (threads_per_env or 1) // _MIN_WORK_PER_THREAD), 1)
        if kernel not in self._loaded_kernels:  # The first launch compiles the kernel, so it uses one thread.
            self._loaded_kernels.add(kernel)
            chunk_count = 1
        tensors = [tensor.contiguous() for tensor in per_env_arguments]
        chunks: Sequence[Sequence[Tensor]] = [tensors]
        if chunk_count > 1:
            chunks = list(zip(*(tensor.chunk(chunk_count) for tensor in tensors), strict=True))
        futures = [
            self._pool.submit(self._launch_chunk, kernel, threads_per_env, [*chunk, *shared_arguments])
            for chunk in chunks[1:]
        ]
        self._launch_chunk(kernel, threads_per_env, [*chunks[0], *shared_arguments])
        for future in futures:
            future.result()

    def _launch_chunk(self, kernel: Any, threads_per_env: int | None, values: list[Any]) -> None:
        arguments = [
            wp.from_torch(value, dtype=parameter.type.dtype, return_ctype=True) if isinstance(value, Tensor) else value
            for value, parameter in zip(values, kernel.adj.args, strict=True)
        ]
        num_envs = len(values[0])
        dimensions = (num_envs, threads_per_env) if threads_per_env else num_envs
        wp.launch(kernel, dimensions, arguments, device=self._warp_device, stream=get_torch_stream(self.device))
