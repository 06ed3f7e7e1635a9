"""Captures torch operations and Warp kernels as CUDA graphs: one graph, or a chain with other launches between."""

import gc
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

_Result = TypeVar("_Result")
Launch = Callable[[], Any]
TensorFunction = Callable[..., Sequence[Tensor]]


class _Capture:
    """The graphs share one memory pool, so a tensor made in one is valid in the next."""

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self.launches: list[Launch] = []
        self._generators, self._pool = generators, torch.cuda.graph_pool_handle()

    def begin_segment(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            self._graph.register_generator_state(generator)
        self._graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")

    def end_segment(self) -> None:
        self._graph.capture_end()
        self.launches.append(self._graph.replay)


_active_capture: ContextVar[_Capture | None] = ContextVar("active_capture", default=None)


def is_capturing() -> bool:
    """Return whether the caller runs inside `capture_graph`."""
    return _active_capture.get() is not None


def run_outside_graph(launch: Launch) -> None:
    """Call `launch` now or, inside `capture_graph`, at this point of every replay. It must use fixed memory."""
    if capture := _active_capture.get():
        capture.end_segment()
        capture.launches.append(launch)
        capture.begin_segment()
    else:
        launch()


def capture_graph(
    function: Callable[[], _Result], stream: torch.cuda.Stream, generators: Sequence[torch.Generator]
) -> tuple[Launch, _Result]:
    """Capture `function` and run it once. Return the replay function and the result, which each replay overwrites.

    Args:
        function: Must not synchronize with the host, and must write persistent state into existing tensors.
        stream: The stream on which `find_synchronizations` has run it, which loads its kernels.
        generators: The random generators that it uses, apart from torch's default.
    """
    capture = _Capture(generators)
    torch.cuda.synchronize()
    gc.collect()
    gc.disable()  # Freeing an older graph in the middle of a capture would invalidate the capture.
    token = _active_capture.set(capture)
    try:
        with torch.cuda.stream(stream):
            capture.begin_segment()
            result = function()
            capture.end_segment()
    finally:
        _active_capture.reset(token)
        gc.enable()

    def replay_launches() -> None:
        for launch in capture.launches:
            launch()

    replay_launches()
    return replay_launches, result


def find_synchronizations(function: Callable[[], _Result], stream: torch.cuda.Stream) -> tuple[list[str], _Result]:
    """Run `function` on `stream`. Return the file and line of each host synchronization, and the function's result."""
    torch.cuda.synchronize()
    with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(stream):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = function()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    synchronizations = [warning for warning in caught if "called a synchronizing" in str(warning.message)]
    return sorted({f"{warning.filename}:{warning.lineno}" for warning in synchronizations}), result


class CudaGraphCallable:
    """Wraps a pure function of tensors whose shapes never change.

    On a GPU it is captured at the first call. Later calls copy their arguments into the graph's inputs and return
    copies of its outputs, so a result is never overwritten. On a CPU, or inside `capture_graph`, it runs directly.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._replay: Launch | None = None

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        if not can_capture(arguments[0].device) or is_capturing():
            return self._function(*arguments)
        if self._replay is None:
            self._inputs = [argument.clone() for argument in arguments]
            self._replay, self._outputs = capture_function(self._function, self._inputs)
        for destination, argument in zip(self._inputs, arguments, strict=True):
            destination.copy_(argument)
        self._replay()
        return [output.clone() for output in self._outputs]


def can_capture(device: torch.device) -> bool:
    """Return whether `device` supports CUDA graphs."""
    return device.type == "cuda"


def capture_function(function: TensorFunction, inputs: Sequence[Tensor]) -> tuple[Launch, Sequence[Tensor]]:
    """Capture `function(*inputs)` as one graph. Return the replay function, and the tensors that each replay fills."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # Before a capture, kernels must be loaded and Warp must have wrapped the stream.
        function(*inputs)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function(*inputs)
    return graph.replay, outputs
