"""The MuJoCo Warp back end: the CPU back end's model, on a GPU. It also runs, slowly, on Warp's CPU device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import mujoco_warp
import torch
import warp as wp
from torch import Tensor

from cref_cli.cuda_graph import run_outside_graph
from cref_cli.sim.mujoco_model import (
    BOX_FIELDS,
    COLLISION_RADIUS,
    TRACE_FIELDS,
    build_randomized_batch,
    build_simulation_state,
    build_substep_trace,
    compile_scene_model,
    compute_foot_geoms,
)
from cref_cli.sim.protocol import SceneSpec, SimulationState, SubstepTrace
from cref_cli.warp_setup import get_torch_stream, initialize_warp

CONTACTS_PER_ENV, MAX_CONSTRAINTS_PER_ENV = 48, 256
"""Buffer sizes. The contact buffer is shared by all environments. A robot lying on stairs needs about half of each."""
_Overflow = mujoco_warp.OverflowType
_SOLVER_FLAGS = _Overflow.ITERATIONS | _Overflow.LS_ITERATIONS | _Overflow.BADQACC
"""The flags of `Data.overflow` that do not indicate a full buffer."""


class WarpSimulator:
    """Implements `Simulator`. torch and Warp share all memory, and only `get_overflow_count` waits for the device."""

    def __init__(self, scene: SceneSpec) -> None:
        initialize_warp()
        self._scene, self.device = scene, scene.terrains.boxes.device
        num_envs = scene.num_envs
        self._mujoco_model = model = compile_scene_model(scene)
        # Use the CPU back end's box-box routine in place of general convex collision.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD
        batch = build_randomized_batch(model, scene)
        field_names = [name for name, spec in mujoco_warp.Model.__annotations__.items() if _is_per_world(spec)]
        per_env_fields = {name: batch.expanded(name) for name in field_names if name in mujoco.batch.MODEL_FIELDS}
        per_env_fields = {name: values for name, values in per_env_fields.items() if values is not None}
        with self._use_torch_stream():
            self._model = mujoco_warp.put_model(model, dict.fromkeys([*per_env_fields, *BOX_FIELDS], num_envs))
            self._model.opt.warn_overflow = False
            data = mujoco_warp.make_data(model, num_envs, nconmax=CONTACTS_PER_ENV, njmax=MAX_CONSTRAINTS_PER_ENV)
        self._data = data
        for name, values in per_env_fields.items():
            field = wp.to_torch(getattr(self._model, name))
            field.copy_(torch.tensor(values).view(field.shape))
        slot_count = scene.config.max_collision_boxes
        self._geom_fields = {name: wp.to_torch(getattr(self._model, name)) for name in BOX_FIELDS}
        _, self._box_half_size, self._box_radius, self._box_aabb = (
            field[:, :slot_count] for field in self._geom_fields.values()
        )
        self._box_center = wp.to_torch(data.geom_xpos)[:, :slot_count]
        self._box_quat = wp.to_torch(data.geom_xquat)[:, :slot_count]
        self._qpos, self._qvel, self._overflow_flags = map(wp.to_torch, (data.qpos, data.qvel, data.overflow))
        self._qfrc_actuator, self._sensordata, self._qacc_warmstart = map(
            wp.to_torch, (data.qfrc_actuator, data.sensordata, data.qacc_warmstart)
        )
        decimation, nominal = scene.config.decimation, [joint.nominal for joint in scene.robot.joints]
        self._controls = self._qpos.new_zeros(decimation, num_envs, model.nu)
        self._controls[..., : len(nominal)] = self._qpos.new_tensor(nominal)
        self._trace = [self._qpos.new_zeros(decimation, *getattr(data, name).shape) for name in TRACE_FIELDS]
        self._substep_arrays = [[*map(wp.from_torch, rows)] for rows in zip(self._controls, *self._trace, strict=True)]
        self._terrain_ids = torch.zeros(num_envs, dtype=torch.int32, device=self.device)
        self._diverged = torch.zeros(num_envs, dtype=torch.bool, device=self.device)
        self._overflow_count = torch.zeros((), dtype=torch.int64, device=self.device)
        self._graph = self._capture_substeps() if self.device.type == "cuda" else None

    def step(self, joint_pos_targets: Tensor) -> None:
        terrains = self._scene.terrains
        boxes = terrains.find_nearest_boxes(
            self._terrain_ids, self._qpos[:, :3], self._scene.config.max_collision_boxes
        )
        half_size = terrains.compute_half_sizes(boxes)
        self._box_center[:], self._box_radius[:] = boxes.bounds.mean(2), half_size.norm(dim=-1)
        if terrains.has_rotated_boxes:
            self._box_quat[:] = terrains.oriented_boxes.quaternions[boxes.oriented_ids]
        self._box_half_size[:] = self._box_aabb[:, :, 1] = half_size
        self._overflow_flags.zero_()
        self._controls[..., : joint_pos_targets.shape[-1]] = joint_pos_targets.transpose(0, 1)
        run_outside_graph(self._launch_physics)  # The solver's loop is a conditional node, which torch cannot capture.
        torch.ne(self._overflow_flags & int(_Overflow.BADQACC), 0, out=self._diverged)
        is_buffer_full = self._overflow_flags & ~int(_SOLVER_FLAGS) != 0
        self._overflow_count += (is_buffer_full | (boxes.excluded_distance < COLLISION_RADIUS)).sum()

    def reset(self, reset_mask: Tensor, terrain_ids: Tensor, base_pose_w: Tensor, joint_pos: Tensor) -> None:
        self._qpos[:] = torch.where(reset_mask[:, None], torch.cat([base_pose_w, joint_pos], 1), self._qpos)
        for field in (self._qvel, self._qacc_warmstart, self._qfrc_actuator, self._sensordata):
            field.masked_fill_(reset_mask[:, None], 0.0)
        torch.where(reset_mask, terrain_ids, self._terrain_ids, out=self._terrain_ids)
        self._diverged.masked_fill_(reset_mask, False)

    def add_root_velocity(self, lin_vel_w: Tensor) -> None:
        self._qvel[:, :3] += lin_vel_w

    def set_heel_toe_contact(self, mask: Tensor) -> None:
        geom_ids, values = compute_foot_geoms(self._mujoco_model, self._scene, mask)
        for name, field in self._geom_fields.items():
            field[:, geom_ids] = field.new_tensor(values[name]).view_as(field[:, geom_ids])

    def set_active_envs(self, mask: Tensor) -> None:
        """Do nothing: the captured graph steps every environment."""

    def get_simulation_state(self) -> SimulationState:
        return build_simulation_state(self._qpos, self._qvel, self._qfrc_actuator, self._sensordata, self._diverged)

    def get_substep_trace(self) -> SubstepTrace:
        return build_substep_trace(*(values.transpose(0, 1) for values in self._trace))

    def get_overflow_count(self) -> int:
        return int(self._overflow_count)

    def get_state(self) -> dict[str, Tensor]:
        """Return no state: the order of contacts on a GPU is nondeterministic, so no run repeats exactly."""
        return {}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Do nothing, since `get_state` is empty."""

    def close(self) -> None:
        """Do nothing: Warp frees its arrays with this object."""

    def _capture_substeps(self) -> Any:
        """Capture one control step as a CUDA graph. Capture needs loaded kernels and Warp's own stream."""
        torch.cuda.synchronize(self.device)
        with wp.ScopedDevice(wp.device_from_torch(self.device)):
            self._run_substeps()
            with wp.ScopedCapture() as capture:
                self._run_substeps()
            wp.synchronize_device()
        return capture.graph

    def _launch_physics(self) -> None:
        if self._graph:
            wp.capture_launch(self._graph, stream=get_torch_stream(self.device))
        else:
            with self._use_torch_stream():
                self._run_substeps()

    def _run_substeps(self) -> None:
        for control, *trace in self._substep_arrays:
            wp.copy(self._data.ctrl, control)
            mujoco_warp.step(self._model, self._data)
            for name, destination in zip(TRACE_FIELDS, trace, strict=True):
                wp.copy(destination, getattr(self._data, name))

    @contextmanager
    def _use_torch_stream(self) -> Iterator[None]:
        with wp.ScopedDevice(wp.device_from_torch(self.device)), wp.ScopedStream(get_torch_stream(self.device)):
            yield


def _is_per_world(field_type: Any) -> bool:
    return getattr(field_type, "shape", ())[:1] == ("*",)
