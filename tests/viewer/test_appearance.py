from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull
from support import VENDOR_DIRECTORY

from cref_cli.errors import InputError
from cref_cli.robots.mjcf import build_robot_spec
from cref_cli.robots.model import load_robot_model
from cref_cli.viewer.appearance import RobotAppearance
from cref_cli.viewer.humanoid import VISOR_COLOR, build_humanoid_meshes


@pytest.mark.slow
@pytest.mark.parametrize("has_head_group", [True, False])
def test_humanoid_is_connected_and_has_head_above_shoulders(has_head_group):
    robot = load_robot_model()
    if not has_head_group:
        robot = replace(robot, joint_groups=robot.joint_groups | {"head": ()})
    joint_pos = np.random.default_rng(0).uniform(-0.2, 0.2, len(robot.joints))
    meshes, vertices_b = list(build_humanoid_meshes(robot)), []
    for link_name, mesh, _ in meshes:
        position, rotation_matrix = robot.compute_link_pose(link_name, joint_pos)
        vertices_b.append(position + mesh.vertices @ rotation_matrix.T)
    assert all(item.mesh.volume == pytest.approx(ConvexHull(item.mesh.vertices).volume) for item in meshes), "winding"
    hull_planes = [ConvexHull(vertices).equations for vertices in vertices_b]
    overlaps = [
        [((vertices[::4] @ planes[:, :3].T + planes[:, 3]).max(1) < 1e-3).any() for vertices in vertices_b]
        for planes in hull_planes
    ]
    assert connected_components(np.array(overlaps), directed=False)[0] == 1
    visor_vertices = vertices_b[[mesh.color for mesh in meshes].index(VISOR_COLOR)]
    assert visor_vertices[:, 2].min() > robot.compute_link_pose("left_shoulder_pitch_link", joint_pos)[0][2] + 0.05


@pytest.mark.slow
@pytest.mark.skipif(not VENDOR_DIRECTORY.exists(), reason="the vendor's model is not in ../shared")
def test_vendor_meshes_have_same_extent_as_built_in_ones(appearance):
    robot = appearance.robot
    vendor_appearance = RobotAppearance(robot, VENDOR_DIRECTORY / "scene.xml")
    pose = np.array([1, 2, robot.compute_standing_height(), 1, 0, 0, 0, *(joint.nominal for joint in robot.joints)])
    vendor, built_in = (np.concatenate(item.compute_world_vertices(pose)) for item in (vendor_appearance, appearance))
    assert (255, 255, 255) in {mesh.color for mesh in vendor_appearance.meshes}
    assert (vendor[:, 2].min(), built_in[:, 2].min()) == pytest.approx((0, 0), abs=0.01)
    assert np.ptp(vendor, axis=0) == pytest.approx(np.ptp(built_in, axis=0), abs=0.08)


def test_model_without_meshes_is_rejected(tmp_path):
    robot, path = load_robot_model(), tmp_path / "primitives.xml"
    path.write_text(build_robot_spec(robot).to_xml())
    with pytest.raises(InputError, match="no mesh geoms"):
        RobotAppearance(robot, path)
