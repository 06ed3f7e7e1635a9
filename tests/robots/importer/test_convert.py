import re

import numpy as np
import pytest
from deployment_support import requires_shared_files
from robot_support import SHARED_DIRECTORY, assert_matches_vendor_model, import_biped

from cref_cli.errors import InputError
from cref_cli.robots.importer.convert import import_robot
from cref_cli.robots.model import load_robot_model
from cref_cli.robots.standing import check_standing
from cref_cli.robots.urdf import build_robot_urdf

_TOE = '<body name="toe_{}" pos="0.08 0 -0.03"><joint axis="0 1 0"/><geom size="0.012" mass="0.1"/></body>'


@pytest.fixture(scope="module")
def biped(tmp_path_factory):
    directory = tmp_path_factory.mktemp("biped")
    return import_biped(directory), directory / "mini.xml"


def test_import_robot_finds_parts_without_names(biped):
    robot = biped[0].robot
    assert (robot.name, robot.base_link, robot.torso_link) == ("mini", "hips", "chest")
    assert (robot.foot_links, robot.shin_links) == (("left_sole", "right_sole"), ("left_shank", "right_shank"))
    assert robot.joint_groups["legs"][:4] == ("left_hx", "left_hy", "left_k", "left_a")
    assert (robot.joint_groups["waist"], robot.joint_groups["hip_roll"]) == (("spine",), ("left_hx", "right_hx"))
    assert set(robot.vendor.reversed_joints) == {"left_hy", "right_hy", "right_hx", "right_k"}


def test_import_robot_preserves_kinematics_and_inertias(biped):
    assert_matches_vendor_model(biped[0].robot, biped[1])


def test_import_robot_uses_range_that_both_sides_reach(biped):
    assert [joint.range for joint in biped[0].robot.leg_joints[:3]] == [(-0.3, 0.8), (-1.8, 0.6), (0.0, 2.2)]


def test_import_robot_fits_vendor_primitives(biped):
    robot = biped[0].robot
    foot, (thigh,) = robot.feet[0][1], robot.get_link("left_thigh").capsules
    np.testing.assert_allclose([*foot.sole_center, *foot.half_size[:2]], [0.02, 0, -0.04, 0.06, 0.03])
    np.testing.assert_allclose([*thigh.start, *thigh.end, thigh.radius], [0, 0, 0, 0, 0, -0.16, 0.03], atol=1e-9)


def test_import_robot_proposes_balanced_pose_with_bent_knees(biped):
    robot = biped[0].robot
    hip, knee, ankle = (joint.nominal for joint in robot.leg_joints[1:4])
    standing = check_standing(robot)
    assert (knee, hip + knee + ankle) == pytest.approx((0.669, 0), abs=2e-3)
    assert (standing.error, standing.balance_margin) == ("", pytest.approx(0.06, abs=1e-3))


def test_import_robot_scales_gains_with_mass_and_leg_length(biped):
    assert biped[0].robot.leg_joints[2].kp == pytest.approx(150 * 8.8 / 41.98 * 0.36 / 0.675, rel=0.03)


def test_import_robot_without_speed_limits_asks_by_key(biped):
    assert any("--set 'joints.*.speed_limit=VALUE'" in warning for warning in biped[0].warnings)
    assert biped[0].robot.source.count("speed_limit = 12.0  # Assumed") == 5


def test_import_robot_without_inertials_lists_derived_masses(biped):
    assert "derived from geoms for hips (2 kg), chest (3 kg)" in biped[0].warnings[0]


def test_import_robot_facing_backward_warns(tmp_path):
    result = import_biped(tmp_path, replacements=[('pos="0.3 0.2 0.4"', 'euler="0 0 3.14159265"')])
    assert "check that the model faces +x" in result.warnings[-1]


def test_import_robot_applies_joint_patterns_in_order(tmp_path):
    result = import_biped(tmp_path, "joints.*.speed_limit=30", "joints.*_k.speed_limit=9", "joints.left_k.nominal=1")
    assert [joint.speed_limit for joint in result.robot.joints] == [30, 30, 9, 30] * 2 + [30]
    assert sum(joint.nominal for joint in result.robot.leg_joints[1:4:2]) == pytest.approx(-1, abs=2e-3)
    assert not any("speed_limit" in warning for warning in result.warnings)


def test_import_robot_with_keyframe_converts_reversed_angles(tmp_path):
    key = '<keyframe><key name="k" qpos="0 0 1 1 0 0 0 0.1 0 0.2 -0.5 -0.3 0 0.2 0.5 -0.3"/></keyframe></mujoco>'
    robot = import_biped(tmp_path, "keyframe=k", replacements=[("</mujoco>", key)]).robot
    assert [joint.nominal for joint in robot.joints] == [0, -0.2, 0.5, -0.3] * 2 + [0.1]


def test_import_robot_with_legs_below_waist_makes_their_parent_the_base(tmp_path):
    pelvis = (
        '<body name="pelvis" pos="0 0 -0.02"><joint name="lumbar" axis="0 1 0" range="-0.2 0.7"/><geom size="0.03"/>'
    )
    replacements = [
        ('<body name="thigh_R"', pelvis + '<body name="thigh_R"'),
        ("</worldbody>", "</body></worldbody>"),
    ]
    robot = import_biped(tmp_path, replacements=replacements).robot
    assert (robot.base_link, robot.joint_groups["waist"]) == ("pelvis", ("lumbar", "spine"))
    assert_matches_vendor_model(robot, tmp_path / "mini.xml")


def test_import_robot_with_rotated_frames_aligns_them(tmp_path):
    replacements = [
        ('name="chest" pos="0 0 0.05"', 'name="chest" pos="0 0 0.05" euler="1.2 0.3 2"'),
        ('name="spine" axis="0 0 1"', 'name="spine" axis="0.3 0.9 0.2" pos="0.01 0.02 0"'),
    ]
    assert_matches_vendor_model(import_biped(tmp_path, replacements=replacements).robot, tmp_path / "mini.xml")


def test_import_robot_merges_toe_into_foot(tmp_path):
    soles = [f'<body name="sole_{side}" pos="0 0 -0.16">' for side in "LR"]
    result = import_biped(tmp_path, replacements=[(sole, sole + _TOE.format(i)) for i, sole in enumerate(soles)])
    assert (len(result.robot.leg_joints), result.robot.feet[0][0].mass) == (8, pytest.approx(0.4))
    assert sum("was fixed at 0" in warning for warning in result.warnings) == 2


@pytest.mark.parametrize(
    ("assignments", "replacements", "expected_message"),
    [
        ([], [('actuatorfrcrange="-20 20"', "")], "no torque_limit for left_hx, left_hy, left_k, left_a, spine"),
        ([], [('range="-0.9 0.6"', "")], "--set 'joints.left_a.range=[-1.0, 1.0]'"),
        ([], [('pos="0 -0.06 -0.04"', 'pos="0 -0.1 -0.04"')], "not mirror images"),
        ([], [('pos="0.3 0.2 0.4"', 'euler="0 0 1.57"')], "face +x"),
        ([], [('axis="0 1 0" range="-0.9', 'axis="1 0 0" range="-0.9')], "has 2 pitch joints"),
        ([], [('type="box" pos="0.02 0 -0.03"', 'type="box" euler="0.5 0.5 0" pos="0 0 -0.03"')], "no level sole"),
        ([], [("</mujoco>", "")], "MuJoCo cannot load"),
        (["torso=chst"], [], "the closest is 'chest'"),
        (["torso=thigh_L"], [], "has a mirror image"),
        (['feet=["sole_L", "shank_L"]'], [], "on the same leg"),
        (["feet=sole_L"], [], "must be two quoted body names"),
        (["keyframe=home"], [], "keyframes are none"),
        (["joints.right_k.kp=1"], [], "right joints mirror the left ones"),
        (["joints.*.kp=stiff"], [], "must be a number"),
        (["joints.*.torque=1"], [], "the closest key is joints.*.torque_limit"),
        (["joints.*.torque_limit=0"], [], "torque_limit = 0: must be a number from"),
        (["joints.*.range=[1, -1]"], [], "the lower limit must be less"),
    ],
)
def test_import_robot_with_invalid_input_raises_input_error(tmp_path, assignments, replacements, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        import_biped(tmp_path, *assignments, replacements=replacements)


def test_import_robot_reads_urdf_limits_and_package_meshes(tmp_path):
    expected = load_robot_model()
    (tmp_path / "meshes").mkdir()
    (tmp_path / "urdf").mkdir()
    vertices = "v 0 0 0\nv 0.3 0 0\nv 0 0.1 0\nv 0 0 0.1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
    (tmp_path / "meshes" / "head.obj").write_text(vertices)
    collisions = "".join(
        f'<collision><geometry><mesh filename="package://x2_description/meshes/{name}"/></geometry></collision>'
        for name in ("head.obj", "visor.dae")
    )
    link_tag = '<link name="head_pitch_link">'
    (tmp_path / "urdf" / "x2.urdf").write_text(build_robot_urdf(expected).replace(link_tag, link_tag + collisions))
    result = import_robot(tmp_path / "urdf" / "x2.urdf", tmp_path)
    limits, expected_limits = (
        [(joint.name, joint.range, joint.torque_limit, joint.speed_limit) for joint in robot.joints]
        for robot in (result.robot, expected)
    )
    assert limits == expected_limits
    assert result.robot.get_link("head_pitch_link").capsules[0].length == pytest.approx(0.2, abs=1e-3)
    assert "visor.dae" in result.warnings[0] and "x2_revision" in result.warnings[-1]


@pytest.mark.slow
@requires_shared_files
@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("x2_ultra/x2_ultra.urdf", "x2-ultra"),
        ("x2_ultra_n/X2-Ultra.urdf", "x2-ultra-n"),
        ("x2_ultra_n/scene.xml", "x2-ultra-n"),
        ("g1/g1_mjx.xml", "g1"),
        ("g1/scene_mjx.xml", "g1"),
    ],
)
def test_import_robot_of_vendor_file_agrees_with_shipped_robot(tmp_path, path, name):
    robot, expected = import_robot(SHARED_DIRECTORY / path, tmp_path).robot, load_robot_model(name)
    assert (robot.joint_names, robot.torso_link) == (expected.joint_names, expected.torso_link)
    assert robot.joint_groups.items() <= expected.joint_groups.items()
    assert robot.mass == pytest.approx(expected.mass, abs=0.05)
    assert robot.compute_standing_height() == pytest.approx(expected.compute_standing_height(), abs=0.005)
    np.testing.assert_allclose(robot.feet[0][1].half_size, expected.feet[0][1].half_size, atol=0.007)
