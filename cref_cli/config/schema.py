"""The profile and its sections, with the meaning of each key. The values are in `profiles/`."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from cref_cli.config.deploy import DeployConfig
from cref_cli.config.learning import PolicyConfig, PPOConfig
from cref_cli.config.randomization import MAX_DEPTH_LATENCY_S, NoiseConfig, RandomizationConfig
from cref_cli.config.rewards import FootholdConfig, RewardParametersConfig, RewardTermConfig
from cref_cli.config.schedules import (
    ConfigSection,
    NonNegative,
    NonNegativeInteger,
    NonNegativeSchedule,
    Positive,
    PositiveInteger,
    PositiveRange,
    Range,
    UnitInterval,
    UnitIntervalSchedule,
    check_range_order,
    get_schedule_maximum,
)
from cref_cli.control_rate import CONTROL_HZ

MAX_NUM_ENVS = 65536
MIN_TREAD_DEPTH = 0.1
TerrainLength = Annotated[float, Field(ge=2, le=30)]
PixelCount = Annotated[int, Field(ge=4, le=256)]
FieldOfView = Annotated[float, Field(gt=0, lt=170)]


class TrainConfig(ConfigSection):
    """The size and length of a run."""

    steps: PositiveInteger | Literal["auto"]
    """Length in env steps, each one 50 Hz control step of one robot. "auto" runs until the last schedule ends."""
    ramp_steps: PositiveInteger
    """The ramp takes at least this many steps to go from 0 to 1."""
    ramp_level: Annotated[float, Field(gt=0, le=1)]
    """The ramp stays below (mean level / top level / this)^2, so penalties follow the curriculum. It never falls."""
    anneal_steps: Annotated[tuple[NonNegativeInteger, NonNegativeInteger], AfterValidator(check_range_order)]
    """The steps at which the final anneal starts and ends. [0, 0] disables it."""
    fine_tune_steps: NonNegativeInteger
    """`--from` a policy whose schedules have ended repeats this many of their last steps."""
    distillation_steps: NonNegativeInteger
    """A policy that continues with another camera is first distilled from the original policy for this many steps."""
    num_envs: Annotated[int, Field(ge=1, le=MAX_NUM_ENVS)] | Literal["auto"]
    """Parallel environments, over all processes. "auto" is 768 on a CPU and 4096 for each GPU."""
    schedule_reference_num_envs: NonNegativeInteger
    """With more environments than this, schedules scale in proportion, to span as many updates. 0 disables this."""
    seed: Annotated[int, Field(ge=0, lt=2**31)]
    """Seeds the weights, the terrains and all randomization."""
    threads: Annotated[int, Field(ge=0, le=1024)]
    """CPU threads. 0 uses every core that the process may run on."""
    processes: Annotated[int, Field(ge=0, le=64)]
    """Processes that divide the environments and threads on a CPU. 0 chooses one for each core, up to 16."""
    precision: Literal["auto", "float32", "bfloat16"]
    """Of the networks' matrix products in training. "auto" is bfloat16 where the hardware supports it."""
    compile: bool
    """Pass the update's networks through torch.compile, instead of CUDA graphs."""
    cuda_graphs: bool
    """On one GPU with MuJoCo Warp, replay each rollout and update as CUDA graphs. This has not run on a GPU."""
    checkpoint_minutes: Positive
    """Time between checkpoints."""
    checkpoint_archive_interval_steps: PositiveInteger
    """A numbered copy of the checkpoint is kept each time this many env steps have passed."""


class RobotConfig(ConfigSection):
    """The robot."""

    model: Annotated[str, Field(min_length=1)]
    """A shipped robot's name, or the path of a robot's TOML file, relative to the profile."""
    scale_recipe: bool
    """Whether lengths and masses in this profile are for the X2, so that training scales them to the robot."""


class SimConfig(ConfigSection):
    """The physics simulation."""

    decimation: Annotated[int, Field(ge=2, le=40)]
    """Physics steps in each 20 ms control step."""
    solver_iterations: PositiveInteger
    """Most Newton iterations in a physics step."""
    max_collision_boxes: Annotated[int, Field(ge=2, le=128)]
    """How many of its terrain's boxes, nearest first, a robot can collide with at one time."""


class CameraConfig(ConfigSection):
    """The depth camera."""

    link: str
    """The link of the robot model that it is mounted on."""
    position: tuple[float, float, float]
    """In that link's frame: forward, left, up (m)."""
    pitch_deg: Annotated[float, Field(ge=-90, le=90)]
    """Positive looks down."""
    width: PixelCount
    """Image columns."""
    height: PixelCount
    """Image rows."""
    fov_deg: tuple[FieldOfView, FieldOfView]
    """Horizontal and vertical field of view."""
    max_range: Positive
    """The paper's d_max (m). Larger depths are clamped to this."""
    hz: Annotated[int, Field(ge=5, le=CONTROL_HZ)]
    """Frames per second."""
    latency_s: Annotated[float, Field(ge=0, le=MAX_DEPTH_LATENCY_S)]
    """The age of the frames that deployment selects. It must lie in randomization.depth_latency_range_s."""

    @property
    def focal_lengths(self) -> tuple[float, float]:
        """fx and fy in pixels."""
        horizontal, vertical = (math.tan(math.radians(angle) / 2) for angle in self.fov_deg)
        return self.width / 2 / horizontal, self.height / 2 / vertical


class TerrainConfig(ConfigSection):
    """The training terrains. Sizes grow from a range's lower bound at level 0 to its upper bound at the top level."""

    proportions: dict[str, NonNegativeSchedule]
    """The relative number of environments on each terrain type. A type that is not listed has none."""
    num_levels: Annotated[int, Field(ge=2, le=100)]
    """Curriculum levels."""
    num_variants: Annotated[int, Field(ge=1, le=1024)]
    """Terrains with variations for each type and level. There are as many nominal terrains in addition."""
    length: TerrainLength | tuple[TerrainLength, TerrainLength]
    """Obstacles are added until a terrain is this long (m). A single number applies to every level."""
    riser_height_range: PositiveRange
    """Of stairs (m)."""
    tread_depth_range: PositiveRange
    """Of stairs (m). Every level samples from the whole range."""
    gap_width_range: PositiveRange
    """Along the path (m)."""
    platform_height_range: PositiveRange
    """Above the ground before it (m)."""
    roughness_height_range: PositiveRange
    """Of the tallest box on rough terrain (m)."""
    max_slope_deg: Annotated[float, Field(gt=0, le=45)]
    """Of ramps at the top level."""
    max_cross_slope_deg: Annotated[float, Field(gt=0, le=45)]
    """Of cross slopes at the top level."""
    min_beam_width: Annotated[float, Field(ge=0.05, le=2)]
    """At the top level (m)."""
    min_stone_size: Annotated[float, Field(ge=0.05, le=1)]
    """The sides of stepping stones at the top level are from this to a third more (m)."""
    max_stone_step_length: Annotated[float, Field(gt=0, le=2)]
    """At the top level: the distance along the path from a left stone's center to the next right one's (m)."""
    max_approach_angle_deg: Annotated[float, Field(ge=0, le=45)]
    """Between the path and the obstacles' normal."""
    variation_probability: UnitInterval
    """Of each variation: an angled or narrow path, uneven or open risers, handrails, clutter, a stepped gap."""
    nominal_probability: UnitIntervalSchedule
    """Probability that an episode's terrain is nominal: no variations, and stairs of nominal_tread_depth."""
    nominal_tread_depth: Annotated[float, Field(ge=MIN_TREAD_DEPTH)]
    """Of nominal stairs (m)."""
    level_resample_probability: UnitIntervalSchedule
    """Probability that an environment which completes the top level moves to a random level."""
    stair_start_probability: UnitIntervalSchedule
    """Probability that an episode on a terrain with stairs starts at rest on one of the treads."""
    demotion_probability: UnitInterval
    """Probability that an environment which fails in the first half of its terrain moves down a level."""

    @model_validator(mode="after")
    def _check_terrain(self) -> "TerrainConfig":
        if not any(map(get_schedule_maximum, self.proportions.values())):
            raise ValueError("proportions must give at least one terrain type a value above 0")
        if self.tread_depth_range[0] < MIN_TREAD_DEPTH:
            raise ValueError(f"tread_depth_range = {list(self.tread_depth_range)} must be at least {MIN_TREAD_DEPTH} m")
        return self


class CommandsConfig(ConfigSection):
    """Velocity commands. A terrain with obstacles steers the robot along its path; flat terrain samples every axis."""

    path_speed_range: PositiveRange
    """Forward velocity on a terrain with a path (m/s)."""
    low_speed_probability: UnitIntervalSchedule
    """Probability of sampling from the lowest third of path_speed_range, where an edge is out of view for longest."""
    lin_vel_x_range: Range
    """Forward velocity on flat terrain (m/s)."""
    max_lin_vel_y: NonNegative
    """Lateral speed on flat terrain (m/s)."""
    max_ang_vel_z: Positive
    """Yaw rate (rad/s)."""
    limit_probability: Annotated[float, Field(ge=0, le=0.9)]
    """Probability that each axis of a command on flat terrain is at one of its limits."""
    max_acceleration: tuple[Positive, Positive, Positive] | Literal["unlimited"]
    """The rate limit: forward and left (m/s^2), and yaw (rad/s^2). An axis that is set to 0 is never delayed."""
    resampling_time_range_s: PositiveRange
    """Duration of a nonzero command."""
    stop_time_range_s: PositiveRange
    """Duration of a zero command."""
    path_stop_probability: UnitIntervalSchedule
    """Probability that a new command on a terrain with a path is zero."""
    stair_stop_rate: NonNegativeSchedule
    """Additional zero commands per second of walking on a flight of stairs."""
    flat_stop_probability: UnitIntervalSchedule
    """Probability that a new command on flat terrain is zero."""
    turn_probability: UnitIntervalSchedule
    """Probability that any other new command on flat terrain keeps only its yaw rate."""


class ActionsConfig(ConfigSection):
    """From the policy's output to joint targets: q0 + scale * a."""

    scale: Annotated[tuple[Positive, ...], Field(min_length=1)]
    """Radians per unit of action for each joint of a leg. On the X2: hip pitch, roll, yaw, knee, ankle pitch, roll."""
    clip: Positive
    """Largest magnitude of an action."""


class TerminationConfig(ConfigSection):
    """When an episode ends."""

    episode_length_s: Positive
    """Time limit."""
    count_stopped_time: bool
    """Whether time at a zero command counts towards episode_length_s."""
    max_tilt: Annotated[float, Field(gt=0, le=3.14)]
    """A larger tilt of the base is a fall (rad)."""
    max_body_contact_weight_fraction: Positive
    """Bearing a larger fraction of the robot's weight on anything but the feet is a failure."""
    max_foot_drop: Positive
    """A foot this far below the terrain's lowest walkable surface has fallen off it (m)."""
    stall_timeout_s: Positive
    """A robot with a forward command that advances less than 0.3 m in this time has stalled."""


class Profile(ConfigSection):
    """A fully resolved profile."""

    description: str
    """One line for `cref profile list`."""
    plugins: list[str]
    """Python files that register rewards, terrains or encoders. A checkpoint or an export never imports them."""
    train: TrainConfig
    robot: RobotConfig
    sim: SimConfig
    camera: CameraConfig
    terrain: TerrainConfig
    commands: CommandsConfig
    actions: ActionsConfig
    randomization: RandomizationConfig
    noise: NoiseConfig
    rewards: dict[str, RewardTermConfig]
    """Each term's weight per second and its parameters, in the order of summation. A weight of 0 disables a term."""
    reward_parameters: RewardParametersConfig
    foothold: FootholdConfig
    termination: TerminationConfig
    policy: PolicyConfig
    ppo: PPOConfig
    deploy: DeployConfig

    @model_validator(mode="after")
    def _check_network_shapes(self) -> "Profile":
        policy, camera = self.policy, self.camera
        rows, columns = (size * count for size, count in zip(policy.patch_size, policy.patches_per_token, strict=True))
        if policy.encoder == "patch" and (camera.height % rows or camera.width % columns):
            raise ValueError(
                f"camera.height = {camera.height} and camera.width = {camera.width} must be multiples of "
                f"{rows} and {columns}, the size of a token (policy.patch_size times policy.patches_per_token)"
            )
        if policy.token_dim % policy.num_attention_heads:
            raise ValueError(
                f"policy.token_dim = {policy.token_dim} must be a multiple of "
                f"policy.num_attention_heads = {policy.num_attention_heads}"
            )
        return self

    @model_validator(mode="after")
    def _check_auxiliary_reward_terms(self) -> "Profile":
        if unknown_names := set(self.policy.auxiliary_reward_terms) - set(self.rewards):
            raise ValueError(f"policy.auxiliary_reward_terms names {min(unknown_names)!r}, which is not a reward term")
        return self
