"""Converts a torch policy to an ONNX model, and verifies that both compute the same joint targets."""

import io
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from cref_cli.deployment.metadata import METADATA_KEY
from cref_cli.deployment.policy import INPUT_NAMES, OUTPUT_NAMES, OnnxPolicy
from cref_cli.deployment.samples import generate_sample_inputs
from cref_cli.errors import CrefError, InputError
from cref_cli.export.folding import fold_constants
from cref_cli.export.graph import ExportablePolicy
from cref_cli.export.metadata import build_metadata

OPSET = 17
"""The newest ONNX opset that TensorRT 8.6 reads."""
TOLERANCE = 1e-4
"""The largest accepted difference in a joint target between torch and onnxruntime (rad)."""


def export_policy_to_onnx(policy: ExportablePolicy) -> bytes:
    """Return the content of the policy's ONNX file, with its metadata.

    Raises:
        InputError: The policy's encoder uses an operation that opset `OPSET` lacks.
        CrefError: A joint target of the ONNX model differs from the policy's by more than `TOLERANCE`.
    """
    metadata = build_metadata(policy.profile, policy.robot, policy.env_steps)
    inputs = [*_to_batched_tensors(next(generate_sample_inputs(metadata, 1))), policy.create_state()]
    model = _trace_policy(policy, inputs)
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    for output, value in zip(model.graph.output, policy(*inputs), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, list(value.shape)))
    model = _fold_all_but_weights(model, policy.get_weights())
    onnx.checker.check_model(model)
    content = model.SerializeToString()
    max_error = compute_max_abs_error(policy, OnnxPolicy(content, "the export"))
    if not max_error <= TOLERANCE:
        raise CrefError(f"the export differs from the checkpoint by {max_error:.2g} rad (limit {TOLERANCE:g})")
    return content


def compute_max_abs_error(policy: ExportablePolicy, onnx_policy: OnnxPolicy) -> float:
    """Return the largest difference in any joint target (rad) over a sequence of sample inputs.

    Each policy feeds back its own recurrent state. `onnx_policy` must be at the start of an episode.
    """
    state, errors = policy.create_state(), []
    for inputs in generate_sample_inputs(onnx_policy.metadata):
        joint_targets, state, _, _ = policy(*_to_batched_tensors(inputs), state)
        errors.append(np.abs(onnx_policy.step(*inputs).joint_target - joint_targets[0].numpy()).max())
    return float(np.max(errors))


def _to_batched_tensors(arrays: Sequence[np.ndarray]) -> list[Tensor]:
    return [torch.from_numpy(array)[None] for array in arrays]


def _trace_policy(policy: ExportablePolicy, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                policy,
                tuple(inputs),
                buffer,  # type: ignore[arg-type]
                input_names=INPUT_NAMES,
                output_names=OUTPUT_NAMES,
                opset_version=OPSET,
                dynamo=False,  # The dynamo exporter cannot target opset 17.
                do_constant_folding=False,  # torch's folding leaves shape computations, and renames the weights.
            )
        except torch.onnx.OnnxExporterError as error:
            reason = str(error).strip().partition("\n")[0].partition("[Caused by")[0].strip()
            encoder_name = policy.profile.policy.encoder
            raise InputError(f"policy.encoder = {encoder_name!r} cannot be exported to ONNX: {reason}") from None
    return onnx.load_from_string(buffer.getvalue())


def _fold_all_but_weights(model: onnx.ModelProto, weight_names: Collection[str]) -> onnx.ModelProto:
    """Fold constants, but keep each of `weight_names` as an initializer, from which `load_policy` reads the actor."""
    graph = model.graph
    initializers = {initializer.name: initializer for initializer in graph.initializer}
    for node in [node for node in graph.node if node.output[0] in weight_names]:
        # torch stores equal weights once, and names the copies with Identity nodes, which folding would remove.
        graph.initializer.append(initializers[node.input[0]])
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
    weights = (initializer for initializer in graph.initializer if initializer.name in weight_names)
    graph.input.extend(
        onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims) for weight in weights
    )
    folded_model = onnx.load_from_string(fold_constants(model.SerializeToString()))
    del folded_model.graph.input[len(INPUT_NAMES) :]
    del folded_model.opset_import[:]  # onnxruntime lists every domain that it supports.
    folded_model.opset_import.extend(model.opset_import)
    return folded_model
