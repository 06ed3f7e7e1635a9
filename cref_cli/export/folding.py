"""Constant folding, which makes every shape and axis argument an initializer. It needs only onnxruntime."""

import tempfile
from pathlib import Path

from cref_cli.deployment.policy import onnxruntime  # That module disables its telemetry before the import.


def fold_constants(content: bytes) -> bytes:
    """Return an equivalent ONNX model in which no node computes a constant.

    TensorRT 8.6 rejects a Slice whose axes are computed. Initializers that are also graph inputs count as variables,
    so they keep their names and values.
    """
    options = onnxruntime.SessionOptions()
    # Higher levels introduce operators that only onnxruntime has.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with tempfile.TemporaryDirectory(prefix="cref-export-") as directory:
        path = Path(directory, "folded.onnx")
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        return path.read_bytes()
