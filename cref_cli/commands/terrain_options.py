"""`--scene` and `--stairs`, which `eval`, `play`, `mujoco-check` and `run` share."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cref_cli.commands.options import log_message
from cref_cli.errors import InputError
from cref_cli.evaluation.limits import check_staircase_size

if TYPE_CHECKING:
    from cref_cli.terrains.scenes.scene import Scene
    from cref_cli.terrains.terrain import Terrain

SceneOption = Annotated[
    Path | None, typer.Option("--scene", metavar="FILE.toml", help="A scene of your own: a scan, pieces or both.")
]
SceneListOption = Annotated[
    list[Path] | None,
    typer.Option("--scene", metavar="FILE.toml", help="A scene of your own: a scan, pieces or both. Repeatable."),
]
StairsOption = Annotated[
    str | None, typer.Option("--stairs", metavar="RISERxTREAD", help="A staircase of your own, in cm: 17x28.")
]
StairsListOption = Annotated[
    list[str] | None,
    typer.Option("--stairs", metavar="RISERxTREAD", help="A staircase of your own, in cm: 17x28. Repeatable."),
]


def parse_staircase_size(text: str) -> tuple[float, float]:
    """Parse "RISERxTREAD" in cm into (riser height, tread depth) in m."""
    if match := re.fullmatch(r"\s*(\d+\.?\d*)\s*[xX*]\s*(\d+\.?\d*)\s*(cm)?\s*", text):
        size = float(match[1]) / 100, float(match[2]) / 100
        with suppress(InputError):
            check_staircase_size(size)
            return size
    raise InputError(f"--stairs {text!r} must be a riser of 2-50 cm and a tread of 15-60 cm, such as 17x28")


def load_scene_option(path: Path) -> "Scene":
    """Load the argument of `--scene`, and print a summary on standard error."""
    from cref_cli.terrains.scenes.loading import load_scene

    scene = load_scene(path)
    triangle_count = len(scene.mesh.faces) if scene.mesh else 0
    log_message(f"Scene: {scene.name} ({scene.goal_x:.1f} m, {len(scene.boxes)} boxes, {triangle_count:,} triangles)")
    return scene


def load_custom_terrain(scene_path: Path | None, stairs: str | None, seed: int) -> "Terrain | None":
    """Return the terrain that `--scene` or `--stairs` selects, if any. `seed` samples the staircase's landings."""
    if scene_path and stairs is not None:
        raise InputError("--scene and --stairs each select the terrain; give only one")
    if stairs is not None:
        from cref_cli.evaluation.protocol import build_staircase_scenario

        return build_staircase_scenario(*parse_staircase_size(stairs)).sample_terrains(1, seed)[0]
    return load_scene_option(scene_path) if scene_path else None
