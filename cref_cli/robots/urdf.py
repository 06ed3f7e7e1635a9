"""Writes a robot model as URDF."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from scipy.spatial.transform import Rotation

from cref_cli.robots.links import Link
from cref_cli.robots.model import RobotModel


def build_robot_urdf(robot: RobotModel) -> str:
    """Return the URDF text. URDF has no capsule, so each is a cylinder, for the importer to replace with a capsule."""
    root = Element("robot", name="robot")
    for link in robot.links:
        _add_link(root, link)
        if link.joint and link.parent:
            joint = SubElement(root, "joint", name=link.joint.name, type="revolute")
            _add_origin(joint, link.position, Rotation.from_matrix(link.rotation_matrix))
            SubElement(joint, "parent", link=link.parent)
            SubElement(joint, "child", link=link.name)
            SubElement(joint, "axis", xyz=_format_vector(link.joint.direction))
            lower, upper = map(str, link.joint.range)
            effort, velocity = str(link.joint.torque_limit), str(link.joint.speed_limit)
            SubElement(joint, "limit", lower=lower, upper=upper, effort=effort, velocity=velocity)
    return tostring(root, encoding="unicode")


def _add_link(root: Element, link: Link) -> None:
    element = SubElement(root, "link", name=link.name)
    inertial = SubElement(element, "inertial")
    _add_origin(inertial, link.com, Rotation.identity())
    SubElement(inertial, "mass", value=str(link.mass))
    entries = {f"i{'xyz'[i]}{'xyz'[j]}": str(link.inertia[i, j]) for i in range(3) for j in range(i, 3)}
    SubElement(inertial, "inertia", entries)
    for capsule in link.capsules:
        rotation = Rotation.align_vectors([capsule.end - capsule.start], [[0, 0, 1]])[0]
        sizes = {"radius": str(capsule.radius), "length": str(capsule.length)}
        _add_collision(element, "cylinder", capsule.center, rotation, sizes)
    if link.foot:
        sizes = {"size": _format_vector(2 * link.foot.half_size)}
        _add_collision(element, "box", link.foot.center, Rotation.identity(), sizes)


def _add_collision(link: Element, shape: str, center: np.ndarray, rotation: Rotation, sizes: dict[str, str]) -> None:
    collision = SubElement(link, "collision")
    _add_origin(collision, center, rotation)
    SubElement(SubElement(collision, "geometry"), shape, sizes)


def _add_origin(parent: Element, position: np.ndarray, rotation: Rotation) -> None:
    SubElement(parent, "origin", xyz=_format_vector(position), rpy=_format_vector(rotation.as_euler("xyz")))


def _format_vector(values: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in values)
