import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

# As `cref` does for itself, before torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli(monkeypatch, capfd, tmp_path):
    """Run the command line in this process, from an empty directory."""
    from cref_cli.main import main

    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["cref", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=exit_info.value.code or 0, out=out, err=err)

    return run_cli


@pytest.fixture(scope="session")
def checkpoint_file(tmp_path_factory):
    """A barely trained policy whose weights, biases and norms are all far from their initial values."""
    import torch
    from support import make_runner

    from cref_cli.checkpoints.checkpoint import save_checkpoint

    runner = make_runner()
    runner.run_iteration()
    with torch.no_grad():
        for parameter in runner.ema_actor.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    path = tmp_path_factory.mktemp("policy") / "checkpoint.safetensors"
    save_checkpoint(runner.create_checkpoint(), path)
    return path


@pytest.fixture
def isaacgym_double(monkeypatch):
    from support import use_isaacgym_double

    use_isaacgym_double(monkeypatch)


@pytest.fixture(autouse=True)
def configure_torch():
    """One thread suits these small batches. Hypothesis needs denormals, which training flushes to zero."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.set_flush_denormal(False)
