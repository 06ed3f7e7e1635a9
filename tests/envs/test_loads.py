import numpy as np
import torch
from support import NOMINAL_OVERRIDES, make_test_env

from cref_cli.terrains.builder import build_flat_terrain


def test_torque_ratio_without_saturation_matches_mujoco_torque():
    env = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES)
    torques = []
    action = torch.linspace(-0.5, 0.5, 12)[None]
    reference = make_test_env([build_flat_terrain()], *NOMINAL_OVERRIDES)
    reference.sim._controls[..., :12] = reference._process_actions(action).numpy()
    for substep in range(4):
        recorded = reference.sim.batch.rollout(1, reference.sim._controls[:, substep, None], record=("qfrc_actuator",))
        torques.append(recorded["qfrc_actuator"][0, 0, 6:])
    env.step(action)
    expected = np.abs(torques).max(0) / env.processor.joints.joint_effort_limits.numpy()
    np.testing.assert_allclose(env._loads.compute_torque_ratio()[0], expected, atol=1e-3)
    assert expected.max() > 0.1
