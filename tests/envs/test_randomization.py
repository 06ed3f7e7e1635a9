import numpy as np
import torch
from support import TRAINING_ROBOT, make_test_env, make_test_profile

from cref_cli.envs.randomization import sample_dynamics
from cref_cli.terrains.builder import build_flat_terrain


def test_randomization_over_repeated_resets_is_uniform_without_drift():
    config, robot = make_test_profile().randomization, TRAINING_ROBOT
    dynamics = sample_dynamics(config, robot, 1000, 0)
    env = make_test_env(
        [build_flat_terrain()],
        "randomization.episode_scale=1",
        "randomization.nominal_latency_probability=0",
        num_envs=50,
    )
    com, delays, latencies = env.sim.batch.expand("body_ipos").copy(), [], []
    for _ in range(20):
        env.reset()
        delays.append(env.episode.action_delay_s.clone()), latencies.append(env.episode.depth_latency_s.clone())
    assert np.array_equal(env.sim.batch.expand("body_ipos"), com)
    for values, (low, high) in (
        (dynamics.friction, config.friction_range),
        (dynamics.kp[:, 3] / robot.joints[3].kp, config.pd_gain_scale_range),
        (dynamics.joint_friction[:, 3], config.joint_friction_range),
        (dynamics.torque_limit[:, 3] / 120, config.motor_strength_scale_range),
        (dynamics.com[:, -1, 0] - robot.links[-1].com[0], (-config.max_torso_com_offset, config.max_torso_com_offset)),
        (torch.cat(delays).numpy(), config.action_delay_range_s),
        (torch.cat(latencies).numpy(), config.depth_latency_range_s),
    ):
        assert np.histogram(values, 5, (low - 1e-9, high + 1e-9))[0].sum() == 1000
        assert np.histogram(values, 5, (low, high))[0].min() > 150
    thigh_inertia = dynamics.inertia[:, robot.get_link_index("left_hip_yaw_link")].max(1)
    assert thigh_inertia.min() < 0.013 and thigh_inertia.max() > 0.05
