"""Train a blind MLP policy with rsl_rl's PPO: python examples/train_rsl_rl.py [ITERATION_COUNT] [NUM_ENVS]"""

import sys

from rsl_rl.runners import OnPolicyRunner

import cref_cli
from cref_cli.adapters.rsl_rl import RslRlVecEnv


def create_runner(env: RslRlVecEnv) -> OnPolicyRunner:
    """Build rsl_rl's runner. To use the camera, add "depth" to the actor's groups and choose its CNNModel."""
    network = {"class_name": "MLPModel", "hidden_dims": [256, 128]}
    config = {
        "num_steps_per_env": 24,
        "save_interval": 100,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO"},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.8}},
        "critic": dict(network),
    }
    return OnPolicyRunner(env, config, device=str(env.device))


def main(iteration_count: int = 100, num_envs: int = 256) -> None:
    env = RslRlVecEnv(cref_cli.make_env(cref_cli.load_profile("x2"), num_envs=num_envs))
    runner = create_runner(env)
    runner.iteration_callbacks.append(lambda _, iteration, losses, statistics: print(iteration, losses))
    runner.learn(iteration_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
