"""An export's metadata: the JSON under the ONNX metadata key `cref`.

The field names of these models are the stored JSON keys, which other controllers read. Never rename one.
"""

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from cref_cli.errors import InputError, check_format_version
from cref_cli.robots.model import RobotModel, load_legacy_robot_model, parse_robot_model

METADATA_KEY = "cref"
FORMAT_VERSION = 1
COMMAND_KEYS = (
    "commands.path_speed_range",
    "commands.lin_vel_x_range",
    "commands.max_lin_vel_y",
    "commands.max_ang_vel_z",
)
"""The profile keys that `command_ranges` comes from."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class JointInfo(_Record):
    """The PD gains, default position (`nominal`) and limits that the policy was trained with, in rad, rad/s and N m."""

    kp: PositiveFloat
    kd: PositiveFloat
    nominal: float
    range: tuple[float, float]
    torque_limit: PositiveFloat
    speed_limit: PositiveFloat | None = None


class CameraInfo(_Record):
    """The camera that the policy was trained with.

    `position` (m) is in the frame of the vendor's `link`. Pitch is positive downward. `fx` and `fy` are in pixels, and
    the principal point is the image center.
    """

    link: str
    position: tuple[float, float, float]
    pitch_deg: float
    width: PositiveInt
    height: PositiveInt
    fx: PositiveFloat
    fy: PositiveFloat
    max_range: PositiveFloat
    hz: PositiveFloat
    latency_s: NonNegativeFloat


class CommandRanges(_Record):
    """The commands that the policy was trained on (m/s and rad/s)."""

    forward: tuple[float, float]
    lateral: tuple[float, float]
    yaw: tuple[float, float]

    @model_validator(mode="after")
    def _check_includes_zero(self) -> "CommandRanges":
        if not all(lower <= 0 <= upper for _, (lower, upper) in self):
            raise ValueError("each range must include zero, which is how the robot is stopped")
        return self


class ExportTrial(_Record):
    """The result of the short standing and walking simulation that `cref export` runs."""

    stands: bool
    walks: bool


class _VersionedRecord(_Record):
    format_version: int


class Metadata(_VersionedRecord):
    """Everything that a controller needs besides the graph."""

    control_hz: PositiveInt
    robot: str
    policy_joints: list[str]
    joints: dict[str, JointInfo]
    command_ranges: CommandRanges
    command_acceleration: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (2.0, 1.0, 4.0)
    """The rate limit on commands: forward and left in m/s^2, and yaw in rad/s^2."""
    camera: CameraInfo
    env_steps: int = 0
    """The number of environment steps that the policy was trained for."""
    profile: str = ""
    """The resolved training profile, as TOML."""
    trial: ExportTrial | None = None
    """None if the export ran no trial."""
    robot_model: str | None = None
    """The robot model, as TOML. Exports from before 0.9.0 have none."""

    @model_validator(mode="after")
    def _check_policy_joints(self) -> "Metadata":
        if not set(self.policy_joints) <= set(self.joints):
            raise ValueError("a policy joint has no entry in joints")
        return self

    def load_robot_model(self) -> RobotModel:
        """Return the robot that the policy was trained with. An export that stores none uses the legacy X2."""
        if not self.robot_model:
            return load_legacy_robot_model()
        return parse_robot_model(self.robot_model, "the export's robot_model")

    @classmethod
    def from_json(cls, text: str | None, origin: str) -> "Metadata":
        """Parse `text`, the value of `METADATA_KEY`, or None if it is absent. `origin` names the file in errors."""
        if text is None:
            raise InputError(f"{origin} was not written by cref export: it has no {METADATA_KEY!r} metadata")
        try:
            check_format_version(
                origin, "export", _VersionedRecord.model_validate_json(text).format_version, FORMAT_VERSION
            )
            return cls.model_validate_json(text)
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise InputError(f"{origin} has corrupt metadata: {field_path} {first_error['msg']}") from None
