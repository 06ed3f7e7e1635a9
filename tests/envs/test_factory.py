import pytest
import torch
from support import ROBOT, make_test_profile

from cref_cli.config.schedules import SchedulePosition
from cref_cli.envs.factory import make_env
from cref_cli.errors import InputError
from cref_cli.robots.model import parse_robot_model


def test_make_env_with_defaults_follows_profile():
    env = make_env(make_test_profile(), simulator="mujoco")
    assert env.num_envs == len(env.curriculum.levels) == 6 and env.reset().depth.shape == (6, 48, 64)
    assert env.step(torch.zeros(6, env.num_actions)).reward_terms.shape == (len(env.reward_names), 6)


def test_make_env_with_env_seed_changes_episodes_but_not_terrains():
    profile = make_test_profile()
    env, other_episodes, other_terrains = (
        make_env(profile, num_envs=2, simulator="mujoco", **seeds)
        for seeds in ({"seed": 1}, {"seed": 1, "env_seed": 2}, {"seed": 2})
    )
    assert torch.equal(env.terrains.boxes, other_episodes.terrains.boxes)
    assert not torch.equal(env.observation.proprio, other_episodes.observation.proprio)
    assert not torch.equal(env.terrains.goal_x, other_terrains.terrains.goal_x)


def test_make_env_with_robot_argument_uses_its_joint_parameters():
    kp = ROBOT.leg_joints[0].kp
    robot = parse_robot_model(ROBOT.source.replace(f"kp = {kp:g}", "kp = 123"))
    env = make_env(make_test_profile(), num_envs=1, simulator="mujoco", robot=robot)
    assert env.processor.joints.kp[0] == 123 != kp


def test_update_schedules_also_updates_curriculum():
    env = make_env(make_test_profile("terrain.proportions.gap=[[1, 0], [2, 1e6]]"), simulator="mujoco")
    gap_id = env.curriculum.terrain_types.index("gap")
    assert not (env.curriculum.type_ids == gap_id).any()
    env.update_schedules(SchedulePosition(3_000_000))
    assert (env.curriculum.type_ids == gap_id).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("num_envs", 0), ("num_envs", 2.5), ("seed", -1), ("env_seed", "1"), ("curriculum_offset", 1), ("profile", "x2")],
)
def test_make_env_with_invalid_argument_names_it(name, value):
    with pytest.raises(InputError, match=f"^{name} must .*got {value!r}"):
        make_env(**{"profile": make_test_profile(), name: value})
