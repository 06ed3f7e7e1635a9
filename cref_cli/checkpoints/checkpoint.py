"""The checkpoint file: tensors and a JSON header in the safetensors format, so loading one runs no code.

Format 2 added critic inputs and `schedule_steps`. Format 3 added the robot model, and uses the terrain names of
profile format 2.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn
from torch.nn import functional

from cref_cli.checkpoints.progress import TrainingProgress
from cref_cli.checkpoints.stored_names import (
    HEADER_METADATA_KEY,
    WHITENING_MATRIX_KEY,
    decode_tensor_name,
    encode_tensor_name,
    get_stored_field_name,
)
from cref_cli.config.loading import get_schedule_end_step, parse_stored_profile, serialize_profile
from cref_cli.config.renames import TERRAIN_RENAMES
from cref_cli.config.schema import CameraConfig, Profile
from cref_cli.envs.observations import CRITIC_LATERAL_MIRROR, CRITIC_STATUS_MIRROR
from cref_cli.envs.processor import STATUS_MIRROR
from cref_cli.errors import InputError, check_format_version
from cref_cli.files import write_atomically
from cref_cli.robots.model import RobotModel, load_legacy_robot_model, parse_robot_model

FORMAT_VERSION = 3
_CRITIC_INPUT_WEIGHT = "critic.0.weight"
_CRITIC_INPUTS_ADDED_IN_FORMAT_2 = 31
# The weights whose input starts with the proprioceptive observation.
_CREF_PROPRIO_WEIGHTS = (_CRITIC_INPUT_WEIGHT, "estimator.lstm.input.weight", "proprio_tokenizer.0.weight")
_HPL_PROPRIO_WEIGHTS = (_CRITIC_INPUT_WEIGHT, "gru.input.weight")


class _VersionHeader(BaseModel):
    model_config = ConfigDict(alias_generator=get_stored_field_name, populate_by_name=True)

    format_version: int


class _Header(_VersionHeader):
    profile: str
    progress: TrainingProgress
    simulator: str
    learning_rate: float
    terrain_names: list[str]
    teacher_camera: CameraConfig | None = None
    robot_model: str = ""


@dataclass
class Checkpoint:
    """Everything that is needed to continue a run or to export its policy.

    Attributes:
        profile: The run's resolved profile. Its `plugins` are never imported.
        robot: The full model of the robot that was trained.
        progress: The run's counters.
        simulator: Name of the back end.
        learning_rate: The actor's adaptive learning rate.
        terrain_names: The terrain types that the curriculum's type indices refer to.
        tensors: Keyed by the names in `stored_names`.
        teacher_camera: The teacher's camera, while a camera transfer is in its distillation stage.
        format_version: The format of the file that this was loaded from. Saving always writes `FORMAT_VERSION`.
    """

    profile: Profile
    robot: RobotModel
    progress: TrainingProgress
    simulator: str
    learning_rate: float
    terrain_names: list[str]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    teacher_camera: CameraConfig | None = None
    format_version: int = FORMAT_VERSION

    @property
    def has_legacy_names(self) -> bool:
        """Whether the release that wrote this used the reward, terrain and metric names of profile format 1."""
        return self.format_version < 3

    def add_group(self, group: str, tensors: Mapping[str, Tensor]) -> None:
        """Store `tensors`, keyed as a `state_dict` or `get_state` keys them, in `group`."""
        self.tensors |= {encode_tensor_name(group, key): tensor for key, tensor in tensors.items()}

    def get_group(self, group: str) -> dict[str, Tensor]:
        """Return the tensors of `group`, keyed as they were given to `add_group`. A missing group is empty."""
        return {
            decode_tensor_name(group, name): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(f"{group}.")
        }

    def load_weights(self, module: nn.Module, group: str) -> None:
        """Copy the tensors of `group` into `module`.

        Raises:
            InputError: A tensor is missing, unexpected, of another shape, or not finite.
        """
        weights = self.get_group(group)
        stored_shapes = {key: tuple(tensor.shape) for key, tensor in weights.items()}
        expected_shapes = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}
        for key in expected_shapes | stored_shapes:
            if stored_shapes.get(key) != expected_shapes.get(key):
                raise InputError(
                    "the checkpoint's network does not fit this profile's [policy] sizes, image size and robot: "
                    f"{key} is {stored_shapes.get(key, 'absent')} in the checkpoint, "
                    f"and {expected_shapes.get(key, 'absent')} in the profile's network"
                )
            if not weights[key].isfinite().all():
                raise InputError(f"the checkpoint's weights are corrupt: {key} is not finite")
        module.load_state_dict(weights)

    def add_status_inputs(self) -> None:
        """Widen the input layers for `policy.use_status_inputs`. The new weights are 0, so no output changes."""
        proprio_weights = _HPL_PROPRIO_WEIGHTS if self.profile.policy.teacher_steps else _CREF_PROPRIO_WEIGHTS
        self._pad_inputs(proprio_weights, len(STATUS_MIRROR), 0)
        self._pad_inputs((_CRITIC_INPUT_WEIGHT,), len(CRITIC_STATUS_MIRROR), 0)
        self._enable_policy_key("use_status_inputs")

    def add_critic_lateral_inputs(self) -> None:
        """Widen the critic for `policy.use_critic_lateral_inputs`. The new weights are 0, so no value changes."""
        self._pad_inputs((_CRITIC_INPUT_WEIGHT,), 0, len(CRITIC_LATERAL_MIRROR))
        self._enable_policy_key("use_critic_lateral_inputs")

    def _pad_inputs(self, weight_suffixes: tuple[str, ...], leading_count: int, trailing_count: int) -> None:
        """Add zero columns to each weight whose name has one of `weight_suffixes`, and to its optimizer state."""
        for name, tensor in list(self.tensors.items()):
            parameter_name, _, optimizer_key = name.partition("/")
            if not parameter_name.endswith(weight_suffixes) or not tensor.dim():
                continue
            if optimizer_key == WHITENING_MATRIX_KEY:
                self.tensors[name] = torch.block_diag(torch.eye(leading_count), tensor, torch.eye(trailing_count))
            else:
                self.tensors[name] = functional.pad(tensor, (leading_count, trailing_count))

    def _enable_policy_key(self, key: str) -> None:
        self.profile = self.profile.model_copy(update={"policy": self.profile.policy.model_copy(update={key: True})})


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write `checkpoint` to `path` atomically, in the current format."""
    header = _Header(
        format_version=FORMAT_VERSION,
        profile=serialize_profile(checkpoint.profile),
        progress=checkpoint.progress,
        simulator=checkpoint.simulator,
        learning_rate=checkpoint.learning_rate,
        terrain_names=checkpoint.terrain_names,
        teacher_camera=checkpoint.teacher_camera,
        robot_model=checkpoint.robot.source,
    )
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in checkpoint.tensors.items()}
    metadata = {HEADER_METADATA_KEY: header.model_dump_json(by_alias=True)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of any released format onto the CPU. This imports no plugin and reads no other user file.

    Raises:
        InputError: `path` is missing, is not a checkpoint, or has a newer format.
    """
    header, tensors = _read_file(path)
    version, profile, progress = header.format_version, parse_stored_profile(header.profile), header.progress
    if version == 1:
        progress.schedule_steps = progress.env_steps
        # Zero weights on the newer inputs keep the critic's values.
        for name in [name for name, tensor in tensors.items() if _CRITIC_INPUT_WEIGHT in name and tensor.dim()]:
            tensors[name] = functional.pad(tensors[name], (0, _CRITIC_INPUTS_ADDED_IN_FORMAT_2))
    if "ramp" not in progress.model_fields_set:  # The run used step schedules; their position stands in for the ramp.
        progress.ramp = min(progress.schedule_steps / max(get_schedule_end_step(profile), 1), 1.0)
    if version < 3:
        robot = load_legacy_robot_model()
        terrain_names = [TERRAIN_RENAMES.get(name, name) for name in header.terrain_names]
    else:
        robot = parse_robot_model(header.robot_model, f"the robot model in {path}")
        terrain_names = header.terrain_names
    return Checkpoint(
        profile=profile,
        robot=robot,
        progress=progress,
        simulator=header.simulator,
        learning_rate=header.learning_rate,
        terrain_names=terrain_names,
        tensors=tensors,
        teacher_camera=header.teacher_camera,
        format_version=version,
    )


def _read_file(path: Path) -> tuple[_Header, dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"there is no checkpoint {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header_json = (file.metadata() or {}).get(HEADER_METADATA_KEY, "")
            version = _VersionHeader.model_validate_json(header_json).format_version
            check_format_version(path, "checkpoint", version, FORMAT_VERSION)
            header = _Header.model_validate_json(header_json)
            return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValidationError):
        raise InputError(f"{path} is not a cref checkpoint, or is truncated") from None
