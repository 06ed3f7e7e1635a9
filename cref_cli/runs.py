"""Run directories, and resolution of the POLICY argument."""

import itertools
from datetime import datetime
from pathlib import Path

from cref_cli.errors import InputError
from cref_cli.files import ASSET_DIRECTORY

RUNS_DIRECTORY = Path("runs")
CHECKPOINT_FILENAME = "checkpoint.safetensors"
METRICS_FILENAME = "metrics.jsonl"
PROFILE_FILENAME = "profile.toml"
LOCK_FILENAME = ".lock"
_WANDB_DIRECTORY_NAME = "wandb"
_PRETRAINED_NAMES = ("x2", "x2-stock-camera")


def add_seed_suffix(name: str, seed: int) -> str:
    """Return the name of the run of `name` whose `train.seed` is `seed`."""
    return f"{name}-seed{seed}"


def create_run_directory(output_directory: Path | None, name: str) -> Path:
    """Create `output_directory`, or a timestamped directory under ./runs whose name starts with `name`.

    An existing `output_directory` must be empty, or hold only a run that never saved a checkpoint.
    """
    if output_directory:
        if (output_directory / CHECKPOINT_FILENAME).exists():
            raise InputError(
                f"{output_directory} already holds a run; add --resume to continue it, or choose another --out"
            )
        if output_directory.exists() and (
            not output_directory.is_dir()
            or (any(output_directory.iterdir()) and not _is_unstarted_run(output_directory))
        ):
            raise InputError(f"{output_directory} already exists and is not an empty directory; choose another --out")
        output_directory.mkdir(parents=True, exist_ok=True)
        return output_directory
    directory = make_timestamped_path(RUNS_DIRECTORY, prefix=f"{name}-")
    directory.mkdir(parents=True)
    return directory


def _is_unstarted_run(directory: Path) -> bool:
    """Whether `directory` holds only what `cref train` writes before its first checkpoint and first iteration."""
    paths = [path for path in directory.iterdir() if path.name != _WANDB_DIRECTORY_NAME]
    metrics = directory / METRICS_FILENAME
    if not metrics.is_file():  # Only the lock and W&B's directory are created before it.
        return [path.name for path in paths] == [LOCK_FILENAME]
    patterns = (LOCK_FILENAME, METRICS_FILENAME, PROFILE_FILENAME, "events.out.tfevents.*", ".*.partial")
    return not metrics.stat().st_size and all(any(map(path.match, patterns)) for path in paths)


def make_timestamped_path(directory: Path, prefix: str = "", suffix: str = "") -> Path:
    """Return an unused path in `directory` whose name holds the current time."""
    stem = f"{prefix}{datetime.now():%Y%m%d-%H%M%S}"
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in itertools.count(1))
    return next(directory / name for name in names if not (directory / name).exists())


def find_latest_run() -> Path | None:
    """Return the directory under ./runs with the newest checkpoint, or None."""
    checkpoints = list(RUNS_DIRECTORY.glob(f"*/{CHECKPOINT_FILENAME}"))
    return max(checkpoints, key=lambda path: path.stat().st_mtime).parent if checkpoints else None


def get_pretrained_path(suffix: str = ".safetensors", name: str = "x2") -> Path:
    """Return the path of a shipped checkpoint or, with suffix ".onnx", of its export."""
    return ASSET_DIRECTORY / "policies" / f"{name}{suffix}"


def find_policy(policy: Path | str | None, pretrained_suffix: str = ".safetensors") -> Path:
    """Resolve a run directory, a file or a shipped policy's name to a file.

    None means the latest run or, if there is none, the shipped `x2` with `pretrained_suffix`.
    """
    path = Path(policy) if policy else find_latest_run() or get_pretrained_path(pretrained_suffix)
    if str(policy) in _PRETRAINED_NAMES and not path.exists():
        path = get_pretrained_path(pretrained_suffix, str(policy))
    if path.is_dir():
        if _is_unstarted_run(path):
            raise InputError(f"{path} has no checkpoint yet; if its run has stopped, train again without --resume")
        if not (path / CHECKPOINT_FILENAME).is_file():
            raise InputError(f"{path} is not a run directory: it has no {CHECKPOINT_FILENAME}")
        return path / CHECKPOINT_FILENAME
    if not path.is_file():
        raise InputError(f"there is no policy {path}")
    return path
