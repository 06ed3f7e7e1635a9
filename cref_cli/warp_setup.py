"""Initializes Warp, and gives it torch's CUDA stream."""

import os
from functools import cache
from pathlib import Path

import torch
import warp as wp

wp.config.log_level = wp.LOG_WARNING
wp.config.enable_backward = False


@cache
def initialize_warp() -> None:
    """Initialize Warp. Without a GPU, suppress the native library's error message about the missing CUDA driver."""
    if torch.cuda.is_available():
        wp.init()
        return
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
            wp.init()
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def get_torch_stream(device: torch.device) -> wp.Stream | None:
    """Return torch's current stream, so that kernels run in order with its operations. None on the CPU."""
    return _wrap_stream(device, torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else None


@cache
def _wrap_stream(device: torch.device, handle: int) -> wp.Stream:
    """Wrap torch's current stream. `handle` only keys the cache."""
    return wp.stream_from_torch(device)
