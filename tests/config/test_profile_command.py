"""`cref profile`, and the modules that the command line imports."""

import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("override", "expected_fragments"),
    [
        ("ppo.epoks=3", ["'ppo.epoks'", "'ppo.num_learning_epochs'"]),
        ("rewards.feet_slipp=1", ["'rewards.feet_slip'", "plugins"]),
        ("rewards.slipp=1", ["'rewards.feet_slip'"]),
        ("terrain.proportions.stars=1", ["'terrain.proportions.stairs'"]),
        ("camra.hz=10", ["'camera.hz'"]),
        ("ppo.num_learning_epochs=0", ["ppo.num_learning_epochs = 0", "greater than or equal to 1"]),
        ("ppo.num_learning_epochs=true", ["num_learning_epochs cannot be true or false"]),
        ("ppo.gamma=nan", ["ppo.gamma"]),
        ("ppo.optimizer=sgd", ["ppo.optimizer", "'muon' or 'adam'"]),
        ("train.compile=auto", ["train.compile = 'auto'", "boolean"]),
        ("randomization.friction_range=[2, 1]", ["randomization.friction_range", "lower bound"]),
        ("rewards.feet_slip=[[5, 1], [2, 1]]", ["rewards.feet_slip", "increasing"]),
        ("rewards.foothold.sigma=1", ["'rewards.foothold.sigma'", "weight, scale, min_air_time_s"]),
        ("rewards.foothold.scale=0", ["rewards.foothold.scale = 0", "greater than 0"]),
        ("rewards.foothold.scale=inf", ["rewards.foothold.scale = inf", "finite"]),
        ("rewards.foothold.scale=true", ["scale cannot be true or false"]),
        ("policy.auxiliary_reward_terms=['brink']", ["'brink' was renamed", "'midfoot_overhang'"]),
        ("policy.auxiliary_reward_terms=['other']", ["'other', which is not a reward term"]),
        ("camera.width=50", ["camera.width = 50", "multiples"]),
        ("train.num_envs=1000000", ["train.num_envs", "65536"]),
        ("camera=3", ["is a section"]),
        ("camera.hz", ["section.key=value"]),
    ],
)
def test_profile_show_invalid_override_prints_one_line(cli, override, expected_fragments):
    result = cli("profile", "show", "--set", override)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert all(fragment in result.err for fragment in expected_fragments), result.err


def test_profile_show_two_profiles_exits_with_2(cli):
    assert cli("profile", "show", "x2", "--profile", "x2-paper").code == 2


def test_profile_list_json_names_shipped_profiles(cli):
    entries = json.loads(cli("profile", "list", "--json").out)["profiles"]
    assert {"x2", "x2-paper"} <= {entry["name"] for entry in entries}


def test_profile_diff_directory_without_profile_exits_with_2(cli):
    result = cli("profile", "diff", "x2", ".")
    assert result.code == 2 and "profile.toml" in result.err


def test_main_imports_no_large_dependency():
    code = "import sys, cref_cli.main; print([m for m in ('numpy', 'pydantic', 'torch', 'rich') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.slow
def test_profile_show_succeeds_without_training_dependencies(tmp_path):
    result = run_in_base_install("profile show", tmp_path)
    assert result.returncode == 0 and "[rewards]" in result.stdout, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected_extra"),
    [("train", "train"), ("eval", "train"), ("compare", "train"), ("mujoco-check", "sim"), ("run --robot sim", "sim")],
)
def test_command_in_base_install_names_required_extra(tmp_path, command, expected_extra):
    result = run_in_base_install(command, tmp_path)
    assert (result.returncode, f'pip install "cref[{expected_extra}]"' in result.stderr) == (2, True), result.stderr


def run_in_base_install(command, working_directory):
    block_imports = "sys.modules.update(dict.fromkeys(['torch', 'safetensors', 'mujoco', 'scipy', 'mcap', 'warp']))"
    code = f"import sys; {block_imports}; from cref_cli.main import main; main()"
    arguments = [sys.executable, "-c", code, *command.split()]
    return subprocess.run(arguments, cwd=working_directory, capture_output=True, text=True)
