"""Recorders, which accumulate metrics while episodes run. `compute_metrics` returns keys of `cref eval --json`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from cref_cli.envs.constants import CONTACT_FORCE_THRESHOLD
from cref_cli.evaluation.episodes import EvaluationStep
from cref_cli.evaluation.protocol import TREAD_DEPTH
from cref_cli.robots.links import Joint
from cref_cli.terminations import TerminationReason
from cref_cli.terrains.builder import Terrain

ATTENTION_SAMPLE_DISTANCE = 0.6
"""The base's distance before an obstacle at which attention is sampled (m)."""
_SETTLING_TIME_S = 1.0
_NEAR_LIMIT_FRACTION = 0.95
_RISKY_TILT = 0.20
_OBSTACLE_MARGIN = 0.3
_MIN_AIR_TIME_S = 0.1
# No friction coefficient in the protocol is this high, so such a force comes from a vertical face.
_COLLISION_FORCE_RATIO = 2


class MetricRecorder(Protocol):
    """An item of `EpisodeRunner.recorders` that gives JSON-serializable metrics."""

    def __call__(self, step: EvaluationStep) -> None: ...

    def compute_metrics(self) -> dict[str, Any]: ...


def _get_active_mask(step: EvaluationStep, episode_count: int) -> Tensor:
    """Return a mask of shape (num_envs,) that is False for environments that are idle or have failed."""
    return (step.episode_ids < episode_count) & (step.state.episode.termination_reason == TerminationReason.NONE)


class TrackingRecorder:
    """The error of velocity tracking and of the velocity estimator (m/s), after each episode's first second."""

    def __init__(self, episode_count: int, device: torch.device) -> None:
        self._episode_count = episode_count
        self._sums = torch.zeros(episode_count + 1, 4, device=device)

    def __call__(self, step: EvaluationStep) -> None:
        episode = step.state.episode
        mask = _get_active_mask(step, self._episode_count) & (episode.time_s > _SETTLING_TIME_S)
        error = step.state.robot_data.base_lin_vel_yaw_frame - episode.command[:, :2]
        estimator_error = (step.actor_output.estimated_lin_vel - step.base_lin_vel_b).square().sum(1)
        values = [torch.ones_like(estimator_error), error.square().sum(1), error[:, 0], estimator_error]
        self._sums.index_add_(0, step.episode_ids, torch.stack(values, 1) * mask[:, None])

    def compute_metrics(self) -> dict[str, Any]:
        """Return "tracking". Its `mean_speed_error` is the absolute error of each episode's mean forward speed."""
        step_counts, squared_errors, forward_errors, estimator_errors = self._sums[:-1].unbind(1)
        step_count = max(float(step_counts.sum()), 1.0)
        return {
            "tracking": {
                "velocity_rms": (float(squared_errors.sum()) / step_count) ** 0.5,
                "mean_speed_error": float(forward_errors.abs().sum()) / step_count,
                "estimator_rms": (float(estimator_errors.sum()) / step_count) ** 0.5,
            }
        }


class JointLimitRecorder:
    """Each joint's torque, speed and distance from the center of its range, as fractions of its limits."""

    _QUANTITIES = ("torque", "speed", "position")

    def __init__(self, episode_count: int, joints: Sequence[Joint], device: torch.device) -> None:
        self._episode_count, self._joints = episode_count, joints
        limits = [(joint.torque_limit, joint.speed_limit, (joint.range[1] - joint.range[0]) / 2) for joint in joints]
        self._limits = torch.tensor(limits, device=device).T[:, None]
        self._range_centers = torch.tensor([sum(joint.range) / 2 for joint in joints], device=device)
        self._peak_fractions = torch.zeros(len(self._QUANTITIES), len(joints), device=device)
        self._near_limit_counts = torch.zeros_like(self._peak_fractions)
        self._step_count = torch.zeros((), dtype=torch.long, device=device)

    def __call__(self, step: EvaluationStep) -> None:
        sim_state = step.state.robot_data.sim_state
        is_active = _get_active_mask(step, self._episode_count)
        is_settled = is_active & (step.state.episode.time_s > _SETTLING_TIME_S)
        values = torch.stack([sim_state.joint_torques, sim_state.joint_vel, sim_state.joint_pos - self._range_centers])
        fractions = values.abs() / self._limits * is_active[:, None]
        torch.maximum(self._peak_fractions, fractions.amax(1), out=self._peak_fractions)
        self._near_limit_counts += ((fractions > _NEAR_LIMIT_FRACTION) & is_settled[:, None]).sum(1)
        self._step_count += is_settled.sum()

    def compute_metrics(self) -> dict[str, Any]:
        """Return "limits", by joint and quantity. `time_above_95` omits each episode's first second."""
        step_count = max(int(self._step_count), 1)
        limits = {
            joint.name: {
                quantity: {
                    "peak": float(self._peak_fractions[quantity_index, joint_index]),
                    "time_above_95": float(self._near_limit_counts[quantity_index, joint_index]) / step_count,
                }
                for quantity_index, quantity in enumerate(self._QUANTITIES)
            }
            for joint_index, joint in enumerate(self._joints)
        }
        return {"limits": limits}


class GateRecorder:
    """The highway gate's mean over channels, grouped by terrain, foot contact and tilt."""

    _GROUPS = ("flat", "stepped", "support", "flight", "stable", "risky")

    def __init__(self, terrains: Sequence[Terrain], device: torch.device) -> None:
        max_obstacle_count = max(len(terrain.obstacles) for terrain in terrains)
        x_ranges = np.full((len(terrains) + 1, max_obstacle_count, 2), np.nan, np.float32)
        for episode_id, terrain in enumerate(terrains):
            obstacle_ranges = [(obstacle.edges[0], obstacle.edges[-1]) for obstacle in terrain.obstacles]
            x_ranges[episode_id, : len(obstacle_ranges)] = np.reshape(obstacle_ranges, (-1, 2))
        self._obstacle_x_ranges = torch.as_tensor(x_ranges, device=device)
        self._sums = torch.zeros(len(x_ranges), 2, len(self._GROUPS), device=device)

    def __call__(self, step: EvaluationStep) -> None:
        robot_data = step.state.robot_data
        base_x, gravity_b = robot_data.path_progress[:, None], robot_data.projected_gravity_b
        min_x, max_x = self._obstacle_x_ranges[step.episode_ids].unbind(-1)
        is_stepped = ((base_x > min_x - _OBSTACLE_MARGIN) & (base_x < max_x + _OBSTACLE_MARGIN)).any(1)
        is_flight = ~step.state.episode.foot_contact.any(1)
        roll, pitch = torch.atan2(-gravity_b[:, 1], -gravity_b[:, 2]), gravity_b[:, 0].clamp(-1, 1).asin()
        is_risky = torch.maximum(roll.abs(), pitch.abs()) > _RISKY_TILT
        group_mask = torch.stack([~is_stepped, is_stepped, ~is_flight, is_flight, ~is_risky, is_risky], 1).float()
        gate = step.actor_output.gate.mean(1, keepdim=True)
        self._sums.index_add_(0, step.episode_ids, torch.stack([group_mask, group_mask * gate], 1))

    def compute_metrics(self) -> dict[str, Any]:
        """Return "gates". Steps within an episode are correlated, so the 95% interval treats episodes as samples."""
        groups: dict[str, Any] = {}
        sums = self._sums[:-1].permute(2, 1, 0).double().cpu().numpy()
        for name, (step_counts, gate_sums) in zip(self._GROUPS, sums, strict=True):
            episode_count, step_count = int((step_counts > 0).sum()), step_counts.sum()
            groups[name] = {"steps": int(step_count), "episodes": episode_count, "mean": None, "interval": None}
            if episode_count:
                groups[name]["mean"] = mean = float(gate_sums.sum() / step_count)
            if episode_count > 1:
                squared_residuals = np.square(gate_sums - mean * step_counts).sum()
                standard_error = np.sqrt(squared_residuals * episode_count / (episode_count - 1)) / step_count
                half_width = float(stats.t.ppf(0.975, episode_count - 1) * standard_error)
                groups[name]["interval"] = [mean - half_width, mean + half_width]
        return {"gates": groups}


class TouchdownRecorder:
    """Touchdown positions on stair treads, and collisions of a foot or a shin with a riser.

    Args:
        terrains: One for each episode.
        episode_range: The episodes to record, whose terrains must have only stairs.
    """

    def __init__(self, terrains: Sequence[Terrain], episode_range: range) -> None:
        self._terrains, self._episode_range = terrains, episode_range
        self._touchdowns: list[list[float]] = []  # Events are [episode id, world x of the foot].
        self._collisions: list[list[float]] = []
        self._was_colliding: Tensor | None = None

    def __call__(self, step: EvaluationStep) -> None:
        robot_data, contacts, episode_ids = step.state.robot_data, step.state.foot_contacts, step.episode_ids[:, None]
        is_recorded = (episode_ids >= self._episode_range.start) & (episode_ids < self._episode_range.stop)
        events = torch.stack([episode_ids.expand(-1, 2).float(), robot_data.foot_pos_w[..., 0]], -1)
        self._touchdowns += events[is_recorded & contacts.touchdown & (contacts.air_time > _MIN_AIR_TIME_S)].tolist()
        forces_w = robot_data.sim_state.foot_forces_w
        max_friction_force = _COLLISION_FORCE_RATIO * forces_w[..., 2].abs() + CONTACT_FORCE_THRESHOLD
        is_colliding = forces_w[..., :2].norm(dim=-1) > max_friction_force
        is_colliding[:, 0] |= robot_data.sim_state.body_force_w.norm(dim=1) > CONTACT_FORCE_THRESHOLD
        is_new_collision = is_colliding if self._was_colliding is None else is_colliding & ~self._was_colliding
        self._collisions += events[is_recorded & is_new_collision].tolist()
        self._was_colliding = is_colliding

    def compute_metrics(self) -> dict[str, Any]:
        """Return "footholds". A position is the sole center's distance along x from the start of its tread (m)."""
        positions: dict[str, list[float]] = {"ascent": [], "descent": []}
        collision_counts = dict.fromkeys(positions, 0)
        for episode_id, foot_x in self._touchdowns:
            for flight in self._terrains[int(episode_id)].obstacles:
                if flight.edges[0] <= foot_x < flight.edges[-1]:
                    positions[flight.kind].append(foot_x - max(edge for edge in flight.edges if edge <= foot_x))
        for episode_id, foot_x in self._collisions:
            collision_counts[self._terrains[int(episode_id)].find_nearest_obstacle(foot_x).kind] += 1
        bin_edges = np.linspace(0, TREAD_DEPTH, round(100 * TREAD_DEPTH) + 1)
        return {
            "footholds": {
                direction: {
                    "touchdowns": len(values),
                    "median": float(np.median(values)) if values else None,
                    "median_absolute_deviation": float(stats.median_abs_deviation(values)) if values else None,
                    "riser_collisions": collision_counts[direction],
                    "histogram_cm": np.histogram(values, bin_edges)[0].tolist(),
                }
                for direction, values in positions.items()
            }
        }


class AttentionSample(NamedTuple):
    """A normalized depth image, shape (height, width), and the mean attention over heads, on the token grid."""

    label: str
    depth: np.ndarray
    attention: np.ndarray


class AttentionRecorder:
    """Samples the attention at `ATTENTION_SAMPLE_DISTANCE` before the first two obstacles of some episodes.

    Args:
        terrains: One for each episode.
        episode_labels: A label for each episode id to sample.
        token_grid_shape: The encoder's (row count, column count).
    """

    def __init__(
        self, terrains: Sequence[Terrain], episode_labels: dict[int, str], token_grid_shape: tuple[int, int]
    ) -> None:
        self._token_grid_shape = token_grid_shape
        self._pending_triggers = [
            (episode_id, obstacle.edges[0] - ATTENTION_SAMPLE_DISTANCE, f"{label}: {obstacle.kind}")
            for episode_id, label in episode_labels.items()
            for obstacle in terrains[episode_id].obstacles[:2]
        ]
        self.samples: list[AttentionSample] = []

    def __call__(self, step: EvaluationStep) -> None:
        if step.actor_output.attention is None:
            return
        base_x = step.state.robot_data.path_progress
        for trigger in list(self._pending_triggers):
            episode_id, trigger_x, label = trigger
            for env_id in ((step.episode_ids == episode_id) & (base_x > trigger_x)).nonzero()[:, 0]:
                attention = step.actor_output.attention[env_id].mean(0).reshape(self._token_grid_shape)
                depth = step.depth[env_id].cpu().numpy().copy()
                self.samples.append(AttentionSample(label, depth, attention.cpu().numpy()))
                self._pending_triggers.remove(trigger)
