"""Only what a training back end needs. Link poses are left out: they are stale after a reset, and must not be used."""

import copy
import ctypes
import enum
import os
import time
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import torch

from . import physics
from .gymtorch import Tensor
from .stubs import STUB_MEMBERS, Struct, check_against_stubs

UpAxis = enum.IntEnum("UpAxis", "UP_AXIS_Y UP_AXIS_Z", start=0)
SimType = enum.IntEnum("SimType", "SIM_PHYSX SIM_FLEX", start=0)
DofDriveMode = enum.IntEnum("DofDriveMode", "DOF_MODE_NONE DOF_MODE_POS DOF_MODE_VEL DOF_MODE_EFFORT", start=0)
ContactCollection = enum.IntEnum("ContactCollection", "CC_NEVER CC_LAST_SUBSTEP CC_ALL_SUBSTEPS", start=0)
for _enum_type in (UpAxis, SimType, DofDriveMode, ContactCollection):
    assert set(_enum_type.__members__) <= set(STUB_MEMBERS)
    globals().update(_enum_type.__members__)

PhysXParams, Transform, Mat33 = (type(name, (Struct,), {}) for name in ("PhysXParams", "Transform", "Mat33"))
TriangleMeshParams, AssetOptions = (type(name, (Struct,), {}) for name in ("TriangleMeshParams", "AssetOptions"))
RigidShapeProperties = type("RigidShapeProperties", (Struct,), {})
RigidBodyProperties = type("RigidBodyProperties", (Struct,), {})
Sim, Env, Asset = (type(name, (SimpleNamespace,), {}) for name in ("Sim", "Env", "Asset"))
_DOF = [
    (name, "f4") for name in ("lower", "upper", "stiffness", "damping", "velocity", "effort", "friction", "armature")
]
_DROPOUT_PERIOD = 50
_OVERFLOW_MESSAGES = [
    b"The application %s to increase PxgDynamicsMemoryConfig::%s to 99, otherwise the simulation will miss interactions"
    % parts
    for parts in ((b"need", b"foundLostPairsCapacity"), (b"needs", b"foundLostAggregatePairsCapacity"))
]


class Vec3(Struct):
    def __init__(self, x, y, z):
        super().__init__(x=x, y=y, z=z)

    def __iter__(self):
        return iter((self.x, self.y, self.z))


class SimParams(Struct):
    def __init__(self):
        super().__init__(up_axis=UpAxis.UP_AXIS_Y, gravity=Vec3(0.0, -9.8, 0.0), physx=PhysXParams())


def acquire_gym():
    return Gym()


@check_against_stubs
class Gym:
    def create_sim(self, compute, graphics, sim_type, parameters):
        assert (graphics, sim_type, parameters.up_axis) == (-1, SimType.SIM_PHYSX, UpAxis.UP_AXIS_Z)
        return Sim(parameters=parameters, actors=[], tensors=None, pending={}, steps=0, fetched=True)

    def add_triangle_mesh(self, sim, vertices, triangles, mesh):
        assert (vertices.dtype, triangles.dtype) == (np.float32, np.uint32)
        assert (vertices.shape, triangles.shape) == ((3 * mesh.nb_vertices,), (3 * mesh.nb_triangles,))
        sim.boxes, sim.friction = physics.extract_boxes(vertices, triangles), mesh.dynamic_friction

    def load_asset(self, sim, directory, name, options):
        assert options.use_physx_armature, "armature would inflate the links' inertia"
        urdf = physics.Urdf(Path(directory, name))
        counts = [len(urdf.elements[link].findall("collision")) for link in urdf.links]
        shapes = [RigidShapeProperties(friction=1.0, filter=0) for _ in range(sum(counts))]
        return Asset(urdf=urdf, options=options, counts=counts, shapes=shapes)

    def get_asset_dof_names(self, asset):
        return list(asset.urdf.joints)

    def get_asset_rigid_body_names(self, asset):
        return list(asset.urdf.links)

    def get_asset_rigid_body_shape_indices(self, asset):
        return [SimpleNamespace(start=sum(asset.counts[:i]), count=count) for i, count in enumerate(asset.counts)]

    def get_asset_rigid_shape_properties(self, asset):
        return copy.deepcopy(asset.shapes)

    def set_asset_rigid_shape_properties(self, asset, shapes):
        asset.shapes = copy.deepcopy(shapes)

    def create_env(self, sim, lower, upper, per_row):
        assert not any([*lower, *upper]), "each environment would have coordinates of its own"
        return Env(sim=sim)

    def create_actor(self, env, asset, pose, name, group, collision_filter, segmentation):
        assert env.sim.tensors is None, "an actor was created after prepare_sim"
        assert (group, collision_filter) == (len(env.sim.actors), 0)
        dofs = np.zeros(len(asset.urdf.joints), [*_DOF, ("driveMode", "i4")])
        for index, link in enumerate(asset.urdf.links[1:]):
            for key, value in asset.urdf.joints_by_child[link].find("limit").attrib.items():
                dofs[key][index] = float(value)
        bodies = [RigidBodyProperties(inertia=Mat33()) for _ in asset.urdf.links]
        env.actor = SimpleNamespace(
            asset=asset, pose=pose, dofs=dofs, bodies=bodies, shapes=copy.deepcopy(asset.shapes)
        )
        env.sim.actors.append(env.actor)
        return 0

    def get_actor_rigid_shape_properties(self, env, actor):
        return copy.deepcopy(env.actor.shapes)

    def set_actor_rigid_shape_properties(self, env, actor, shapes):
        env.actor.shapes = shapes

    def get_actor_dof_properties(self, env, actor):
        return env.actor.dofs.copy()

    def set_actor_dof_properties(self, env, actor, dofs):
        env.actor.dofs = dofs

    def get_actor_rigid_body_properties(self, env, actor):
        return copy.deepcopy(env.actor.bodies)

    def set_actor_rigid_body_properties(self, env, actor, bodies, recompute_inertia):
        assert env.sim.tensors is None and not recompute_inertia
        env.actor.bodies = bodies

    def prepare_sim(self, sim):
        for actor in sim.actors:
            actor.model, actor.data = physics.build_model(actor, sim.boxes, sim.parameters, sim.friction)
            actor.data.qpos[:3] = list(actor.pose.p)
        num_envs, link_count = len(sim.actors), len(sim.actors[0].bodies)
        sim.tensors = {
            "root": torch.zeros(num_envs, 13),
            "dof": torch.zeros(num_envs * (link_count - 1), 2),
            "force": torch.zeros(num_envs * link_count, 3),
        }

    def acquire_actor_root_state_tensor(self, sim):
        return Tensor(sim.tensors["root"])

    def acquire_dof_state_tensor(self, sim):
        return Tensor(sim.tensors["dof"])

    def acquire_net_contact_force_tensor(self, sim):
        return Tensor(sim.tensors["force"])

    def refresh_actor_root_state_tensor(self, sim):
        self._refresh_tensor(sim, "root", lambda actor: physics.read_root(actor.model, actor.data))

    def refresh_dof_state_tensor(self, sim):
        self._refresh_tensor(sim, "dof", lambda actor: np.c_[actor.data.qpos[7:], actor.data.qvel[6:]])

    def refresh_net_contact_force_tensor(self, sim):
        has_forces = sim.steps % _DROPOUT_PERIOD != 0  # Forces from a mesh drop out periodically.
        self._refresh_tensor(
            sim, "force", lambda actor: physics.compute_contact_forces(actor.model, actor.data) * has_forces
        )

    def set_dof_actuation_force_tensor(self, sim, values):
        self._queue_setter(sim, "effort", values, None, None)

    def set_actor_root_state_tensor_indexed(self, sim, values, actors, count):
        self._queue_setter(sim, "root", values, actors, count)

    def set_dof_state_tensor_indexed(self, sim, values, actors, count):
        self._queue_setter(sim, "dof", values, actors, count)

    def simulate(self, sim):
        sim.steps, sim.fetched = sim.steps + 1, False
        fault, _, step = os.environ.get("ISAACGYM_DOUBLE_FAULT", "").partition("@")
        if step == str(sim.steps) and fault == "overflow":
            for message in _OVERFLOW_MESSAGES:
                ctypes.CDLL(None).puts(message)  # Through C's buffered standard output.
        elif step == str(sim.steps):
            print("PhysX Internal CUDA error", flush=True)
            os._exit(139) if fault == "crash" else time.sleep(600)
        for name, (values, actors) in sim.pending.items():
            rows = values.tensor.view(len(sim.actors), -1).numpy().astype(float)
            for index in actors.tensor.tolist() if actors else range(len(rows)):
                actor, row = sim.actors[index], rows[index]
                if name == "root":
                    physics.write_root(actor.model, actor.data, row)
                elif name == "dof":
                    actor.data.qpos[7:], actor.data.qvel[6:] = row[::2], row[1::2]
                else:
                    effort_mode_mask = actor.dofs["driveMode"] == DofDriveMode.DOF_MODE_EFFORT
                    actor.data.qfrc_applied[6:] = (
                        np.clip(row, -actor.dofs["effort"], actor.dofs["effort"]) * effort_mode_mask
                    )
        sim.pending = {}
        for actor in sim.actors:
            mujoco.mj_step(actor.model, actor.data)
            actor.data.qfrc_applied[:] = 0

    def fetch_results(self, sim, wait):
        sim.fetched = wait

    def _queue_setter(self, sim, name, values, actors, count):
        assert name not in sim.pending, f"the {name} setter was called twice between steps"
        assert values.tensor.dtype == torch.float32
        if actors:
            assert values.tensor.numel() == sim.tensors[name].numel(), "an indexed setter takes the full tensor"
            assert actors.tensor.dtype == torch.int32 and len(actors.tensor) == count
        sim.pending[name] = values, actors

    def _refresh_tensor(self, sim, name, read_values):
        assert sim.fetched and not sim.pending, "a refresh must follow fetch_results, and come before any setter"
        sim.tensors[name].copy_(
            torch.tensor(np.array([read_values(actor) for actor in sim.actors])).view_as(sim.tensors[name])
        )
