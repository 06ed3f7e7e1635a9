import pytest
import torch
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.terrains.builder import TerrainBuilder, build_flat_terrain


@pytest.mark.parametrize(("lifted_steps", "expected"), [(2, False), (4, True)])
def test_single_support_requires_min_swing_time(lifted_steps, expected):
    env = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES)
    env.robot_data.sim_state.foot_forces_w[0, 0, 2] = 400.0
    for _ in range(lifted_steps):
        env._tracker.update_foot_contacts(env.robot_data, env.robot_data, env.episode, 0.07)
    assert bool(env.episode.time_since_single_support_s == 0) == expected


def test_foothold_candidates_update_at_liftoff_and_score_in_xz_plane():
    env = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES, "foothold.min_lookahead_s=0.5")
    episode, robot_data = env.episode, env.robot_data
    episode.command[0, 0], episode.foot_contact[:] = 0.6, True

    def move_left_foot(x, y, z, force):
        nonlocal robot_data
        previous_data = robot_data
        robot_data = env._tracker.compute_robot_data(env.sim.get_simulation_state(), episode)
        robot_data.foot_pos_w[0, 0] = torch.tensor([x, y, z])
        robot_data.sim_state.foot_forces_w[0, :, 2] = torch.tensor([force, 300.0])
        return env._tracker.update_foot_contacts(previous_data, robot_data, episode)

    move_left_foot(0, 0, 0, 100.0)
    move_left_foot(0.05, 0, 0.02, 0.0)
    liftoff_candidates = episode.foothold_candidates.clone()
    assert liftoff_candidates[0, 0, 0].tolist() == pytest.approx([0.3 + 0.12, 0], abs=0.011)
    move_left_foot(0.2, 0, 0.1, 0.0)
    events = move_left_foot(float(liftoff_candidates[0, 0, 0, 0]) - 0.04, 0.5, 0.03, 100.0)
    assert torch.equal(episode.foothold_candidates, liftoff_candidates)
    assert events.touchdown.tolist() == [[True, False]]
    assert (float(events.foothold_distance[0, 0]), float(events.air_time[0, 0])) == pytest.approx((0.05, 0.04))
    move_left_foot(0.4, 0.5, 0.03, 100.0)
    assert episode.last_air_time[0].tolist() == pytest.approx([0.04, 0])


@pytest.mark.parametrize(
    ("frame", "liftoff_y", "touchdown_y", "is_rewarded"),
    [("liftoff", 0.5, 0.0, True), ("touchdown", 0.5, 0.0, False), ("touchdown", 0.0, 0.5, True)],
)
def test_foothold_in_touchdown_frame_depends_on_lateral_landing_position(frame, liftoff_y, touchdown_y, is_rewarded):
    builder = TerrainBuilder(runout_length=1.0)
    builder.add_flat(0.2)
    builder.add_box(0.6, 0.5, (0.3, 0.3, 0.0))
    builder.add_gap(2.0)
    env = make_test_env([builder.build_terrain(1.0)], *NOMINAL_OVERRIDES, f"foothold.frame={frame}")
    robot_data, env.episode.foot_contact[:] = env.robot_data, True
    for position, force in (((0.0, liftoff_y, 0.0), 0.0), ((0.6, touchdown_y, 0.0), 100.0)):
        robot_data.foot_pos_w[0, 0], robot_data.sim_state.foot_forces_w[0, 0, 2] = torch.tensor(position), force
        events = env._tracker.update_foot_contacts(robot_data, robot_data, env.episode)
    assert bool(events.foothold_distance[0, 0] < 0.03) == is_rewarded
