from dataclasses import replace

import pytest
from deployment_support import TINY_ONNX_PATH

from cref_cli.deployment.revision import REVISION_PATH, check_revision
from cref_cli.errors import InputError
from cref_cli.robots.model import load_robot_model, parse_robot_model

X2, X2_N = load_robot_model(), load_robot_model("x2-ultra-n")


@pytest.fixture(autouse=True)
def use_empty_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_check_revision_before_it_is_stated_fails():
    check = check_revision(X2, None)
    assert not check.ok and '--revision n for "X2 Ultra -N"' in check.detail


def test_check_revision_uses_saved_revision():
    assert check_revision(X2_N, "n").ok and check_revision(X2_N, None).ok
    with pytest.raises(InputError, match=r'policy is for the "X2 Ultra", but .* "X2 Ultra -N".* profile x2-n'):
        check_revision(X2, None)


def test_check_revision_never_replaces_saved_revision():
    check_revision(X2_N, "n")
    with pytest.raises(InputError, match="--revision original contradicts"):
        check_revision(X2, "original")
    assert REVISION_PATH.read_text() == "n\n"


@pytest.mark.parametrize(
    ("robot", "expected_message"),
    [
        (load_robot_model("g1"), "the hardware link supports only the X2 Ultra"),
        (parse_robot_model(X2_N.source.replace('x2_revision = "n"', "")), "has no x2_revision"),
        (replace(X2_N, vendor=X2_N.vendor._replace(reversed_joints=("left_knee_joint",))), "reverses left_knee_joint"),
    ],
)
def test_check_revision_with_unsupported_robot_raises_input_error(robot, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_revision(robot, "n")


def test_check_revision_with_invalid_file_raises_input_error():
    REVISION_PATH.write_bytes(b"\xff")
    with pytest.raises(InputError, match="read the nameplate"):
        check_revision(X2, None)


def test_run_refuses_policy_of_other_revision_before_connecting(cli, monkeypatch):
    monkeypatch.setattr("cref_cli.commands.run._open_hardware", lambda *_: pytest.fail("the link was opened"))
    result = cli("run", "--robot", "x2-ultra", "--policy", TINY_ONNX_PATH, "--revision", "n")
    assert result.code == 2 and "whose motors and mass differ" in result.err
