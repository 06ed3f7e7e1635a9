"""Synthetic policy inputs, for comparing two runtimes of one policy."""

from collections.abc import Iterator

import numpy as np

from cref_cli.deployment.metadata import Metadata


def generate_sample_inputs(metadata: Metadata, step_count: int = 200) -> Iterator[list[np.ndarray]]:
    """Yield `step_count` deterministic argument lists for `OnnxPolicy.step`.

    Every input varies, and the depth image has holes and pixels beyond the maximum range.
    """
    rng, camera = np.random.default_rng(0), metadata.camera
    default_joint_pos = np.array([metadata.joints[name].nominal for name in metadata.policy_joints])
    floor_depth = np.linspace(1.3, 0.35, camera.height)[:, None] * camera.max_range
    for _ in range(step_count):
        gravity = rng.normal([0, 0, -1], 0.1)
        depth = floor_depth * rng.uniform(0.9, 1.1, (camera.height, camera.width))
        depth[rng.random(depth.shape) < 0.1] = 0
        row, column = rng.integers(depth.shape)
        depth[row : row + 9, column : column + 9] = 0
        values = [rng.normal(0, 0.5, 3), gravity / np.linalg.norm(gravity), rng.uniform(-0.3, 0.8, 3)]
        values += [rng.normal(default_joint_pos, 0.2), rng.normal(0, 2.0, len(default_joint_pos)), depth]
        yield [value.astype(np.float32) for value in values]
