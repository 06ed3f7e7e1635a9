"""The profile's keys for reward terms and foothold candidates."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, model_validator

from cref_cli.config.schedules import ConfigSection, NonNegative, NonNegativeSchedule, Positive, Schedule, UnitInterval


class RewardTermConfig(ConfigSection):
    """One reward term: its weight, and its parameters as further keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Schedule] = Field(init=False)

    weight: Schedule = 0.0
    """Per second. 0 disables the term."""

    @property
    def parameters(self) -> dict[str, Schedule]:
        """The keyword arguments of the term's function."""
        return dict(self.__pydantic_extra__)


class RewardParametersConfig(ConfigSection):
    """Constants that apply to all reward terms."""

    min_total_reward: Schedule
    """Lower bound on the sum of the weighted terms, so that terminating early never increases the return."""
    termination_penalty: Schedule
    """Subtracted from the return when an episode fails. A second of walking earns about 4."""
    standing_command_threshold: Positive
    """The paper's u_s: a command with a smaller norm is a command to stand."""
    velocity_error_time_constant_s: Annotated[float, Field(ge=0.1)]
    """Of the moving average in mean_velocity_error_l1; about one stride."""
    min_swing_time_s: NonNegativeSchedule
    """A shorter swing, as exploration noise causes, does not count as single support in feet_contact."""


class FootholdConfig(ConfigSection):
    """The foothold candidates of the terrain-aware foothold reward."""

    grid_shape: tuple[Annotated[int, Field(ge=2, le=200)], Annotated[int, Field(ge=2, le=20)]]
    """Each foot's point buffer: rows ahead, and points across."""
    grid_spacing: Positive
    """Between points (m). A window is as wide as the buffer."""
    window_length: Positive
    """Of a candidate window (m)."""
    window_stride: Positive
    """Between windows (m)."""
    min_lookahead_s: NonNegative
    """Points nearer than the forward command times this are dropped."""
    max_roughness: Positive
    """The paper's r_th: largest thickness of a window about its plane (m)."""
    min_normal_z: UnitInterval
    """The paper's eta_th: smallest vertical component of a window's normal."""
    min_height: float
    """The paper's h_min: lowest height of a window relative to the foot (m)."""
    frame: Literal["liftoff", "touchdown"]
    """The buffer lies along the foot at liftoff, as in the paper, or passes through the foot where it touches down."""

    @model_validator(mode="after")
    def _check_window(self) -> "FootholdConfig":
        # The upper clamp keeps `round` finite for a denormal grid_spacing.
        window_rows, stride_rows = (
            round(min(length / self.grid_spacing, 1e9)) for length in (self.window_length, self.window_stride)
        )
        if not 2 <= window_rows <= self.grid_shape[0]:
            raise ValueError(
                f"window_length = {self.window_length} must span from 2 to {self.grid_shape[0]} rows "
                f"of grid_spacing = {self.grid_spacing}"
            )
        if stride_rows < 1:
            raise ValueError(
                f"window_stride = {self.window_stride} must be at least one row of grid_spacing = {self.grid_spacing}"
            )
        return self
