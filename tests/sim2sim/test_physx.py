"""The PhysX robot against the MuJoCo robot built from the same model."""

import json
import sys

import numpy as np
import pytest
from sim2sim.helpers import DEFAULT_POSE_COMMAND, MJCF_PATHS, make_simulated_robot

from cref_cli.deployment.robot import DAMPING_COMMAND, JOINT_NAMES
from cref_cli.evaluation.behaviour.refusal import build_hazard_terrain
from cref_cli.runs import get_pretrained_path
from cref_cli.sim2sim.physics import SimulatedRobot
from cref_cli.terrains.builder import TerrainBuilder


def create_robots(mjcf_path=None, **options):
    """Return the same robot in MuJoCo and in PhysX."""
    physx = pytest.importorskip("cref_cli.sim2sim.physx", reason="the physx extra is not installed")
    robots = [
        make_simulated_robot(mjcf_path, robot_class=robot_class, **options)
        for robot_class in (SimulatedRobot, physx.PhysxRobot)
    ]
    for robot in robots:
        robot.send_command(DEFAULT_POSE_COMMAND)
    return robots


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
def test_link_masses_and_poses_match_mujoco(mjcf_path):
    joint_pos = DEFAULT_POSE_COMMAND.position + np.random.default_rng(0).uniform(-0.2, 0.2, len(JOINT_NAMES))
    reference, robot = create_robots(mjcf_path, joint_pos=joint_pos, x=0.3, yaw=0.7, sole_height=0.5)
    assert sum(link.mass for link in robot.scene.links.values()) == pytest.approx(41.97, abs=0.02)
    for body_id, link in robot.scene.links.items():
        center_of_mass = (link.entity_pose * link.cmass_local_pose).to_transformation_matrix()
        assert link.mass == pytest.approx(reference.model.body_mass[body_id], abs=1e-5)
        assert center_of_mass[:3, 3] == pytest.approx(reference.data.xipos[body_id], abs=1e-5)
        assert center_of_mass[:3, :3].ravel() == pytest.approx(reference.data.ximat[body_id], abs=1e-5)


@pytest.mark.parametrize("mjcf_path", MJCF_PATHS)
@pytest.mark.parametrize(
    "joint", ["left_knee_joint", "right_hip_yaw_joint", "left_ankle_pitch_joint", "waist_yaw_joint"]
)
def test_step_response_matches_mujoco(mjcf_path, joint):
    robots, index = create_robots(mjcf_path, yaw=0.7, sole_height=2.0), JOINT_NAMES.index(joint)
    for robot in robots:
        robot.send_command(
            DEFAULT_POSE_COMMAND._replace(
                position=DEFAULT_POSE_COMMAND.position + 0.2 * np.eye(len(JOINT_NAMES))[index]
            )
        )
    for _ in range(20):
        for robot in robots:
            robot.step_simulation(0.02)
        expected, actual = (robot.read_state() for robot in robots)
        assert actual.joint_pos == pytest.approx(expected.joint_pos, abs=0.003)
        assert actual.gyro == pytest.approx(expected.gyro, abs=0.1)
    assert actual.joint_pos[index] - DEFAULT_POSE_COMMAND.position[index] > 0.15
    assert robots[1].root_pose == pytest.approx(robots[0].root_pose, abs=0.003)
    assert robots[1].root_velocity[:3] == pytest.approx(robots[0].root_velocity[:3], abs=0.01)


@pytest.mark.slow
def test_damped_robot_rests_on_body():
    _, robot = create_robots()
    robot.step_simulation(0.2)
    assert robot.compute_body_contact_fraction() == 0 and abs(robot.get_min_sole_height()) < 0.002
    robot.send_command(DAMPING_COMMAND)
    robot.step_simulation(3)
    assert 0.5 < robot.compute_body_contact_fraction() < 1.1


@pytest.mark.parametrize(("x", "expected"), [(-0.5, False), (-0.1, True)])
def test_box_contact_matches_mujoco(x, expected):
    for robot in create_robots(terrain=build_hazard_terrain("wall"), x=x):
        robot.step_simulation(0.001)
        assert robot.touches_box(1) == expected


@pytest.mark.slow
def test_walking_policy_crosses_course_on_physx(cli):
    pytest.importorskip("cref_cli.sim2sim.physx", reason="the physx extra is not installed")
    result = cli(
        "mujoco-check",
        get_pretrained_path(".onnx", "x2-stock-camera"),
        "--engine",
        "physx",
        "--course",
        "gap-40",
        "--json",
    )
    assert (result.code, json.loads(result.out)["engine"]) == (0, "physx")


def test_missing_sapien_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sapien", None)
    monkeypatch.delitem(sys.modules, "cref_cli.sim2sim.physx_scene", raising=False)
    result = cli("mujoco-check", "--engine", "physx")
    assert result.code == 2 and "cref[physx]" in result.err


def test_robot_lands_on_rotated_box_in_both_engines():
    """The box lies on its side: its top is at z = 0.5, and would be at z = 0.1 without the rotation."""
    builder = TerrainBuilder()
    builder.add_world_box((0.0, 0.0, 0.0), (2.0, 1.0, 0.2), (np.pi / 2, 0.0, np.pi / 2 + 0.1))
    for robot in create_robots(terrain=builder.build_terrain(1.0), sole_height=0.51):
        robot.step_simulation(0.12)
        assert robot.get_min_sole_height() == pytest.approx(0.5, abs=0.01)
