"""The control rate and the camera's cadence, which training and deployment share."""

CONTROL_HZ = 50
CONTROL_DT = 1 / CONTROL_HZ


def is_frame_due(step: int, camera_hz: float) -> bool:
    """Whether a new frame arrives for control step `step`. At 20 Hz, frames are held for 3 and 2 steps in turn."""
    return step * camera_hz // CONTROL_HZ != (step - 1) * camera_hz // CONTROL_HZ
