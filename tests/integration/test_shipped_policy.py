"""The policies in assets/policies/, through the commands that use them."""

import json

import pytest

from cref_cli.config.loading import diff_profiles, load_profile
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.evaluation import gait
from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.export.convert import TOLERANCE, compute_max_abs_error
from cref_cli.export.loading import load_policy
from cref_cli.runs import get_pretrained_path
from cref_cli.sim.backends import choose_backend

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["x2", "x2-stock-camera"])
def test_shipped_export_matches_its_checkpoint(name):
    policy = load_policy(get_pretrained_path(name=name))
    assert compute_max_abs_error(policy, OnnxPolicy(get_pretrained_path(".onnx", name).read_bytes(), name)) <= TOLERANCE
    assert load_policy(get_pretrained_path(".onnx", name)).profile == policy.profile


def test_shipped_x2_stores_the_default_profile():
    assert diff_profiles(load_policy(get_pretrained_path()).profile, load_profile("x2")) == []


def test_shipped_stock_camera_policy_has_its_profiles_camera_mount():
    changed = diff_profiles(
        load_policy(get_pretrained_path(name="x2-stock-camera")).profile, load_profile("x2-stock-camera")
    )
    assert [key for key in changed if key.startswith(("camera.", "deploy."))] == ["camera.fov_deg"]


def test_stock_camera_policy_passes_stairs_course(cli):
    result = cli("mujoco-check", "x2-stock-camera", "--course", "stairs-16x32")
    assert (result.code, "x2-stock-camera.onnx" in result.err) == (0, True)


def test_x2_passes_hard_stairs_only_with_depth(cli):
    options = ["--terrain", "stairs", "--level", "hard", "--episodes", 20, "--set", "train.threads=1", "--json"]
    with_depth, blind = (cli("eval", *options, *extra) for extra in ([], ["--blind"]))
    assert str(get_pretrained_path()) in with_depth.err
    assert json.loads(with_depth.out)["overall"] >= 0.95
    assert json.loads(blind.out)["overall"] < 0.2
    assert json.loads(blind.out)["protocol_overrides"] == ["blind"]


def test_x2_follows_flat_commands(monkeypatch):
    for name, value in (("EPISODE_COUNT", 2), ("FLAT_DURATION_S", 4.0)):
        monkeypatch.setattr(gait, name, value)
    policy = load_policy(get_pretrained_path())
    profile, _ = apply_protocol(policy.profile)
    setup = gait.GaitTestSetup(policy.actor, profile, policy.robot, choose_backend("mujoco"), 0)
    flat = gait.run_flat_tests(setup)["flat"]
    assert flat["slow"]["velocity"][0] < flat["walk"]["velocity"][0] < flat["fast"]["velocity"][0]
    assert flat["walk"]["velocity"] == pytest.approx([0.6, 0, 0], abs=0.15)
    assert 1 < flat["walk"]["steps_per_s"] < 5
    assert flat["curve"]["velocity"] == pytest.approx([0.5, 0, -0.5], abs=0.15)
    assert flat["turn"]["velocity"][2] == pytest.approx(0.7, abs=0.2)
    assert all(flat[name]["steps_per_s"] < 4 for name in ("backward", "side-step", "turn"))
    assert flat["stand"]["largest_drift"] < 0.1
    assert flat["backward"]["velocity"][0] < -0.2


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("export --out p.onnx", "deploy.max_tilt=0.6"),
        ("export --out p.onnx", "commands.path_speed_range=[0.3, 0.5]"),
        ("mujoco-check", "randomization.friction_range=[0.2, 0.2]"),
    ],
)
def test_override_without_effect_is_refused(cli, command, key):
    result = cli(*command.split(), "--set", key)
    assert (result.code, key.partition("=")[0] in result.err) == (2, True)


def test_mujoco_check_reports_overridden_damping_limit(cli):
    result = cli("mujoco-check", "--course", "gap-40", "--set", "deploy.max_joint_speed=5", "--json")
    assert (result.code, json.loads(result.out)["overridden"]) == (1, ["deploy.max_joint_speed"])


def test_eval_escapes_control_characters_in_policy_name(cli, tmp_path):
    name = tmp_path / "[red]\x1b[2J é.safetensors"
    name.symlink_to(get_pretrained_path())
    result = cli("eval", name, name, "--terrain", "gap", "--level", "easy", "--episodes", 1, "--blind")
    assert "[red]\\x1b[2J é" in result.out and "\x1b[2J" not in result.out + result.err
