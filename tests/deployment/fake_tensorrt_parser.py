"""The graphs that TensorRT's ONNX parser rejects, from onnx/onnx-tensorrt's importers at 8.6-GA and 10.3-GA.

To that parser only initializers and Constant nodes are constants: it evaluates no other node, even on constant
inputs. The operator list is narrower than the real one, so that a new operator is compared with the source first.
"""

import onnx
from onnx import TensorProto

ARITHMETIC = {"Add", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul", "Sub"}
FLOAT_ONLY = {"Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Pow", "Reciprocal", "Round", "Sin", "Sqrt"}
LOGICAL = {"And", "Not", "Or", "Xor"}
SUPPORTED_OPERATORS = (
    ARITHMETIC
    | FLOAT_ONLY
    | LOGICAL
    | {"Abs", "Cast", "Clip", "Elu", "Equal", "Mod", "Neg", "Relu", "Sigmoid", "Softmax", "Softplus", "Tanh", "Where"}
    | {"Conv", "Gemm", "LayerNormalization", "MatMul", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}
    | {"Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Shape"}
    | {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
INTEGER_TYPES = {TensorProto.INT32, TensorProto.INT64}
SUPPORTED_TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BOOL, *INTEGER_TYPES}


def find_parser_errors(content, major_version):
    """Return a message for each node of the ONNX model `content` that this version cannot import."""
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
    types = {item.name: item.type.tensor_type.elem_type for item in (*graph.input, *graph.value_info, *graph.output)}
    types |= {item.name: item.data_type for item in graph.initializer}
    constants = {item.name for item in graph.initializer}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    errors = ((node, _find_node_error(node, types, constants, major_version)) for node in graph.node)
    return [f"{node.op_type} node {node.name!r}: {error}" for node, error in errors if error]


def _find_node_error(node, types, constants, major_version):
    input_device = node.op_type
    if node.domain or input_device not in SUPPORTED_OPERATORS:
        return "no importer"
    axes_indices = {"ReduceSum": 1, "Squeeze": 1, "Unsqueeze": 1} | ({"Slice": 3} if major_version == 8 else {})
    if input_device in axes_indices and not set(node.input[axes_indices[input_device] :][:1]) <= constants:
        return "axes must be constant"
    input_types = {types[name] for name in node.input if name in types}
    if not input_types | {types[name] for name in node.output if name in types} <= SUPPORTED_TYPES:
        return "unsupported data type"
    if input_device in ARITHMETIC | FLOAT_ONLY | {"Abs", "Clip", "Neg"} and TensorProto.BOOL in input_types:
        return "bool inputs are not supported"
    if input_device in FLOAT_ONLY and input_types & INTEGER_TYPES and major_version == 8:
        return "integer inputs are not supported"
    if input_device in LOGICAL and input_types != {TensorProto.BOOL}:
        return "inputs must be bool"
    return None
