from types import SimpleNamespace

import numpy as np
import pytest
import torch
from envs.helpers import STAIRS, STEEP_STAIRS, UNLIMITED_ACCELERATION, step_until_new_frame, step_with_zero_action
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.evaluation import protocol
from cref_cli.terminations import TerminationReason, check_failure_conditions, find_termination_reason
from cref_cli.terrains.builder import build_flat_terrain


@pytest.mark.parametrize(
    ("qpos_changes", "expected_reason", "success"),
    [
        ({1: 1.6}, TerminationReason.LEFT_COURSE, False),
        ({2: 0.9, 3: 0.85, 5: 0.52}, TerminationReason.FELL, False),
        ({0: "gap", 2: 0.3}, TerminationReason.FELL_IN, False),
        ({2: 0.35, 7: 0.0, 13: 0.0, 10: 2.0, 16: 2.0}, TerminationReason.BODY_CONTACT, False),
        ({0: "finish"}, TerminationReason.NONE, True),
    ],
)
def test_termination_for_each_condition_reports_its_reason(qpos_changes, expected_reason, success):
    terrain = protocol.build_gap_terrain(np.random.default_rng(0), 0.75)
    env = make_test_env([terrain], *NOMINAL_OVERRIDES)
    named_positions = {"gap": np.mean(terrain.obstacles[0].edges), "finish": terrain.goal_x + 0.1}
    for index, value in qpos_changes.items():
        env.sim.batch.qpos[0, index] = named_positions.get(value, value)
    outcome = step_until_new_frame(env)
    assert (bool(outcome.done), int(outcome.termination_reason), bool(outcome.success)) == (
        True,
        expected_reason,
        success,
    )


def test_termination_without_progress_on_path_reports_stalled():
    env = make_test_env(
        [STAIRS, build_flat_terrain()], *NOMINAL_OVERRIDES, "termination.stall_timeout_s=0.05", UNLIMITED_ACCELERATION
    )
    assert step_until_new_frame(env).termination_reason.tolist() == [TerminationReason.STALLED, TerminationReason.NONE]


def test_timeout_without_count_stopped_time_excludes_standing():
    for count_stops, expected in (("true", True), ("false", False)):
        overrides = ("commands.path_stop_probability=1", "termination.episode_length_s=0.05")
        env = make_test_env(
            [STEEP_STAIRS], *NOMINAL_OVERRIDES, *overrides, f"termination.count_stopped_time={count_stops}"
        )
        assert bool(step_with_zero_action(env, 3).outcome.done) == expected


@pytest.mark.parametrize("convert", [float, np.float64, torch.tensor])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "none"),
        ({"lateral_path_error": -1.6}, "left_course"),
        ({"body_contact_force": 400.0}, "body_contact"),
        ({"projected_gravity_z": 0.0, "body_contact_force": 400.0}, "fell"),
        ({"min_foot_height": 1.0, "projected_gravity_z": 0.0}, "fell_in"),
        ({"diverged": 1.0, "min_foot_height": 1.0}, "diverged"),
    ],
)
def test_failure_conditions_for_any_scalar_type_give_highest_reason(convert, changes, expected):
    limits = SimpleNamespace(max_tilt=1.0, max_body_contact_weight_fraction=0.1, max_foot_drop=0.3)
    values = {"lateral_path_error": 1.4, "half_width": 1.5, "body_contact_force": 30.0, "projected_gravity_z": -0.6}
    values |= {"min_foot_height": 1.8, "ground_height": 2.0, "diverged": 0.0} | changes
    conditions = check_failure_conditions(limits, robot_weight=400.0, **{key: convert(values[key]) for key in values})
    assert find_termination_reason(conditions).serialized_name == expected
