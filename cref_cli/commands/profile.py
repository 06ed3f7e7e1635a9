"""`cref profile list`, `show` and `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cref_cli.commands.options import JsonOption, ProfileOption, SetOption, print_json
from cref_cli.errors import InputError

if TYPE_CHECKING:
    from cref_cli.config.schema import Profile

app = typer.Typer(
    help="List the shipped profiles, show one, or compare two.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("list", epilog="Example: cref profile list --json")
def list_profiles_command(json: JsonOption = False) -> None:
    """List the shipped profiles."""
    from cref_cli.config.documents import list_shipped_profiles, load_document

    descriptions = {name: load_document(name)["description"] for name in list_shipped_profiles()}
    if json:
        print_json({"profiles": [{"name": name, "description": text} for name, text in descriptions.items()]})
        return
    name_width = max(map(len, descriptions))
    for name, text in descriptions.items():
        print(f"{name:{name_width}}  {text}")


@app.command("show", epilog="Example: cref profile show x2-paper")
def show_profile_command(
    name: Annotated[str | None, typer.Argument(metavar="[NAME|FILE.toml]", help="The same as --profile.")] = None,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Print a fully resolved profile as TOML, with the meaning of every key."""
    from cref_cli.config.loading import load_profile, serialize_profile

    if name and profile and name != profile:
        raise InputError(f"give one profile, not both {name!r} and --profile {profile!r}")
    resolved_profile = load_profile(name or profile, overrides)
    if json:
        print_json(resolved_profile.model_dump(mode="json"))
    else:
        print(serialize_profile(resolved_profile), end="")


@app.command("diff", epilog="Example: cref profile diff x2 runs/mine")
def diff_profiles_command(
    first: Annotated[str, typer.Argument(metavar="NAME|FILE.toml|RUN")],
    second: Annotated[str, typer.Argument(metavar="NAME|FILE.toml|RUN")],
    json: JsonOption = False,
) -> None:
    """Print each key whose value differs between two profiles or runs."""
    from cref_cli.config.documents import format_value
    from cref_cli.config.loading import diff_profiles, flatten_profile
    from cref_cli.text import escape_control_characters

    profiles = _load_profile_or_run(first), _load_profile_or_run(second)
    first_values, second_values = map(flatten_profile, profiles)
    changes = [(key, first_values.get(key, 0.0), second_values.get(key, 0.0)) for key in diff_profiles(*profiles)]
    if json:
        print_json({"differences": [dict(zip(("key", "first", "second"), change, strict=True)) for change in changes]})
        return
    for key, first_value, second_value in changes:
        print(escape_control_characters(f"{key}: {format_value(first_value)} -> {format_value(second_value)}"))


def _load_profile_or_run(source: str) -> "Profile":
    """A run's profile is read as stored data, so its plugins are not imported."""
    from cref_cli.config.documents import BASE_PROFILE, list_shipped_profiles, read_profile_text
    from cref_cli.config.loading import load_profile, parse_stored_profile
    from cref_cli.runs import PROFILE_FILENAME

    if Path(source).is_dir() and source not in (*list_shipped_profiles(), BASE_PROFILE):
        return parse_stored_profile(read_profile_text(Path(source, PROFILE_FILENAME)))
    return load_profile(source)
