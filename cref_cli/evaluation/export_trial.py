"""The short standing and walking trial whose result an export stores in its metadata."""

from pathlib import Path

import numpy as np

from cref_cli.deployment.controller import Controller
from cref_cli.deployment.metadata import ExportTrial
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.evaluation.closed_loop import ZERO_COMMAND, ClosedLoop, SimulationConfig, TrialFailure
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.export.metadata import resolve_export_profile
from cref_cli.export.onnx_file import load_onnx_bytes, replace_metadata
from cref_cli.terrains.builder import build_flat_terrain

_STAND_DURATION_S, _MAX_DRIFT = 5.0, 0.5
_WALK_DURATION_S, _WALK_SPEED = 5.0, 0.5
_ACTION_DELAY_S = 0.005


def run_export_trial(controller: Controller) -> ExportTrial:
    """Stand on flat ground, then walk at least half the commanded distance, with the protocol's sensor noise."""
    metadata = controller.metadata
    config = SimulationConfig(apply_protocol(resolve_export_profile(metadata))[0])
    rng, start_pose = np.random.default_rng(0), (0.0, 0.0, 0.0, 0.0)
    loop = ClosedLoop(controller, config, build_flat_terrain(), rng, start_pose, _ACTION_DELAY_S)
    root_pose, stands, speed = loop.robot.root_pose, False, min(_WALK_SPEED, metadata.command_ranges.forward[1])
    try:
        loop.run_for(ZERO_COMMAND, _STAND_DURATION_S)
        stands, start_x = bool(np.hypot(*root_pose[:2]) < _MAX_DRIFT), root_pose[0]
        loop.run_for(lambda: loop.compute_path_command(speed), _WALK_DURATION_S)
    except TrialFailure:
        return ExportTrial(stands=stands, walks=False)
    return ExportTrial(stands=stands, walks=bool(root_pose[0] - start_x > speed * _WALK_DURATION_S / 2))


def add_trial_result(onnx_bytes: bytes) -> bytes:
    """Return the ONNX file with `trial` set in its metadata."""
    policy = OnnxPolicy(onnx_bytes, "the export")
    trial = run_export_trial(Controller(policy))
    return replace_metadata(onnx_bytes, policy.metadata.model_copy(update={"trial": trial}))


def export_with_trial(checkpoint_path: Path) -> bytes:
    """Return the verified ONNX export of a checkpoint, with the result of `add_trial_result`."""
    return add_trial_result(load_onnx_bytes(checkpoint_path))
