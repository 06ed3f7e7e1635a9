"""Scores an actor on a list of scenarios."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from cref_cli.config.schema import Profile
from cref_cli.evaluation.episodes import EpisodeResults, EpisodeRunner
from cref_cli.evaluation.paper_results import PAPER_OVERALL_SUCCESS_RATE
from cref_cli.evaluation.protocol import LEVELS, OBSTACLE_SIZES, DepthCorruption, Scenario
from cref_cli.evaluation.recorders import (
    AttentionRecorder,
    AttentionSample,
    GateRecorder,
    JointLimitRecorder,
    MetricRecorder,
    TouchdownRecorder,
    TrackingRecorder,
)
from cref_cli.models.actor import Actor
from cref_cli.robots.model import RobotModel
from cref_cli.sim.backends import Backend
from cref_cli.terminations import STOPPED_SHORT, TerminationReason
from cref_cli.terrains.builder import Terrain


@dataclass(frozen=True)
class EvaluationConfig:
    """What `evaluate_scenarios` runs and records.

    Attributes:
        scenarios: The terrain types and sizes.
        episode_count: The number of episodes for each scenario.
        seed: Seeds the terrains and the environment.
        record_gates: Adds the metric "gates".
        record_footholds: Adds the metric "footholds", if the scenarios include hard stairs.
        record_attention: Fills `EvaluationResult.attention_samples`, if the encoder has a token grid.
        blind: Replaces every depth image with one that has no readings.
    """

    scenarios: Sequence[Scenario]
    episode_count: int
    seed: int
    record_gates: bool = False
    record_footholds: bool = False
    record_attention: bool = False
    blind: bool = False


@dataclass
class EvaluationResult:
    """The result of evaluating one policy.

    Attributes:
        metrics: The object that `cref eval --json` prints.
        failure_offsets: By "<terrain>: <obstacle kind>", the base's distance past the nearest obstacle's first edge at
            each failure (m).
        attention_samples: Depth images with the attention on them.
    """

    metrics: dict[str, Any]
    failure_offsets: dict[str, list[float]] = field(default_factory=dict)
    attention_samples: list[AttentionSample] = field(default_factory=list)

    @property
    def success_rate(self) -> float | None:
        """The mean success rate, from 0 to 1, of the grid's scenarios that ran. None if none did."""
        success_rate: float | None = self.metrics["overall"]
        return success_rate


def compute_wilson_interval(success_count: int, episode_count: int) -> list[float]:
    """Return the lower and upper bound of the 95% Wilson score interval of a success rate."""
    return [float(bound) for bound in stats.binomtest(success_count, episode_count).proportion_ci(method="wilson")]


def get_default_episode_count(backend: Backend) -> int:
    """Return the episodes for each scenario: the paper's number on a GPU, and about a minute in all on a CPU."""
    return 2000 if backend.device.type == "cuda" else 100


def evaluate_scenarios(
    actor: Actor,
    profile: Profile,
    robot: RobotModel,
    config: EvaluationConfig,
    backend: Backend,
    on_progress: Callable[[int, int], None] | None = None,
) -> EvaluationResult:
    """Run the episodes of every scenario in one batched environment.

    Args:
        actor: It is moved to the backend's device.
        profile: The conditions, usually from `apply_protocol`.
        robot: The full robot model.
        config: What to run and record.
        backend: The simulator.
        on_progress: Called after each step with the number of completed episodes and their total.
    """
    episode_count, device = config.episode_count, backend.device
    scenario_ranges = [
        (scenario, range(index * episode_count, (index + 1) * episode_count))
        for index, scenario in enumerate(config.scenarios)
    ]
    terrains: list[Terrain] = []
    depth_corruptions: list[DepthCorruption] = []
    for scenario in config.scenarios:
        terrains += scenario.sample_terrains(episode_count, config.seed)
        depth_corruptions += ["blank" if config.blind else scenario.depth_corruption] * episode_count
    runner = EpisodeRunner(actor, profile, robot, terrains, backend, config.seed, depth_corruptions)

    recorders: list[MetricRecorder] = [
        TrackingRecorder(len(terrains), device),
        JointLimitRecorder(len(terrains), runner.env.robot.joints, device),
    ]
    if config.record_gates:
        recorders.append(GateRecorder(terrains, device))
    if config.record_footholds:
        recorders += [TouchdownRecorder(terrains, ids) for scenario, ids in scenario_ranges if scenario.is_hard_stairs]
    runner.recorders += recorders
    attention_samples: list[AttentionSample] = []
    if config.record_attention and (token_grid_shape := actor.tokenizer.token_grid_shape):
        attention_recorder = AttentionRecorder(terrains, _select_attention_episodes(scenario_ranges), token_grid_shape)
        runner.recorders.append(attention_recorder)
        attention_samples = attention_recorder.samples
    results = runner.run_episodes(on_progress)

    grid_metrics: list[dict[str, Any]] = []
    extra_metrics: list[dict[str, Any]] = []
    failure_offsets: dict[str, list[float]] = {}
    for scenario, episode_range in scenario_ranges:
        scenario_metrics, offsets = _summarize_scenario(scenario, episode_range, terrains, results)
        (grid_metrics if scenario.is_in_grid else extra_metrics).append(scenario_metrics)
        for obstacle_kind, offset in offsets:
            failure_offsets.setdefault(f"{scenario.terrain}: {obstacle_kind}", []).append(offset)
    is_full_grid = len(grid_metrics) == len(OBSTACLE_SIZES) * len(LEVELS)
    metrics = {
        "cells": grid_metrics,
        "overall": float(np.mean([cell["success_rate"] for cell in grid_metrics])) if grid_metrics else None,
        "paper_overall": PAPER_OVERALL_SUCCESS_RATE if is_full_grid else None,
        "scenes": extra_metrics,
        "seed": config.seed,
        "simulator": backend.name,
        "overflows": runner.overflow_count,
    }
    for recorder in recorders:
        metrics |= recorder.compute_metrics()
    return EvaluationResult(metrics, failure_offsets, attention_samples)


def _select_attention_episodes(scenario_ranges: Sequence[tuple[Scenario, range]]) -> dict[int, str]:
    """Return {episode id: terrain type} for the first episode of each type's highest level below ood."""
    episode_ids = {
        scenario.terrain: episode_range.start
        for scenario, episode_range in scenario_ranges
        if scenario.is_in_grid and scenario.level != "ood"
    }
    return {episode_id: terrain_type for terrain_type, episode_id in episode_ids.items()}


def _summarize_scenario(
    scenario: Scenario, episode_range: range, terrains: Sequence[Terrain], results: EpisodeResults
) -> tuple[dict[str, Any], list[tuple[str, float]]]:
    """Return the scenario's metrics and, for each failure, the nearest obstacle's kind and the offset from it (m)."""
    reason_counts: Counter[str] = Counter()
    obstacle_kinds = sorted({obstacle.kind for index in episode_range for obstacle in terrains[index].obstacles})
    counts_by_obstacle = dict.fromkeys(obstacle_kinds, 0)
    offsets: list[tuple[str, float]] = []
    for episode_id in episode_range:
        if not results.success[episode_id]:
            final_x = float(results.final_x[episode_id])
            reason = TerminationReason(int(results.termination_reason[episode_id]))
            reason_counts[STOPPED_SHORT if reason is TerminationReason.NONE else reason.serialized_name] += 1
            if terrains[episode_id].obstacles:
                obstacle = terrains[episode_id].find_nearest_obstacle(final_x)
                counts_by_obstacle[obstacle.kind] += 1
                offsets.append((obstacle.kind, final_x - obstacle.edges[0]))
    episode_count = len(episode_range)
    success_count = episode_count - reason_counts.total()
    metrics = {
        "terrain": scenario.terrain,
        "level": scenario.level,
        "size_m": scenario.size,
        "episodes": episode_count,
        "success_rate": success_count / episode_count,
        "interval": compute_wilson_interval(success_count, episode_count),
        "paper": scenario.paper_success_rate,
        "failures": dict(reason_counts.most_common()),
        "failures_at": counts_by_obstacle,
    }
    return metrics, offsets
