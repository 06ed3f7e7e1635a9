"""Two ranks that communicate over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch
from fakes.distributed_ranks import raise_on_worker_rank, train_without_broadcast
from support import TEST_OVERRIDES, build_set_options

from cref_cli.algorithms.distributed import spawn_local_group
from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.errors import CrefError
from cref_cli.runs import CHECKPOINT_FILENAME

pytestmark = pytest.mark.slow


def test_ranks_with_different_envs_reach_identical_weights():
    with spawn_local_group(2, train_without_broadcast) as distributed:
        (weights, metrics, obs), (other_weights, other_metrics, other_obs) = train_without_broadcast(distributed)
    torch.testing.assert_close(weights, other_weights, atol=0, rtol=0)
    assert all(metrics[name] == other_metrics[name] for name in ("learning_rate", "kl", "reward", "env_steps"))
    assert metrics["env_steps"] == 3 * 6 * 12
    assert obs.shape == (3, 48) and not torch.isclose(obs, other_obs).all(1).any()


def test_error_on_worker_rank_is_reported_by_rank_0():
    with (
        pytest.raises(CrefError, match="training process 1 failed: rank 1 has no such term"),
        spawn_local_group(2, raise_on_worker_rank) as distributed,
    ):
        raise_on_worker_rank(distributed)


def test_script_without_main_guard_fails_instead_of_hanging(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from cref_cli.algorithms.distributed import spawn_local_group\nwith spawn_local_group(2, print): pass\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert process.returncode == 1 and "training process 1 exited during start-up" in process.stderr


def test_torchrun_run_with_killed_rank_resumes(cli, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    options = build_set_options([*TEST_OVERRIDES, "train.checkpoint_minutes=1e-6"])
    command = [*launcher, f"--master-port={port}", "-m", "cref_cli", "train", *options, "--sim=mujoco", "--minutes=2"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

    def count_records():
        return sum(path.read_text().count("\n") for path in tmp_path.glob("runs/*/*.jsonl"))

    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and count_records() < 3:
            time.sleep(0.05)
        ranks = psutil.Process(process.pid).children()
        next(rank for rank in ranks if rank.environ().get("RANK") == "1").send_signal(signal.SIGKILL)
        assert "(2 processes)" in process.stderr.read()
    (run_directory,) = (tmp_path / "runs").iterdir()
    progress = load_checkpoint(run_directory / CHECKPOINT_FILENAME).progress
    assert progress.iteration >= 2
    result = cli("train", "--resume", "--steps", progress.env_steps + 1, "--json")
    assert json.loads(result.out)["iteration"] == progress.iteration + 1
