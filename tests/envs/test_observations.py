from dataclasses import replace

import numpy as np
import torch
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.envs.observations import CRITIC_LATERAL_MIRROR
from cref_cli.terrains.builder import TerrainBuilder


def test_observations_in_mirrored_scene_are_mirrored_with_equal_rewards():
    builder = TerrainBuilder()
    builder.add_flat(0.5)
    builder.add_box(0.6, 0.3, (0.5, 0.4, 0.1))
    left = builder.build_terrain(3.0)
    right = replace(left, boxes=np.sort(left.boxes * np.float32([1, -1, 1]), axis=1))
    env = make_test_env(
        [left, right], *NOMINAL_OVERRIDES, "commands.path_speed_range=[0.5, 0.5]", "sim.solver_iterations=100"
    )
    env.episode.processor_state[:, 0], env.episode.processor_state[:, 3] = 0.5, 1.0  # The start pulse is over.

    def assert_mirrored(pair, mirror):
        torch.testing.assert_close(
            pair[1], pair[0, list(mirror.indices)] * torch.tensor(mirror.signs), atol=0.03, rtol=0
        )

    action, mirror = torch.linspace(-1, 1.2, 12), env.processor.action_mirror
    for _ in range(10):
        terms = env.step(torch.stack([action, action[list(mirror.indices)] * torch.tensor(mirror.signs)])).reward_terms
    obs = env.observation
    assert (obs.critic_obs[0] - obs.critic_obs[1]).abs().max() > 0.3
    assert_mirrored(obs.critic_obs, env.critic_obs_builder.mirror)
    assert_mirrored(obs.proprio, env.processor.proprio_mirror)
    assert ((obs.depth[0] - obs.depth[1].flip(1)).abs() > 0.01).float().mean() < 0.002
    torch.testing.assert_close(terms[:, 0], terms[:, 1], atol=0.02, rtol=0)


def test_lateral_critic_inputs_show_a_wall_beside_the_path():
    terrains = []
    for has_wall in (False, True):
        builder = TerrainBuilder()
        builder.add_flat(0.5)
        if has_wall:
            builder.add_box(0.5, 0.7, (2.0, 0.1, 0.9))
        terrains.append(builder.build_terrain(3.0))
    without_wall, with_wall = make_test_env(terrains, *NOMINAL_OVERRIDES).observation.critic_obs
    lateral_count = len(CRITIC_LATERAL_MIRROR)
    assert (with_wall - without_wall)[-lateral_count:].max() > 2
