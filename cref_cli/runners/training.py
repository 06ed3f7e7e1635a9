"""`train_policy`: validates a training request, starts its processes, and runs the loop on each rank."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cref_cli.algorithms.distributed import (
    DistributedContext,
    is_torchrun_process,
    join_torchrun_group,
    spawn_local_group,
)
from cref_cli.checkpoints.checkpoint import Checkpoint, load_checkpoint
from cref_cli.config.compatibility import check_extensions_registered, check_training_profile
from cref_cli.config.documents import DEFAULT_PROFILE
from cref_cli.config.registry import get_imported_plugins, import_plugins
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.runners.camera_transfer_runner import CameraTransferRunner, find_teacher_camera
from cref_cli.runners.hpl_runner import HplRunner
from cref_cli.runners.logger import filter_finite_metrics
from cref_cli.runners.loop import run_main_rank, run_worker_rank
from cref_cli.runners.resources import choose_process_count, configure_threads
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.runners.wandb_logger import WandbMode, check_wandb_mode
from cref_cli.runs import RUNS_DIRECTORY, add_seed_suffix, create_run_directory, find_latest_run, find_policy
from cref_cli.sim.backends import Backend, choose_backend


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train_policy`.

    Attributes:
        run_directory: Holds the checkpoint, the profile and the metrics. None on a torchrun rank above 0.
        metrics: The last record of `metrics.jsonl`, unrounded. Empty on a torchrun rank above 0.
    """

    run_directory: Path | None
    metrics: dict[str, float]


@dataclass(frozen=True)
class _TrainingRequest:
    """What every rank needs. It is pickled for spawned ranks."""

    profile: Profile
    simulator: str
    checkpoint_path: Path | None
    output_directory: Path | None
    resume: bool
    max_env_steps: int | None
    timeout_s: float
    run_name: str
    label: str
    wandb_mode: WandbMode | None
    plugin_paths: tuple[str, ...]
    """The plugins that rank 0 has imported. `profile.plugins` may come from a checkpoint, and is never imported."""


def train_policy(
    profile: Profile,
    *,
    output_directory: Path | str | None = None,
    start_from: Path | str | None = None,
    resume: bool = False,
    max_env_steps: int | None = None,
    minutes: float | None = None,
    simulator: str = "auto",
    run_name: str = DEFAULT_PROFILE,
    label: str = "",
    wandb_mode: WandbMode | None = None,
    log_message: Callable[[str], None] | None = None,
) -> TrainingResult:
    """Train a policy, showing progress on standard error. Ctrl-C or SIGTERM saves a checkpoint and returns.

    On the CPU this may spawn processes, so a script must call it under `if __name__ == "__main__":`.

    Args:
        profile: The training settings. They replace those of a checkpoint that is continued, whose network sizes,
            action scales and image format they must match.
        output_directory: The run directory, which must be empty unless `resume` is set. None creates one under ./runs
            or, with `resume`, uses the latest there.
        start_from: A run directory, a checkpoint or a shipped policy's name, to continue in a new run directory.
        resume: Whether to continue the run in `output_directory`.
        max_env_steps: The total at which to stop, including a continued checkpoint's steps. None uses `train.steps`,
            or a resumed run's own limit if it has not reached it.
        minutes: Wall time after which to stop. None is no limit.
        simulator: "mujoco", "mujoco-warp", "isaacgym", or "auto" for the fastest one available.
        run_name: Prefix of the name of a directory that is created under ./runs. The seed and the time follow it.
        label: Prefix of each line of progress, for runs that share a terminal.
        wandb_mode: "offline" or "online" also logs to Weights & Biases, which needs the extra `cref[wandb]`.
        log_message: Receives a message when training starts and when it ends. None discards them.

    Raises:
        InputError: An argument is invalid, or the checkpoint does not fit `profile`.
        CrefError: The simulator, another rank or a write failed.
    """
    _check_arguments(profile, max_env_steps, minutes)
    check_wandb_mode(wandb_mode)
    check_extensions_registered(profile)
    output_directory = Path(output_directory) if output_directory else None
    checkpoint_path = find_start_checkpoint(output_directory, start_from, resume)
    if resume and checkpoint_path:
        output_directory = checkpoint_path.parent
    request = _TrainingRequest(
        profile=profile,
        simulator=simulator,
        checkpoint_path=checkpoint_path,
        output_directory=output_directory,
        resume=resume,
        max_env_steps=max_env_steps,
        timeout_s=math.inf if minutes is None else minutes * 60,
        run_name=run_name,
        label=label,
        wandb_mode=wandb_mode,
        plugin_paths=get_imported_plugins(),
    )
    backend = choose_backend(simulator)
    if is_torchrun_process():
        with join_torchrun_group(backend.device) as distributed:
            return _train_rank(request, 1, distributed, log_message)
    process_count = choose_process_count(profile, backend)
    with spawn_local_group(process_count, partial(_train_rank, request, process_count)) as distributed:
        return _train_rank(request, process_count, distributed, log_message)


def find_start_checkpoint(output_directory: Path | None, start_from: Path | str | None, resume: bool) -> Path | None:
    """Return the checkpoint that `train_policy` continues when given these arguments, or None for a new policy."""
    if not resume:
        return find_policy(start_from) if start_from else None
    if start_from:
        raise InputError("--resume continues a run in its own directory, and --from in a new one; give one of them")
    run_directory = output_directory or find_latest_run()
    if not run_directory:
        raise InputError(f"there is no run to resume in ./{RUNS_DIRECTORY}; name one with --out")
    if not run_directory.is_dir():
        raise InputError(f"there is no run directory {run_directory} to resume; use --from to continue a checkpoint")
    return find_policy(run_directory)


def _check_arguments(profile: Profile, max_env_steps: int | None, minutes: float | None) -> None:
    if not isinstance(profile, Profile):
        raise InputError(f"profile must be the result of load_profile; got {profile!r}")
    if max_env_steps is not None and not max_env_steps >= 1:
        raise InputError(f"max_env_steps must be at least 1; got {max_env_steps}")
    if minutes is not None and not minutes >= 0:
        raise InputError(f"minutes must be at least 0; got {minutes}")
    latency_s, (min_latency_s, max_latency_s) = profile.camera.latency_s, profile.randomization.depth_latency_range_s
    if not min_latency_s <= latency_s <= max_latency_s:
        raise InputError(
            f"camera.latency_s is {latency_s:g}, but training would use only frames {min_latency_s:g} to "
            f"{max_latency_s:g} s old; set randomization.depth_latency_range_s to include it"
        )


def _create_runner(
    profile: Profile, checkpoint: Checkpoint | None, backend: Backend, distributed: DistributedContext
) -> OnPolicyRunner:
    """Choose the runner. It uses the checkpoint's stored robot unless `robot.model` has changed."""
    robot = checkpoint.robot if checkpoint and checkpoint.profile.robot.model == profile.robot.model else None
    if profile.policy.teacher_steps:
        return HplRunner(profile, backend, distributed, robot)
    if checkpoint and (teacher_camera := find_teacher_camera(profile, checkpoint)):
        return CameraTransferRunner(profile, backend, teacher_camera, distributed, robot)
    return OnPolicyRunner(profile, backend, distributed, robot)


def _resolve_max_env_steps(request: _TrainingRequest, runner: OnPolicyRunner) -> int:
    """Return the total at which to stop, and record an explicit limit for a later resumption."""
    progress = runner.progress
    has_unreached_limit = request.resume and progress.max_env_steps > progress.env_steps
    progress.max_env_steps = int(request.max_env_steps or (progress.max_env_steps if has_unreached_limit else 0))
    max_env_steps = progress.max_env_steps or runner.get_max_env_steps()
    if progress.env_steps >= max_env_steps:
        raise InputError(
            f"the policy has already had {progress.env_steps:,} steps, and the limit is {max_env_steps:,}; "
            "give a larger --steps"
        )
    return max_env_steps


def _train_rank(
    request: _TrainingRequest,
    local_process_count: int,
    distributed: DistributedContext,
    log_message: Callable[[str], None] | None = None,
) -> TrainingResult:
    import_plugins(request.plugin_paths)
    configure_threads(request.profile, local_process_count)
    backend = choose_backend(request.simulator)
    checkpoint = load_checkpoint(request.checkpoint_path) if request.checkpoint_path else None
    if checkpoint:
        check_training_profile(checkpoint.profile, request.profile)
    runner = _create_runner(request.profile, checkpoint, backend, distributed)
    with closing(runner.env):
        if checkpoint:
            runner.load_checkpoint(checkpoint)
            runner.episode_metrics.set_episode_times(runner.env.episode.time_s)
            if not request.resume:
                runner.rewind_schedules()
        max_env_steps = _resolve_max_env_steps(request, runner)
        if distributed.rank:
            run_worker_rank(runner)
            return TrainingResult(None, {})
        run_directory = request.output_directory
        if not (request.resume and run_directory):
            run_directory = create_run_directory(
                run_directory, add_seed_suffix(request.run_name, request.profile.train.seed)
            )
        if log_message:
            world_size = distributed.world_size
            processes = f" ({world_size} processes)" if world_size > 1 else ""
            log_message(
                f"Training {runner.env.num_envs * world_size} environments with {backend.name} on "
                f"{backend.device}{processes} in {run_directory}"
            )
        has_legacy_names = checkpoint is not None and checkpoint.has_legacy_names
        metrics = run_main_rank(
            runner, run_directory, max_env_steps, request.timeout_s, request.label, has_legacy_names, request.wandb_mode
        )
    if log_message:
        log_message(f"Saved {run_directory} at {runner.progress.env_steps:,} steps")
    return TrainingResult(run_directory, filter_finite_metrics(metrics))
