"""Which build of torch `./bootstrap` installs. Python and pip are fakes that record their arguments."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAKE_PYTHON = """#!/bin/sh
case "$*" in
-V) echo "Python 3.14.0" ;;
"-m venv --clear "*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
*" config list") echo "${FAKE_PIP_CONFIG:-}" ;;
*" show torch") [ -n "${FAKE_TORCH_INSTALLED:-}" ] ;;
*" install "*)
    echo "$*" >>"$FAKE_PIP_LOG"
    case "$*" in *"${FAKE_UNAVAILABLE:-nothing}") exit 1 ;; esac ;;
*) exit 9 ;;
esac
"""
CPU_TORCH, CUDA_TORCH, PROJECT = "torch==2.3.4+cpu", "torch===2.3.4", ".[dev]"


class Checkout:
    """A copy of the script in `directory`, on a fake machine."""

    def __init__(self, directory):
        self.directory, self.pip_log = directory, directory / "pip.log"
        shutil.copy(ROOT / "bootstrap", directory)
        (directory / ".python-version").write_text("3.14\n")
        (directory / "pyproject.toml").write_text("")
        (directory / "constraints.txt").write_text("torch==2.3.4  # A comment.\ntorchvision==9.9\n")
        programs = {
            "python3.14": FAKE_PYTHON,
            "nvidia-smi": '#!/bin/sh\n[ -n "${FAKE_GPU:-}" ]\n',
            "uname": '#!/bin/sh\necho "${FAKE_SYSTEM:-Linux}"\n',
        }
        for name, source in programs.items():
            (directory / name).write_text(source)
            (directory / name).chmod(0o755)

    def run_bootstrap(self, expected_code=0, **variables):
        """Run the script, and return the last argument of each `pip install`."""
        self.pip_log.write_text("")
        variables |= {"PATH": f"{self.directory}:/usr/bin:/bin", "FAKE_PIP_LOG": str(self.pip_log)}
        command = [self.directory / "bootstrap", "echo", "output"]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
        assert (result.returncode, result.stdout) == (expected_code, "" if expected_code else "output\n"), result.stderr
        self.stderr = result.stderr
        return [line.split()[-1] for line in self.pip_log.read_text().splitlines()]


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "with space").mkdir()
    return Checkout(tmp_path / "with space")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [CPU_TORCH, PROJECT]),
        ({"FAKE_GPU": "1"}, [PROJECT]),
        ({"FAKE_GPU": "1", "CREF_TORCH_BUILD": "cpu"}, [CPU_TORCH, PROJECT]),
        ({"CREF_TORCH_BUILD": "cuda"}, [PROJECT]),
        ({"FAKE_SYSTEM": "Darwin"}, [PROJECT]),
        ({"FAKE_TORCH_INSTALLED": "1"}, [PROJECT]),
    ],
    ids=str,
)
def test_first_run_installs_build_for_machine(checkout, variables, expected):
    assert checkout.run_bootstrap(**variables) == expected
    assert checkout.run_bootstrap(**variables) == []


def test_unavailable_cpu_build_falls_back_to_default(checkout):
    assert checkout.run_bootstrap(FAKE_UNAVAILABLE=CPU_TORCH) == [CPU_TORCH, PROJECT]
    assert "2.3.4+cpu is not available" in checkout.stderr
    assert checkout.run_bootstrap(FAKE_GPU="1") == []


@pytest.mark.parametrize(
    ("variables", "expected_index"),
    [
        ({}, ["https://download.pytorch.org/whl/cpu"]),
        ({"FAKE_PIP_CONFIG": "global.index-url='file:///mirror'"}, []),
        ({"FAKE_PIP_CONFIG": ":env:.find-links='/wheels'"}, []),
        (
            {"FAKE_PIP_CONFIG": "global.index-url='file:///mirror'", "CREF_TORCH_INDEX_URL": "file:///cpu"},
            ["file:///cpu"],
        ),
    ],
    ids=["unconfigured", "mirror", "wheel directory", "explicit"],
)
def test_cpu_build_index_respects_pip_configuration(checkout, variables, expected_index):
    checkout.run_bootstrap(**variables)
    assert checkout.pip_log.read_text().partition("--index-url")[2].split()[:1] == expected_index


def test_cpu_build_is_replaced_once_there_is_a_gpu(checkout):
    checkout.run_bootstrap()
    assert checkout.run_bootstrap(expected_code=1, FAKE_GPU="1", FAKE_UNAVAILABLE=CUDA_TORCH) == [CUDA_TORCH]
    assert checkout.run_bootstrap(FAKE_GPU="1") == [CUDA_TORCH]
    assert checkout.run_bootstrap(FAKE_GPU="1") == checkout.run_bootstrap() == []


def test_cpu_build_follows_changed_constraint(checkout):
    checkout.run_bootstrap()
    (checkout.directory / "constraints.txt").write_text("torch==2.4.0\n")
    assert checkout.run_bootstrap(FAKE_TORCH_INSTALLED="1") == ["torch==2.4.0+cpu", PROJECT]


def test_unknown_torch_build_is_rejected(checkout):
    assert checkout.run_bootstrap(expected_code=2, CREF_TORCH_BUILD="gpu") == []
    assert "must be auto, cpu or cuda" in checkout.stderr
