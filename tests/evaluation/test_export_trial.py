"""The standing and walking trial of an export."""

import pytest
from deployment_support import make_controller

from cref_cli.commands.run import load_deployed_policy
from cref_cli.deployment.metadata import ExportTrial
from cref_cli.evaluation.export_trial import run_export_trial
from cref_cli.runs import get_pretrained_path


@pytest.mark.slow
def test_policy_that_ignores_commands_only_stands():
    controller = make_controller(get_pretrained_path(".onnx", "x2-stock-camera"))
    controller.command_range *= 0
    assert run_export_trial(controller) == ExportTrial(stands=True, walks=False)


@pytest.mark.slow
def test_deployed_checkpoint_records_trial(checkpoint_file):
    assert load_deployed_policy(checkpoint_file).metadata.trial.walks is False
