"""Checks of the installed packages, the GPU and ROS 2."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from cref_cli.doctor.diagnosis import Diagnosis

PROBE_TIMEOUT_S = 120.0
_POLICY_PROBE = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Whatever the user has set, because telemetry uses the network.
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.deployment.samples import generate_sample_inputs
from cref_cli.runs import get_pretrained_path
path = get_pretrained_path(".onnx")
policy = OnnxPolicy(path.read_bytes(), str(path))
policy.step(*next(generate_sample_inputs(policy.metadata)))
"""
_CUDA_PROBE = "import torch; torch.ones(1, device='cuda').sum().item(); print(torch.version.cuda)"
_ROS_PROBES = {
    "import rclpy, sensor_msgs.msg": "use container/run, or source /opt/ros/humble/setup.bash",
    "from aimdk_msgs.msg import JointCommandArray, JointStateArray": (
        "use container/run, or build the AimDK that matches the firmware and source its install/setup.bash"
    ),
}
"""The fix for each import. `rclpy.init` is never called, so DDS does not start."""


def check_install() -> Diagnosis:
    """Check cref's core dependencies, and run one step of the shipped policy."""
    if (diagnosis := check_extra("")).fix:
        return diagnosis
    is_success, output = _run_python(_POLICY_PROBE)
    if not is_success:
        return Diagnosis(f"the shipped policy does not run: {output}", "reinstall cref and onnxruntime")
    return Diagnosis(f"cref {metadata.version('cref')} on Python {platform.python_version()}; the shipped policy runs")


def check_extra(extra: str, *modules: str) -> Diagnosis:
    """Check the versions of the packages of `extra` ("" for the core dependencies), then import `modules`."""
    fix = f'run pip install ".[{extra}]" in the checkout' if extra else "run pip install . in the checkout"
    try:
        errors = list(dict.fromkeys(_find_unmet_requirements(extra)))
    except metadata.PackageNotFoundError:
        errors = ["cref is not installed as a package"]
    if errors:
        return Diagnosis("; ".join(errors), fix)
    if modules and not (result := _run_python(f"import {', '.join(modules)}"))[0]:
        return Diagnosis(result[1], "run sudo apt install libusb-1.0-0" if "libusb" in result[1] else fix)
    return Diagnosis("installed")


def check_gpu() -> Diagnosis:
    """Check that the NVIDIA driver lists a GPU, and that torch can run a kernel on it."""
    if not shutil.which("nvidia-smi"):
        fix = "install the driver of an NVIDIA GPU; without one, training uses the CPU, and deployment needs none"
        return Diagnosis("nvidia-smi is not on PATH", fix)
    is_success, gpu = _run_probe(["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"])
    if not is_success:
        return Diagnosis(
            f"nvidia-smi failed: {gpu}", "reinstall the NVIDIA driver and reboot; give a container the GPU"
        )
    is_success, output = _run_python(_CUDA_PROBE)
    if not is_success:
        fix = "install a CUDA build of torch that the driver supports, and check CUDA_VISIBLE_DEVICES"
        return Diagnosis(f"torch cannot use {gpu}: {output}", fix)
    return Diagnosis(f"{gpu}, CUDA {output}")


def check_ros() -> Diagnosis:
    """Check that rclpy and the vendor's messages can be imported, and that numpy suits the distribution."""
    for code, fix in _ROS_PROBES.items():
        is_success, output = _run_python(code)
        if not is_success:
            return Diagnosis(output, fix)
    distribution, numpy_version = os.environ.get("ROS_DISTRO", "unknown"), metadata.version("numpy")
    if distribution == "humble" and not numpy_version.startswith("1."):
        return Diagnosis(f"numpy {numpy_version} breaks Humble's bindings", 'run pip install "numpy<2"')
    return Diagnosis(f"rclpy and aimdk_msgs can be imported (ROS_DISTRO is {distribution})")


def _find_unmet_requirements(extra: str) -> Iterator[str]:
    for requirement in map(Requirement, metadata.requires("cref") or ()):
        if not (requirement.marker.evaluate({"extra": extra}) if requirement.marker else not extra):
            continue
        if requirement.name == "cref":
            for included_extra in requirement.extras:
                yield from _find_unmet_requirements(included_extra)
            continue
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            yield f"{requirement.name} is missing"
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            yield f"{requirement.name} is {version}, not {requirement.specifier}"


def _run_python(code: str) -> tuple[bool, str]:
    """Run `code` in a new interpreter, so that a library that crashes or hangs cannot end the other checks."""
    # -c puts the working directory first in sys.path, and Python 3.10 has no -P.
    return _run_probe([sys.executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path)\n{code}"])


def _run_probe(command: list[str]) -> tuple[bool, str]:
    """Return whether `command` succeeded, and the last line of its output or of its error message."""
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=PROBE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return False, f"timed out after {PROBE_TIMEOUT_S:g} s"
    except OSError as error:
        return False, str(error)
    output = (process.stderr or process.stdout if process.returncode else process.stdout).strip()
    return not process.returncode, output.rpartition("\n")[2] or f"exit status {process.returncode}"
