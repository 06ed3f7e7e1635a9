"""Options and output shared by the commands."""

import json
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cref_cli.errors import InputError
from cref_cli.evaluation.limits import MAX_EPISODE_COUNT
from cref_cli.text import escape_control_characters, escape_lines

if TYPE_CHECKING:
    from rich.console import Console

    from cref_cli.evaluation.tables import Table

EpisodesOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_EPISODE_COUNT, help="For each cell. Default: 2000 on a GPU, 100 on a CPU.")
]
SimOption = Annotated[
    Literal["auto", "mujoco", "mujoco-warp", "isaacgym"],
    typer.Option("--sim", help="auto is Isaac Gym if it is set up, else MuJoCo Warp on a GPU, else MuJoCo."),
]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", metavar="NAME|FILE.toml", help="A shipped profile's name, or a file.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a profile key. Repeatable.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
PolicyArgument = Annotated[
    Path | None,
    typer.Argument(
        help="A run directory or a policy file. Default: the newest run in ./runs, else the shipped policy."
    ),
]


def require_module(module: str) -> None:
    """Raise `ModuleNotFoundError` early, so that the message names the command's extra and not a smaller one."""
    if not find_spec(module):
        raise ModuleNotFoundError(name=module)


def reject_unused_overrides(overrides: list[str] | None, *used_prefixes: str) -> None:
    """Raise `InputError` for a `--set` whose key starts with none of `used_prefixes`."""
    for key in (override.partition("=")[0].strip() for override in overrides or ()):
        if not key.startswith(used_prefixes):
            raise InputError(f"--set {key} would have no effect: this command does not read that key")


def log_message(message: str) -> None:
    """Print `message` on standard error, so that standard output holds only the result."""
    print(escape_lines(message), file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    """Print a command's result for `--json`."""
    print(json.dumps(result, indent=2, allow_nan=False))


def create_console() -> "Console":
    """Create a console on standard output that interprets no markup in user-supplied text."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


def print_tables(tables: Iterable["Table"]) -> None:
    """Print each table with its title on standard output."""
    import rich.box
    import rich.table

    console = create_console()
    for table in tables:
        header = map(escape_control_characters, table.header)
        view = rich.table.Table(
            *header, box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for row in table.rows:
            view.add_row(*map(escape_control_characters, row))
        console.print(f"\n{table.title}", style="bold")
        console.print(view, crop=False)
