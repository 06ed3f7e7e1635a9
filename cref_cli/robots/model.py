"""The robot as a tree of links, read from one TOML file. Every simulator's model is derived from it.

Deployment imports this module, so it depends only on numpy and tomli.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cref_cli.errors import InputError, find_closest_match
from cref_cli.files import ROBOT_DIRECTORY
from cref_cli.robots.file_format import VendorModel, read_model_fields
from cref_cli.robots.links import LEFT_PREFIX, Foot, Joint, Link, merge_links, transform_link
from cref_cli.robots.rotations import make_axis_rotation

DEFAULT_ROBOT_MODEL = "x2-ultra"
MAX_FILE_SIZE = 1 << 20
"""The size limit of a robot file (bytes). Every checkpoint and export stores the whole file."""


class LinkFrame(NamedTuple):
    """The pose of a link in the frame of `carrier_link`: the link that it was merged into, or else itself."""

    carrier_link: str
    position: np.ndarray
    rotation_matrix: np.ndarray


@dataclass(frozen=True, eq=False)
class RobotModel:
    """A biped's links, joints and named parts. Equality is identity; compare `source` to compare two files.

    Attributes:
        name: The robot's name and revision.
        source: The whole TOML text that it was parsed from.
        x2_revision: A key of `X2_REVISIONS` if the file describes that hardware, else None.
        vendor: The correspondence with the vendor's MJCF or URDF.
        joint_friction: Dry friction of each joint (N m).
        links: In depth-first order: the base, the left leg, the right leg, then the rest.
        link_frames: The frame of every link in the file, including those that `merge_fixed_joints` removed.
        base_link: The floating base, which holds the IMU.
        torso_link: The link that carries the payload, and whose roll is the posture.
        foot_links: Left, then right.
        shin_links: Left, then right.
        joint_groups: Joint names by group, in the order of `joints`. "legs", "waist", "hip_roll", "hip_yaw" and
            "ankle_roll" always exist.
        contact_exclusions: Pairs of links that must not collide when a vendor's MJCF is simulated.
    """

    name: str
    source: str = field(repr=False)
    x2_revision: str | None
    vendor: VendorModel = field(repr=False)
    joint_friction: float
    links: tuple[Link, ...] = field(repr=False)
    link_frames: dict[str, LinkFrame] = field(repr=False)
    base_link: str
    torso_link: str
    foot_links: tuple[str, str]
    shin_links: tuple[str, str]
    joint_groups: dict[str, tuple[str, ...]] = field(repr=False)
    contact_exclusions: tuple[tuple[str, str], ...] = field(repr=False)

    @property
    def joints(self) -> list[Joint]:
        """Joint `i` moves link `i + 1`."""
        return [link.joint for link in self.links if link.joint]

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def leg_joints(self) -> list[Joint]:
        """The joints that the policy drives. They come first in `joints`."""
        return self.joints[: len(self.joint_groups["legs"])]

    @property
    def feet(self) -> list[tuple[Link, Foot]]:
        """Each foot's link and collision box: left, then right."""
        return [(link, link.foot) for link in self.links if link.foot]

    @property
    def mass(self) -> float:
        """The total mass (kg)."""
        return sum(link.mass for link in self.links)

    @property
    def hip_adduction_signs(self) -> np.ndarray:
        """For each leg joint, the sign of inward hip roll: -1 on the left, 1 on the right, 0 for other joints."""
        signs = {name: -1.0 if name.startswith(LEFT_PREFIX) else 1.0 for name in self.joint_groups["hip_roll"]}
        return np.array([signs.get(name, 0.0) for name in self.joint_groups["legs"]])

    def get_link_index(self, name: str) -> int:
        """Return the index of a link in `links`."""
        self._check_name("link", name, self._link_indices)
        return self._link_indices[name]

    def get_link(self, name: str) -> Link:
        """Return the link called `name`."""
        return self.links[self.get_link_index(name)]

    def get_joint_index(self, name: str) -> int:
        """Return the index of a joint in `joints`."""
        self._check_name("joint", name, self.joint_names)
        return self.joint_names.index(name)

    def get_joint_mask(self, *groups: str) -> np.ndarray:
        """Return a bool array, shape (num_joints,), that is True for the joints in any of `groups`."""
        for group in groups:
            self._check_name("joint group", group, self.joint_groups)
        return np.array([any(name in self.joint_groups[group] for group in groups) for name in self.joint_names])

    def compute_link_pose(self, name: str, joint_pos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the forward kinematics of one link.

        Args:
            name: Any link in the file, even if it was merged.
            joint_pos: Joint angles in the order of `joints` (rad), shape (num_joints,).

        Returns:
            The position (m), shape (3,), and the rotation matrix, shape (3, 3), in the base frame.
        """
        self._check_name("link", name, self.link_frames)
        carrier_link, position, rotation_matrix = self.link_frames[name]
        index = self._link_indices[carrier_link]
        while index:
            link = self.links[index]
            assert link.parent and link.joint
            local_rotation = link.rotation_matrix @ make_axis_rotation(link.joint.axis, float(joint_pos[index - 1]))
            position, rotation_matrix = link.position + local_rotation @ position, local_rotation @ rotation_matrix
            index = self._link_indices[link.parent]
        return position.copy(), rotation_matrix.copy()

    def compute_nominal_sole_position(self) -> np.ndarray:
        """Return the center of the left sole in the base frame, in the nominal pose (m), shape (3,)."""
        link, foot = self.feet[0]
        _, position, rotation_matrix = self.merge_fixed_joints(()).link_frames[link.name]
        return position + rotation_matrix @ foot.sole_center

    def compute_standing_height(self) -> float:
        """Return the height of the base above the soles in the nominal pose (m)."""
        return -float(self.compute_nominal_sole_position()[2])

    def compute_hip_height(self) -> float:
        """Return the height of the first leg joint above the soles in the nominal pose (m)."""
        return self.compute_standing_height() + float(self.links[1].position[2])

    def build_training_model(self) -> RobotModel:
        """Return the model in which only the legs and the waist move.

        The waist stays movable because a policy trained with a fixed waist falls on the full model.
        """
        return self._training_model

    def merge_fixed_joints(self, movable_joint_names: Collection[str]) -> RobotModel:
        """Fix every joint not in `movable_joint_names` at its nominal angle, and merge its link into the parent."""
        if all(name in movable_joint_names for name in self.joint_names):
            return self
        links = {self.base_link: self.links[0]}
        frames = _make_identity_frames(self.links)
        for link in self.links[1:]:
            assert link.parent and link.joint
            carrier, position, rotation_matrix = _compose_frame(
                frames[link.parent], link.position, link.rotation_matrix
            )
            if link.joint.name in movable_joint_names:
                links[link.name] = replace(link, parent=carrier, position=position, rotation_matrix=rotation_matrix)
            else:
                rotation_matrix = rotation_matrix @ make_axis_rotation(link.joint.axis, link.joint.nominal)
                links[carrier] = merge_links(links[carrier], transform_link(link, position, rotation_matrix))
                frames[link.name] = LinkFrame(carrier, position, rotation_matrix)
        for name, (carrier, position, rotation_matrix) in self.link_frames.items():
            if name not in frames:  # It was merged by an earlier call.
                frames[name] = _compose_frame(frames[carrier], position, rotation_matrix)
        return replace(
            self,
            links=tuple(links.values()),
            link_frames=frames,
            torso_link=frames[self.torso_link].carrier_link,
            joint_groups={
                group: tuple(name for name in names if name in movable_joint_names)
                for group, names in self.joint_groups.items()
            },
        )

    @cached_property
    def _training_model(self) -> RobotModel:
        return self.merge_fixed_joints(self.joint_groups["legs"] + self.joint_groups["waist"])

    @cached_property
    def _link_indices(self) -> dict[str, int]:
        return {link.name: index for index, link in enumerate(self.links)}

    def _check_name(self, element: str, name: str, known_names: Collection[str]) -> None:
        if name not in known_names:
            closest = find_closest_match(name, known_names)
            raise InputError(f"the robot {self.name!r} has no {element} {name!r}; the closest is {closest!r}")


def list_robot_models() -> list[str]:
    """Return the names of the shipped robot models."""
    return sorted(path.stem for path in ROBOT_DIRECTORY.glob("*.toml"))


def is_robot_model_path(name_or_path: str | Path) -> bool:
    """Return whether a value of `robot.model` is a file path, and not the name of a shipped model."""
    return isinstance(name_or_path, Path) or name_or_path.endswith(".toml") or "/" in name_or_path


def load_robot_model(name_or_path: str | Path = DEFAULT_ROBOT_MODEL) -> RobotModel:
    """Load a robot with all its joints.

    Args:
        name_or_path: The name of a shipped model, or the path of a robot file.

    Raises:
        InputError: There is no such model, or its file is invalid.
    """
    description = f"robot.model = {str(name_or_path)!r}"
    if is_robot_model_path(name_or_path):
        path = Path(name_or_path)
    elif name_or_path in list_robot_models():
        path = ROBOT_DIRECTORY / f"{name_or_path}.toml"
    else:
        raise InputError(
            f"{description}: expected the path of a .toml file, or one of {', '.join(list_robot_models())}"
        )
    try:
        path = path.expanduser()
        if not path.is_file():
            raise InputError(f"{description}: there is no such file")
        if (size := path.stat().st_size) > MAX_FILE_SIZE:
            raise InputError(f"{description}: the file has {size:,} bytes; the limit is {MAX_FILE_SIZE:,}")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, RuntimeError, UnicodeDecodeError) as error:
        raise InputError(f"{description}: cannot read the file: {error}") from None
    return parse_robot_model(text, str(path))


def load_legacy_robot_model() -> RobotModel:
    """Load the robot of the checkpoints and exports that store none: the X2 Ultra of cref 0.8.0 and earlier."""
    return load_robot_model(ROBOT_DIRECTORY / "legacy" / "x2-ultra.toml")


@lru_cache(maxsize=16)
def parse_robot_model(text: str, origin: str = "the robot model") -> RobotModel:
    """Parse a robot file.

    Args:
        text: The file's content, as in `RobotModel.source`.
        origin: What error messages call the file.

    Raises:
        InputError: The text is not a valid robot file.
    """
    fields = read_model_fields(text, origin)
    return RobotModel(source=text, link_frames=_make_identity_frames(fields["links"]), **fields)


def _make_identity_frames(links: Iterable[Link]) -> dict[str, LinkFrame]:
    return {link.name: LinkFrame(link.name, np.zeros(3), np.eye(3)) for link in links}


def _compose_frame(parent: LinkFrame, position: np.ndarray, rotation_matrix: np.ndarray) -> LinkFrame:
    """Express a pose that is given in the frame `parent` in the frame of its carrier link."""
    carrier_link, parent_position, parent_rotation = parent
    return LinkFrame(carrier_link, parent_position + parent_rotation @ position, parent_rotation @ rotation_matrix)
