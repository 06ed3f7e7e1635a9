"""The CPU back end, on `mujoco.batch`."""

import ctypes
from pathlib import Path

import mujoco
import numpy as np
import torch
from mujoco.batch import SimulationError
from torch import Tensor

from cref_cli.sim.mujoco_model import (
    BOX_FIELDS,
    COLLISION_RADIUS,
    TRACE_FIELDS,
    build_randomized_batch,
    build_simulation_state,
    build_substep_trace,
    compile_scene_model,
    compute_box_fields,
    compute_foot_geoms,
)
from cref_cli.sim.protocol import SceneSpec, SimulationState, SubstepTrace

_BOX_RELOAD_DISTANCE = 0.12
"""An environment's nearest boxes are selected again once its robot has moved this far (m)."""
_SOLVER_TOLERANCE = 1e-6
_Warning = mujoco.mjtWarning
_DIVERGENCE_WARNINGS = [int(_Warning.mjWARN_BADQPOS), int(_Warning.mjWARN_BADQVEL), int(_Warning.mjWARN_BADQACC)]
_OVERFLOW_WARNINGS = [int(_Warning.mjWARN_CONTACTFULL), int(_Warning.mjWARN_CNSTRFULL)]
# Checkpoints store these keys, so their spelling is fixed.
_PHYSICS_STATE_KEY, _TERRAIN_IDS_KEY, _BOX_QUERY_POS_KEY = "state", "course", "anchor"


class MujocoSimulator:
    """Implements `Simulator`."""

    device = torch.device("cpu")

    def __init__(self, scene: SceneSpec) -> None:
        self._scene = scene
        num_envs, decimation = scene.num_envs, scene.config.decimation
        self._model = model = compile_scene_model(scene)
        # On this model the solver converges faster without a warm start, even with a tighter tolerance.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        model.opt.tolerance = _SOLVER_TOLERANCE
        _disable_profiling()
        self.batch = batch = build_randomized_batch(model, scene)
        self._geom_fields = {name: batch.expand(name) for name in BOX_FIELDS}
        self._geom_quat = batch.expand("geom_quat") if scene.terrains.has_rotated_boxes else None
        self._bvh_aabb = batch.expand("bvh_aabb")
        self._bvh_leaves, self._bvh_offsets = _flatten_world_bvh(model)
        self._qfrc_actuator, self._sensordata = batch.bind("qfrc_actuator"), batch.bind("sensordata")
        self._controls = np.zeros((num_envs, decimation, model.nu))
        self._controls[..., : model.nv - 6] = [joint.nominal for joint in scene.robot.joints]
        sizes = zip(TRACE_FIELDS, (model.nq, model.nv, model.nsensordata), strict=True)
        self._trace = {name: np.zeros((num_envs, decimation, size)) for name, size in sizes}
        self._terrain_ids = torch.zeros(num_envs, dtype=torch.int32)
        self._box_query_pos_w = torch.zeros(num_envs, 3)
        self._has_stepped = torch.zeros(num_envs, 1, dtype=torch.bool)
        self._diverged = torch.zeros(num_envs, dtype=torch.bool)
        self._overflow_count = 0
        self._active_env_ids: np.ndarray | None = None

    def step(self, joint_pos_targets: Tensor) -> None:
        batch = self.batch
        base_pos_w = torch.from_numpy(batch.qpos[:, :3]).float()
        moved_env_ids = ((base_pos_w - self._box_query_pos_w).norm(dim=1) > _BOX_RELOAD_DISTANCE).nonzero()[:, 0]
        self._load_boxes(moved_env_ids, base_pos_w[moved_env_ids])
        self._controls[..., : joint_pos_targets.shape[-1]] = joint_pos_targets.numpy()
        batch.warning[:] = 0
        self._diverged[:] = False
        try:
            self._run_substeps()
        except SimulationError as error:
            self._diverged[error.ids] = True
        warning_mask = batch.warning[..., 1] > 0
        self._diverged |= torch.from_numpy(warning_mask[:, _DIVERGENCE_WARNINGS].any(1))
        self._overflow_count += int(warning_mask[:, _OVERFLOW_WARNINGS].sum())
        self._has_stepped[:] = True

    def reset(self, reset_mask: Tensor, terrain_ids: Tensor, base_pose_w: Tensor, joint_pos: Tensor) -> None:
        env_ids = reset_mask.nonzero()[:, 0]
        numpy_env_ids = env_ids.numpy()
        self.batch.state[numpy_env_ids] = 0
        self.batch.qpos[numpy_env_ids] = torch.cat([base_pose_w[env_ids], joint_pos[env_ids]], 1).numpy()
        self._terrain_ids[env_ids] = terrain_ids[env_ids]
        self._has_stepped[env_ids] = self._diverged[env_ids] = False
        self._load_boxes(env_ids, base_pose_w[env_ids, :3])

    def add_root_velocity(self, lin_vel_w: Tensor) -> None:
        self.batch.qvel[:, :3] += lin_vel_w.numpy()

    def set_heel_toe_contact(self, mask: Tensor) -> None:
        geom_ids, fields = compute_foot_geoms(self._model, self._scene, mask)
        for name, values in fields.items():
            self._geom_fields[name][:, geom_ids] = values

    def set_active_envs(self, mask: Tensor) -> None:
        self._active_env_ids = None if mask.all() else mask.nonzero()[:, 0].numpy()

    def get_simulation_state(self) -> SimulationState:
        qfrc_actuator, sensordata = (
            torch.tensor(values).where(self._has_stepped, 0.0) for values in (self._qfrc_actuator, self._sensordata)
        )
        qpos, qvel = torch.from_numpy(self.batch.qpos), torch.from_numpy(self.batch.qvel)
        return build_simulation_state(qpos, qvel, qfrc_actuator, sensordata, self._diverged)

    def get_substep_trace(self) -> SubstepTrace:
        return build_substep_trace(*map(torch.from_numpy, self._trace.values()))

    def get_overflow_count(self) -> int:
        return self._overflow_count

    def get_state(self) -> dict[str, Tensor]:
        return {
            _PHYSICS_STATE_KEY: torch.tensor(self.batch.state),
            _TERRAIN_IDS_KEY: self._terrain_ids,
            _BOX_QUERY_POS_KEY: self._box_query_pos_w,
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.batch.state[:] = state[_PHYSICS_STATE_KEY].numpy()
        self._terrain_ids[:] = state[_TERRAIN_IDS_KEY]
        self._load_boxes(torch.arange(len(self._terrain_ids)), state[_BOX_QUERY_POS_KEY])

    def close(self) -> None:
        """Do nothing: garbage collection frees the batch."""

    def _run_substeps(self) -> None:
        decimation, env_ids = self._controls.shape[1], self._active_env_ids
        if env_ids is None:
            self.batch.rollout(decimation, self._controls, record=TRACE_FIELDS, out=self._trace)
            return
        trace = self.batch.rollout(decimation, self._controls[env_ids], record=TRACE_FIELDS, ids=env_ids)
        for name, values in self._trace.items():
            values[env_ids] = trace[name]

    def _load_boxes(self, env_ids: Tensor, base_pos_w: Tensor) -> None:
        """Fill the box slots of `env_ids`, and refit MuJoCo's bounding volume hierarchy over them."""
        if not len(env_ids):
            return
        self._box_query_pos_w[env_ids] = base_pos_w
        slot_count, terrains = self._scene.config.max_collision_boxes, self._scene.terrains
        nearest_boxes = terrains.find_nearest_boxes(self._terrain_ids[env_ids], base_pos_w, slot_count)
        self._overflow_count += int((nearest_boxes.excluded_distance < COLLISION_RADIUS).sum())
        numpy_env_ids, bounds = env_ids.numpy(), nearest_boxes.bounds.double()
        boxes, half_sizes = bounds.numpy(), terrains.compute_half_sizes(nearest_boxes._replace(bounds=bounds)).numpy()
        for name, values in compute_box_fields(boxes.mean(2), half_sizes).items():
            self._geom_fields[name][numpy_env_ids, :slot_count] = values
        if self._geom_quat is not None:
            quaternions = terrains.oriented_boxes.quaternions[nearest_boxes.oriented_ids]
            self._geom_quat[numpy_env_ids, :slot_count] = quaternions.numpy()
        lower = np.minimum.reduceat(boxes[:, self._bvh_leaves, 0], self._bvh_offsets, axis=1)
        upper = np.maximum.reduceat(boxes[:, self._bvh_leaves, 1], self._bvh_offsets, axis=1)
        self._bvh_aabb[numpy_env_ids, : len(self._bvh_offsets)] = np.concatenate([lower + upper, upper - lower], -1) / 2


def _disable_profiling() -> None:
    """Clear the timer callback that the Python bindings install, which costs 5% of a step."""
    for library in Path(mujoco.__file__).parent.glob("libmujoco*"):
        ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time").value = None


def _flatten_world_bvh(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated leaf geom ids of each node of the world body's hierarchy, and each node's offset."""

    def collect_leaves(node: int) -> list[int]:
        left, right = model.bvh_child[node]
        return [model.bvh_nodeid[node]] if left < 0 else collect_leaves(left) + collect_leaves(right)

    leaves_by_node = [collect_leaves(node) for node in range(model.body_bvhnum[0])]
    return np.concatenate(leaves_by_node), np.cumsum([0, *map(len, leaves_by_node[:-1])])
