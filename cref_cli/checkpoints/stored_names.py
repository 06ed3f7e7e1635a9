"""The names in a checkpoint file. They are part of the format, and do not follow Python identifiers.

A tensor is named "<group>.<key>". The keys of an environment's state are in `envs/serialization.py`.
"""

from collections.abc import Mapping

HEADER_METADATA_KEY = "cref"

ACTOR_CRITIC_GROUP = "agent"
EMA_ACTOR_GROUP = "average"
OPTIMIZER_GROUP = "optimiser"
CURRICULUM_GROUP = "curriculum"
TRANSFER_TEACHER_GROUP = "teacher"
TRANSFER_OPTIMIZER_GROUP = "imitation"
RANK_GROUP_TEMPLATE = "rank{rank}"
ENV_GROUP = "task"
"""Nested in a rank's group."""

# Keys in the curriculum's group and in each rank's.
TERRAIN_TYPE_IDS_KEY = "kind"
TERRAIN_LEVELS_KEY = "level"

# Keys in each rank's group.
RNG_STATE_KEY = "random"
ACTOR_HIDDEN_STATE_KEY = "memory"
HPL_TEACHER_HIDDEN_STATE_KEY = "oracle_memory"
TRANSFER_TEACHER_HIDDEN_STATE_KEY = "teacher_memory"

WHITENING_MATRIX_KEY = "whitener"
"""In an optimizer's group, after "<parameter name>/"."""

_FIELD_NAMES = {
    "elapsed_time_s": "seconds",
    "max_env_steps": "asked_steps",
    "remaining_distillation_steps": "imitation_left",
    "settings_changed_at_step": "settings_changed_at",
    "terrain_names": "kinds",
}
"""Stored names of the fields of the header and of `TrainingProgress`."""

_MODULE_NAMES = {"advantage_scale_head": "spread", "auxiliary_head": "forecast", "teacher": "oracle"}
"""Stored names of the attributes of `ActorCritic`."""
_MODULE_ATTRIBUTES = {stored_name: attribute for attribute, stored_name in _MODULE_NAMES.items()}
_GROUPS_KEYED_BY_MODULE = (ACTOR_CRITIC_GROUP, OPTIMIZER_GROUP, TRANSFER_OPTIMIZER_GROUP)


def get_stored_field_name(field_name: str) -> str:
    """Return the JSON key of a field of the header or of `TrainingProgress`."""
    return _FIELD_NAMES.get(field_name, field_name)


def encode_tensor_name(group: str, key: str) -> str:
    """Return the stored name of the tensor that Python code calls `key` in `group`."""
    return f"{group}.{_rename_module(group, key, _MODULE_NAMES)}"


def decode_tensor_name(group: str, stored_name: str) -> str:
    """Invert `encode_tensor_name`."""
    return _rename_module(group, stored_name.removeprefix(f"{group}."), _MODULE_ATTRIBUTES)


def _rename_module(group: str, key: str, renames: Mapping[str, str]) -> str:
    if group not in _GROUPS_KEYED_BY_MODULE:
        return key
    module_name, separator, remainder = key.partition(".")
    return renames.get(module_name, module_name) + separator + remainder
