"""Checks and times cref on a GPU in one run, and prints one JSON line for each step.

    python benchmarks/gpu.py [--seconds 45] [--train-minutes 15] [WORD...]

Each WORD selects the steps whose names contain it. A step that fails or times out does not stop the others, and makes
the exit code 1. The tests need a checkout and the `dev` extra.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from throughput import CREF

ROOT = Path(__file__).resolve().parent.parent
TEST_PATHS = (
    "tests/sim/test_simulators.py",
    "tests/integration/test_backends.py",
    "tests/runners/test_graphed_iteration.py",
)
MODES = {"eager": [], "graphs": ["--set", "train.cuda_graphs=true"], "compiled": ["--set", "train.compile=true"]}
OVERHEAD_TIMEOUT_S = 600
"""A step's time limit beyond its training time, which covers kernel compilation."""


def build_steps(arguments: argparse.Namespace) -> Iterator[tuple[str, list[str], float]]:
    """Yield each step's name, command and training time (s), most important first."""
    simulator, run_directory = ["--sim", arguments.sim], str(arguments.out.resolve())
    yield "tests", [sys.executable, "-m", "pytest", "-q", "-k", "not isaacgym", *TEST_PATHS], 0
    benchmark = [sys.executable, "benchmarks/throughput.py", "--seconds", str(arguments.seconds), "--from", "x2"]
    for mode, options in MODES.items():
        for num_envs in arguments.num_envs:
            size = ["--set", f"train.num_envs={num_envs}"]
            yield f"throughput {mode} {num_envs}", [*benchmark, *simulator, *size, *options], arguments.seconds
    score = [*simulator, "--episodes", str(arguments.episodes), "--json"]
    yield "eval shipped", [*CREF, "eval", "x2", *score], 0
    if minutes := arguments.train_minutes:
        options = ["--out", run_directory, "--minutes", str(minutes), *simulator, *MODES[arguments.train_mode]]
        yield "scratch train", [*CREF, "train", "--profile", "x2", *options], 60 * minutes
        yield "scratch eval", [*CREF, "eval", run_directory, *score], 0


def run_step(command: list[str], timeout_s: float) -> dict[str, Any]:
    """Run `command`. Return its exit code, its wall time, and its JSON's numbers or else the end of its output."""
    start_s, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout_s)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            os.killpg(process.pid, signal.SIGKILL)  # The step's own children would keep the GPU busy.
            if isinstance(error, KeyboardInterrupt):
                raise
            stdout, stderr = process.communicate()
    result = {"exit_code": process.returncode, "wall_s": round(time.perf_counter() - start_s, 1)}
    if process.returncode == 0 and stdout.startswith("{"):
        return result | {key: value for key, value in json.loads(stdout).items() if isinstance(value, int | float)}
    return result | {"output": (stderr + stdout).splitlines()[-12 if process.returncode else -1 :]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--seconds", type=float, default=45, help="of training for each throughput figure")
    parser.add_argument("--num-envs", type=int, nargs="+", default=[4096, 8192])
    parser.add_argument("--episodes", type=int, default=1000, help="for each cell of the grid")
    parser.add_argument("--train-minutes", type=float, default=0, help="also train from scratch, and score the result")
    parser.add_argument("--train-mode", choices=MODES, default="eager")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-benchmark"), help="the directory of that run")
    parser.add_argument("--sim", default="mujoco-warp")
    arguments, has_failed = parser.parse_args(), False
    for name, command, training_s in build_steps(arguments):
        if not arguments.words or any(word in name for word in arguments.words):
            result = run_step(command, training_s + OVERHEAD_TIMEOUT_S)
            has_failed |= result["exit_code"] != 0
            print(json.dumps({"step": name} | result), flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
