"""A simulated gantry whose height follows the controller's mode."""

import numpy as np

from cref_cli.deployment.operator_input import Mode
from cref_cli.sim2sim.model import GANTRY_NAME
from cref_cli.sim2sim.physics import SimulatedRobot

_HANGING_CLEARANCE, _WINCH_SPEED = 0.08, 0.15
"""The height of the hanging robot's soles above the ground (m), and the gantry's vertical speed (m/s)."""


class Gantry:
    """Suspends the robot, lowers it for `STAND`, releases it while the policy runs, and lifts it for `HAND_BACK`."""

    def __init__(
        self, robot: SimulatedRobot, default_joint_pos: np.ndarray, start_pose: tuple[float, ...] = (0.0,) * 4
    ) -> None:
        """`start_pose` is as `Terrain.start_pose`."""
        x, y, yaw, floor_z = start_pose
        self._robot, model, data = robot, robot.model, robot.data
        mocap_id, weld_id = model.body(GANTRY_NAME).mocapid[0], model.equality(GANTRY_NAME).id
        self._position, self._quaternion = data.mocap_pos[mocap_id], data.mocap_quat[mocap_id]
        self._is_weld_active = data.eq_active[weld_id : weld_id + 1]
        robot.reset_pose(default_joint_pos, x, y, yaw, floor_z)
        self._standing_height = float(robot.root_pose[2])
        robot.reset_pose(default_joint_pos / 2, x, y, yaw, floor_z + _HANGING_CLEARANCE / 2)
        self._attach_robot()

    def update_winch(self, mode: Mode, duration_s: float) -> None:
        """Attach or release the robot as `mode` requires, and move towards that mode's height for `duration_s`."""
        if mode in (Mode.BALANCE, Mode.WALK):
            self._is_weld_active[0] = False
        elif mode != Mode.DAMP:
            if not self._is_weld_active[0]:
                self._standing_height = float(self._robot.root_pose[2])
                self._attach_robot()
            target_height = self._standing_height + _HANGING_CLEARANCE * (mode != Mode.STAND)
            max_change = _WINCH_SPEED * duration_s
            self._position[2] += min(max(target_height - self._position[2], -max_change), max_change)

    def _attach_robot(self) -> None:
        self._position[:], self._quaternion[:] = self._robot.root_pose[:3], self._robot.root_pose[3:]
        self._is_weld_active[0] = True
