"""A run's counters."""

from pydantic import BaseModel, ConfigDict

from cref_cli.checkpoints.stored_names import get_stored_field_name
from cref_cli.config.schedules import SchedulePosition
from cref_cli.config.schema import Profile

_LOGGED_FIELDS = {"iteration", "env_steps", "schedule_steps", "elapsed_time_s", "ramp"}


class TrainingProgress(BaseModel):
    """The counters of a run, over all of its resumptions."""

    model_config = ConfigDict(alias_generator=get_stored_field_name, populate_by_name=True)

    iteration: int = 0
    env_steps: int = 0
    schedule_steps: int = 0
    """The schedules' position. It lags `env_steps` with more than `train.schedule_reference_num_envs` environments."""
    elapsed_time_s: float = 0.0
    """Wall time spent in iterations."""
    max_env_steps: int = 0
    """The last `--steps`, at which a resumed run still stops; 0 if there was none."""
    remaining_distillation_steps: int = 0
    """Schedule steps until a camera transfer switches from distillation to PPO."""
    ramp: float = 0.0
    """The position of the profile's ramped values, from 0 to 1."""
    settings_changed_at_step: int = 0
    """The env step at which the robot, the camera or the command ranges last changed; 0 if they never have."""

    def get_schedule_position(self, profile: Profile) -> SchedulePosition:
        """Return the position at which to evaluate the schedules of `profile`."""
        start, end = profile.train.anneal_steps
        anneal = min(max((self.schedule_steps - start) / max(end - start, 1), 0.0), 1.0) if end else 0.0
        return SchedulePosition(self.schedule_steps, self.ramp, anneal)

    def get_stage_steps(self, profile: Profile) -> int:
        """Return the counter that `policy.teacher_steps` refers to. It scales as an automatic step limit does."""
        return self.schedule_steps if profile.train.steps == "auto" else self.env_steps

    def get_metrics(self) -> dict[str, float]:
        """Return the counters that `metrics.jsonl` records, under their stored names."""
        return self.model_dump(include=_LOGGED_FIELDS, by_alias=True)
