"""Registration of extensions, and when plugins are imported."""

import json
import os
import subprocess
import sys

import pytest

from cref_cli.config import registry
from cref_cli.config.compatibility import check_extensions_registered
from cref_cli.config.loading import (
    apply_overrides,
    import_profile_plugins,
    load_profile,
    parse_stored_profile,
    serialize_profile,
)
from cref_cli.errors import InputError

PLUGIN_SOURCE = '''
from cref_cli.config.registry import RewardParameter, register_reward, register_terrain

@register_reward("knee_bend", offset=RewardParameter(0.0, "Knee angle without a penalty (rad).", ge=0), scale=1.0)
def compute_knee_bend(state, *, offset, scale):
    """Sum over knees of the squared angle."""
    return scale * (state.robot_data.joint_pos[:, 3::6] - offset).square().sum(1)

@register_terrain("kerb")
def add_kerb(builder, context):
    builder.add_stairs([0.1], 0.0)
'''
PROFILE_TEXT = 'plugins = ["my_terms.py"]\nrewards.knee_bend = -1\nterrain.proportions.kerb = 1\n'


@pytest.fixture(autouse=True)
def reset_registries():
    """Remove what a test registers. A test may also call this, to simulate a process without its plugin."""
    tables = [registry.load_reward_terms(), registry.load_terrain_generators()]
    original_names = [set(table) for table in tables]
    plugin_count = len(registry.get_imported_plugins())

    def reset():
        for table, names in zip(tables, original_names, strict=True):
            for name in set(table) - names:
                del table[name]
        del registry._imported_plugin_paths[plugin_count:]

    yield reset
    reset()


@pytest.fixture
def profile_path(tmp_path):
    (tmp_path / "my_terms.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "mine.toml").write_text(PROFILE_TEXT)
    return tmp_path / "mine.toml"


@pytest.fixture
def stored_text(profile_path, reset_registries):
    """A stored profile whose plugin exists on disk, and has not been imported."""
    text = serialize_profile(load_profile(profile_path))
    reset_registries()
    return text


def test_load_profile_imports_plugin_once(profile_path):
    profile = load_profile(profile_path)
    assert load_profile(profile_path) == profile
    assert profile.rewards["knee_bend"].parameters == {"offset": 0.0, "scale": 1.0}
    assert registry.get_imported_plugins()[-1] == profile.plugins[0] == str(profile_path.parent / "my_terms.py")
    assert "# Sum over knees of the squared angle.\n#   offset: Knee angle" in serialize_profile(profile)


def test_plugin_term_does_not_appear_in_other_profiles(profile_path):
    expected_profile = load_profile()
    import_profile_plugins(profile_path)
    assert "knee_bend" in registry.REWARD_TERMS and load_profile() == expected_profile


def test_plugin_parameter_out_of_bounds_raises_input_error(profile_path):
    with pytest.raises(InputError, match=r"rewards\.knee_bend\.offset = .* greater than or equal to 0"):
        load_profile(profile_path, ["rewards.knee_bend.offset={start=0, end=-1}"])


def test_stored_profile_never_imports_plugin(stored_text, cli, tmp_path):
    profile = apply_overrides(parse_stored_profile(stored_text, ["train.seed=1"]), ["rewards.knee_bend.scale=2"])
    (tmp_path / "run").mkdir()
    (tmp_path / "run/profile.toml").write_text(serialize_profile(profile))
    assert "rewards.knee_bend.weight: 0.0 -> -1.0" in cli("profile", "diff", "x2", "run").out
    assert "knee_bend" not in registry.REWARD_TERMS and profile.plugins[0] not in registry.get_imported_plugins()


def test_apply_overrides_imports_plugin_named_in_override(stored_text, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    apply_overrides(parse_stored_profile(stored_text), ['plugins=["my_terms.py"]'])
    assert "knee_bend" in registry.REWARD_TERMS


def test_stored_parameter_no_longer_declared_is_dropped(stored_text):
    registry.register_reward("knee_bend", gain=2.0)(lambda state, gain: gain)
    assert parse_stored_profile(stored_text).rewards["knee_bend"].parameters == {"gain": 2.0}


@pytest.mark.slow
def test_check_extensions_registered_missing_plugin_suggests_profile_option(stored_text):
    overrides = []
    for name, override in [
        ("kerb", "terrain.proportions.kerb=0"),
        ("knee_bend", "rewards.knee_bend=0"),
        ("mine", "policy.encoder=patch"),
    ]:
        with pytest.raises(InputError, match=f"'{name}' is not registered.*--profile"):
            check_extensions_registered(parse_stored_profile(stored_text, ["policy.encoder=mine", *overrides]))
        overrides.append(override)
    check_extensions_registered(parse_stored_profile(stored_text, overrides))


@pytest.mark.parametrize(
    ("last_line", "expected_message"),
    [
        ("1 / 0", "my_terms.py, line 12, failed to import: ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("register_terrain('stairs')(add_kerb)", "'stairs' is already registered"),
        ("register_reward('feet_slip')(lambda state: 0)", "'feet_slip' is already registered"),
        ("register_reward('slip')", "reserved: earlier profiles use it for 'feet_slip'"),
        ("register_reward(compute_knee_bend)", "takes a name"),
        ("register_reward('a.b')", "takes a name"),
        ("register_reward('a', weight=1.0)", "'weight', which is reserved"),
        ("register_reward('a', sigma='wide')", "default of sigma must be a number"),
        ("register_reward('a', sigma=1.0)(lambda state: 0)", "declared parameters"),
    ],
)
def test_invalid_plugin_raises_input_error_and_registers_nothing(profile_path, last_line, expected_message):
    (profile_path.parent / "my_terms.py").write_text(PLUGIN_SOURCE + last_line)
    with pytest.raises(InputError, match=expected_message):
        load_profile(profile_path)
    assert "knee_bend" not in registry.REWARD_TERMS and "kerb" not in registry.TERRAIN_GENERATORS


def test_plugin_that_exits_raises_input_error(profile_path):
    (profile_path.parent / "my_terms.py").write_text("raise SystemExit(3)")
    with pytest.raises(InputError, match="line 1, failed to import: SystemExit: 3"):
        load_profile(profile_path)


@pytest.mark.slow
def test_builtin_name_is_refused_before_builtins_are_imported():
    source = "import cref_cli; cref_cli.register_reward('foot_overhang')(lambda state: 0)"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert "'foot_overhang' is already registered" in result.stderr


def test_missing_plugin_raises_input_error():
    with pytest.raises(InputError, match=r"no Python file .*missing\.py"):
        load_profile(overrides={"plugins": ["missing.py"]})


@pytest.mark.slow
def test_entry_point_plugin_registers_without_plugins_key(profile_path, tmp_path):
    distribution_directory = tmp_path / "my_terms-1.0.dist-info"
    distribution_directory.mkdir()
    (distribution_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: my-terms\nVersion: 1.0\n")
    (distribution_directory / "entry_points.txt").write_text("[cref.plugins]\nmine = my_terms\n")
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "cref_cli", "profile", "show", "--json", "--set", "rewards.knee_bend=-1"]
    profile = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": search_path}))
    assert profile["rewards"]["knee_bend"] == {"weight": -1, "offset": 0, "scale": 1}


@pytest.mark.slow
def test_policy_trained_with_plugin_opens_without_it(cli, profile_path, reset_registries):
    from support import TEST_OVERRIDES, build_set_options

    options = build_set_options(TEST_OVERRIDES)
    metrics = json.loads(cli("train", "--profile", profile_path, *options, "--steps", 1, "--out", "run", "--json").out)
    assert metrics["reward/knee_bend"] < -0.1 and "level/kerb" in metrics
    reset_registries()

    assert cli("export", "run", "--out", "policy.onnx").code == 0
    assert cli("eval", "policy.onnx", "--terrain", "gap", "--level", "easy", "--episodes", 1).code == 0
    result = cli("train", "--from", "run", "--steps", 100)
    assert result.code == 2 and "kerb" in result.err
    disable_options = build_set_options(["rewards.knee_bend=0", "terrain.proportions.kerb=0"])
    assert "knee_bend" in cli("train", "--from", "run", "--steps", 100, *disable_options[2:]).err
    assert cli("train", "--from", "run", "--steps", 100, "--out", "next", *disable_options).code == 0
    assert not load_profile("next/profile.toml").plugins
    assert "knee_bend" not in registry.REWARD_TERMS
