"""Optional logging to Weights & Biases. The `wandb` package is imported only when a run asks for it."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from cref_cli.config.loading import flatten_profile
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.runners.logger import filter_finite_metrics

WandbMode: TypeAlias = Literal["offline", "online"]
_DEFAULT_PROJECT = "cref"
_FINISH_TIMEOUT_S = 60.0
_MAX_GROUP_LENGTH = 128


def check_wandb_mode(mode: WandbMode | None) -> None:
    """Raise `InputError` unless `mode` is None, or is valid and `wandb` is installed."""
    if mode is None:
        return
    if mode not in get_args(WandbMode):
        raise InputError(f"wandb_mode is {mode!r}; expected 'offline', 'online' or None")
    spec = find_spec("wandb")
    if not spec or not spec.origin:  # A data directory called wandb is found as a namespace package, without an origin.
        raise InputError(f'--wandb {mode} needs wandb: run pip install "cref[wandb]"')


class WandbLogger:
    """Writes the profile and each iteration's metrics to a new W&B run.

    W&B cannot discard the steps after a checkpoint, or resume offline, so each resumption is another run in the same
    group. After a failure to write, this logger warns once and does nothing more, and training continues.

    Args:
        mode: "offline" stores the run under `run_directory`, and "online" also uploads.
        run_directory: Names the run and its group.
        profile: The run's configuration.
        show_warning: Receives the message about a failure.

    Raises:
        InputError: W&B could not start, for example because the user is not logged in.
    """

    def __init__(
        self, mode: WandbMode, run_directory: Path, profile: Profile, show_warning: Callable[[str], None]
    ) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # It has no argument, and W&B's service process inherits it.
        import wandb

        self._show_warning, self._has_failed = show_warning, False
        run_directory = run_directory.resolve()
        default_group = f"{run_directory.parent.name}/{run_directory.name}"[-_MAX_GROUP_LENGTH:]
        try:
            self._run = wandb.init(
                mode=mode,
                dir=run_directory,
                project=os.environ.get("WANDB_PROJECT") or _DEFAULT_PROJECT,
                group=os.environ.get("WANDB_RUN_GROUP") or default_group,
                name=os.environ.get("WANDB_NAME") or run_directory.name,
                config=flatten_profile(profile),
                reinit="create_new",
                settings=wandb.Settings(
                    finish_timeout=_FINISH_TIMEOUT_S,
                    console="off",
                    save_code=False,
                    disable_git=True,
                    x_save_requirements=False,
                    x_disable_meta=True,
                    x_disable_stats=True,
                    x_disable_machine_info=True,
                ),
            )
            self._run.define_metric("*", step_metric="env_steps")
        except Exception as error:  # W&B's errors have no common base class.
            raise InputError(f"--wandb {mode} could not start: {error}") from None

    def write_metrics(self, metrics: dict[str, float]) -> None:
        """Log the finite values of `metrics`, which must include `env_steps`."""
        if not self._has_failed:
            self._call_wandb(lambda: self._run.log(filter_finite_metrics(metrics)))

    def close(self) -> None:
        """Flush and finish the run."""
        self._call_wandb(self._run.finish)

    def _call_wandb(self, function: Callable[[], None]) -> None:
        try:
            function()
        except Exception as error:
            if not self._has_failed:
                self._show_warning(f"logging to Weights & Biases failed and is now off: {error!r}")
            self._has_failed = True
