"""A small biped that follows none of the robot file's conventions, and a comparison with a vendor's model."""

from pathlib import Path

import mujoco
import numpy as np

from cref_cli.robots.importer.convert import import_robot
from cref_cli.robots.importer.source import load_source_model
from cref_cli.robots.mjcf import build_robot_spec

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
_LEG = """
<body name="thigh_{side}" pos="0 {y} -0.04">
  <joint name="{side}.hx" axis="{sign} 0 0" range="-0.3 0.8"/>
  <joint name="{side}.hy" axis="0 -1 0" range="-0.6 1.8"/>
  <geom type="capsule" fromto="0 0 0 0 0 -0.16" size="0.03" mass="1.0"/>
  <body name="shank_{side}" pos="0 0 -0.16">
    <joint name="{side}.k" axis="0 {sign} 0" range="{knee_range}"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.14" size="0.025" mass="0.6"/>
    <body name="sole_{side}" pos="0 0 -0.16">
      <joint name="{side}.a" axis="0 1 0" range="-0.9 0.6"/>
      <geom type="box" pos="0.02 0 -0.03" size="0.06 0.03 0.01" mass="0.3"/>
    </body>
  </body>
</body>"""
_LEGS = "".join(
    _LEG.format(side=side, y=0.06 * sign, sign=sign, knee_range=knee_range)
    for side, sign, knee_range in (("R", -1, "-2.2 0"), ("L", 1, "0 2.4"))
)
BIPED_MJCF = f"""
<mujoco model="mini">
  <compiler angle="radian"/>
  <default><joint actuatorfrcrange="-20 20" armature="0.004"/></default>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body name="hips" pos="0.3 0.2 0.4">
      <freejoint/>
      <geom type="box" size="0.04 0.06 0.03" mass="2"/>
      <body name="chest" pos="0 0 0.05">
        <joint name="spine" axis="0 0 1" range="-1 0.5"/>
        <geom type="capsule" fromto="0 0 0.05 0 0 0.15" size="0.05" mass="3"/>
      </body>
      {_LEGS}
    </body>
  </worldbody>
</mujoco>"""
"""Its legs have four joints, of which two are in one body. The right leg is first, and three axes are reversed."""


def import_biped(directory, *assignments, replacements=()):
    """Import `BIPED_MJCF` from `directory`/mini.xml, after each (old text, new text) of `replacements`."""
    text = BIPED_MJCF
    for old_text, new_text in replacements:
        assert old_text in text
        text = text.replace(old_text, new_text)
    (directory / "mini.xml").write_text(text)
    return import_robot(directory / "mini.xml", directory, assignments)


def assert_matches_vendor_model(robot, model_path, position_tolerance=1e-4, inertia_tolerance=1e-3):
    """In random poses, compare each link's center of mass and inertia tensor in the frame of the base."""
    source, model = load_source_model(model_path), build_robot_spec(robot).compile()
    rng, vendor = np.random.default_rng(0), robot.vendor
    for _ in range(3):
        angles = {joint.name: rng.uniform(*joint.range) for joint in robot.joints}
        data = mujoco.MjData(model)
        data.qpos[7:] = list(angles.values())
        mujoco.mj_kinematics(model, data)
        vendor_data = source.compute_posed_data(
            {
                vendor.joint_names.get(name, name): -angle if name in vendor.reversed_joints else angle
                for name, angle in angles.items()
            }
        )
        vendor_base = vendor_data.body(vendor.link_names.get(robot.base_link, robot.base_link))
        base_rotation = vendor_base.xmat.reshape(3, 3)
        for link in (link for link in robot.links if link.mass > 1e-3):
            vendor_name = vendor.link_names.get(link.name, link.name)
            body, vendor_body = data.body(link.name), vendor_data.body(vendor_name)
            expected_com = (vendor_body.xipos - vendor_base.xpos) @ base_rotation
            np.testing.assert_allclose(body.xipos, expected_com, atol=position_tolerance, err_msg=link.name)
            axes, vendor_axes = body.ximat.reshape(3, 3), base_rotation.T @ vendor_body.ximat.reshape(3, 3)
            inertia = axes * model.body(link.name).inertia @ axes.T
            expected_inertia = vendor_axes * source.model.body(vendor_name).inertia @ vendor_axes.T
            assert np.abs(inertia - expected_inertia).max() < inertia_tolerance * inertia.trace(), link.name
            np.testing.assert_allclose(link.mass, source.model.body(vendor_name).mass, rtol=inertia_tolerance)
