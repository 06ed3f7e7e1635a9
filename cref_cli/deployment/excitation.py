"""The excitation trajectory for system identification: a multisine on each leg joint of a suspended robot."""

import numpy as np

from cref_cli.deployment.robot import JOINT_NAMES, LEG_JOINT_SLICE

EXCITATION_DURATION_S = 30.0
_FADE_DURATION_S = 2.0
_FREQUENCIES_HZ = np.array([0.25, 0.9, 2.1, 3.7])
_AMPLITUDES = np.array([0.09, 0.035, 0.018, 0.012])
"""In rad. The low frequencies reveal friction, and the high frequencies reveal inertia and delay."""
_AMPLITUDE_SCALES = np.tile([0.8, 0.5, 0.6, 1.0, 1.0, 0.8], 2)
"""For hip pitch, roll and yaw, knee, and ankle pitch and roll."""
_CENTER_OFFSETS = np.array([0, 0.08, 0, 0, 0, 0, 0, -0.08, 0, 0, 0, 0])
"""Hip abduction (rad) that exceeds the hip roll's amplitude, so that the legs do not collide."""
_LEG_JOINT_INDICES = np.arange(len(_AMPLITUDE_SCALES))[:, None]
_ANGULAR_FREQUENCIES = 2 * np.pi * _FREQUENCIES_HZ * (0.89 + 0.02 * (5 * _LEG_JOINT_INDICES % 12))
"""Shape (12, 4). Each joint has its own frequencies, so that the joints' motions are uncorrelated."""
_PHASES = 2.4 * _LEG_JOINT_INDICES * np.arange(1, len(_FREQUENCIES_HZ) + 1)


def compute_excitation_offset(time_s: float) -> np.ndarray:
    """Compute the offset (rad) from the default pose at `time_s`, shape (num_joints,), in the order of `JOINT_NAMES`.

    Only the legs move. The offset fades in and out by smoothstep, and is zero outside 0 to `EXCITATION_DURATION_S`.
    Its magnitude stays under 0.16 rad, and its speed under 1 rad/s.
    """
    fade = min(max(min(time_s, EXCITATION_DURATION_S - time_s) / _FADE_DURATION_S, 0.0), 1.0)
    multisine = np.sin(_ANGULAR_FREQUENCIES * time_s + _PHASES) @ _AMPLITUDES
    offset = np.zeros(len(JOINT_NAMES))
    offset[LEG_JOINT_SLICE] = fade**2 * (3 - 2 * fade) * (_CENTER_OFFSETS + _AMPLITUDE_SCALES * multisine)
    return offset
