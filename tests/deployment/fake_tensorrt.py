"""Fakes of TensorRT and the CUDA runtime that enforce the documented rules, and compute with onnxruntime.

They have only the names that each version documents. Work is queued on the stream and runs when that is synchronized,
and every address must lie in allocated memory.
"""

import ctypes
import enum
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
from deployment.fake_tensorrt_parser import find_parser_errors

Status = enum.IntEnum("Status", {"cudaSuccess": 0, "cudaErrorInvalidValue": 1})
MemcpyKind = enum.Enum("MemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
STREAM, BASE_ADDRESS = 77, 1 << 40


class FakeCudaRuntime:
    cudaError_t, cudaMemcpyKind = Status, MemcpyKind

    def __init__(self):
        self.memory, self.queue = bytearray(), []

    def get_memory_slice(self, address, size):
        assert type(address) is int and 0 <= address - BASE_ADDRESS <= len(self.memory) - size
        return slice(address - BASE_ADDRESS, address - BASE_ADDRESS + size)

    def cudaStreamCreate(self):
        return Status.cudaSuccess, STREAM

    def cudaMalloc(self, size):
        address = BASE_ADDRESS + len(self.memory)
        self.memory += b"\xff" * (size + -size % 256)
        return Status.cudaSuccess, address

    def cudaMemcpyAsync(self, target, source, size, copy_kind, stream):
        assert stream == STREAM
        if copy_kind == MemcpyKind.cudaMemcpyHostToDevice:
            self.queue.append(
                lambda: self.memory.__setitem__(self.get_memory_slice(target, size), ctypes.string_at(source, size))
            )
        else:
            self.queue.append(
                lambda: ctypes.memmove(target, bytes(self.memory[self.get_memory_slice(source, size)]), size)
            )
        return (Status.cudaSuccess,)

    def cudaStreamSynchronize(self, stream):
        while stream == STREAM and self.queue:
            self.queue.pop(0)()
        return (Status.cudaSuccess,)


class FakeEngine:
    """An engine that is also its own execution context. It lists tensors in a different order from the graph."""

    def __init__(self, onnx_bytes, cuda, error):
        self._session, self._cuda, self._error, self._addresses = (
            onnxruntime.InferenceSession(onnx_bytes),
            cuda,
            error,
            {},
        )
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        self._shapes = {tensor.name: tensor.shape for tensor in tensors}
        self.num_io_tensors = len(tensors)

    def get_tensor_name(self, index):
        return sorted(self._shapes)[index]

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def create_execution_context(self):
        return self

    def set_tensor_address(self, name, address):
        assert address % 256 == 0
        self._addresses[name] = self._cuda.get_memory_slice(address, 4 * int(np.prod(self._shapes[name])))
        return True

    def execute_async_v3(self, stream_handle):
        self._cuda.queue.append(self._execute)
        return stream_handle == STREAM and set(self._addresses) == set(self._shapes)

    def _execute(self):
        memory, session = self._cuda.memory, self._session
        inputs = {
            item.name: np.frombuffer(memory[self._addresses[item.name]], "f4").reshape(item.shape)
            for item in session.get_inputs()
        }
        for output, value in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            memory[self._addresses[output.name]] = (value + np.float32(self._error)).tobytes()


def install_fake_tensorrt(monkeypatch, version, error=0.0):
    """Make `import tensorrt` return `version`. Its outputs are offset by `error`, and further if TF32 is enabled."""
    cuda, major = FakeCudaRuntime(), int(version.split(".")[0])

    class Logger:
        ERROR = 1

        def __init__(self, severity):
            assert severity == self.ERROR

    class Builder:
        def __init__(self, logger):
            assert isinstance(logger, Logger)

        def create_network(self, flags):
            assert flags == (major == 8)
            return SimpleNamespace(onnx_bytes=None)

        def create_builder_config(self):
            flags = {"TF32"}
            return SimpleNamespace(flags=flags, clear_flag=flags.remove)

        def build_serialized_network(self, network, config):
            return memoryview(f"{version} {error + 0.01 * len(config.flags)} ".encode() + network.onnx_bytes)

    class Parser:
        def __init__(self, network, logger):
            self._network, self._errors = network, []

        def parse(self, model):
            self._errors = find_parser_errors(model, major)
            self._network.onnx_bytes = None if self._errors else model
            return not self._errors

        def get_error(self, index):
            return SimpleNamespace(desc=lambda: self._errors[index])

    def deserialize_engine(plan):
        build_version, output_error, onnx_bytes = plan.split(b" ", 2)
        return FakeEngine(onnx_bytes, cuda, float(output_error)) if build_version.decode() == version else None

    tensorrt = SimpleNamespace(
        __version__=version,
        Logger=Logger,
        Builder=Builder,
        OnnxParser=Parser,
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=deserialize_engine),
        BuilderFlag=SimpleNamespace(TF32="TF32"),
        NetworkDefinitionCreationFlag=SimpleNamespace(**{"EXPLICIT_BATCH": 0} if major < 11 else {}),
    )
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt)
    monkeypatch.setitem(sys.modules, "cuda", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(runtime=cuda))
