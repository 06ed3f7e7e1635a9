"""Deployment's configuration, which is loaded without the training schema."""

import subprocess
import sys
from pathlib import Path

import pytest

from cref_cli.config.deploy import load_deploy_config
from cref_cli.errors import InputError

FORMAT_1_PATH = Path(__file__).parents[1] / "data" / "profile-v1.toml"


def test_load_deploy_config_prefers_overrides_then_named_then_stored_profile():
    text = FORMAT_1_PATH.read_text().replace("stale_s = 0.1", "stale_s = 0.2")
    assert load_deploy_config().stop_timeout_s == 0.1
    assert (load_deploy_config(text).stop_timeout_s, load_deploy_config(text).state_timeout_s) == (0.2, 0.5)
    config = load_deploy_config(text, "x2-stock-camera", ["deploy.upside_down=false"])
    assert (config.stop_timeout_s, config.depth_source, config.upside_down) == (0.1, "ros", False)


def test_load_deploy_config_invalid_value_names_key():
    with pytest.raises(InputError, match=r"^deploy\.max_tilt = 9: .*1\.3"):
        load_deploy_config(overrides=["deploy.max_tilt=9"])


def test_load_deploy_config_imports_no_training_schema_or_plugin(tmp_path):
    (tmp_path / "p.toml").write_text('plugins = ["missing.py"]\nrewards.knee_bend = -1')
    code = (
        "import sys; from cref_cli.config.deploy import load_deploy_config; load_deploy_config(None, sys.argv[1]); "
        "print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.toml"], text=True).split()
    assert not {"cref_cli.config.schema", "cref_cli.config.registry", "numpy"} & set(module_names)
