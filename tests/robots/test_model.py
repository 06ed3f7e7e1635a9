import pickle
import re
import subprocess
import sys
import xml.etree.ElementTree as ET

import mujoco
import numpy as np
import pytest
import torch
from support import CPU, ROBOT, ROOT, TRAINING_ROBOT, VENDOR_DIRECTORY, requires_vendor_model

from cref_cli.errors import InputError
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.robots.model import MAX_FILE_SIZE, load_legacy_robot_model, load_robot_model, parse_robot_model
from cref_cli.sensors.kernel_launcher import KernelLauncher
from cref_cli.sensors.kinematics import Kinematics

NOMINAL_ANGLES = {joint.name: joint.nominal for joint in ROBOT.joints}


def compute_posed_data(model, angles):
    data = mujoco.MjData(model)
    data.qpos[:7] = [0.1, -0.2, 0.9, 0.8, 0.2, -0.4, 0.4]
    for name, angle in angles.items():
        data.joint(name).qpos = angle
    mujoco.mj_forward(model, data)
    return data


def sample_angles(joints, seed):
    rng = np.random.default_rng(seed)
    return {joint.name: rng.uniform(*joint.range) for joint in joints}


@pytest.fixture(scope="module")
def full_model():
    return build_robot_spec(ROBOT).compile()


@pytest.fixture(scope="module")
def vendor_model():
    return mujoco.MjModel.from_xml_path(str(VENDOR_DIRECTORY / "x2_ultra.xml"))


@pytest.mark.slow
@requires_vendor_model
@pytest.mark.parametrize("seed", range(3))
def test_link_poses_and_inertias_match_vendor_mjcf(full_model, vendor_model, seed):
    angles = sample_angles(ROBOT.joints, seed)
    data, vendor_data = compute_posed_data(full_model, angles), compute_posed_data(vendor_model, angles)
    assert full_model.njnt == vendor_model.njnt == 32
    for link in ROBOT.links[1:]:  # The vendor's MJCF has no pelvis inertial.
        actual, expected = data.body(link.name), vendor_data.body(link.name)
        np.testing.assert_allclose(actual.xpos, expected.xpos, atol=0.003)
        np.testing.assert_allclose(actual.xmat, expected.xmat, atol=0.015)
        np.testing.assert_allclose(actual.xipos, expected.xipos, atol=0.005)
        assert link.mass == pytest.approx(vendor_model.body(link.name).mass[0], abs=0.015)
        moments, expected_moments = (np.sort(model.body(link.name).inertia) for model in (full_model, vendor_model))
        np.testing.assert_allclose(moments, expected_moments, rtol=0.03, atol=1e-4)


@requires_vendor_model
def test_joint_limits_and_total_mass_match_vendor_urdf():
    urdf = ET.parse(VENDOR_DIRECTORY / "x2_ultra.urdf")
    assert ROBOT.mass == pytest.approx(sum(float(mass.get("value")) for mass in urdf.iter("mass")), abs=0.05)
    for joint in ROBOT.joints:
        limit = {key: float(value) for key, value in urdf.find(f"joint[@name='{joint.name}']/limit").attrib.items()}
        is_derated = joint.name in ("waist_pitch_joint", "waist_roll_joint")
        assert joint.torque_limit == (36 if is_derated else limit["effort"])
        assert joint.speed_limit == pytest.approx(limit["velocity"], abs=0.01)
        upper = 2.208 if joint.name == "waist_yaw_joint" else limit["upper"]  # Narrowed in a later revision.
        assert joint.range == pytest.approx((limit["lower"], upper), abs=0.002)


def test_training_model_has_dynamics_of_full_model_with_arms_and_head_fixed(full_model):
    angles = sample_angles(TRAINING_ROBOT.joints, 0)
    assert len(angles) == 15
    assert sum("waist" in name for name in angles) == 3
    results = []
    for model, pose in ((full_model, NOMINAL_ANGLES | angles), (build_robot_spec(TRAINING_ROBOT).compile(), angles)):
        data = compute_posed_data(model, pose)
        data.qvel[:21] = np.random.default_rng(1).normal(size=21)
        mujoco.mj_energyVel(model, data)
        results.append([data.energy[1], *data.subtree_com[1]])
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_build_training_model_is_idempotent():
    assert TRAINING_ROBOT.build_training_model() is TRAINING_ROBOT
    assert TRAINING_ROBOT.source == ROBOT.source


def test_batched_kinematics_matches_mujoco(full_model):
    data = compute_posed_data(full_model, sample_angles(ROBOT.joints, 4))
    kinematics = Kinematics(ROBOT, KernelLauncher(CPU, 1))
    link_pos_w, link_rot_w = kinematics.compute_link_poses(torch.tensor(data.qpos[None], dtype=torch.float32))
    np.testing.assert_allclose(link_pos_w[0], data.xpos[1:], atol=1e-5)
    np.testing.assert_allclose(link_rot_w[0].flatten(1), data.xmat[1:], atol=1e-5)


@pytest.mark.parametrize(
    "robot",
    [ROBOT, TRAINING_ROBOT, TRAINING_ROBOT.merge_fixed_joints(ROBOT.joint_groups["legs"])],
    ids=["full", "merged", "merged twice"],
)
def test_compute_link_pose_of_every_link_matches_mujoco(full_model, robot):
    angles = sample_angles(robot.joints, 5)
    data = compute_posed_data(full_model, NOMINAL_ANGLES | angles)
    base_pos_w, base_rot_w = data.xpos[1], data.xmat[1].reshape(3, 3)
    for link in ROBOT.links:
        position_b, rotation_b = robot.compute_link_pose(link.name, np.array(list(angles.values())))
        np.testing.assert_allclose(base_pos_w + base_rot_w @ position_b, data.body(link.name).xpos, atol=1e-12)
        np.testing.assert_allclose((base_rot_w @ rotation_b).ravel(), data.body(link.name).xmat, atol=1e-12)


def test_compute_link_pose_of_unknown_link_suggests_closest():
    with pytest.raises(InputError, match="no link 'torso'; the closest is 'torso_link'"):
        ROBOT.compute_link_pose("torso", np.zeros(31))


def test_corrected_moments_satisfy_triangle_inequality():
    for link in ROBOT.links:
        moments = link.compute_corrected_moments()
        assert moments.min() > 0
        assert 2 * moments.max() <= moments.sum() + 1e-12


def test_corrected_thigh_moment_matches_later_vendor_model():
    assert ROBOT.get_link("left_hip_yaw_link").compute_corrected_moments().max() == pytest.approx(0.0111, rel=0.15)


def test_standing_height_matches_vendor():
    assert ROBOT.compute_standing_height() == pytest.approx(0.641, abs=0.002)


def test_legs_collide_only_when_crossed():
    model = build_robot_spec(TRAINING_ROBOT).compile()
    angles = {joint.name: joint.nominal for joint in TRAINING_ROBOT.joints}
    assert compute_posed_data(model, angles).ncon == 0
    assert compute_posed_data(model, angles | {"left_hip_roll_joint": -0.22, "right_hip_roll_joint": 0.22}).ncon > 0


def test_named_parts_of_renamed_robot_come_from_its_file():
    names = {"pelvis": "root", "torso": "chest", "knee": "shank", "hip": "coxa", "ankle": "talus", "waist": "spine"}
    pattern = rf'(?<=["_])({"|".join(names)})(?=["_])'
    robot = parse_robot_model(re.sub(pattern, lambda match: names[match[0]], ROBOT.source)).build_training_model()
    assert (robot.base_link, robot.torso_link) == ("root", "chest_link")
    assert robot.shin_links == ("left_shank_link", "right_shank_link")
    assert robot.foot_links == ("left_talus_roll_link", "right_talus_roll_link")
    assert robot.get_joint_mask("hip_roll", "hip_yaw").nonzero()[0].tolist() == [1, 2, 7, 8]
    assert robot.get_joint_mask("waist").nonzero()[0].tolist() == [12, 13, 14]
    assert robot.hip_adduction_signs.tolist() == [0, -1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert build_robot_spec(robot).compile().njnt == 16


def test_load_robot_model_after_file_edit_returns_new_values(tmp_path):
    path = tmp_path / "robot.toml"
    for mass in ("3.5235", "6.5235"):
        path.write_text(ROBOT.source.replace("3.5235", mass))
        robot = load_robot_model(str(path))
        assert (robot.links[0].mass, robot.source) == (float(mass), path.read_text())


@pytest.mark.parametrize(
    ("value", "content", "expected_message"),
    [
        ("x2", None, "robot.model = 'x2': expected .* one of g1, x2-ultra, x2-ultra-n"),
        ("robot.toml", None, "robot.model = 'robot.toml': there is no such file"),
        ("robot.toml", b"\xff", "cannot read the file"),
        ("robot.toml", b"#" * (MAX_FILE_SIZE + 1), "the limit is 1,048,576"),
        ("robot.toml", b"<mujoco/>", "robot.toml is not valid TOML"),
    ],
    ids=["name", "missing", "binary", "large", "xml"],
)
def test_load_robot_model_with_invalid_source_raises_input_error(
    tmp_path, monkeypatch, value, content, expected_message
):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / value).write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        load_robot_model(value)


def test_legacy_model_keeps_values_of_its_release():
    robot = load_legacy_robot_model()
    assert robot.name == "AGIBOT X2 Ultra v1.3.0"
    assert robot.mass == pytest.approx(41.9844, abs=1e-9)
    assert [joint.nominal for joint in robot.leg_joints] == [-0.312, 0, 0, 0.669, -0.363, 0] * 2
    assert [joint.kp for joint in robot.leg_joints] == [120, 100, 100, 150, 40, 40] * 2
    assert [joint.kd for joint in robot.leg_joints] == [5, 4, 4, 5, 2, 2] * 2


def test_pickled_model_keeps_training_model():
    assert pickle.loads(pickle.dumps(ROBOT)).build_training_model().joints == TRAINING_ROBOT.joints


def test_load_robot_model_imports_no_training_dependency():
    code = "import sys, cref_cli.robots.model as model; model.load_robot_model(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "numpy" in modules
    assert not {"scipy", "torch", "mujoco", "warp", "pydantic"} & set(modules)
