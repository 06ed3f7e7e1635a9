import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from deployment.fake_tensorrt import install_fake_tensorrt
from deployment.fake_tensorrt_parser import find_parser_errors
from deployment_support import DEPLOYMENT_DATA_DIRECTORY, TINY_ONNX_PATH, make_controller

from cref_cli.deployment.engine import EnginePolicy, is_engine_file
from cref_cli.deployment.samples import generate_sample_inputs
from cref_cli.errors import InputError

ENGINE_PATH = DEPLOYMENT_DATA_DIRECTORY / "engine-v1.zip"
STORED_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
EXPORT_ARGUMENTS = ("export", TINY_ONNX_PATH, "--format", "tensorrt", "--out", "p.engine")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["8.6.2", "10.3.0", "11.4.1"])
def test_engine_built_from_onnx_matches_its_outputs(cli, monkeypatch, tmp_path, version):
    install_fake_tensorrt(monkeypatch, version)
    assert (
        cli(*EXPORT_ARGUMENTS).code == 0
        and is_engine_file(tmp_path / "p.engine")
        and not is_engine_file(TINY_ONNX_PATH)
    )
    engine, reference = EnginePolicy(tmp_path / "p.engine", "p.engine"), make_controller().policy
    assert engine.metadata == reference.metadata
    samples = list(generate_sample_inputs(engine.metadata, 5))
    outputs, expected_outputs = ([policy.step(*sample) for sample in samples] for policy in (engine, reference))
    np.testing.assert_equal(outputs, expected_outputs)


@pytest.mark.parametrize("name", ["export-v1.onnx", "export-of-v2.onnx"])
@pytest.mark.slow
def test_unfolded_export_builds_engine_with_version_8(cli, monkeypatch, tmp_path, name):
    install_fake_tensorrt(monkeypatch, "8.6.2")
    assert cli("export", STORED_DATA_DIRECTORY / name, "--format", "tensorrt", "--out", "p.engine").code == 0
    assert EnginePolicy(tmp_path / "p.engine", "p.engine").content == (STORED_DATA_DIRECTORY / name).read_bytes()


def test_only_version_8_parser_rejects_computed_slice_axes():
    content = (STORED_DATA_DIRECTORY / "export-of-v2.onnx").read_bytes()
    assert find_parser_errors(content, 8) == [
        f"Slice node '/edges/{name}': axes must be constant" for name in ("Slice", "Slice_1")
    ]
    assert find_parser_errors(content, 10) == []


@pytest.mark.parametrize(
    ("nodes", "expected_error"),
    [
        ("a = Identity(zero) y = Unsqueeze(x, a)", "axes must be constant"),
        ("a = Identity(zero) y = Squeeze(x, a)", "axes must be constant"),
        ("a = Identity(zero) y = ReduceSum(x, a)", "axes must be constant"),
        ("b = Equal(x, x) y = Mul(b, b)", "bool inputs are not supported"),
        ("y = Pow(x, zero)", "integer inputs are not supported"),
        ("y = Not(x)", "inputs must be bool"),
        ("i = Cast<to=5>(x) y = Cast<to=1>(i)", "unsupported data type"),
        ("y = Det(x)", "no importer"),
    ],
)
def test_fake_parser_rejects_unsupported_node(nodes, expected_error):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> graph (float[1, 1] x) => (float y) <int64[1] zero = {0}> {%s}' % nodes  # noqa: UP031
    )
    assert expected_error in find_parser_errors(model.SerializeToString(), 8)[0]


def test_parser_error_is_reported_without_writing_engine(cli, monkeypatch, tmp_path):
    install_fake_tensorrt(monkeypatch, "8.6.2")
    model = onnx.load(TINY_ONNX_PATH)
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Hardmax"
    onnx.save(model, tmp_path / "p.onnx")
    result = cli("export", "p.onnx", *EXPORT_ARGUMENTS[2:])
    assert result.code == 1 and "cannot read the graph: Hardmax" in result.err and not list(tmp_path.glob("*.engine"))


@pytest.mark.slow
def test_engine_builder_does_not_import_onnx():
    script = "import sys; sys.modules['onnx'] = sys.modules['torch'] = None; import cref_cli.export.tensorrt"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


@pytest.mark.parametrize("error", [0.002, float("nan")])
def test_mismatching_engine_is_not_written(cli, monkeypatch, tmp_path, error):
    install_fake_tensorrt(monkeypatch, "10.3.0", error)
    result = cli(*EXPORT_ARGUMENTS)
    assert result.code == 1 and "differs from its ONNX export" in result.err and not any(tmp_path.iterdir())


def test_export_without_tensorrt_names_packages(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    result = cli(*EXPORT_ARGUMENTS)
    assert result.code == 2 and "pip install tensorrt cuda-python" in result.err


def test_version_1_engine_opens_only_with_its_tensorrt_version(cli, monkeypatch):
    install_fake_tensorrt(monkeypatch, "10.3.0")
    assert EnginePolicy(ENGINE_PATH, "engine").max_abs_error == 0
    install_fake_tensorrt(monkeypatch, "11.4.1")
    result = cli("run", "--robot", "x2-ultra", "--policy", ENGINE_PATH)
    assert result.code == 2 and "built with TensorRT '10.3.0'" in result.err


@pytest.mark.parametrize("corrupt", [lambda data: data[:-200], lambda data: data[:3000] + b"x" + data[3001:]])
def test_corrupt_engine_raises_input_error(tmp_path, corrupt):
    (tmp_path / "p.engine").write_bytes(corrupt(ENGINE_PATH.read_bytes()))
    with pytest.raises(InputError, match="is corrupt"):
        EnginePolicy(tmp_path / "p.engine", "p.engine")
