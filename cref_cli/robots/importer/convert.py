"""`import_robot`: from a vendor's MJCF or URDF to the text of a robot file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from cref_cli.errors import InputError
from cref_cli.robots.file_format import FORMAT_VERSION, LEG_SUBGROUPS
from cref_cli.robots.importer.anatomy import Anatomy, find_anatomy
from cref_cli.robots.importer.frames import LinkPlacement, place_links
from cref_cli.robots.importer.proposals import ROLE_DEFAULTS, propose_camera, propose_leg_pose
from cref_cli.robots.importer.settings import ImportSettings, parse_import_settings
from cref_cli.robots.importer.source import SourceModel, load_source_model
from cref_cli.robots.importer.tables import LinkTableBuilder
from cref_cli.robots.importer.tree import Body, build_tree
from cref_cli.robots.importer.writer import AssumedValue, format_robot_file
from cref_cli.robots.model import RobotModel, load_legacy_robot_model, parse_robot_model
from cref_cli.robots.vendor import get_vendor_pose
from cref_cli.text import escape_control_characters

_ASSUMED_JOINT_FRICTION = 0.1
_MAX_MASS_ASYMMETRY = 0.05
_MAX_BODY_COUNT = 256
_ORIGIN = "the imported robot"
Placements = dict[Body, LinkPlacement]


@dataclass(frozen=True)
class ImportResult:
    """`robot.source` is the file's text. `warnings` lists what was assumed, renamed or omitted."""

    robot: RobotModel
    warnings: list[str]


def import_robot(model_path: Path, output_directory: Path, assignments: Sequence[str] = ()) -> ImportResult:
    """Convert a biped's MJCF or URDF. No file is written.

    Args:
        model_path: The vendor's file.
        output_directory: Where the robot file will be. It refers to `model_path` by a path relative to this.
        assignments: `key=value` strings, as `ImportSettings` describes.

    Raises:
        InputError: The model cannot be loaded, is not a biped, or lacks a value. The message names the key to set.
    """
    settings, source = parse_import_settings(assignments), load_source_model(model_path)
    if source.model.njnt > _MAX_BODY_COUNT:
        raise InputError(f"{model_path} has {source.model.njnt} joints; the limit is {_MAX_BODY_COUNT}")
    warnings = list(source.warnings)
    anatomy = find_anatomy(build_tree(source, warnings), settings, warnings)
    placements = place_links(anatomy)
    vendor_pose = _read_vendor_pose(source, anatomy, settings.keyframe)
    links = LinkTableBuilder(anatomy, placements, settings, vendor_pose).build_tables()
    relative_path = os.path.relpath(model_path.resolve(), output_directory.resolve())
    document: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "name": settings.name or escape_control_characters(source.name),
        **({"x2_revision": settings.x2_revision} if settings.x2_revision else {}),
        "joint_friction": float(np.median([body.joint.friction for body in anatomy.leg]))
        or AssumedValue(_ASSUMED_JOINT_FRICTION),
        "contact_exclusions": [],
        "profile": {},
        "vendor": {"file": escape_control_characters(relative_path), **_describe_renaming(placements)},
        **_name_parts(anatomy, placements),
        "links": links,
    }

    def build_robot(*comments: str) -> RobotModel:
        return parse_robot_model(format_robot_file(document, list(comments)), _ORIGIN)

    if not settings.keyframe:
        _set_leg_pose(links, build_robot(), anatomy, placements, settings)
    robot = build_robot()
    document["contact_exclusions"] = _find_overlapping_links(source, robot, placements)
    body_points_b = placements[anatomy.base].transform_points(
        np.vstack([body.points for body in anatomy.torso.get_ancestry()])
    )
    document["profile"] = {
        "robot": {"scale_recipe": True},
        "camera": propose_camera(robot, body_points_b),
        "actions": {"scale": [ROLE_DEFAULTS[anatomy.roles[body]].action_scale for body in anatomy.leg]},
    }
    warnings += _list_warnings(links, robot, anatomy)
    summary = f"Imported from {model_path.name}. Gains, nominal angles, collision shapes and the camera are proposals."
    return ImportResult(build_robot(summary, *(f"Warning: {warning}." for warning in warnings)), warnings)


def _read_vendor_pose(source: SourceModel, anatomy: Anatomy, keyframe_name: str) -> dict[str, float]:
    """Return the angles of the named keyframe, or else those of the first keyframe outside the legs and the waist."""
    model = source.model
    names = [model.key(index).name for index in range(model.nkey)]
    if keyframe_name and keyframe_name not in names:
        raise InputError(f"--set keyframe={keyframe_name}: the model's keyframes are {', '.join(names) or 'none'}")
    if not names:
        return {}
    qpos = model.key_qpos[names.index(keyframe_name) if keyframe_name else 0]
    bodies = anatomy.list_bodies()[1:]
    if not keyframe_name:
        bodies = [body for body in bodies if body not in anatomy.leg + anatomy.torso.get_ancestry()]
    return {body.joint.name: float(qpos[model.joint(body.joint.name).qposadr[0]]) for body in bodies}


def _describe_renaming(placements: Placements) -> dict[str, Any]:
    jointed = [(body, placement) for body, placement in placements.items() if body.hinge]
    entries = {
        "reversed_joints": [placement.joint_name for _, placement in jointed if placement.sign < 0],
        "link_names": {
            placement.link_name: body.name
            for body, placement in placements.items()
            if placement.link_name != body.name and body.vendor_names
        },
        "joint_names": {
            placement.joint_name: body.joint.name
            for body, placement in jointed
            if placement.joint_name != body.joint.name
        },
    }
    return {key: value for key, value in entries.items() if value}


def _name_parts(anatomy: Anatomy, placements: Placements) -> dict[str, Any]:
    """Return the tables `named_links` and `joint_groups`."""

    def get_both_sides(*bodies: Body) -> list[LinkPlacement]:
        return [placements[body] for body in (*bodies, *(anatomy.right_bodies[body] for body in bodies))]

    groups = {
        "legs": get_both_sides(*anatomy.leg),
        "waist": list(map(placements.__getitem__, anatomy.torso.get_ancestry()[1:])),
    }
    for role in LEG_SUBGROUPS:
        groups[role] = get_both_sides(*(body for body in anatomy.leg if anatomy.roles[body] == role))
    return {
        "named_links": {
            "base": placements[anatomy.base].link_name,
            "torso": placements[anatomy.torso].link_name,
            "feet": [placement.link_name for placement in get_both_sides(anatomy.leg[-1])],
            "shins": [placement.link_name for placement in get_both_sides(anatomy.get_leg_body("knee"))],
        },
        "joint_groups": {group: [each.joint_name for each in members] for group, members in groups.items()},
    }


def _set_leg_pose(
    links: list[dict[str, Any]], robot: RobotModel, anatomy: Anatomy, placements: Placements, settings: ImportSettings
) -> None:
    """Set `nominal` of the three pitch joints in `links`, apart from those that `settings` gives."""
    hip, knee, ankle = (
        placements[anatomy.get_leg_body(role)].joint_name for role in ("hip_pitch", "knee", "ankle_pitch")
    )
    fixed_names = {name for name in (hip, knee, ankle) if "nominal" in settings.get_joint_values(name)}
    angles = propose_leg_pose(robot, hip, knee, ankle, fixed_names)
    for joint in (link["joint"] for link in links[1:]):
        joint["nominal"] = angles.get(joint["name"], joint["nominal"])


def _find_overlapping_links(source: SourceModel, robot: RobotModel, placements: Placements) -> list[list[str]]:
    """Return the pairs of links whose vendor geoms penetrate each other in the nominal pose."""
    model, data = source.model, source.compute_posed_data(get_vendor_pose(robot))
    mujoco.mj_collision(model, data)
    link_names = {name: each.link_name for body, each in placements.items() for name in body.vendor_names}
    pairs = {
        frozenset(link_names.get(model.body(body_id).name, "") for body_id in model.geom_bodyid[contact.geom])
        for contact in data.contact
        if contact.dist < 0
    }
    pairs -= {frozenset((link.name, link.parent)) for link in robot.links if link.parent}  # These never collide.
    return sorted(sorted(pair) for pair in pairs if len(pair) == 2 and "" not in pair)


def _list_warnings(links: list[dict[str, Any]], robot: RobotModel, anatomy: Anatomy) -> list[str]:
    warnings, joints, vendor = [], [link["joint"] for link in links[1:]], robot.vendor
    for key in ("speed_limit", "armature"):
        if names := [joint["name"] for joint in joints if isinstance(joint[key], AssumedValue)]:
            pattern, subject = ("*", "any joint") if len(names) == len(joints) else (names[0], ", ".join(names))
            warnings.append(
                f"the model gives no {key} for {subject}, so it was assumed; give it with "
                f"--set 'joints.{pattern}.{key}=VALUE', or edit the lines marked Assumed"
            )
    if vendor.joint_names or vendor.reversed_joints:
        warnings.append(
            f"{len(vendor.joint_names)} joints were renamed and {len(vendor.reversed_joints)} reversed; an export uses "
            "the new names and directions, which [vendor] maps to the model's"
        )
    for left_body, right_body in anatomy.right_bodies.items():
        left_mass, right_mass = left_body.compute_inertial()[0], right_body.compute_inertial()[0]
        if abs(left_mass - right_mass) > _MAX_MASS_ASYMMETRY * left_mass:
            warnings.append(f"{right_body.name} has {right_mass:.3g} kg, but gets the left side's {left_mass:.3g} kg")
    if robot.feet[0][1].center[0] < -0.01:
        warnings.append("the heel is longer than the toe; check that the model faces +x")
    if set(robot.joint_names) == set(load_legacy_robot_model().joint_names) and not robot.x2_revision:
        warnings.append("to drive a real X2, the file needs its revision: --set x2_revision=original or n")
    return warnings
