"""Reads the few training settings that deployment needs from raw profile documents, without the training schema."""

import math

from cref_cli.config.documents import Tree, flatten_tree, load_document, parse_stored_document
from cref_cli.deployment.metadata import Metadata
from cref_cli.errors import InputError

_DEPTH_LATENCY_KEY = "randomization.depth_latency_range_s"


def get_max_depth_latency_s(metadata: Metadata) -> float:
    """Return the largest depth latency that the exported policy was trained with."""
    latency_range_s = flatten_tree(_load_training_document(metadata)).get(_DEPTH_LATENCY_KEY)
    match latency_range_s:
        case [_, int() | float() as max_latency_s] if math.isfinite(max_latency_s):
            return max_latency_s
    raise InputError(f"the export's profile is corrupt: {_DEPTH_LATENCY_KEY} is {latency_range_s!r}")


def require_matching_camera(metadata: Metadata, profile_name: str) -> None:
    """Raise `InputError` if the named profile's camera is not the one that the exported policy was trained with."""
    trained_values = flatten_tree(_load_training_document(metadata))
    profile_values = flatten_tree(load_document(profile_name))
    mismatches = [
        f"{key} (the export has {trained_values.get(key)!r}, the profile {profile_values.get(key)!r})"
        for key in trained_values | profile_values
        if key.partition(".")[0] == "camera" and trained_values.get(key) != profile_values.get(key)
    ]
    if mismatches:
        raise InputError(f"the policy does not fit this profile: it was trained with another {', '.join(mismatches)}")


def _load_training_document(metadata: Metadata) -> Tree:
    """Return the stored profile, or the default profile for an export that stores none."""
    return parse_stored_document(metadata.profile) if metadata.profile else load_document(None)
