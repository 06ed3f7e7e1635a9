"""The value types of profile keys: bounded numbers, ranges and schedules."""

from itertools import pairwise
from typing import Annotated, Any, Generic, NamedTuple, TypeAlias, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from typing_extensions import NotRequired, TypedDict


class ConfigSection(BaseModel):
    """One table of a profile. The docstring under each key is its user documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_boolean_numbers(cls, data: Any) -> Any:
        """Pydantic would convert true to 1 in a numeric key."""
        for key, value in data.items() if isinstance(data, dict) else ():
            if isinstance(value, bool):
                annotation = cls.model_fields[key].annotation if key in cls.model_fields else None
                if bool not in (annotation, *get_args(annotation)):
                    raise ValueError(f"{key} cannot be true or false")
        return data


def check_range_order(bounds: tuple[float, float]) -> tuple[float, float]:
    """Return `bounds`, or raise `ValueError` if the lower bound exceeds the upper bound."""
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


def _check_point_order(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if not points or any(previous[0] >= following[0] for previous, following in pairwise(points)):
        raise ValueError("a schedule needs [million steps, value] pairs in increasing order of steps")
    return points


Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
PositiveInteger = Annotated[int, Field(ge=1)]
NonNegativeInteger = Annotated[int, Field(ge=0)]
Range = Annotated[tuple[float, float], AfterValidator(check_range_order)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(check_range_order)]
NonNegativeRange = Annotated[tuple[NonNegative, NonNegative], AfterValidator(check_range_order)]
UnitIntervalRange = Annotated[tuple[UnitInterval, UnitInterval], AfterValidator(check_range_order)]
_Value = TypeVar("_Value")


class Ramp(TypedDict, Generic[_Value]):
    """A value that moves from `start` to `end` with the ramp, and then to `annealed` with the final anneal."""

    start: _Value
    end: _Value
    annealed: NotRequired[_Value]


class SchedulePosition(NamedTuple):
    """The argument of every schedule. `steps` is in env steps; `ramp` and `anneal` go from 0 to 1."""

    steps: float = 0.0
    ramp: float = 0.0
    anneal: float = 0.0


Scheduled: TypeAlias = _Value | Annotated[list[tuple[float, _Value]], AfterValidator(_check_point_order)] | Ramp[_Value]
Schedule = Scheduled[float]
NonNegativeSchedule = Scheduled[NonNegative]
PositiveSchedule = Scheduled[Positive]
UnitIntervalSchedule = Scheduled[UnitInterval]


def get_schedule_values(schedule: Schedule | Scheduled[int]) -> list[float]:
    """Return the values between which `schedule` interpolates."""
    if isinstance(schedule, dict):
        return [schedule["start"], schedule["end"], schedule.get("annealed", schedule["end"])]
    return [value for _, value in schedule] if isinstance(schedule, list) else [schedule]


def get_schedule_maximum(schedule: Schedule | Scheduled[int]) -> float:
    """Return the largest value that `schedule` takes at any position."""
    return max(get_schedule_values(schedule))


def interpolate_schedule(schedule: Schedule | Scheduled[int], position: SchedulePosition) -> float:
    """Return the value of `schedule` at `position`.

    Args:
        schedule: A constant, a `Ramp`, or (million steps, value) points. Points are interpolated linearly, and the
            value is constant before the first and after the last.
        position: The progress of training.
    """
    if isinstance(schedule, dict):
        ramp_value = schedule["start"] + (schedule["end"] - schedule["start"]) * position.ramp
        return ramp_value + (schedule.get("annealed", ramp_value) - ramp_value) * position.anneal
    if not isinstance(schedule, list):
        return schedule
    million_steps = position.steps / 1e6
    for (start, start_value), (end, end_value) in pairwise(schedule):
        if million_steps < end:
            return start_value + (end_value - start_value) * max(million_steps - start, 0.0) / (end - start)
    return schedule[-1][1]
