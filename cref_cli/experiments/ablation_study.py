"""Trains variants of one profile for the same number of steps and evaluates them. An interrupted study continues."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from cref_cli.checkpoints.checkpoint import Checkpoint
from cref_cli.config.registry import get_imported_plugins, import_plugins
from cref_cli.config.schema import Profile
from cref_cli.evaluation.closed_loop import SimulationConfig
from cref_cli.evaluation.evaluator import evaluate_policy
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.evaluation.seeds import summarize_seeds
from cref_cli.evaluation.sim2sim import run_sim2sim_episodes
from cref_cli.evaluation.sim2sim_terrains import select_courses
from cref_cli.experiments.continuation import load_variant_checkpoint
from cref_cli.experiments.hypotheses import evaluate_hypotheses, evaluate_seed_hypotheses
from cref_cli.export.convert import export_policy_to_onnx
from cref_cli.export.graph import ExportablePolicy
from cref_cli.files import write_atomically
from cref_cli.process_pool import run_jobs_concurrently
from cref_cli.runners.loop import handle_stop_signals
from cref_cli.runners.resources import choose_worker_count
from cref_cli.runners.training import train_policy
from cref_cli.runners.wandb_logger import WandbMode
from cref_cli.runs import CHECKPOINT_FILENAME
from cref_cli.sim.backends import choose_backend

FORMAT_VERSION = 1
SEED_SUMMARY_FORMAT_VERSION = 2
"""The version of the summary of a study with `--seeds`. Its scores keep `FORMAT_VERSION`."""
SUMMARY_FILENAME = "comparison.json"
SCORE_FILENAME = "score.json"


@dataclass(frozen=True)
class AblationStudy:
    """Each variant has a run directory under `output_directory`, which also holds its score.

    Attributes:
        output_directory: The study's directory.
        profiles: By run name, from `resolve_study_profiles` or `expand_seeds`.
        env_steps: The training steps of each variant.
        episode_count: The evaluation episodes of each scenario.
        simulator: A name for `choose_backend`.
        log_message: Receives progress messages. Worker processes call it too, so it must be picklable.
        deadline_s: The `time.monotonic()` at which training stops.
        plugin_paths: The plugins that worker processes import. By default, those that this process has imported.
        run_names: The run names of each variant, from `expand_seeds`. None for a study without `--seeds`.
        wandb_mode: As for `train_policy`.
    """

    output_directory: Path
    profiles: dict[str, Profile]
    env_steps: int
    episode_count: int
    simulator: str
    log_message: Callable[[str], None]
    deadline_s: float = math.inf
    plugin_paths: tuple[str, ...] = field(default_factory=get_imported_plugins)
    run_names: dict[str, list[str]] | None = None
    wandb_mode: WandbMode | None = None

    def run_variants(self) -> Iterator[str]:
        """Train and evaluate unfinished variants until a stop signal or the deadline. Yield each name as it ends."""
        pending_names = [name for name in self.profiles if not self._load_score(name)]
        pending_profiles = [self.profiles[name] for name in pending_names]
        worker_count, thread_count = choose_worker_count(pending_profiles, choose_backend(self.simulator))
        if worker_count == 1:
            yield from takewhile(self._run_variant, pending_names)
            return
        with handle_stop_signals() as stop_event:
            completed_jobs = run_jobs_concurrently(
                self._run_variant_in_worker,
                filter(self._can_run, pending_names),
                worker_count,
                threads_per_worker=thread_count,
                stop_event=stop_event,
            )
            with closing(completed_jobs):
                yield from (name for _, name in completed_jobs)

    def write_summary(self) -> dict[str, Any]:
        """Return the object that `cref compare --json` prints, and write it if any variant is finished."""
        scores = {name: self._load_score(name) for name in self.profiles}
        results = [score for score in scores.values() if score]
        summary = {
            "format_version": FORMAT_VERSION,
            "steps": self.env_steps,
            "variants": results,
            "claims": [] if self.run_names else evaluate_hypotheses(results),
            "waiting": [name for name, score in scores.items() if not score],
        }
        if self.run_names:
            summary |= self._summarize_seeds(self.run_names, {score["policy"]: score for score in results})
        if results:
            write_atomically(self.output_directory / SUMMARY_FILENAME, json.dumps(summary, indent=2).encode())
        return summary

    def _summarize_seeds(self, run_names: dict[str, list[str]], scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Return the entries that `--seeds` adds to the summary or replaces, from the finished runs' `scores`."""
        variant_scores, seed_summaries = {}, []
        for variant, names in run_names.items():
            if finished_names := [name for name in names if name in scores]:
                variant_scores[variant] = [scores[name] for name in finished_names]
                train_seeds = [self.profiles[name].train.seed for name in finished_names]
                seed_summaries.append(summarize_seeds(variant, variant_scores[variant], train_seeds))
        return {
            "format_version": SEED_SUMMARY_FORMAT_VERSION,
            "claims": evaluate_seed_hypotheses(variant_scores),
            "seed_summaries": seed_summaries,
        }

    def _can_run(self, name: str) -> bool:
        """Whether there is time to train the variant, or it needs only evaluation."""
        return time.monotonic() < self.deadline_s or self._load_final_checkpoint(name) is not None

    def _load_final_checkpoint(self, name: str) -> Checkpoint | None:
        checkpoint = load_variant_checkpoint(self.output_directory, name)
        return checkpoint if checkpoint and checkpoint.progress.env_steps >= self.env_steps else None

    def _build_score_header(self, name: str, checkpoint: Checkpoint) -> dict[str, Any]:
        """Return the entries that a stored score must have in order to be reused."""
        return {
            "format_version": FORMAT_VERSION,
            "policy": name,
            "env_steps": checkpoint.progress.env_steps,
            "episodes": self.episode_count,
        }

    def _load_score(self, name: str) -> dict[str, Any] | None:
        """Return the stored score, or None if it is missing, corrupt or outdated."""
        try:
            score = json.loads((self.output_directory / name / SCORE_FILENAME).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if not isinstance(score, dict) or not (checkpoint := self._load_final_checkpoint(name)):
            return None
        return score if self._build_score_header(name, checkpoint).items() <= score.items() else None

    def _run_variant(self, name: str, label: str = "") -> bool:
        """Complete one variant's training and evaluate it. Return False after a stop signal or the deadline."""
        run_directory = self.output_directory / name
        if not self._load_final_checkpoint(name) and (remaining_s := self.deadline_s - time.monotonic()) > 0:
            train_policy(
                self.profiles[name],
                output_directory=run_directory,
                resume=(run_directory / CHECKPOINT_FILENAME).exists(),
                max_env_steps=self.env_steps,
                minutes=remaining_s / 60,
                simulator=self.simulator,
                label=label,
                wandb_mode=self.wandb_mode,
                log_message=self.log_message,
            )
        if not (checkpoint := self._load_final_checkpoint(name)):
            return False
        self.log_message(f"Scoring {name}")
        score = self._build_score_header(name, checkpoint) | self._evaluate_checkpoint(name, checkpoint)
        write_atomically(run_directory / SCORE_FILENAME, json.dumps(score).encode())
        return True

    def _run_variant_in_worker(self, name: str) -> str:
        import_plugins(self.plugin_paths)
        self._run_variant(name, label=name)
        return name

    def _evaluate_checkpoint(self, name: str, checkpoint: Checkpoint) -> dict[str, Any]:
        """Return the metrics of `cref eval --json`, and "mujoco_check"."""
        policy, policy_config = ExportablePolicy.from_checkpoint(checkpoint), checkpoint.profile.policy
        result = evaluate_policy(
            policy,
            episode_count=self.episode_count,
            simulator=self.simulator,
            gates=policy_config.highway and not policy_config.teacher_steps,
            footholds=True,
            policy_name=name,
        )
        config = SimulationConfig(apply_protocol(checkpoint.profile)[0])
        episodes = list(run_sim2sim_episodes(export_policy_to_onnx(policy), select_courses([]), config))
        mujoco_check = {"courses": len(episodes), "passed": sum(episode.passed for episode in episodes)}
        return result.metrics | {"mujoco_check": mujoco_check}
