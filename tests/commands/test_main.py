"""The command line's help, version and profile comparison."""

import json
import shlex
from importlib.metadata import version

import pytest
import typer

from cref_cli.config.loading import load_profile, serialize_profile
from cref_cli.main import app

COMMANDS = {
    name: each for name, each in typer.main.get_command(app).commands.items() if name not in ("profile", "robot")
}


def test_version_option_prints_the_installed_version(cli):
    result = cli("--version")
    assert (result.code, result.out) == (0, f"cref {version('cref')}\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(cli, name):
    example = " ".join(cli(name, "-h").out.partition("Example:")[2].split())
    program, command, *arguments = shlex.split(example)
    assert (program, command) == ("cref", name)
    COMMANDS[name].make_context(name, arguments)


def test_profile_diff_compares_a_profile_with_a_run(cli, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "profile.toml").write_text(serialize_profile(load_profile("x2", ["rewards.torso_roll=-2"])))
    first = load_profile().rewards["torso_roll"].weight
    differences = json.loads(cli("profile", "diff", "x2", "run", "--json").out)["differences"]
    assert differences == [{"key": "rewards.torso_roll.weight", "first": first, "second": -2}]
    assert cli("profile", "diff", "run", "x2").out.startswith("rewards.torso_roll.weight: -2.0 -> { start = ")
    assert cli("profile", "diff", "x2", "x2").out == ""
