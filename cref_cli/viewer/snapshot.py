"""What is displayed of a robot at one instant, whether it comes from playback or from a rehearsal."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Snapshot:
    """One instant. Positions are in the world frame (m).

    Attributes:
        time_s: Never decreases within one scene.
        pose: The base's position and quaternion (w first), then the positions of all the robot's joints (rad).
        depth_m: The camera's latest image, shape (height, width).
        leg_loads: Absolute torque, then speed, as fractions of each leg joint's limit, shape (2, num_leg_joints).
        touchdowns_w: The sole's center at recent touchdowns, shape (n, 3).
        foothold_candidates_w: The candidates of each foot that is in the air, shape (n, 3).
    """

    time_s: float
    pose: np.ndarray
    depth_m: np.ndarray
    leg_loads: np.ndarray
    touchdowns_w: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    foothold_candidates_w: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
