"""`cref play`."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from cref_cli.commands.options import PolicyArgument, ProfileOption, SetOption, log_message
from cref_cli.commands.terrain_options import SceneOption, StairsOption, load_custom_terrain
from cref_cli.errors import InputError
from cref_cli.evaluation.limits import MAX_SEED
from cref_cli.files import write_atomically
from cref_cli.runs import find_policy
from cref_cli.viewer.video_options import DEFAULT_SIZE, DEFAULT_VIEWPOINT, NAMED_VIEWPOINTS, parse_size, parse_viewpoint


def play_command(
    policy: PolicyArgument = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an .mp4 or .gif instead.")] = None,
    terrain: Annotated[
        Literal["all", "stairs", "gap", "platform", "flat"], typer.Option(help="all has one obstacle of each type.")
    ] = "all",
    level: Annotated[Literal["easy", "medium", "hard", "ood"], typer.Option(help="The obstacle size.")] = "hard",
    scene_path: SceneOption = None,
    stairs: StairsOption = None,
    speed: Annotated[float, typer.Option(min=-2, max=2, help="The forward command (m/s).")] = 0.7,
    seconds: Annotated[float, typer.Option(min=0.1, max=60, help="The maximum duration of a video.")] = 30.0,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help=f"A video's size in pixels. Default: {DEFAULT_SIZE}.")
    ] = None,
    viewpoint: Annotated[
        str | None,
        typer.Option(
            metavar="VIEW",
            help=f"A video's camera: {', '.join(NAMED_VIEWPOINTS)}, or AZIMUTH,ELEVATION,DISTANCE in degrees and m. "
            f"Default: {DEFAULT_VIEWPOINT}.",
        ),
    ] = None,
    mjcf_path: Annotated[
        Path | None, typer.Option("--model", metavar="FILE.xml", help="Draw the meshes of the vendor's MJCF.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=MAX_SEED, help="Seeds the terrain and the simulation.")] = 0,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The viewer's port on localhost.")] = 8080,
    profile: ProfileOption = None,
    overrides: SetOption = None,
) -> None:
    """Watch and drive a policy in a browser, or record it."""
    path = find_policy(policy)
    if video and (video.suffix.lower() not in (".mp4", ".gif") or video.is_dir()):
        raise InputError(f"--video {video} must name an .mp4 or .gif file")
    for option, value in (("--speed", speed), ("--seconds", seconds)):
        if math.isnan(value):
            raise InputError(f"{option} must be a number; got {value}")
    if not video and (size, viewpoint) != (None, None):
        raise InputError("--size and --viewpoint apply only to --video; in the browser, drag to move the camera")
    video_size = parse_size(DEFAULT_SIZE if size is None else size)
    video_viewpoint = parse_viewpoint(DEFAULT_VIEWPOINT if viewpoint is None else viewpoint)
    if (scene_path or stairs is not None) and (terrain, level) != ("all", "hard"):
        raise InputError("--scene and --stairs replace --terrain and --level; give one or the other")
    custom_terrain = load_custom_terrain(scene_path, stairs, seed)
    log_message(f"Policy: {path}")

    import torch

    from cref_cli.config.compatibility import resolve_policy_profile
    from cref_cli.config.loading import import_profile_plugins
    from cref_cli.deployment.controller import Controller
    from cref_cli.deployment.policy import OnnxPolicy
    from cref_cli.evaluation.evaluator import resolve_robot_model
    from cref_cli.evaluation.protocol import apply_protocol
    from cref_cli.evaluation.scenes import check_mesh_conditions, export_actor
    from cref_cli.evaluation.sim2sim import fit_protocol_to_terrain
    from cref_cli.export.loading import load_policy
    from cref_cli.export.metadata import build_metadata
    from cref_cli.terrains.scenes.scene import Scene
    from cref_cli.viewer.appearance import RobotAppearance
    from cref_cli.viewer.mesh_session import MeshSession
    from cref_cli.viewer.session import CUSTOM_TERRAIN_TYPE, PlaybackSession, Session, build_demo_terrain

    import_profile_plugins(profile, overrides)
    loaded_policy = load_policy(path)
    selected_profile = resolve_policy_profile(loaded_policy.profile, profile, overrides)
    robot = resolve_robot_model(loaded_policy, selected_profile)
    appearance = RobotAppearance(robot, mjcf_path)
    protocol_profile, changed_keys = apply_protocol(
        selected_profile, ["termination.episode_length_s=1e6", *(overrides or ())]
    )

    initial_terrain_type = CUSTOM_TERRAIN_TYPE if custom_terrain else terrain
    if isinstance(custom_terrain, Scene) and custom_terrain.mesh:
        check_mesh_conditions([custom_terrain], changed_keys)
        controller = Controller(OnnxPolicy(export_actor(loaded_policy.actor, protocol_profile, robot), str(path)))

    def create_session(terrain_type: str, level: str) -> Session:
        if custom_terrain and terrain_type == CUSTOM_TERRAIN_TYPE:
            selected_terrain = custom_terrain
        else:
            selected_terrain = build_demo_terrain(terrain_type, level, seed)
        if isinstance(selected_terrain, Scene) and selected_terrain.mesh:
            return MeshSession(controller, protocol_profile, selected_terrain, speed, seed)
        session_profile = fit_protocol_to_terrain(protocol_profile, selected_terrain)
        return PlaybackSession(loaded_policy.actor, session_profile, robot, selected_terrain, speed, seed)

    if video:
        from cref_cli.viewer.video import ChaseCamera, encode_video, render_frames

        video.parent.mkdir(parents=True, exist_ok=True)
        session = create_session(initial_terrain_type, level)
        frames = render_frames(session, ChaseCamera(session, appearance, video_size, video_viewpoint), seconds)
        write_atomically(video, encode_video(frames, video.suffix.lower()))
        log_message(f"Wrote {video}")
        return

    from cref_cli.viewer.browser import BrowserViewer
    from cref_cli.viewer.scene import format_connection_message

    torch.set_num_threads(1)
    metadata = build_metadata(selected_profile, robot, loaded_policy.env_steps)
    viewer = BrowserViewer(create_session, appearance, metadata, initial_terrain_type, level, port)
    log_message(f"{format_connection_message(viewer.server)} Ctrl-C stops.")
    viewer.run_loop()
