"""Drives the Isaac Gym worker through shared memory, and converts between its conventions and ours."""

import os
import re
import select
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cref_cli.control_rate import CONTROL_DT
from cref_cli.errors import InputError, SimulatorError
from cref_cli.robots.links import LEFT_PREFIX, RIGHT_PREFIX
from cref_cli.robots.mjcf import TORQUE_FADE_START
from cref_cli.robots.model import RobotModel
from cref_cli.robots.urdf import build_robot_urdf
from cref_cli.sim.protocol import SceneSpec, SimulationState, SubstepTrace
from cref_cli.terrains.mesh import build_terrain_mesh

PYTHON_VARIABLE = "CREF_ISAACGYM_PYTHON"
START_TIMEOUT_S, STEP_TIMEOUT_S = 1800.0, 120.0
_FRICTION_BUCKET_COUNT = 64
# PhysX's messages have "need" or "needs", and most end with the second phrase. Each line counts once.
_OVERFLOW_MESSAGE = re.compile(rb"(needs? to increase|will miss interactions).*")


def find_worker_python() -> str:
    """Return the path of the Python interpreter that has Isaac Gym."""
    name = os.environ.get(PYTHON_VARIABLE)
    if not name:
        raise InputError(
            f"Isaac Gym is not set up: install Preview 4 under Python 3.8, and set {PYTHON_VARIABLE} to that python"
        )
    if not (path := shutil.which(name)):
        raise InputError(f"{PYTHON_VARIABLE}={name} is not a program; set it to the python that has Isaac Gym")
    return path


class IsaacGymSimulator:
    """Implements `Simulator`.

    Resets and pushes only edit the shared state and flag the environment. The worker applies them at the start of the
    next step, because Isaac Gym allows one call of each setter between steps.
    """

    def __init__(self, scene: SceneSpec, python: str, gpu_index: int) -> None:
        self.device, num_envs = scene.terrains.boxes.device, scene.num_envs
        self._mesh = build_terrain_mesh(scene.terrains.terrains, num_envs)
        # Not in /dev/shm, which a container limits to 64 MB. Both processes map the same pages on any file system.
        self._directory = tempfile.TemporaryDirectory(prefix="cref-isaacgym-")
        directory = Path(self._directory.name)
        try:
            (directory / "robot.urdf").write_text(build_robot_urdf(scene.robot), encoding="utf-8")
            vertices, triangles = self._mesh.vertices, self._mesh.triangles
            settings = _build_worker_settings(scene)
            np.savez(directory / "scene.npz", vertices=vertices, triangles=triangles, gpu_index=gpu_index, **settings)
            self._shared = _create_shared_arrays(directory, scene)
        except OSError as error:
            self._directory.cleanup()
            raise SimulatorError(
                f"cannot write Isaac Gym's terrain and state to {directory.parent}: {error.strerror or error}; "
                "free some space there, or set TMPDIR to another directory"
            ) from None
        self._shared["root"][:, 6] = 1.0
        self._tile_origins = torch.zeros(num_envs, 3)
        self._base_com = torch.tensor(scene.dynamics.com[:, 0], dtype=torch.float32)
        self._foot_indices = _get_foot_indices(scene.robot)
        self._log_path, self._log_offset, self._overflow_count = directory / "worker.log", 0, 0
        with self._log_path.open("wb") as log:
            self._worker = subprocess.Popen(
                [python, str(Path(__file__).with_name("worker.py")), str(directory)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=_build_worker_environment(python),
                start_new_session=True,  # Only the client handles SIGINT.
            )
        self._call_worker(START_TIMEOUT_S)
        (directory / "scene.npz").unlink()

    def step(self, joint_pos_targets: Tensor) -> None:
        self._shared["targets"].copy_(joint_pos_targets)
        self._call_worker(STEP_TIMEOUT_S)

    def reset(self, reset_mask: Tensor, terrain_ids: Tensor, base_pose_w: Tensor, joint_pos: Tensor) -> None:
        shared, cpu_mask = self._shared, reset_mask.cpu()
        terrain_ids, pose, joint_pos = (value[reset_mask].cpu() for value in (terrain_ids, base_pose_w, joint_pos))
        origins = torch.from_numpy(self._mesh.get_origins(terrain_ids.numpy(), cpu_mask.numpy().nonzero()[0]))
        self._tile_origins[cpu_mask] = origins
        for name in ("root", "dof", "torque", "force"):
            shared[name][cpu_mask] = 0.0
        shared["root"][cpu_mask, :7] = torch.cat([pose[:, :3] + origins, pose[:, 3:].roll(-1, 1)], 1)
        shared["dof"][cpu_mask, :, 0] = joint_pos
        shared["edited"][cpu_mask] = 1.0

    def add_root_velocity(self, lin_vel_w: Tensor) -> None:
        lin_vel_w = lin_vel_w.cpu()
        self._shared["root"][:, 7:10] += lin_vel_w
        self._shared["edited"][lin_vel_w.any(1), 0] = 1.0

    def set_heel_toe_contact(self, mask: Tensor) -> None:
        """Do nothing: Isaac Gym cannot change a shape once it is loaded, so each foot stays one box."""

    def set_active_envs(self, mask: Tensor) -> None:
        """Do nothing: Isaac Gym steps every environment."""

    def get_simulation_state(self) -> SimulationState:
        root, dof, torque, force = (self._shared[name].clone() for name in ("root", "dof", "torque", "force"))
        quaternion, ang_vel_w = root[:, 3:7].roll(1, 1), root[:, 10:13]
        foot_forces_w = force[:, self._foot_indices]
        # Isaac Gym gives each link's net force and not what it touched, so the force between the legs is unknown.
        body_force_w = force.sum(1) - foot_forces_w.sum(1)
        state = SimulationState(
            base_pos_w=root[:, :3] - self._tile_origins,
            base_quat_w=quaternion,
            base_lin_vel_w=root[:, 7:10] - torch.linalg.cross(ang_vel_w, _rotate_vector(quaternion, self._base_com)),
            base_ang_vel_b=_rotate_vector(quaternion * torch.tensor([1, -1, -1, -1]), ang_vel_w),
            joint_pos=dof[..., 0],
            joint_vel=dof[..., 1],
            joint_torques=torque,
            foot_forces_w=foot_forces_w,
            body_force_w=body_force_w,
            leg_contact_force_w=torch.zeros_like(body_force_w),
            diverged=~root.isfinite().all(1),
        )
        return SimulationState(**{name: value.to(self.device) for name, value in vars(state).items()})

    def get_substep_trace(self) -> SubstepTrace:
        """Return the trace. Its forces are not averaged, so one may be 0 for a physics step during contact."""
        dof, foot_force = (self._shared[name].to(self.device) for name in ("dof_trace", "foot_force_trace"))
        return SubstepTrace(dof[..., 0], dof[..., 1], foot_force)

    def get_overflow_count(self) -> int:
        """Count the messages in the worker's log, since PhysX reports a full buffer only by printing."""
        with self._log_path.open("rb") as log:
            log.seek(self._log_offset)
            complete_lines = log.read().rpartition(b"\n")[0]
        self._log_offset += len(complete_lines)
        self._overflow_count += len(_OVERFLOW_MESSAGE.findall(complete_lines))
        return self._overflow_count

    def get_state(self) -> dict[str, Tensor]:
        """Return no state: PhysX does not expose its contact caches."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Do nothing, since `get_state` is empty."""

    def close(self) -> None:
        self._worker.kill()
        self._worker.communicate()
        self._directory.cleanup()

    def _call_worker(self, timeout_s: float) -> None:
        """Send a one-byte request, and wait up to `timeout_s` for the one-byte reply."""
        requests, replies = self._worker.stdin, self._worker.stdout
        assert requests and replies
        try:
            requests.write(b".")
            is_ready = bool(select.select([replies], [], [], timeout_s)[0])
            if is_ready and replies.read(1):
                return
        except BrokenPipeError:
            is_ready = True
        if is_ready:
            lines = self._log_path.read_text(errors="replace").strip().splitlines()
            description = f"stopped with code {self._worker.wait()}: {lines[-1] if lines else 'it printed nothing'}"
        else:
            description = f"did not answer for {timeout_s:g} s"
        self.close()
        raise SimulatorError(f"the Isaac Gym worker {description}")


def _build_worker_environment(python: str) -> dict[str, str]:
    """Return `os.environ`, with the search paths that activating the environment of `python` would give.

    `gymtorch` runs that environment's `ninja` on every import, and `gymapi` links to a conda Python's libpython.
    """
    bin_directory = Path(python).absolute().parent
    directories = {"PATH": bin_directory, "LD_LIBRARY_PATH": bin_directory.parent / "lib"}
    return os.environ | {
        name: os.pathsep.join(filter(None, [str(directory), os.environ.get(name)]))
        for name, directory in directories.items()
    }


def _create_shared_arrays(directory: Path, scene: SceneSpec) -> dict[str, Tensor]:
    """Create and map one zeroed file in `directory` for each array that the worker also maps."""
    (num_envs, joint_count), decimation = scene.dynamics.kp.shape, scene.config.decimation
    shapes = {
        "root": (13,),
        "dof": (joint_count, 2),
        "edited": (2,),
        "targets": (decimation, len(scene.robot.leg_joints)),
        "torque": (joint_count,),
        "force": (len(scene.robot.links), 3),
        "dof_trace": (decimation, joint_count, 2),
        "foot_force_trace": (decimation, 2, 3),
    }
    for name, shape in shapes.items():  # Not sparse: on a full disk, a store to a sparse mapping raises SIGBUS.
        np.save(directory / f"{name}.npy", np.zeros((num_envs, *shape), np.float32))
    return {name: torch.from_numpy(np.load(directory / f"{name}.npy", mmap_mode="r+")) for name in shapes}


def _build_worker_settings(scene: SceneSpec) -> dict[str, Any]:
    """Return what the worker needs to build the actors, in the robot model's order of joints and links."""
    robot, dynamics = scene.robot, scene.dynamics
    axes = np.array([link.compute_principal_inertia()[1] for link in robot.links])
    # PhysX limits the number of materials, so friction is quantized.
    buckets = np.linspace(dynamics.friction.min(), dynamics.friction.max(), _FRICTION_BUCKET_COUNT)
    settings = vars(dynamics) | {
        "friction": buckets[np.abs(dynamics.friction[:, None] - buckets).argmin(1)],
        "inertia": np.einsum("lij,nlj,lkj->nlik", axes, dynamics.inertia, axes),
        "links": [link.name for link in robot.links],
        "joints": [joint.name for joint in robot.joints],
        "nominal": [joint.nominal for joint in robot.joints],
        "speed_limit": [joint.speed_limit for joint in robot.joints],
        "fade_start": TORQUE_FADE_START,
        "foot_indices": _get_foot_indices(robot),
        "collision_filters": [_get_collision_filter(link.name) for link in robot.links],
        "dt": CONTROL_DT / scene.config.decimation,
    }
    return {name: np.asarray(value) for name, value in settings.items()}


def _get_foot_indices(robot: RobotModel) -> list[int]:
    return [robot.get_link_index(name) for name in robot.foot_links]


def _get_collision_filter(link_name: str) -> int:
    """Shapes that share a filter bit do not collide, which leaves only the left leg against the right."""
    return 1 if link_name.startswith(LEFT_PREFIX) else 2 if link_name.startswith(RIGHT_PREFIX) else 3


def _rotate_vector(quaternion: Tensor, vector: Tensor) -> Tensor:
    """Rotate `vector`, shape (N, 3), by `quaternion`, shape (N, 4), with w first."""
    double_cross = 2 * torch.linalg.cross(quaternion[:, 1:], vector)
    return vector + quaternion[:, :1] * double_cross + torch.linalg.cross(quaternion[:, 1:], double_cross)
