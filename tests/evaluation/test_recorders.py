from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import CPU

from cref_cli.evaluation.protocol import build_stairs_terrain
from cref_cli.evaluation.recorders import GateRecorder, TouchdownRecorder

TERRAIN = build_stairs_terrain(np.random.default_rng(0), 0.2)
ASCENT_EDGES, DESCENT_EDGES = (flight.edges for flight in TERRAIN.obstacles[:2])


def make_step(x, has_contact=True, pitch=0.0, gate=0.5, foot_force=(0.0, 0.0, 300.0), episode_id=0):
    """Return a fake `EvaluationStep` of one environment, in which the left foot touches down at `x`."""
    sim_state = SimpleNamespace(
        base_pos_w=torch.tensor([[x, 0, 0.6]]),
        foot_forces_w=torch.tensor([[foot_force, (0, 0, 0)]]),
        body_force_w=torch.zeros(1, 3),
    )
    robot_data = SimpleNamespace(
        path_progress=torch.tensor([x]),
        sim_state=sim_state,
        projected_gravity_b=torch.tensor([[np.sin(pitch), 0, -np.cos(pitch)]]),
        foot_pos_w=torch.tensor([[[x, 0, 0]] * 2]),
    )
    state = SimpleNamespace(
        robot_data=robot_data,
        episode=SimpleNamespace(foot_contact=torch.tensor([[has_contact, False]])),
        foot_contacts=SimpleNamespace(touchdown=torch.tensor([[True, False]]), air_time=torch.full((1, 2), 0.3)),
    )
    actor_output = SimpleNamespace(gate=torch.full((1, 4), gate))
    return SimpleNamespace(episode_ids=torch.tensor([episode_id]), state=state, actor_output=actor_output)


def test_gate_recorder_groups_steps_by_terrain_contact_and_tilt():
    recorder = GateRecorder([TERRAIN] * 2, CPU)
    recorder(make_step(0.0, gate=0.2))
    recorder(make_step(0.0, gate=0.4, pitch=0.19, episode_id=1))
    recorder(make_step(ASCENT_EDGES[2], has_contact=False, pitch=-0.21, gate=0.9))
    recorder(make_step(0.0, gate=1.0, episode_id=2))  # An idle environment.
    groups = recorder.compute_metrics()["gates"]
    assert [group["mean"] for group in groups.values()] == pytest.approx([0.3, 0.9] * 3)
    assert groups["flat"]["interval"] == pytest.approx([0.3 - 1.2706, 0.3 + 1.2706], abs=1e-3)


def test_touchdown_recorder_measures_position_within_tread():
    recorder = TouchdownRecorder([TERRAIN], range(1))
    tread_positions = (ASCENT_EDGES[0] + 0.10, ASCENT_EDGES[1] + 0.15, ASCENT_EDGES[4] + 0.17, DESCENT_EDGES[2] + 0.2)
    landing_positions = (0.2, ASCENT_EDGES[5] + 0.3)
    for x in tread_positions + landing_positions:
        recorder(make_step(x))
    ascent, descent = recorder.compute_metrics()["footholds"].values()
    assert (ascent["touchdowns"], descent["touchdowns"]) == (3, 1)
    assert (ascent["median"], ascent["median_absolute_deviation"]) == pytest.approx((0.15, 0.02), abs=1e-5)


def test_touchdown_recorder_counts_sustained_collision_once():
    recorder = TouchdownRecorder([TERRAIN], range(1))
    recorder(make_step(DESCENT_EDGES[2]))
    for _ in range(3):
        recorder(make_step(ASCENT_EDGES[0] - 0.1, foot_force=(-90.0, 0.0, 5.0)))
    ascent, descent = recorder.compute_metrics()["footholds"].values()
    assert (ascent["riser_collisions"], descent["riser_collisions"]) == (1, 0)
