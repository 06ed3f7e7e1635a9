"""One actor's dynamics: the URDF and the triangle mesh, rebuilt as a MuJoCo model."""

import xml.etree.ElementTree as ET

import mujoco
import numpy as np


def format_vector(values):
    return " ".join(map(str, values))


def extract_boxes(vertices, triangles):
    """MuJoCo collides only with convex shapes, so the mesh must be closed, outward-facing boxes."""
    boxes = []
    for faces in vertices.reshape(-1, 3)[triangles.reshape(-1, 12, 3)].astype(float):
        # The first two triangles start at the lower and the upper x face's first corner.
        corner, upper_z, upper_yz = faces[0]
        edges = np.array([faces[1, 0] - corner, upper_yz - upper_z, upper_z - corner])
        center, size = corner + edges.sum(0) / 2, np.linalg.norm(edges, axis=1)
        volume = np.linalg.det(faces - center).sum() / 6
        assert np.isclose(volume, np.prod(size), rtol=1e-3), "the mesh is not closed, outward-facing boxes"
        boxes.append((center, size, edges[:2].ravel()))
    return boxes


class Urdf:
    """Links depth-first. Isaac Gym does not keep the file's order of siblings, so here they are reversed."""

    def __init__(self, path):
        root = ET.parse(path).getroot()
        self.elements = {link.get("name"): link for link in root.iter("link")}
        self.joints_by_child = {joint.find("child").get("link"): joint for joint in root.iter("joint")}
        self.links = list(
            self._traverse_depth_first(next(name for name in self.elements if name not in self.joints_by_child))
        )
        self.joints = [self.joints_by_child[name].get("name") for name in self.links[1:]]

    def get_parent(self, name):
        return self.joints_by_child[name].find("parent").get("link") if name in self.joints_by_child else None

    def _traverse_depth_first(self, name):
        yield name
        for child in sorted((link for link in self.joints_by_child if self.get_parent(link) == name), reverse=True):
            yield from self._traverse_depth_first(child)


def build_model(actor, boxes, parameters, terrain_friction):
    urdf, options = actor.asset.urdf, actor.asset.options
    root = ET.Element("mujoco")
    ET.SubElement(root, "compiler", angle="radian", eulerseq="XYZ")
    ET.SubElement(root, "option", timestep=str(parameters.dt), gravity=format_vector(parameters.gravity))
    bodies, shapes = {None: ET.SubElement(root, "worldbody")}, iter(actor.shapes)
    for center, size, xy_axes in boxes:
        ET.SubElement(
            bodies[None],
            "geom",
            type="box",
            pos=format_vector(center),
            xyaxes=format_vector(xy_axes),
            size=format_vector(size / 2),
            contype="4",
            conaffinity="4",
        )
    for index, (name, properties) in enumerate(zip(urdf.links, actor.bodies)):
        joint = urdf.joints_by_child.get(name)
        body = bodies[name] = ET.SubElement(bodies[urdf.get_parent(name)], "body", _read_origin(joint) if index else {})
        inertia = np.array([list(row) for row in (properties.inertia.x, properties.inertia.y, properties.inertia.z)])
        full_inertia = format_vector([*np.diag(inertia), inertia[0, 1], inertia[0, 2], inertia[1, 2]])
        ET.SubElement(
            body, "inertial", pos=format_vector(properties.com), mass=str(properties.mass), fullinertia=full_inertia
        )
        if index:
            dof, axis = actor.dofs[index - 1], joint.find("axis").get("xyz")
            limits = format_vector([dof["lower"], dof["upper"]])
            ET.SubElement(body, "joint", axis=axis, range=limits, armature=str(dof["armature"]), solreflimit="0.01 1")
        else:
            ET.SubElement(body, "freejoint")
        for collision in urdf.elements[name].iter("collision"):
            shape, geometry = next(shapes), collision.find("geometry")[0]
            if geometry.tag == "box":
                shape_attributes = {
                    "type": "box",
                    "size": format_vector(float(size) / 2 for size in geometry.get("size").split()),
                }
            else:
                geom_type = "capsule" if options.replace_cylinder_with_capsule else "cylinder"
                shape_attributes = {
                    "type": geom_type,
                    "size": format_vector([geometry.get("radius"), float(geometry.get("length")) / 2]),
                }
            # Shapes collide unless their filters share a bit; friction is the mean of the two surfaces'.
            contype, affinity = {0: (3, 3), 1: (1, 2), 2: (2, 1), 3: (0, 0)}[shape.filter]
            contact = {"contype": str(contype), "conaffinity": str(affinity | 4), "priority": "1"}
            friction = str((shape.friction + terrain_friction) / 2)
            ET.SubElement(body, "geom", {**shape_attributes, **contact, **_read_origin(collision)}, friction=friction)
    model = mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode"))
    return model, mujoco.MjData(model)


def _read_origin(element):
    return {"pos": element.find("origin").get("xyz"), "euler": element.find("origin").get("rpy")}


def read_root(model, data):
    """Position of the link's origin, xyzw, then world-frame velocity of its center of mass and angular velocity."""
    rotation_matrix = _compute_rotation_matrix(data)
    ang_vel_w = rotation_matrix @ data.qvel[3:6]
    velocity = data.qvel[:3] + np.cross(ang_vel_w, rotation_matrix @ model.body_ipos[1])
    return np.concatenate([data.qpos[:3], np.roll(data.qpos[3:7], -1), velocity, ang_vel_w])


def write_root(model, data, root):
    data.qpos[:3], data.qpos[3:7] = root[:3], np.roll(root[3:7], 1)
    rotation_matrix = _compute_rotation_matrix(data)
    data.qvel[:3], data.qvel[3:6] = (
        root[7:10] - np.cross(root[10:], rotation_matrix @ model.body_ipos[1]),
        rotation_matrix.T @ root[10:],
    )


def compute_contact_forces(model, data):
    forces, contact_force = np.zeros((model.nbody, 3)), np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, contact_force)
        first, second = model.geom_bodyid[contact.geom]
        forces[second] += contact_force[:3] @ contact.frame.reshape(3, 3)
        forces[first] -= contact_force[:3] @ contact.frame.reshape(3, 3)
    return forces[1:]


def _compute_rotation_matrix(data):
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, data.qpos[3:7])
    return matrix.reshape(3, 3)
