"""Derives the robot's kinematic quantities and foot contact events from the simulator's state."""

from dataclasses import fields, replace

import torch
from torch import Tensor

from cref_cli.control_rate import CONTROL_DT
from cref_cli.cuda_graph import CudaGraphCallable
from cref_cli.envs.constants import CONTACT_FORCE_THRESHOLD
from cref_cli.envs.episode import EpisodeBuffers
from cref_cli.envs.state import FootContactEvents, RobotData
from cref_cli.envs.tensor_ops import assign_masked_, is_diverged, rotate_to_yaw_frame
from cref_cli.robots.model import RobotModel
from cref_cli.sensors.footholds import FootholdDetector
from cref_cli.sensors.heights import HeightScanner
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics
from cref_cli.sensors.proximity import ShinProximitySensor
from cref_cli.sim.protocol import SimulationState
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.paths import wrap_to_pi


def sanitize_state(sim_state: SimulationState) -> SimulationState:
    """Mark environments with a NaN or implausibly large value as diverged, and zero their state in place."""
    tensors = [value for name, value in vars(sim_state).items() if name != "diverged"]
    max_magnitude = torch.cat([tensor.flatten(1) for tensor in tensors], 1).abs().amax(1)
    diverged = sim_state.diverged | is_diverged(max_magnitude)
    for tensor in tensors:
        assign_masked_(tensor, diverged, 0.0)
    sim_state.base_quat_w[:, 0] += diverged
    return replace(sim_state, diverged=diverged)


def _align_liftoff_pose(liftoff_pose: Tensor, robot_data: RobotData) -> Tensor:
    """Project `liftoff_pose`, shape (N, 2, 4), horizontally onto the line along each foot, and give it that yaw."""
    (x, y, _), yaw = robot_data.foot_pos_w.unbind(-1), robot_data.foot_yaw
    swing_x = rotate_to_yaw_frame(robot_data.foot_pos_w - liftoff_pose[..., :3], yaw)[0]
    return torch.stack([x - swing_x * yaw.cos(), y - swing_x * yaw.sin(), liftoff_pose[..., 2], yaw], -1)


class RobotStateTracker:
    """Computes `RobotData`, and maintains the foot contact history in `EpisodeBuffers`."""

    def __init__(
        self,
        robot: RobotModel,
        terrains: TerrainBatch,
        kinematics: Kinematics,
        foothold_detector: FootholdDetector,
        launcher: KernelLauncher,
    ) -> None:
        self._terrains, self._kinematics, self._foothold_detector = terrains, kinematics, foothold_detector
        left_foot = robot.feet[0][1]
        foot_pattern = torch.tensor([(offset, 0.0) for offset in left_foot.compute_scan_offsets()])
        self._foot_scanner = HeightScanner(foot_pattern, terrains, launcher)
        max_x, max_y = (left_foot.half_size[:2].round(2) * [1.125, 1.0]).tolist()
        sole_pattern = torch.cartesian_prod(torch.linspace(-max_x, max_x, 10), torch.linspace(-max_y, max_y, 5))
        self._sole_scanner = HeightScanner(sole_pattern, terrains, launcher)
        self._shin_sensor = ShinProximitySensor(robot, terrains, launcher)
        self._graphed_compute = CudaGraphCallable(self._compute_fields)
        self._leg_joint_count, self._torso_index = len(robot.leg_joints), robot.get_link_index(robot.torso_link)
        foot_indices = [robot.get_link_index(link.name) for link, _ in robot.feet]
        self._foot_indices = torch.tensor(foot_indices, device=terrains.boxes.device)
        self._sole_offsets = terrains.boxes.new_tensor([foot.sole_center.tolist() for _, foot in robot.feet])[:, None]

    def compute_robot_data(self, sim_state: SimulationState, episode: EpisodeBuffers) -> RobotData:
        """Derive `RobotData` from `sim_state`, on the terrains and near the progress that `episode` records."""
        pose = torch.cat([sim_state.base_pos_w, sim_state.base_quat_w, sim_state.joint_pos], 1)
        values = self._graphed_compute(
            pose, sim_state.base_lin_vel_w, sim_state.joint_vel, episode.terrain_ids, episode.last_progress_x
        )
        return RobotData(sim_state, *values)

    def scan_sole_heights(self, robot_data: RobotData, episode: EpisodeBuffers) -> Tensor:
        """Return each sole's height above the terrain (m) on a 10 by 5 grid that covers it, shape (N, 2, 50)."""
        heights = self._sole_scanner.scan_heights(episode.terrain_ids, robot_data.foot_pos_w, robot_data.foot_yaw)
        return robot_data.foot_slope[..., None] * self._sole_scanner.pattern[:, 0] - heights

    def update_foot_contacts(
        self, previous: RobotData, current: RobotData, episode: EpisodeBuffers, min_swing_time_s: Tensor | float = 0.0
    ) -> FootContactEvents:
        """Advance the foot contact history by one step.

        Foothold candidates update at liftoff, and again at touchdown if `foothold.frame` is "touchdown".

        Args:
            previous: The robot before the step.
            current: The robot after the step.
            episode: Modified in place.
            min_swing_time_s: Single support counts only once the other foot has been in the air for this long.
        """
        contact = current.sim_state.foot_forces_w[..., 2] > CONTACT_FORCE_THRESHOLD
        foot_vel_w = (current.foot_pos_w - previous.foot_pos_w) / CONTROL_DT
        liftoff_mask, touchdown_mask = episode.foot_contact & ~contact, contact & ~episode.foot_contact
        assign_masked_(episode.liftoff_pose, liftoff_mask, previous.foot_pose_w)
        update_mask = liftoff_mask
        if self._foothold_detector.uses_touchdown_frame:
            assign_masked_(episode.liftoff_pose, touchdown_mask, _align_liftoff_pose(episode.liftoff_pose, current))
            update_mask = liftoff_mask | touchdown_mask
        self._foothold_detector.update_candidates(
            episode.foothold_candidates,
            update_mask,
            episode.terrain_ids,
            episode.liftoff_pose[..., :3],
            episode.liftoff_pose[..., 3],
            episode.command[:, 0],
        )
        swing_offset_w = current.foot_pos_w - episode.liftoff_pose[..., :3]
        swing_x, swing_z = rotate_to_yaw_frame(swing_offset_w, episode.liftoff_pose[..., 3])[0], swing_offset_w[..., 2:]
        candidate_x, candidate_z = episode.foothold_candidates.unbind(-1)
        squared_distances = (candidate_x - swing_x[..., None]).square_() + (candidate_z - swing_z).square_()
        events = FootContactEvents(
            touchdown=touchdown_mask,
            air_time=episode.air_time,
            vertical_acceleration=(foot_vel_w[..., 2] - episode.foot_vel_w[..., 2]) / CONTROL_DT,
            foothold_distance=squared_distances.amin(-1).sqrt(),
        )

        assign_masked_(episode.last_air_time, events.touchdown, episode.air_time)
        contact_count = contact.sum(1)
        support_height = (current.foot_pos_w[..., 2] * contact).sum(1) / contact_count
        assign_masked_(episode.support_height, contact_count > 0, support_height)
        episode.air_time = (episode.air_time + CONTROL_DT) * ~contact
        is_single_support = (contact_count == 1) & (episode.air_time.amax(1) >= min_swing_time_s)
        episode.time_since_single_support_s = (episode.time_since_single_support_s + CONTROL_DT) * ~is_single_support
        episode.foot_contact, episode.foot_vel_w = contact, foot_vel_w
        return events

    def _compute_fields(
        self, pose: Tensor, lin_vel_w: Tensor, joint_vel: Tensor, terrain_ids: Tensor, previous_progress: Tensor
    ) -> list[Tensor]:
        """Return the fields of `RobotData` after `sim_state`, as the flat list that a CUDA graph needs."""
        link_pos_w, link_rot_w = self._kinematics.compute_link_poses(pose)
        base_rot_w, foot_rot_w = link_rot_w[:, 0], link_rot_w.index_select(1, self._foot_indices)
        foot_pos_w = link_pos_w.index_select(1, self._foot_indices) + (foot_rot_w * self._sole_offsets).sum(-1)
        yaw = torch.atan2(base_rot_w[:, 1, 0], base_rot_w[:, 0, 0])
        foot_yaw = torch.atan2(foot_rot_w[..., 1, 0], foot_rot_w[..., 0, 0])
        path_position = self._terrains.project_onto_path(terrain_ids, pose, previous_progress)
        follows_path = ~self._terrains.is_open[terrain_ids]
        values = {
            "pose": pose,
            "joint_pos": pose[:, 7 : 7 + self._leg_joint_count].contiguous(),
            "joint_vel": joint_vel[:, : self._leg_joint_count].contiguous(),
            "projected_gravity_b": -base_rot_w[:, 2],
            "base_lin_vel_b": (base_rot_w * lin_vel_w[..., None]).sum(1),
            "base_lin_vel_yaw_frame": torch.stack(rotate_to_yaw_frame(lin_vel_w, yaw), -1),
            "yaw": yaw,
            "torso_roll_sin": link_rot_w[:, self._torso_index, 2, 1],
            "foot_pos_w": foot_pos_w,
            "foot_yaw": foot_yaw,
            "foot_slope": foot_rot_w[..., 2, 0],
            "foot_height_scan": self._foot_scanner.scan_heights(terrain_ids, foot_pos_w, foot_yaw),
            "shin_terrain_distance": self._shin_sensor.compute_distances(terrain_ids, link_pos_w, link_rot_w),
            "foot_spacing": rotate_to_yaw_frame(foot_pos_w[:, 0] - foot_pos_w[:, 1], yaw)[1],
            "lateral_path_error": path_position.lateral_error * follows_path,
            "heading_error": wrap_to_pi(yaw - path_position.heading) * follows_path,
            "path_progress": path_position.progress,
            "path_curvature": path_position.curvature,
        }
        return [values[field.name] for field in fields(RobotData)[1:]]
