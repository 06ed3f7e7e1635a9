"""Files that earlier releases wrote must open whole. Add a file for each new format version; never rewrite one."""

import json

import pytest
import tomli
from safetensors.torch import load_file
from support import DATA_DIRECTORY

from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.config.renames import REWARD_RENAMES
from cref_cli.deployment.policy import OnnxPolicy
from cref_cli.experiments.hypotheses import evaluate_hypotheses
from cref_cli.experiments.tables import build_study_tables
from cref_cli.export.convert import TOLERANCE, compute_max_abs_error
from cref_cli.export.loading import load_policy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("checkpoint-v1.safetensors", "export-v1.onnx"),
        ("export-v1.onnx", "export-v1.onnx"),
        ("checkpoint-v2.safetensors", "export-of-v2.onnx"),
        ("export-of-v2.onnx", "export-of-v2.onnx"),
    ],
)
def test_stored_policy_gives_its_original_joint_targets(name, export):
    stored = OnnxPolicy((DATA_DIRECTORY / export).read_bytes(), name)
    assert compute_max_abs_error(load_policy(DATA_DIRECTORY / name), stored) <= TOLERANCE


def test_version_1_export_gains_no_reward_or_behaviour_from_later_keys():
    profile = load_policy(DATA_DIRECTORY / "export-v1.onnx").profile
    written = tomli.loads((DATA_DIRECTORY / "profile-v1.toml").read_text(encoding="utf-8"))
    active_names = {name for name, term in profile.rewards.items() if term.weight != 0}
    assert active_names and active_names <= {REWARD_RENAMES.get(name, name) for name in written["rewards"]}
    assert profile.ppo.num_critic_epochs == 0


def test_version_1_critic_has_zero_weights_for_newer_inputs():
    path = DATA_DIRECTORY / "checkpoint-v1.safetensors"
    stored, loaded = load_file(path)["agent.critic.0.weight"], load_checkpoint(path).tensors["agent.critic.0.weight"]
    assert loaded[:, : stored.shape[1]].equal(stored) and not loaded[:, stored.shape[1] :].any()


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_stored_checkpoint_continues_training(cli, version):
    result = cli("train", "--from", DATA_DIRECTORY / f"checkpoint-v{version}.safetensors", "--steps", 73, "--json")
    assert json.loads(result.out)["iteration"] == 4


def test_version_1_comparison_gives_same_tables_and_claims():
    stored = json.loads((DATA_DIRECTORY / "comparison-v1.json").read_bytes())
    success = next(build_study_tables(stored["variants"]))
    assert success.rows[0] == (
        "full",
        "89.0/87.0/65.0/15.0",
        "91.0/42.0/0.0/0.0",
        "99.0/85.0/0.0/0.0",
        "12/20",
        "47.75",
    )
    assert evaluate_hypotheses(stored["variants"]) == [pytest.approx(claim) for claim in stored["claims"]]
