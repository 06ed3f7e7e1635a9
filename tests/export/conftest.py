import pytest

from cref_cli.export.onnx_file import load_onnx_bytes


@pytest.fixture(scope="session")
def onnx_file(checkpoint_file, tmp_path_factory):
    """The export of `checkpoint_file`, without a trial."""
    path = tmp_path_factory.mktemp("export") / "policy.onnx"
    path.write_bytes(load_onnx_bytes(checkpoint_file))
    return path
