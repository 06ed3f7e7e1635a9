import mujoco
import numpy as np
import pytest
from support import TRAINING_ROBOT

from cref_cli.evaluation import protocol
from cref_cli.robots.mjcf import add_box, build_robot_spec
from cref_cli.sensors.depth import get_occluders
from cref_cli.terrains.builder import TerrainBuilder


def build_rotated_terrain(rng):
    """A tilted ramp, winding stairs, and boxes of random orientation ahead of x = 1.3 m."""
    builder = TerrainBuilder(width=1.2)
    builder.add_flat(1.0)
    builder.add_ramp(0.6, 0.25, 0.3)
    builder.add_winding_stairs([0.15] * 5, 1.5, 0.9)
    for _ in range(8):
        center = rng.uniform([1.7, -1.0, 0.0], [3.0, 1.0, 0.8])
        builder.add_world_box(center, rng.uniform(0.1, 0.6, 3), rng.uniform(-np.pi, np.pi, 3))
    builder.add_box(1.2, 0.0, (0.2, 1.0, 0.4), rotation=(0.2, 0.3, 0.4))
    return builder.build_terrain(1.0)


@pytest.fixture(scope="module")
def terrains():
    rng = np.random.default_rng(0)
    return [
        protocol.build_stairs_terrain(rng, 0.2, open_risers=True, handrails=True, clutter=True),
        protocol.build_gap_terrain(rng, 0.75),
        protocol.build_platform_terrain(rng, 0.4),
        build_rotated_terrain(rng),
    ]


@pytest.fixture(scope="module")
def build_reference_scene():
    """Return a function that builds the sensors' shapes in MuJoCo, whose geometry queries are the reference."""

    def build_scene(terrain, has_robot_shapes):
        spec = build_robot_spec(TRAINING_ROBOT)
        for geom in list(spec.geoms):
            spec.delete(geom)
        for link_index, capsule in get_occluders(TRAINING_ROBOT) if has_robot_shapes else ():
            spec.body(TRAINING_ROBOT.links[link_index].name).add_geom(
                type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=[*capsule.start, *capsule.end], size=[capsule.radius, 0, 0]
            )
        for corners, quaternion in zip(terrain.boxes, terrain.box_quaternions, strict=True):
            add_box(spec.worldbody, *corners).quat = quaternion
        model = spec.compile()
        return model, mujoco.MjData(model)

    return build_scene
