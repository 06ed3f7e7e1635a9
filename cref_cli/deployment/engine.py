"""Runs a policy on the GPU with TensorRT 8.6, 10 or 11.

An engine file is a zip archive of `engine.json`, the ONNX export and TensorRT's plan. The export supplies the
metadata, and is the reference that the plan is compared with whenever it is loaded.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from cref_cli.deployment.policy import INPUT_NAMES, OUTPUT_NAMES, OnnxPolicy
from cref_cli.deployment.samples import generate_sample_inputs
from cref_cli.errors import CrefError, InputError, check_format_version

FORMAT_VERSION = 1
JOINT_TARGET_TOLERANCE_RAD = 1e-3
"""A GPU sums in a different order from a CPU, and the recurrent state accumulates the rounding error."""
_MEMBER_NAMES = ("engine.json", "policy.onnx", "policy.plan")
_MAX_ENGINE_BYTES = 500_000_000
_ALIGNMENT_FLOATS = 256 // 4


def import_tensorrt() -> tuple[Any, Any]:
    """Import and return the `tensorrt` module and the CUDA runtime bindings."""
    try:
        import tensorrt
        from cuda.bindings import runtime
    except ImportError as error:
        raise InputError(
            f"TensorRT engines need TensorRT and cuda-python ({error}): on JetPack 6 (from SDK 1.2, inside the "
            "container), run apt install "
            "python3-libnvinfer and pip install 'cuda-python>=12.8,<13'; elsewhere, pip install tensorrt cuda-python"
        ) from None
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (8, 6):
        raise InputError(f"TensorRT {tensorrt.__version__} is too old; 8.6 is the first that reads this graph")
    return tensorrt, runtime


def pack_engine(onnx_bytes: bytes, plan: bytes, tensorrt_version: str) -> bytes:
    """Return the content of an engine file that holds the export `onnx_bytes` and its serialized `plan`."""
    header, buffer = json.dumps({"format_version": FORMAT_VERSION, "tensorrt": tensorrt_version}), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in zip(_MEMBER_NAMES, (header.encode(), onnx_bytes, plan), strict=True):
            archive.writestr(name, member)
    return buffer.getvalue()


def is_engine_file(path: Path) -> bool:
    """Return whether `path` starts with the zip signature, as even a truncated engine file does."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


class EnginePolicy(OnnxPolicy):
    """A TensorRT engine, verified against the ONNX export in the same file.

    Attributes:
        max_abs_error: The largest difference between their joint targets on sample inputs (rad).
    """

    def __init__(self, file: Path | io.BytesIO, origin: str) -> None:
        build_version, onnx_bytes, plan = _unpack_engine(file, origin)
        super().__init__(onnx_bytes, origin)
        trt, self._cuda = import_tensorrt()
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = self._engine and self._engine.create_execution_context()
        if not self._context:
            raise InputError(
                f"{origin} was built with TensorRT {build_version!r} and does not load with {trt.__version__} on this "
                "GPU; build it here with cref export --format tensorrt"
            )
        names = {self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)}
        if names != {*INPUT_NAMES, *OUTPUT_NAMES}:
            raise InputError(f"{origin} holds a plan that is not a cref policy")
        self._stream = self._call_cuda("cudaStreamCreate")
        self._inputs, self._outputs = self._allocate_buffers(INPUT_NAMES), self._allocate_buffers(OUTPUT_NAMES)
        self.max_abs_error = self._compute_max_abs_error(OnnxPolicy(onnx_bytes, origin))
        if not self.max_abs_error <= JOINT_TARGET_TOLERANCE_RAD:
            raise CrefError(
                f"{origin} differs from its ONNX export by {self.max_abs_error:.2g} rad "
                f"(limit {JOINT_TARGET_TOLERANCE_RAD:g})"
            )

    def _run_inference(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        copy_kinds = self._cuda.cudaMemcpyKind
        host_buffer, device_address, views = self._inputs
        for name, value in inputs.items():
            views[name][...] = value
        self._call_cuda(
            "cudaMemcpyAsync",
            device_address,
            host_buffer.ctypes.data,
            host_buffer.nbytes,
            copy_kinds.cudaMemcpyHostToDevice,
            self._stream,
        )
        if not self._context.execute_async_v3(int(self._stream)):
            raise CrefError("TensorRT could not run the policy")
        host_buffer, device_address, views = self._outputs
        self._call_cuda(
            "cudaMemcpyAsync",
            host_buffer.ctypes.data,
            device_address,
            host_buffer.nbytes,
            copy_kinds.cudaMemcpyDeviceToHost,
            self._stream,
        )
        self._call_cuda("cudaStreamSynchronize", self._stream)
        return [views[name].copy() for name in OUTPUT_NAMES]

    def _allocate_buffers(self, names: tuple[str, ...]) -> tuple[np.ndarray, int, dict[str, np.ndarray]]:
        """Allocate one host and one device buffer for the tensors `names`, so that one copy moves them all."""
        shapes = [tuple(self._engine.get_tensor_shape(name)) for name in names]
        sizes = np.array([np.prod(shape) for shape in shapes])
        offsets = np.cumsum([0, *(-(-sizes // _ALIGNMENT_FLOATS) * _ALIGNMENT_FLOATS)]).tolist()
        host_buffer = np.zeros(offsets.pop(), np.float32)
        device_address, views = int(self._call_cuda("cudaMalloc", host_buffer.nbytes)), {}
        for name, shape, size, offset in zip(names, shapes, sizes, offsets, strict=True):
            views[name] = host_buffer[offset : offset + size].reshape(shape)
            self._context.set_tensor_address(name, device_address + offset * host_buffer.itemsize)
        return host_buffer, device_address, views

    def _call_cuda(self, function_name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function_name)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise CrefError(f"{function_name} failed: {status.name}")
        return results[0] if results else None

    def _compute_max_abs_error(self, reference: OnnxPolicy) -> float:
        samples = generate_sample_inputs(self.metadata)
        errors = [self.step(*sample).joint_target - reference.step(*sample).joint_target for sample in samples]
        self.reset()
        return float(np.abs(errors).max())


def _unpack_engine(file: Path | io.BytesIO, origin: str) -> tuple[str, bytes, bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_ENGINE_BYTES:
                raise InputError(f"{origin} is too large to be a policy (over {_MAX_ENGINE_BYTES // 10**6} MB)")
            header = json.loads(archive.read(_MEMBER_NAMES[0]))
            check_format_version(origin, "engine", header["format_version"], FORMAT_VERSION)
            return header["tensorrt"], archive.read(_MEMBER_NAMES[1]), archive.read(_MEMBER_NAMES[2])
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise InputError(f"{origin} is not an engine from cref export, or is corrupt") from None
