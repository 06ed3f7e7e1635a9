"""Profiles of format 1 open with the same meaning."""

from pathlib import Path

import pytest
import tomli
import tomli_w

from cref_cli.config.documents import flatten_tree, load_document
from cref_cli.config.loading import diff_profiles, flatten_profile, load_profile, parse_stored_profile
from cref_cli.config.migrations import find_replacement_keys, list_format_1_keys
from cref_cli.config.registry import load_reward_terms, load_terrain_generators
from cref_cli.config.renames import REWARD_PARAMETER_MOVES, REWARD_RENAMES, TERRAIN_RENAMES
from cref_cli.errors import InputError

RESOLVED_PATH = Path(__file__).parents[1] / "data" / "profile-v1.toml"


@pytest.fixture
def load_text(tmp_path):
    def load_profile_from_text(text):
        (tmp_path / "p.toml").write_text(text)
        return load_profile(tmp_path / "p.toml")

    return load_profile_from_text


def get_current_keys(old_key):
    keys = find_replacement_keys(old_key) or [old_key]
    return [f"{key}.weight" for key in keys] if old_key.startswith("rewards.") else keys


def test_rename_tables_cover_built_in_extensions():
    terms = load_reward_terms()
    assert set(REWARD_RENAMES.values()) <= set(terms)
    assert set(TERRAIN_RENAMES.values()) <= set(load_terrain_generators())
    assert all(key in terms[name].parameters for key, names in REWARD_PARAMETER_MOVES.values() for name in names)


def test_renamed_keys_exist_and_reuse_no_old_name():
    overrides = {f"rewards.{name}": 0 for name in REWARD_RENAMES.values()}
    current_keys = flatten_profile(load_profile(overrides=overrides)).keys() | {"terrain.proportions"}
    for old_key in list_format_1_keys():
        assert set(get_current_keys(old_key)) <= current_keys
        assert not any(map(find_replacement_keys, find_replacement_keys(old_key)))


def test_resolved_file_keeps_every_value():
    old_tree = tomli.loads(RESOLVED_PATH.read_text())
    old_shares = {f"terrain.shares.{name}": value for name, value in old_tree["terrain"].pop("shares").items()}
    del old_tree["format_version"]
    values = flatten_profile(load_profile(RESOLVED_PATH))
    for old_key, expected_value in (flatten_tree(old_tree) | old_shares).items():
        assert all(values[key] == expected_value for key in get_current_keys(old_key)), old_key


def test_resolved_file_inherits_nothing_from_default_profile():
    profile = load_profile(RESOLVED_PATH)
    assert profile == parse_stored_profile(RESOLVED_PATH.read_text())
    assert profile.rewards["foot_overhang"].parameters == {"standing_scale": 1.0}
    assert profile.rewards["base_orientation_l2"].parameters == {"target_base_pitch": 0.0}
    assert profile.rewards["midfoot_overhang"].weight == 0 and "zero_command_motion" not in profile.rewards
    assert "hazard" not in profile.terrain.proportions and not profile.policy.use_status_inputs


@pytest.mark.parametrize(
    "old_key",
    ["train.checkpoint_minutes", "train.seed", "camera.max_range", "ppo.epochs", "rewards.slip", "shaping.yaw_sigma"],
)
def test_resolved_file_missing_one_key_changes_only_that_key(load_text, old_key):
    tree = tomli.loads(RESOLVED_PATH.read_text())
    section, key = old_key.split(".")
    del tree[section][key]
    text = tomli_w.dumps(tree)
    for profile in load_text(text), parse_stored_profile(text):
        assert set(diff_profiles(load_profile(RESOLVED_PATH), profile)) <= set(get_current_keys(old_key))


def test_stored_profile_missing_section_is_still_resolved():
    tree = tomli.loads(RESOLVED_PATH.read_text())
    del tree["deploy"]
    assert parse_stored_profile(tomli_w.dumps(tree)) == load_profile(RESOLVED_PATH)


@pytest.mark.parametrize("header", ["", "format_version = 1"])
def test_partial_file_with_old_names_extends_default_profile(load_text, header):
    profile = load_text(f"""{header}
        train.compile = "auto"
        terrain.shares.slight = 0.5
        randomisation.gains = [1, 1]
        shaping = {{ air_time = 0.4, floor = -3 }}
        foothold = {{ scale = 0.1, gate_s = 0.2 }}
        policy.forecast_terms = ["clearance", "brink"]
        rewards = {{ slip = -0.4, action_rate = {{ start = -0.015, end = -0.05 }} }}
    """)
    overrides = {
        "terrain.proportions.low_obstacles": 0.5,
        "randomization.pd_gain_scale_range": [1, 1],
        "rewards.feet_air_time.target_s": 0.4,
        "rewards.single_support_time.target_s": 0.4,
        "reward_parameters.min_total_reward": -3,
        "rewards.foothold.scale": 0.1,
        "foothold.min_lookahead_s": 0.2,
        "policy.auxiliary_reward_terms": ["feet_clearance", "midfoot_overhang"],
        "rewards.feet_slip": -0.4,
        "rewards.action_rate_l2": {"start": -0.015, "end": -0.05},
    }
    assert profile == load_profile(overrides=overrides)


def test_format_1_child_keeps_shared_parameters_and_order(load_text):
    profile = load_text('extends = "x2-paper"\nrewards = { tilt = -1, swing = 1 }\nterrain.shares.storey = 1')
    assert profile.rewards["single_support_time"].parameters == {"target_s": 0.5}
    assert profile.rewards["base_orientation_l2"].parameters == load_profile().rewards["base_orientation_l2"].parameters
    assert list(profile.rewards)[2:5] == ["feet_contact", "single_support_time", "feet_air_time"]
    assert list(profile.terrain.proportions)[2:5] == ["stairs", "long_stairs", "gap"]


def test_unversioned_file_with_new_names_keeps_file_order(load_text):
    profile = load_text('extends = "base"\nterrain.proportions.flat = 1\nrewards = { feet_slip = -1, foothold = 1 }')
    assert list(profile.rewards) == ["feet_slip", "foothold"]
    assert profile.rewards["foothold"].parameters["scale"] == 0.08


def test_file_with_old_and_new_name_raises_input_error(load_text):
    with pytest.raises(InputError, match="both 'robots' and its new name 'num_envs'"):
        load_text("[train]\nrobots = 2\nnum_envs = 3")


@pytest.mark.parametrize(
    ("assignment", "expected_key"),
    [
        ("train.robots=2", "train.num_envs"),
        ("randomisation.gains=[1, 1]", "randomization.pd_gain_scale_range"),
        ("randomization.gains=[1, 1]", "randomization.pd_gain_scale_range"),
        ("randomisation.push_interval_s={start=1, end=2}", "randomization.push_interval_s"),
        ("rewards.slip={start=1, end=2}", "rewards.feet_slip"),
        ("terrain.shares.slight=1", "terrain.proportions.low_obstacles"),
        ("terrain.proportions.slight=1", "terrain.proportions.low_obstacles"),
        ("shaping.air_time=1", "rewards.single_support_time.target_s and rewards.feet_air_time.target_s"),
        ("foothold.scale=1", "rewards.foothold.scale"),
        ("deploy.stale_s=0.2", "deploy.stop_timeout_s"),
    ],
)
def test_old_key_in_format_2_or_override_names_new_key(tmp_path, assignment, expected_key):
    (tmp_path / "p.toml").write_text(f"format_version = 2\n{assignment}")
    expected_message = f"{assignment.partition('=')[0]} was renamed; use {expected_key}$"
    with pytest.raises(InputError, match=expected_message):
        load_document(tmp_path / "p.toml")
    with pytest.raises(InputError, match=expected_message):
        load_profile(overrides=[assignment])
