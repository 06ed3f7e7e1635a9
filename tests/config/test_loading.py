"""Loading, overriding, comparing and serializing profiles."""

import pickle
import re

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from cref_cli.config.documents import flatten_tree, list_shipped_profiles, load_document
from cref_cli.config.loading import (
    apply_overrides,
    apply_profile_diff,
    diff_profiles,
    flatten_profile,
    get_schedule_end_step,
    load_profile,
    parse_stored_profile,
    serialize_profile,
)
from cref_cli.config.rewards import RewardTermConfig
from cref_cli.errors import InputError

TABLE_I_WEIGHTS = {
    "track_lin_vel_xy_exp": 2.5,
    "track_ang_vel_z_exp": 1.5,
    "base_orientation_exp": 1.0,
    "feet_contact": 1.5,
    "feet_distance": 0.1,
    "foothold": 2.0,
    "base_height_exp": 0.8,
    "lin_vel_z_l2": -1.0,
    "ang_vel_xy_l2": -0.05,
    "joint_vel_l2": -0.001,
    "action_rate_l2": -0.01,
    "action_acc_l2": -0.01,
    "feet_air_time": -2.5,
    "feet_slip": -0.2,
    "impact_acceleration": -0.5,
    "impact_velocity": -1.5,
    "joint_pos_limits": -10,
    "joint_vel_limits": -0.6,
    "hip_deviation": -7,
    "ankle_deviation": -10,
    "feet_stumble": -10,
}


@pytest.mark.parametrize("name", list_shipped_profiles())
def test_serialize_profile_shipped_profile_round_trips(name, tmp_path):
    profile, path = load_profile(name), tmp_path / "copy.toml"
    path.write_text(serialize_profile(profile))
    for copy in load_profile(path), parse_stored_profile(path.read_text()), pickle.loads(pickle.dumps(profile)):
        assert copy == profile
        assert list(flatten_profile(copy)) == list(flatten_profile(profile))


def test_serialize_profile_lists_every_key_over_base():
    profile = load_profile(overrides=["rewards.feet_stumble=-1"])
    values = flatten_tree(tomli.loads(serialize_profile(profile)))
    assert (values.pop("format_version"), values.pop("extends")) == (2, "base")
    assert values == flatten_profile(profile)
    assert values["rewards.feet_stumble.force_ratio"] == 3.0


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8")))
def test_serialize_profile_any_description_round_trips(tmp_path_factory, text):
    profile = load_profile().model_copy(update={"description": text})
    path = tmp_path_factory.mktemp("profile") / "p.toml"
    path.write_text(serialize_profile(profile), encoding="utf-8")
    assert load_profile(path).description == text


def test_serialize_profile_documents_terms_and_parameters():
    text = serialize_profile(load_profile("x2-paper"))
    assert re.search(r"\n# .*v_z\^2.*\nlin_vel_z_l2 = ", text)
    assert re.search(r"\n#   force_ratio: .+\nfeet_stumble = ", text)


def test_parse_stored_profile_unregistered_term_keeps_its_parameters():
    profile = load_profile()
    rewards = profile.rewards | {"écart": RewardTermConfig(weight=-1.0, sigma=0.5)}
    stored_profile = parse_stored_profile(serialize_profile(profile.model_copy(update={"rewards": rewards})))
    assert stored_profile.rewards == rewards
    assert apply_overrides(stored_profile, ["rewards.écart=0"]).rewards["écart"].parameters == {"sigma": 0.5}


def test_parse_stored_profile_empty_text_is_default_profile():
    assert parse_stored_profile("") == load_profile()


def test_parse_stored_profile_ignores_extends():
    text = serialize_profile(load_profile("x2-paper")).replace('extends = "base"', 'extends = "x2"')
    assert parse_stored_profile(text) == load_profile("x2-paper")


def test_paper_profile_matches_published_settings():
    profile = load_profile("x2-paper")
    assert {name: term.weight for name, term in profile.rewards.items()} == TABLE_I_WEIGHTS
    assert profile.train.num_envs == 4096
    assert profile.train.steps == 20_000 * 4096 * profile.ppo.num_steps_per_env


def test_base_profile_passes_no_terms_or_terrains_to_child(tmp_path):
    (tmp_path / "p.toml").write_text('extends = "base"\nterrain.proportions.gap = 1\nrewards.feet_slip = -1')
    profile = load_profile(tmp_path / "p.toml")
    assert (list(profile.rewards), profile.terrain.proportions) == (["feet_slip"], {"gap": 1})
    assert not any(isinstance(value, dict) for value in flatten_tree(load_document("base")).values())


def test_schema_documents_every_key():
    for _, section in load_profile():
        if isinstance(section, BaseModel):
            assert all(field.description for field in type(section).model_fields.values())


@pytest.mark.parametrize(
    ("override", "expected_weight", "expected_target_s"),
    [
        ("rewards.feet_air_time=-1", -1, 0.5),
        ("rewards.feet_air_time={start=0, end=-1}", {"start": 0, "end": -1}, 0.5),
        ("rewards.feet_air_time=[[1, 0], [2, -1]]", [(1, 0), (2, -1)], 0.5),
        ("rewards.feet_air_time.target_s={start=0.2, end=0.3}", -2.5, {"start": 0.2, "end": 0.3}),
        ("rewards.feet_air_time={weight=-3, target_s=0.3}", -3, 0.3),
    ],
)
def test_reward_override_merges_with_parent_term(override, expected_weight, expected_target_s):
    term = load_profile("x2-paper", [override]).rewards["feet_air_time"]
    assert (term.weight, term.parameters) == (expected_weight, {"target_s": expected_target_s, "max_s": 100})


def test_reward_override_replaces_whole_ramp():
    overrides = ["rewards.feet_slip={start=1, end=2, annealed=3}", "rewards.feet_slip={start=4, end=5}"]
    profile = load_profile(overrides=overrides)
    assert profile.rewards["feet_slip"].weight == {"start": 4, "end": 5}
    assert list(profile.rewards) == [*load_profile().rewards, "feet_slip"]


def test_auxiliary_reward_term_unlisted_gets_zero_weight():
    assert load_profile(overrides={"policy.auxiliary_reward_terms": ["feet_slip"]}).rewards["feet_slip"].weight == 0


def test_load_profile_mapping_overrides_equal_strings(tmp_path):
    mapping = {"camera.position": (0.1, 0, 0), "rewards.feet_slip": -1, "robot.model": tmp_path / "robot.toml"}
    strings = ["camera.position=[0.1, 0, 0]", "rewards.feet_slip=-1", f"robot.model={tmp_path}/robot.toml"]
    assert load_profile(overrides=mapping) == load_profile(overrides=strings) != load_profile()


def test_image_size_is_unconstrained_for_other_encoder():
    assert load_profile(overrides=["policy.encoder=mine", "camera.width=50"]).camera.width == 50


def test_base_profile_alone_raises_input_error():
    with pytest.raises(InputError, match="at least one terrain type"):
        load_profile("base")


def test_diff_profiles_ignores_disabled_terms():
    profile = load_profile("x2-paper")
    disabled = ["rewards.feet_clearance.margin=0.1", "terrain.proportions.hazard=0"]
    assert diff_profiles(profile, apply_overrides(profile, disabled)) == []
    changed_profile = apply_overrides(profile, ["rewards.foothold.scale=1", "rewards.feet_clearance=-1"])
    assert diff_profiles(profile, changed_profile) == ["rewards.foothold.scale", "rewards.feet_clearance.weight"]


@pytest.mark.parametrize("name", ["x2-fcqr", "x2-paper"])
def test_apply_profile_diff_keeps_base_changes(name):
    overrides = ["train.seed=9", "camera.hz=10"]
    result = apply_profile_diff(load_profile(name), load_profile(), load_profile(overrides=overrides))
    assert diff_profiles(result, load_profile(name, overrides)) == []


def test_get_schedule_end_step_includes_reward_parameters():
    profile = load_profile("x2-paper", ["rewards.foothold.scale=[[1, 0.1], [7.5, 0.05]]"])
    assert get_schedule_end_step(profile) == 7_500_000
