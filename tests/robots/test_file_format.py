import re
from pathlib import Path

import pytest

from cref_cli.errors import InputError
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.robots.model import load_robot_model, parse_robot_model

SOURCE = load_robot_model().source


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("format_version = 1", "", "format_version is missing"),
        ("format_version = 1", "format_version = 3", "robot model format 3; upgrade cref"),
        ("format_version = 1", 'format_version = 1\nx2_revision = "n"', "x2_revision needs format_version = 2"),
        ("format_version = 1", 'format_version = 2\nx2_revision = ["n"]', 'must be "original" or "n"'),
        ("format_version = 1", "format_version = 2\ninertias_about_origin = 1", "must be true or false"),
        ("format_version = 1", "format_version = 2\nprofile = 1", "profile = 1: must be a table"),
        ("format_version = 1", 'format_version = 2\nvendor.link_names.pelvs = "a"', "the closest key is pelvis"),
        ("format_version = 1", 'format_version = 2\nvendor.reversed_joints = ["knee"]', "unknown name 'knee'"),
        ("nominal = 0.669", "nominal = 0.669\narmature = -1", "links[4].joint.armature = -1"),
        ("armature = 0.03", "armatur = 0.03", "armatur is unknown; the closest key is armature"),
        ("armature = 0.03", "", "armature is missing"),
        ("mass = 1.3997", "mass = -1", "links[1].mass = -1: must be a number from"),
        ("mass = 1.3997", "mass = nan", "links[1].mass = nan"),
        ("mass = 1.3997", "mass = true", "links[1].mass = True"),
        ("com = [0.00791, ", "com = [", "links[1].com = [0.06414, 0.00012]: must be 3 numbers"),
        ("inertia = [0.0126,", "inertia = [0.126,", "triangle inequality"),
        ("range = [-2.704, 2.556]", "range = [1, -1]", "links[1].joint.range = [1, -1]: the lower limit"),
        ("nominal = 0.669", "nominal = -0.1", "links[4].joint.nominal = -0.1: must be in [0.0, 2.407]"),
        ('axis = "y"', 'axis = "xy"', "links[1].joint.axis = 'xy'"),
        ('name = "left_knee_joint"', 'name = "knee_joint"', "same side prefix as its link"),
        ('name = "left_knee_link"', 'name = "right_knee_link"', "right links are generated"),
        ('name = "head_pitch_joint"', 'name = "head_yaw_joint"', "2 joints have name = 'head_yaw_joint'"),
        ('parent = "head_yaw_link"', 'parent = "waist"', "link 'head_pitch_link' has parent = 'waist'"),
        ('parent = "head_yaw_link"', 'parent = "left_knee_link"', "depth-first order"),
        ("end = [-0.005, 0.07, 0.0]", "end = [-0.005, -0.07, 0.0]", "must differ from start"),
        ("arch_range = [-0.02, 0.07]", "arch_range = [-0.02, 0.7]", "must be inside the foot"),
        ("foot = {", "# foot = {", "must be the links that have a foot"),
        ('base = "pelvis"', 'base = "torso_link"', "named_links.base = 'torso_link': must be the first link"),
        ('torso = "torso_link"', 'torso = "torso"', "unknown name 'torso'; the closest is 'torso_link'"),
        ('"left_knee_link", "right_knee_link"', '"right_knee_link", "left_knee_link"', "must be a left link, then"),
        ('"left_knee_link", "right_knee_link"', '"left_elbow_link", "right_elbow_link"', "must be leg links"),
        ('["head_pitch_link", "torso_link"]', '["torso_link"]', "expected 2 names"),
        ("hip_yaw = [", "hip_twist = [", "joint_groups.hip_yaw is missing"),
        ('hip_yaw = ["left_hip_yaw_joint", ', "hip_yaw = [", "must list both sides"),
        ("hip_yaw = [", 'hip_yaw = ["waist_yaw_joint", ', "must contain only leg joints"),
        ("legs = [", 'legs = ["waist_yaw_joint",', "must be the joints up to the feet"),
        ("waist = [", 'waist = ["left_knee_joint", "right_knee_joint", ', "must not contain a leg joint"),
    ],
)
def test_parse_robot_model_with_invalid_value_names_it(old_text, new_text, expected_message):
    assert old_text in SOURCE
    with pytest.raises(InputError, match=f"^robot.toml.*{re.escape(expected_message)}"):
        parse_robot_model(SOURCE.replace(old_text, new_text, 1), "robot.toml")


@pytest.mark.slow
@pytest.mark.parametrize("value", ["0", '"text"', "[]", "[[1], {}]", "{}", "1979-05-27"])
def test_parse_robot_model_with_any_value_replaced_raises_input_error_or_compiles(value):
    rejected_count = 0
    for match in re.finditer(r"^\w+ = (.*[^\[\n])$", SOURCE[: SOURCE.index('name = "waist_yaw_link"')], re.MULTILINE):
        try:
            robot = parse_robot_model(SOURCE[: match.start(1)] + value + SOURCE[match.end(1) :])
        except InputError:
            rejected_count += 1
        else:
            assert build_robot_spec(robot.build_training_model()).compile().njnt >= 13
    assert rejected_count > 80


def test_stored_format_2_file_keeps_its_values():
    robot = load_robot_model(Path(__file__).parents[1] / "data" / "robot-v2.toml")
    assert (robot.mass, robot.x2_revision, robot.joints[0].armature) == (pytest.approx(8.802), None, 0.004)
    assert (robot.vendor.joint_names["right_k"], robot.vendor.link_names["left_sole"]) == ("R.k", "sole_L")
    assert not robot.links[2].inertia_excess.any()
