"""Enforces CUDA's rules on a CPU: host and device tensors may not be mixed, and a graph replay runs no Python."""

import sys
from dataclasses import replace

import pytest
import torch
import warp as wp
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sim import mujoco_warp
from cref_cli.sim.backends import choose_backend

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICE, HOST = torch.device("cpu", 0), torch.device("cpu")
SYNCHRONIZING_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh")
"""These read a value, have a data-dependent shape, or upload a value."""
_CROSS_DEVICE_FUNCTIONS = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as")


def find_calling_line():
    """Return the file and line of the innermost caller in `cref_cli`, or of the outermost frame if there is none."""
    frame = sys._getframe()
    while frame.f_back and "cref_cli" not in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class FakeCudaMode(TorchFunctionMode):
    """Treats `DEVICE` as a GPU. A tensor that is created without naming it is on the host until it is moved.

    `violations` describes each call that mixed host and device tensors.
    """

    def __init__(self):
        super().__init__()
        self.violations, self._host_storages = set(), {}
        for module in [module for name, module in sys.modules.items() if name.startswith("cref_cli")]:
            self._mark_as_host(list(vars(module).values()))

    def _mark_as_host(self, values):
        for tensor in tree_leaves(values):
            if isinstance(tensor, torch.Tensor):
                self._host_storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()

    def _is_on_host(self, tensor):
        return tensor.untyped_storage()._cdata in self._host_storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **(kwargs or {}))
        if name == "__get__":
            return (HOST if self._is_on_host(args[0]) else DEVICE) if isinstance(result, torch.device) else result
        arguments = tree_leaves((args, kwargs))
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        destinations = [value for value in arguments if isinstance(value, torch.device)]
        if name == "cpu" or (name == "to" and "cpu" in [value for value in arguments if isinstance(value, str)]):
            destinations = [HOST]
        elif name == "to" and len(tensors) == 2:  # `tensor.to(other)` moves it to the device of `other`.
            destinations = [HOST if self._is_on_host(tensors.pop()) else DEVICE]
        has_device_tensor = any(not self._is_on_host(tensor) for tensor in tensors)
        has_host_tensor = any(self._is_on_host(tensor) and tensor.dim() for tensor in tensors)
        may_mix = name in _CROSS_DEVICE_FUNCTIONS or (name == "__getitem__" and not self._is_on_host(args[0]))
        if has_device_tensor and (name in ("numpy", "__array__") or (has_host_tensor and not may_mix)):
            self.violations.add(f"{name} in {find_calling_line()}")
        if destinations and name in ("to", "cpu") and self._is_on_host(result) != (destinations[0] == HOST):
            result = result.clone()
        if name not in _CROSS_DEVICE_FUNCTIONS and (destinations[0] == HOST if destinations else not has_device_tensor):
            self._mark_as_host(result)
        return result

    def create_backend(self, monkeypatch):
        """Return MuJoCo Warp on `DEVICE`, and put Warp's arrays and the random generators there too."""
        to_torch, launch = wp.to_torch, KernelLauncher._launch_chunk

        def convert_to_device_tensor(array):
            tensor = to_torch(array)
            self._host_storages.pop(tensor.untyped_storage()._cdata, None)
            return tensor

        def launch_with_check(launcher, kernel, threads_per_env, arguments):
            if any(isinstance(value, torch.Tensor) and self._is_on_host(value) for value in arguments):
                self.violations.add(f"a host tensor was passed to {kernel.key}")
            launch(launcher, kernel, threads_per_env, arguments)

        monkeypatch.setattr(wp, "to_torch", convert_to_device_tensor)
        monkeypatch.setattr(KernelLauncher, "_launch_chunk", launch_with_check)
        monkeypatch.setattr(torch, "Generator", type("Generator", (torch.Generator,), {"device": DEVICE}))
        return replace(choose_backend("mujoco-warp"), device=DEVICE)


class _OperationRecorder(TorchDispatchMode):
    """Records each operation with the memory that it reads and writes."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in SYNCHRONIZING_OPERATIONS, operation
        outputs = operation(*args, **(kwargs or {}))

        def replay_operation():
            new_outputs = operation(*args, **(kwargs or {}))
            for output, new_output in zip(tree_leaves(outputs), tree_leaves(new_outputs), strict=True):
                if isinstance(output, torch.Tensor) and output is not new_output:
                    output.data.copy_(new_output)

        if not operation.is_view and operation.namespace == "aten" and torch.Tag.inplace_view not in operation.tags:
            self.launches.append(replay_operation)
        return outputs


def capture_graph_on_cpu(function):
    """Run `function`. Returns a function that repeats its operations and kernels on the same memory, and its result."""
    recorder, launch_kernel = _OperationRecorder(), KernelLauncher._launch_chunk

    def record_launch(launch):
        recorder.launches.append(launch)
        launch()

    with pytest.MonkeyPatch.context() as patch, recorder:
        patch.setattr(KernelLauncher, "_launch_chunk", lambda *args: record_launch(lambda: launch_kernel(*args)))
        patch.setattr(mujoco_warp, "run_outside_graph", record_launch)
        result = function()
    return torch.no_grad()(lambda: [launch() for launch in recorder.launches]), result
