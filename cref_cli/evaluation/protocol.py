"""The evaluation protocol: its fixed conditions and its terrains. This module must import without torch."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from cref_cli.config.documents import Overrides
from cref_cli.config.loading import apply_overrides, diff_profiles
from cref_cli.config.schema import Profile
from cref_cli.errors import InputError
from cref_cli.evaluation.building_terrains import BUILDING_TERRAINS
from cref_cli.evaluation.paper_results import get_paper_success_rate
from cref_cli.terrains.builder import Terrain, TerrainBuilder
from cref_cli.terrains.generators import add_clutter

DepthCorruption = Literal["none", "dropout", "noise", "blank"]

TIME_LIMIT_S = 40.0
LEVELS = ("easy", "medium", "hard", "ood")
OBSTACLE_SIZES = {
    "stairs": (0.10, 0.15, 0.20, 0.23),
    "gap": (0.30, 0.50, 0.75, 0.80),
    "platform": (0.20, 0.30, 0.40, 0.43),
}
"""The riser height, gap width or platform height at each of `LEVELS` (m)."""
TREAD_DEPTH = 0.30
RISERS_PER_FLIGHT = 6
_TRAINING_RANGE_KEYS = {"stairs": "riser_height_range", "gap": "gap_width_range", "platform": "platform_height_range"}
# The first entry of every seed sequence here. Training uses another value, so the two never share a terrain.
_EVALUATION_SEED_STREAM = 1

CONDITIONS: dict[str, dict[str, object]] = {
    "sim": {"decimation": 4, "solver_iterations": 20, "max_collision_boxes": 24},
    "terrain": {"stair_start_probability": 0.0},
    "commands": {
        "path_speed_range": [0.4, 0.8],
        "low_speed_probability": 0.0,
        "max_ang_vel_z": 1.0,
        "resampling_time_range_s": [1e6, 1e6],
        "path_stop_probability": 0.0,
        "stair_stop_rate": 0.0,
    },
    "randomization": {
        "added_torso_mass_range": [-2.0, 3.0],
        "max_torso_com_offset": 0.03,
        "link_mass_scale_range": [1.0, 1.0],
        "inertia_correction_range": [0.0, 0.0],
        "friction_range": [0.5, 1.2],
        "heel_toe_contact_fraction": 0.0,
        "joint_friction_range": [0.3, 0.3],
        "pd_gain_scale_range": [0.85, 1.15],
        "motor_strength_scale_range": [1.0, 1.0],
        "armature_range": [0.03, 0.03],
        "episode_scale": 1.0,
        "noise_scale_range": [1.0, 1.0],
        "max_gravity_bias": 0.0,
        "max_gyro_bias": 0.0,
        "max_encoder_bias": 0.0,
        "nominal_latency_probability": 0.0,
        "frame_drop_rate": 0.0,
        "camera_freeze_rate": 0.0,
        "depth_artifact_probability": 0.0,
        "action_delay_range_s": [0.0, 0.01],
        "depth_latency_range_s": [0.02, 0.02],
        "max_camera_position_error": 0.0,
        "max_camera_rotation_error_deg": 0.0,
        "reset_position_offset": 0.3,
        "reset_yaw_offset": 0.3,
        "reset_joint_pos_offset": 0.05,
        "max_push_velocity": 0.0,
    },
    "noise": {"gyro": 0.2, "gravity": 0.03, "joint_pos": 0.01, "joint_vel": 0.5},
    "termination": {
        "episode_length_s": TIME_LIMIT_S,
        "count_stopped_time": True,
        "max_tilt": 0.87,
        "max_body_contact_weight_fraction": 0.1,
        "max_foot_drop": 0.25,
        "stall_timeout_s": 1e6,
    },
}
"""The profile values that the protocol fixes, by section and key."""


def apply_protocol(profile: Profile, overrides: Overrides | None = None) -> tuple[Profile, list[str]]:
    """Apply `CONDITIONS` to `profile`, and then `overrides`.

    Returns:
        The new profile, and the dotted keys of the conditions that `overrides` changed.
    """
    conditions = {f"{section}.{key}": value for section, values in CONDITIONS.items() for key, value in values.items()}
    standard_profile = apply_overrides(profile, conditions)
    final_profile = apply_overrides(standard_profile, overrides)
    return final_profile, [key for key in diff_profiles(standard_profile, final_profile) if key in conditions]


def find_ood_violations(profile: Profile) -> list[str]:
    """Return the keys whose training range exceeds the hard level, so that ood is not out of distribution."""
    return [
        f"terrain.{key}"
        for terrain_type, key in _TRAINING_RANGE_KEYS.items()
        if getattr(profile.terrain, key)[1] > OBSTACLE_SIZES[terrain_type][LEVELS.index("hard")]
    ]


@dataclass(frozen=True)
class Scenario:
    """One terrain type at one obstacle size, which gives one row of results.

    Attributes:
        terrain: A key of `OBSTACLE_SIZES` in the grid, otherwise any label.
        level: One of `LEVELS` in the grid, otherwise a label. With `terrain`, it seeds the terrains.
        size: The riser height, gap width or platform height, or the size in `BUILDING_TERRAINS` (m).
        build_terrain: Samples one terrain.
        paper_success_rate: From 0 to 1 for the twelve scenarios of the grid, otherwise None.
        depth_corruption: Applied to every depth image.
    """

    terrain: str
    level: str
    size: float
    build_terrain: Callable[[np.random.Generator], Terrain]
    paper_success_rate: float | None = None
    depth_corruption: DepthCorruption = "none"

    @property
    def is_in_grid(self) -> bool:
        return self.paper_success_rate is not None

    @property
    def is_hard_stairs(self) -> bool:
        return (self.terrain, self.level) == ("stairs", "hard")

    def sample_terrains(self, terrain_count: int, seed: int) -> list[Terrain]:
        """Sample terrains from a random stream that depends only on `seed`, `terrain` and `level`."""
        scenario_hash = zlib.crc32(f"{self.terrain} {self.level}".encode())
        rng = np.random.default_rng([_EVALUATION_SEED_STREAM, seed, scenario_hash])
        return [self.build_terrain(rng) for _ in range(terrain_count)]


def _sample_landing_length(rng: np.random.Generator) -> float:
    return rng.uniform(1.0, 1.5)


def build_stairs_terrain(
    rng: np.random.Generator,
    riser_height: float,
    tread_depth: float = TREAD_DEPTH,
    traversal_count: int = 2,
    open_risers: bool = False,
    handrails: bool = False,
    clutter: bool = False,
) -> Terrain:
    """Build flights of six risers that alternately ascend and descend.

    Args:
        rng: Samples the landing lengths and the clutter.
        riser_height: In m.
        tread_depth: In m.
        traversal_count: The number of pairs of an ascending and a descending flight.
        open_risers: Whether the treads have no risers between them.
        handrails: Whether to add handrails, 1.4 m apart.
        clutter: Whether to add boxes beside the path.
    """
    builder = TerrainBuilder(width=1.4 if handrails else 3.0, ground_width=3.0)
    for sign in (1, -1) * traversal_count:
        builder.add_flat(_sample_landing_length(rng))
        risers = [sign * riser_height] * RISERS_PER_FLIGHT
        builder.add_stairs(risers, tread_depth, open_risers=open_risers, handrails=handrails)
    if clutter:
        add_clutter(builder, rng, box_count=24)
    return builder.build_terrain(_sample_landing_length(rng))


def build_gap_terrain(rng: np.random.Generator, gap_width: float) -> Terrain:
    """Build four gaps of `gap_width` (m), with landing lengths sampled from `rng`."""
    builder = TerrainBuilder()
    for _ in range(4):
        builder.add_flat(_sample_landing_length(rng))
        builder.add_gap(gap_width)
    return builder.build_terrain(_sample_landing_length(rng))


def build_platform_terrain(rng: np.random.Generator, platform_height: float) -> Terrain:
    """Build three platforms of `platform_height` (m), with landing lengths sampled from `rng`."""
    builder = TerrainBuilder()
    for sign in (1, -1) * 3:
        builder.add_flat(_sample_landing_length(rng))
        builder.add_stairs([sign * platform_height], 0.0)
    return builder.build_terrain(_sample_landing_length(rng))


def _build_grid_terrain(terrain_type: str, size: float, rng: np.random.Generator) -> Terrain:
    if terrain_type == "stairs":
        return build_stairs_terrain(rng, size)
    return build_gap_terrain(rng, size) if terrain_type == "gap" else build_platform_terrain(rng, size)


def build_grid_scenarios(terrain: str = "all", level: str = "all") -> list[Scenario]:
    """Build the selected scenarios of the paper's Table II.

    Args:
        terrain: A key of `OBSTACLE_SIZES`, "all" or "none".
        level: One of `LEVELS`, or "all".
    """
    for name, value, choices in (
        ("terrain", terrain, (*OBSTACLE_SIZES, "all", "none")),
        ("level", level, (*LEVELS, "all")),
    ):
        if value not in choices:
            raise InputError(f"{name} is {value!r}; expected one of {', '.join(choices)}")
    return [
        Scenario(
            terrain_type,
            LEVELS[level_index],
            size,
            partial(_build_grid_terrain, terrain_type, size),
            get_paper_success_rate(terrain_type, level_index),
        )
        for terrain_type, sizes in OBSTACLE_SIZES.items()
        for level_index, size in enumerate(sizes)
        if terrain in (terrain_type, "all") and level in (LEVELS[level_index], "all")
    ]


def build_staircase_scenario(riser_height: float, tread_depth: float) -> Scenario:
    """Build a scenario outside the grid, for stairs with the given riser height and tread depth (m)."""
    build_terrain = partial(build_stairs_terrain, riser_height=riser_height, tread_depth=tread_depth)
    return Scenario("stairs", f"{riser_height * 100:g}x{tread_depth * 100:g} cm", riser_height, build_terrain)


def build_extra_scenarios() -> list[Scenario]:
    """Build the scenarios of `--scenes`: the paper's real-world tests on 20 cm risers, then `BUILDING_TERRAINS`."""
    riser_height = 0.20
    build_terrain = partial(build_stairs_terrain, riser_height=riser_height)
    return [
        build_staircase_scenario(riser_height, 0.26),
        Scenario("stairs", "handrails", riser_height, partial(build_terrain, handrails=True)),
        Scenario("stairs", "open risers", riser_height, partial(build_terrain, open_risers=True)),
        Scenario("stairs", "clutter", riser_height, partial(build_terrain, clutter=True)),
        Scenario("stairs", "depth holes", riser_height, build_terrain, depth_corruption="dropout"),
        Scenario("stairs", "depth noise", riser_height, build_terrain, depth_corruption="noise"),
        *(Scenario(*fields) for fields in BUILDING_TERRAINS),
    ]
