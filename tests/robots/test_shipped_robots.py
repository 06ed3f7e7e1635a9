import xml.etree.ElementTree as ET

import mujoco
import pytest
from deployment_support import requires_shared_files
from robot_support import SHARED_DIRECTORY, assert_matches_vendor_model

from cref_cli.config.loading import load_profile
from cref_cli.robots.model import load_robot_model
from cref_cli.robots.standing import check_standing

VENDOR_MODELS = {"x2-ultra-n": "x2_ultra_n/X2-Ultra.xml", "g1": "g1/g1_mjx.xml"}


@requires_shared_files
@pytest.mark.parametrize("name", VENDOR_MODELS)
def test_links_match_vendor_mjcf(name):
    """The tolerances are the asymmetry of the vendor's models, whose right side is not stored."""
    assert_matches_vendor_model(load_robot_model(name), SHARED_DIRECTORY / VENDOR_MODELS[name], 0.004, 0.04)


@requires_shared_files
@pytest.mark.parametrize("name", VENDOR_MODELS)
def test_joints_match_vendor_mjcf(name):
    robot, model = load_robot_model(name), mujoco.MjModel.from_xml_path(str(SHARED_DIRECTORY / VENDOR_MODELS[name]))
    assert (robot.mass, len(robot.joints)) == (pytest.approx(model.body_mass.sum(), abs=0.05), model.nu)
    for joint in robot.joints:
        vendor_joint = model.joint(joint.name)
        actuator = model.actuator(model.actuator_trnid[:, 0].tolist().index(vendor_joint.id))
        torque_limit = actuator.forcerange[1] if actuator.forcelimited[0] else actuator.ctrlrange[1]
        expected = (*vendor_joint.range, torque_limit, *vendor_joint.armature, *vendor_joint.frictionloss)
        assert (*joint.range, joint.torque_limit, joint.armature, robot.joint_friction) == pytest.approx(expected, 1e-4)


@requires_shared_files
def test_x2_n_speed_limits_match_vendor_urdf():
    urdf = ET.parse(SHARED_DIRECTORY / "x2_ultra_n" / "X2-Ultra.urdf")
    for joint in load_robot_model("x2-ultra-n").joints:
        velocity = urdf.find(f"joint[@name='{joint.name}']/limit").get("velocity")
        assert joint.speed_limit == pytest.approx(float(velocity), abs=0.01)


@pytest.mark.parametrize(("profile", "x2_revision"), [("x2", "original"), ("x2-n", "n"), ("g1", None)])
def test_profile_selects_robot_that_stands(profile, x2_revision):
    robot = load_robot_model(load_profile(profile).robot.model)
    assert (robot.x2_revision, check_standing(robot).error) == (x2_revision, "")


@pytest.mark.parametrize("name", VENDOR_MODELS)
def test_inertia_correction_does_not_change_correct_inertias(name):
    for link in load_robot_model(name).links:
        assert link.compute_corrected_moments() == pytest.approx(link.compute_principal_inertia()[0])
