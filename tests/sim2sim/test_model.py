"""What `--model` keeps and removes from a vendor scene."""

import json

import mujoco
import numpy as np
import pytest
from deployment_support import (
    SHARED_DIRECTORY,
    TINY_ONNX_PATH,
    requires_shared_files,
)
from sim2sim.helpers import DEFAULT_POSE_COMMAND, make_simulated_robot
from support import ROBOT

from cref_cli.deployment.robot import JOINT_NAMES
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.runs import get_pretrained_path
from cref_cli.sim2sim.model import build_model
from cref_cli.terrains.builder import build_flat_terrain

WALL = '<geom name="extra" type="box" pos="0.9 0 1" size="0.1 3 1"/>'


def write_scene(directory, element):
    path = directory / "scene.xml"
    path.write_text(build_robot_spec(ROBOT).to_xml().replace("</worldbody>", f"{element}</worldbody>"))
    return path


@pytest.mark.parametrize(
    ("element", "is_kept"),
    [
        (WALL, True),
        (f"<body>{WALL}</body>", True),
        ('<geom name="extra" type="plane" pos="2 0 0" zaxis="-1 0 0" size="0 0 1"/>', True),
        ('<geom name="extra" type="plane" size="0 0 1"/>', False),
        ('<body><geom name="extra" type="plane" size="0 0 1"/></body>', False),
        ('<geom name="extra" type="box" pos="0 0 -0.5" size="9 9 0.5"/>', False),
    ],
    ids=["wall", "wall_in_body", "vertical_plane", "floor", "floor_in_body", "floor_slab"],
)
def test_scene_keeps_obstacles_without_floor(tmp_path, element, is_kept):
    model = build_model(ROBOT, build_flat_terrain(), write_scene(tmp_path, element))
    assert (mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "extra") >= 0) == is_kept


@pytest.mark.slow
@pytest.mark.parametrize(("element", "expected_passes"), [("", 1), (WALL, 0)], ids=["empty", "wall"])
def test_wall_across_path_fails_course(cli, tmp_path, element, expected_passes):
    options = (
        "--model",
        write_scene(tmp_path, element),
        "--course",
        "gap-40",
        "--set",
        "termination.episode_length_s=15",
    )
    report = json.loads(cli("mujoco-check", get_pretrained_path(".onnx", "x2-stock-camera"), *options, "--json").out)
    assert report["passed"] == expected_passes


@pytest.mark.slow
@requires_shared_files
@pytest.mark.parametrize("directory", ["x2_ultra", "x2_ultra_n"])
@pytest.mark.parametrize(("side", "inward_roll"), [("left", -0.2), ("right", 0.2)])
def test_pelvis_does_not_collide_with_hip_roll_link(directory, side, inward_roll):
    joint_pos = DEFAULT_POSE_COMMAND.position + inward_roll * np.equal(JOINT_NAMES, f"{side}_hip_roll_joint")
    robot = make_simulated_robot(SHARED_DIRECTORY / directory / "scene.xml", joint_pos=joint_pos, sole_height=1.0)
    pairs = [
        {robot.model.body(body).name for body in pair} for pair in robot.model.geom_bodyid[robot.data.contact.geom]
    ]
    assert {"pelvis", f"{side}_hip_roll_link"} not in pairs


@pytest.mark.slow
@requires_shared_files
@pytest.mark.parametrize("directory", ["x2_ultra", "x2_ultra_n"])
def test_nominal_pose_has_no_self_contact(directory):
    robot = make_simulated_robot(SHARED_DIRECTORY / directory / "scene.xml", sole_height=1.0)
    assert robot.data.ncon == 0


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("<mujoco/>", "no joint named left_hip_pitch_joint"), ("not xml", "MuJoCo cannot load"), (None, "no model file")],
)
def test_invalid_model_exits_2_with_message(cli, tmp_path, content, expected_message):
    if content:
        (tmp_path / "m.xml").write_text(content)
    result = cli("mujoco-check", TINY_ONNX_PATH, "--model", "m.xml", "--course", "gap-40")
    assert result.code == 2 and expected_message in result.err.splitlines()[-1]


@pytest.mark.slow
def test_model_error_in_worker_process_exits_2_with_message(cli):
    result = cli("mujoco-check", TINY_ONNX_PATH, "--model", "m.xml", "--course", "gap", "--set", "train.threads=2")
    assert result.code == 2 and "no model file" in result.err.splitlines()[-1]
