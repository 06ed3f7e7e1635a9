"""A scene's triangle mesh in MuJoCo: a rigid flex for concave contact, and a mesh geom for the camera's rays."""

import mujoco

from cref_cli.robots.mjcf import TERRAIN_BIT
from cref_cli.terrains.scenes.triangles import TriangleMesh

MESH_NAME = "cref_scene_mesh"
_FLEX_RADIUS = 0.005
"""Half the thickness of the surface in contacts (m). The flex is lowered by as much, so floors keep their height."""
_CONTACT_SOLREF = (0.005, 1.0)
"""With MuJoCo's default time constant of 0.02 s, a landing foot would sink through a surface this thin."""
_CONTACT_PRIORITY = 2
"""Above the robot's, so that a contact uses the flex's parameters."""


def add_terrain_mesh(spec: mujoco.MjSpec, mesh: TriangleMesh) -> None:
    """Add `mesh` to the world body. The geom does not collide, because MuJoCo would use its convex hull."""
    spec.add_flex(
        name=MESH_NAME,
        dim=2,
        radius=_FLEX_RADIUS,
        vert=(mesh.vertices - (0.0, 0.0, _FLEX_RADIUS)).ravel(),
        elem=mesh.faces.ravel(),
        vertbody=[spec.worldbody.name],
        contype=TERRAIN_BIT,
        conaffinity=0,
        selfcollide=mujoco.mjtFlexSelf.mjFLEXSELF_NONE,
        priority=_CONTACT_PRIORITY,
        solref=_CONTACT_SOLREF,
    )
    spec.add_mesh(
        name=MESH_NAME,
        uservert=mesh.vertices.ravel(),
        userface=mesh.faces.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    spec.worldbody.add_geom(
        name=MESH_NAME, type=mujoco.mjtGeom.mjGEOM_MESH, meshname=MESH_NAME, contype=0, conaffinity=0
    )


def find_mesh_geom_id(model: mujoco.MjModel) -> int | None:
    """Return the id of the geom from `add_terrain_mesh`, or None if `model` has none."""
    geom_id: int = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, MESH_NAME)
    return geom_id if geom_id >= 0 else None


def step_without_flex_update(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Do what `mj_step` does with an implicit integrator, except for `mj_flex`. Call `mj_forward` once before.

    `mj_flex` recomputes every vertex and bounding volume even of a static flex, in time proportional to its size.
    """
    mujoco.mj_checkPos(model, data)
    mujoco.mj_checkVel(model, data)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_tendon(model, data)
    mujoco.mj_makeM(model, data)
    mujoco.mj_factorM(model, data)
    mujoco.mj_collision(model, data)
    mujoco.mj_makeConstraint(model, data)
    mujoco.mj_projectConstraint(model, data)
    mujoco.mj_transmission(model, data)
    mujoco.mj_forwardSkip(model, data, mujoco.mjtStage.mjSTAGE_POS, True)
    mujoco.mj_checkAcc(model, data)
    mujoco.mj_implicit(model, data)
