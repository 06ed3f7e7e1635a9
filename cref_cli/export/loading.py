"""Loads a trained actor into torch, from a checkpoint or from an ONNX export."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.config.loading import parse_stored_profile
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.errors import InputError
from cref_cli.export.convert import TOLERANCE, compute_max_abs_error
from cref_cli.export.graph import ExportablePolicy
from cref_cli.export.onnx_file import is_checkpoint, load_onnx_bytes
from cref_cli.runs import find_policy


def load_policy(path_or_name: Path | str | None = None) -> ExportablePolicy:
    """Load a trained policy on the CPU, with the profile and the robot model that it was trained with.

    No plugin is imported. For a policy with a user's encoder, first call `load_profile` on a profile that lists it.

    Args:
        path_or_name: A run directory, a checkpoint, an ONNX export or a shipped policy's name. None selects the latest
            run or, if there is none, the shipped policy.

    Raises:
        InputError: The file is missing or invalid, an export's weights do not reproduce its graph, or the policy's
            encoder is not registered.
    """
    if not isinstance(path_or_name, Path | str | None) or path_or_name == "":
        raise InputError(f"path_or_name must be a path or a shipped policy's name; got {path_or_name!r:.40}")
    path = find_policy(path_or_name)
    if is_checkpoint(path):
        return ExportablePolicy.from_checkpoint(load_checkpoint(path))
    onnx_policy = OnnxPolicy(load_onnx_bytes(path), str(path))
    metadata = onnx_policy.metadata
    policy = ExportablePolicy(parse_stored_profile(metadata.profile), metadata.load_robot_model(), metadata.env_steps)
    initializers = _read_initializers(onnx_policy.content)
    for name, weight in policy.get_weights().items():
        if name in initializers and initializers[name].shape == weight.shape:
            weight.copy_(initializers[name])
    if not compute_max_abs_error(policy, onnx_policy) <= TOLERANCE:
        raise InputError(f"{path} was changed after cref export wrote it; use its checkpoint instead")
    return policy


def _read_initializers(content: bytes) -> dict[str, Tensor]:
    graph = onnx.load_from_string(content).graph
    initializers = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for node in graph.node:  # Exports up to 0.7.0 store equal weights once.
        if node.op_type == "Identity" and node.input[0] in initializers:
            initializers[node.output[0]] = initializers[node.input[0]]
    return initializers
