"""Measures the throughput, the time per section and the peak memory of `cref train`.

    python benchmarks/throughput.py [--seconds 60] [any option of cref train]

Give `--from x2` to time a walking policy: robots that walk make other contacts than robots that fall.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

CREF = [sys.executable, "-m", "cref_cli"]
WARM_UP_ITERATIONS = 4


def measure_peak_memory(process: subprocess.Popen[bytes], should_stop: Callable[[], bool] = lambda: False) -> int:
    """Wait until the process exits or `should_stop`. Return the peak total RSS of it and its children, in bytes."""
    peak_bytes = 0
    while process.poll() is None and not should_stop():
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            processes = [parent, *parent.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.25)
    return peak_bytes


def read_records(run_directory: Path) -> list[dict[str, float]]:
    """Return the complete lines of `metrics.jsonl`, from the last warm-up iteration on."""
    path = run_directory / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines[WARM_UP_ITERATIONS - 1 :]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="to time, after the warm-up iterations")
    parser.add_argument("--score", action="store_true", help="then score the result on unseen 20 cm stairs")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")

        def has_enough_records() -> bool:
            records = read_records(run_directory)
            return bool(records) and records[-1]["seconds"] - records[0]["seconds"] > arguments.seconds

        command = [*CREF, "train", "--out", str(run_directory), "--steps", str(10**12), *options]
        with subprocess.Popen(command, stdout=sys.stderr) as process:
            peak_bytes = measure_peak_memory(process, has_enough_records)
            process.terminate()  # It saves a checkpoint, and exits.
        if not has_enough_records():
            sys.exit(process.returncode or 1)
        baseline, *timed = read_records(run_directory)
        result = {
            "steps_per_s": round(
                (timed[-1]["env_steps"] - baseline["env_steps"]) / (timed[-1]["seconds"] - baseline["seconds"])
            ),
            "peak_host_memory_gb": round(peak_bytes / 1e9, 2),
            **{
                key: round(sum(record[key] for record in timed) / len(timed), 2)
                for key in baseline
                if "microseconds" in key
            },
        }
        if arguments.score:
            score = subprocess.check_output(
                [*CREF, "eval", str(run_directory), "--terrain", "stairs", "--level", "hard", "--json"]
            )
            result |= {"env_steps": timed[-1]["env_steps"], "hard_stairs": json.loads(score)["overall"]}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
