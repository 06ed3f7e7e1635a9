import pytest

from cref_cli.config.loading import apply_overrides, load_profile
from cref_cli.errors import InputError


def test_load_profile_applies_robot_defaults_below_overrides():
    camera = load_profile(overrides=["camera.pitch_deg=30", "robot.model=g1"]).camera
    assert (camera.link, camera.pitch_deg) == ("torso_link", 30)


def test_load_profile_applies_robot_defaults_below_keys_of_same_file(tmp_path):
    (tmp_path / "robot.toml").write_text("[profile]\ncamera.link = 'trunk'\ncamera.pitch_deg = 10")
    (tmp_path / "profile.toml").write_text("robot.model = 'robot.toml'\ncamera.pitch_deg = 30")
    camera = load_profile(tmp_path / "profile.toml").camera
    assert (camera.link, camera.pitch_deg) == ("trunk", 30)


def test_apply_overrides_keeps_camera_of_stored_profile():
    assert apply_overrides(load_profile(), ["robot.model=g1"]).camera == load_profile().camera


@pytest.mark.parametrize("line", ["plugins = ['a.py']", "deploy.max_tilt = 1.3", "robot.model = 'g1'", "camera = 1"])
def test_load_profile_with_other_key_in_robot_file_raises_input_error(tmp_path, line):
    (tmp_path / "robot.toml").write_text(f"[profile]\n{line}")
    with pytest.raises(InputError, match="a robot file may set only"):
        load_profile(overrides={"robot.model": tmp_path / "robot.toml"})
