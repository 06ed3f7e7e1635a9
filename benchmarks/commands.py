"""Wall time and peak memory of each command, on small and large inputs.

    python benchmarks/commands.py [WORD...]

Each WORD selects the cases whose names contain it. A cold case starts without compiled kernels.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from throughput import CREF, measure_peak_memory

from cref_cli.runs import get_pretrained_path

TIMESTAMP_COUNTS = (100, 10_000, 1_000_000)
EVAL_ARGUMENTS = ["eval", "x2", "--terrain", "stairs", "--level", "hard", "--episodes"]


def build_one_iteration_arguments(num_envs: int) -> list[str]:
    return ["train", "--steps", "1", "--set", f"train.num_envs={num_envs}"]


CASES = {
    "help": ["--help"],
    "profile show": ["profile", "show", "x2"],
    "train 16 envs, cold": build_one_iteration_arguments(16),
    **{f"train {num_envs} envs": build_one_iteration_arguments(num_envs) for num_envs in (16, 768, 4096, 16_384)},
    "train refusing 65536 envs": [*build_one_iteration_arguments(65_536), "--set", "ppo.num_steps_per_env=1000"],
    "eval 1 episode, cold": [*EVAL_ARGUMENTS, "1"],
    **{f"eval {episodes} episodes": [*EVAL_ARGUMENTS, str(episodes)] for episodes in (1, 100, 2000)},
    "export": ["export", str(get_pretrained_path()), "--out", "policy.onnx"],
    **{f"mujoco-check {suite}": ["mujoco-check", "x2", "--suite", suite] for suite in ("courses", "behaviour")},
    "play 5 s of video": ["play", "x2", "--seconds", "5", "--video", "walk.mp4"],
    "run startup checks": ["run", "--robot", "sim", "--policy", "x2", "--check"],
    **{f"calibrate {count} timestamps": ["calibrate-latency", "--from", f"{count}.csv"] for count in TIMESTAMP_COUNTS},
}


def write_timestamps(path: Path, count: int) -> None:
    """Write `count` timestamps at 30 Hz, with 75 ppm of drift and 1 ms of jitter."""
    rng = random.Random(count)
    rows = (f"{i * 33_333 % 2**32},{1e9 + i * 0.033333 * 1.000075 + rng.expovariate(1000):.6f}" for i in range(count))
    path.write_text("\n".join(["camera_us,host_s", *rows]))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for count in TIMESTAMP_COUNTS:
            write_timestamps(Path(directory, f"{count}.csv"), count)
        for name, arguments in CASES.items():
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            cache = {"WARP_CACHE_PATH": tempfile.mkdtemp(dir=directory)} if "cold" in name else {}
            start, null_output = time.perf_counter(), subprocess.DEVNULL
            process = subprocess.Popen(
                [*CREF, *arguments], cwd=directory, env=os.environ | cache, stdout=null_output, stderr=null_output
            )
            memory = measure_peak_memory(process)
            print(f"{name:30}{time.perf_counter() - start:8.2f} s{memory / 1e9:7.2f} GB   exit {process.returncode}")


if __name__ == "__main__":
    main()
