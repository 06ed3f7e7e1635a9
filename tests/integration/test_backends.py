"""Choosing a back end, moving a run between back ends, and the behaviour that is specific to each."""

import json
import sys

import pytest
import torch
import warp as wp
from fakes.fake_cuda import (
    SYNCHRONIZING_OPERATIONS,
    FakeCudaMode,
    capture_graph_on_cpu,
    find_calling_line,
    requires_gpu,
)
from support import TEST_OVERRIDES, build_set_options, make_runner, make_test_profile
from torch.utils._python_dispatch import TorchDispatchMode

from cref_cli import cuda_graph
from cref_cli.checkpoints.checkpoint import load_checkpoint
from cref_cli.config.loading import load_profile
from cref_cli.envs.processor import STATUS_MIRROR
from cref_cli.evaluation.protocol import build_extra_scenarios, build_grid_scenarios
from cref_cli.evaluation.scoring import EvaluationConfig, evaluate_scenarios
from cref_cli.runners.runner import OnPolicyRunner
from cref_cli.runs import CHECKPOINT_FILENAME
from cref_cli.sensors import depth, footholds, heights, kinematics, proximity
from cref_cli.sim import mujoco_warp
from cref_cli.sim.backends import choose_backend
from cref_cli.sim.isaacgym import client

OPTIONS = build_set_options(TEST_OVERRIDES)
SENSOR_KERNELS = [
    value
    for module in (depth, footholds, heights, kinematics, proximity)
    for value in vars(module).values()
    if isinstance(value, wp.Kernel)
] + [depth._build_row_kernel(64)]


def make_warp_runner(*overrides):
    return OnPolicyRunner(make_test_profile(*overrides), choose_backend("mujoco-warp"))


class SynchronizationDetector(TorchDispatchMode):
    """Lists, in `synchronizations`, each operation that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.synchronizations = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        indices = args[1] if name in ("index", "index_put_") else ()
        if name in SYNCHRONIZING_OPERATIONS or any(
            index is not None and index.dtype == torch.bool for index in indices
        ):
            self.synchronizations.add(f"{name} in {find_calling_line()}")
        return operation(*args, **(kwargs or {}))


def test_auto_backend_prefers_isaac_gym_then_gpu_then_cpu(monkeypatch):
    monkeypatch.delenv(client.PYTHON_VARIABLE, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_backend().name == "mujoco"
    for name, value in (("is_available", True), ("device_count", 2), ("set_device", None)):
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (choose_backend().name, str(choose_backend().device)) == ("mujoco-warp", "cuda:1")
    monkeypatch.setenv(client.PYTHON_VARIABLE, sys.executable)
    assert choose_backend().name == "isaacgym"


@pytest.mark.slow
def test_run_resumes_on_every_simulator(cli, isaacgym_double):
    for iteration, simulator in enumerate(["mujoco", "mujoco-warp", "isaacgym", "mujoco"], 1):
        options = [*OPTIONS, "--out", "run", *(["--resume"] if iteration > 1 else [])]
        result = cli("train", *options, "--sim", simulator, "--steps", iteration * 72, "--json")
        assert f"with {simulator} on" in result.err
        metrics = json.loads(result.out)
        assert (metrics["iteration"], metrics["failures/diverged"], metrics["overflows"]) == (iteration, 0, 0)


@pytest.mark.slow
def test_rollout_on_mujoco_warp_never_synchronizes():
    building_overrides = "terrain.proportions.winding_stairs=0.5", "rewards.foot_side_overhang=-1"
    runner = make_warp_runner("termination.episode_length_s=0.1", "foothold.frame=touchdown", *building_overrides)
    with SynchronizationDetector() as detector:
        rollout = runner.collector.collect_rollout(runner.policy, 10)
    assert rollout.dones.any()
    assert detector.synchronizations == set()


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU enforces this")
def test_training_and_evaluation_never_mix_host_and_device_tensors(monkeypatch, checkpoint_file):
    profile = make_test_profile("termination.episode_length_s=0.1")
    scenarios = build_grid_scenarios("stairs", "hard") + build_extra_scenarios()
    config = EvaluationConfig(scenarios, 1, 0, record_gates=True, record_footholds=True, record_attention=True)
    with FakeCudaMode() as fake_cuda:
        backend = fake_cuda.create_backend(monkeypatch)
        runner, checkpoint = OnPolicyRunner(profile, backend), load_checkpoint(checkpoint_file)
        checkpoint.tensors = {name: tensor.cpu() for name, tensor in checkpoint.tensors.items()}
        runner.load_checkpoint(checkpoint)
        runner.run_iteration()
        runner.create_checkpoint()
        evaluate_scenarios(runner.ema_actor, profile, runner.robot, config, backend)
        assert fake_cuda.violations == set()
        runner.env.episode.command.add(torch.zeros(3))  # The fake must detect this host tensor.
        assert fake_cuda.violations


@pytest.mark.slow
def test_replayed_sensor_graphs_give_same_rollout(monkeypatch):
    captured_functions = []

    def collect_rollout():
        runner = make_runner("termination.episode_length_s=0.2")
        return vars(runner.collector.collect_rollout(runner.policy, 24))

    def capture_function(function, inputs):
        captured_functions.append(function)
        return capture_graph_on_cpu(lambda: function(*inputs))

    expected = collect_rollout()
    monkeypatch.setattr(cuda_graph, "can_capture", lambda device: True)
    monkeypatch.setattr(cuda_graph, "capture_function", capture_function)
    torch.testing.assert_close(collect_rollout(), expected, atol=0, rtol=0)
    assert len(captured_functions) == 3 and expected["dones"].any()


@pytest.mark.slow
@requires_gpu
def test_sensors_in_cuda_graphs_match_eager_launches(monkeypatch):
    runner = make_warp_runner()
    runner.collector.collect_rollout(runner.policy, 20)
    env = runner.env

    def read_sensors():
        robot_data = env._tracker.compute_robot_data(env.robot_data.sim_state, env.episode)
        status = env.observation.proprio[:, : len(STATUS_MIRROR)]
        critic_obs = env.critic_obs_builder.build_observation(status, robot_data, env.episode)
        return env.camera.render_depth(env.episode), critic_obs

    graphed_readings = read_sensors()
    monkeypatch.setattr(cuda_graph, "can_capture", lambda device: False)
    torch.testing.assert_close(graphed_readings, read_sensors())


@pytest.mark.slow
def test_mujoco_warp_with_full_constraint_buffer_reports_overflows(monkeypatch):
    monkeypatch.setattr(mujoco_warp, "MAX_CONSTRAINTS_PER_ENV", 16)
    assert make_warp_runner().run_iteration()["overflows"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("kernel", SENSOR_KERNELS, ids=lambda kernel: kernel.key)
def test_sensor_kernel_compiles_for_cuda(kernel, tmp_path):
    wp.init()
    if not wp.get_cuda_supported_archs():
        pytest.skip("this build of Warp has no CUDA compiler")
    wp.compile_aot_module(kernel.module, arch=90, module_dir=tmp_path, use_ptx=True)
    assert any(kernel.key in path.read_text() for path in tmp_path.rglob("*.ptx"))


@pytest.mark.slow
@requires_gpu
def test_default_profile_trains_4096_envs_in_8_gb_without_overflow():
    initial_free_bytes = torch.cuda.mem_get_info()[0]
    runner = OnPolicyRunner(load_profile(), choose_backend("mujoco-warp"))
    metrics = [runner.run_iteration() for _ in range(5)][-1]
    assert (runner.env.num_envs, metrics["overflows"], metrics["failures/diverged"]) == (4096, 0, 0)
    assert initial_free_bytes - torch.cuda.mem_get_info()[0] < 8e9


@pytest.mark.parametrize(
    ("python", "expected_message"),
    [
        ("", "set CREF_ISAACGYM_PYTHON"),
        ("no-such-python", "not a program"),
        pytest.param(sys.executable, "No module named 'isaacgym'", marks=pytest.mark.slow),
    ],
)
def test_train_without_isaac_gym_names_the_cause(cli, monkeypatch, python, expected_message):
    monkeypatch.setenv(client.PYTHON_VARIABLE, python)
    result = cli("train", *OPTIONS, "--sim", "isaacgym")
    assert result.code and expected_message in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected_message"), [("crash", "code 139: PhysX Internal CUDA error"), ("hang", "did not answer")]
)
def test_isaac_gym_worker_failure_saves_checkpoint(
    cli, isaacgym_double, monkeypatch, tmp_path, fault, expected_message
):
    monkeypatch.setenv("ISAACGYM_DOUBLE_FAULT", f"{fault}@{2 * 12 * 4 + 5}")
    monkeypatch.setattr(client, "STEP_TIMEOUT_S", 5.0)
    result = cli("train", *OPTIONS, "--out", "run")
    assert (result.code, expected_message in result.err, "--resume" in result.err) == (1, True, True)
    assert load_checkpoint(tmp_path / "run" / CHECKPOINT_FILENAME).progress.iteration == 2
