"""Builds a TensorRT engine from an ONNX export, on the machine that will run it. It needs no torch."""

import io
from pathlib import Path

from cref_cli.deployment.engine import EnginePolicy, import_tensorrt, pack_engine
from cref_cli.errors import CrefError
from cref_cli.export.folding import fold_constants
from cref_cli.files import write_atomically


def build_engine(content: bytes, output_path: Path) -> None:
    """Build a float32 engine from the ONNX file `content`, and write it only if it agrees with onnxruntime."""
    trt, _ = import_tensorrt()
    logger = trt.Logger(trt.Logger.ERROR)
    try:
        builder = trt.Builder(logger)
    except TypeError:  # The bindings raise this when the C++ factory returns null.
        raise CrefError("TensorRT cannot start: it needs an NVIDIA GPU, and a driver new enough for it") from None
    # Version 8 needs this flag, 10 ignores it and 11 no longer has it.
    is_version_8 = trt.__version__.startswith("8.")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if is_version_8 else 0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(fold_constants(content)):  # Exports up to 0.7.0 are not folded.
        raise CrefError(f"TensorRT {trt.__version__} cannot read the graph: {parser.get_error(0).desc()}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # On by default, and only as precise as float16.
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise CrefError(f"TensorRT {trt.__version__} could not build the engine; see its messages above")
    engine = pack_engine(content, bytes(plan), trt.__version__)
    EnginePolicy(io.BytesIO(engine), "the engine")  # Raises if the engine disagrees with onnxruntime.
    write_atomically(output_path, engine)
