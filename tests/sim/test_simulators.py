"""The contract of the `Simulator` protocol, checked against analytic values on every back end."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import NOMINAL_OVERRIDES, TRAINING_ROBOT, make_test_profile, use_isaacgym_double
from terrain_support import cast_rays

from cref_cli.control_rate import CONTROL_DT
from cref_cli.envs.randomization import sample_dynamics
from cref_cli.evaluation import protocol
from cref_cli.sim.backends import choose_backend
from cref_cli.sim.protocol import SceneSpec
from cref_cli.terrains.batch import TerrainBatch
from cref_cli.terrains.builder import TerrainBuilder, build_flat_terrain

ROBOT, PROFILE, NUM_ENVS = TRAINING_ROBOT, make_test_profile(*NOMINAL_OVERRIDES), 4
NOMINAL_POSE = np.array([joint.nominal for joint in ROBOT.joints])
STANDING_HEIGHT = ROBOT.compute_standing_height()
PHYSICS_DT = CONTROL_DT / PROFILE.sim.decimation
RNG = np.random.default_rng(0)
TERRAINS = [
    build_flat_terrain(),
    protocol.build_stairs_terrain(RNG, 0.2),
    protocol.build_gap_terrain(RNG, 0.5),
    protocol.build_platform_terrain(RNG, 0.4),
]
NOMINAL_DYNAMICS = sample_dynamics(PROFILE.randomization, ROBOT, NUM_ENVS, 0)
SIMULATORS = ["mujoco", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mujoco-warp", "isaacgym"))]


class SimulatorHarness:
    """A simulator of `NUM_ENVS` environments, with numpy inputs and outputs."""

    def __init__(
        self, name, dynamics=NOMINAL_DYNAMICS, config=PROFILE.sim, terrains=TERRAINS, has_heel_toe_contact=False
    ):
        backend = choose_backend(name)
        self.device = backend.device
        scene = SceneSpec(ROBOT, dynamics, TerrainBatch(terrains, backend.device), config, 1, has_heel_toe_contact)
        self.simulator = backend.build_simulator(scene)

    def make_tensor(self, values, *shape, dtype=torch.float32):
        return torch.tensor(np.broadcast_to(values, (NUM_ENVS, *shape)).copy(), dtype=dtype, device=self.device)

    def reset_robots(
        self, position=(0, 0, 20), rotation_vector=(0, 0, 0), joint_pos=NOMINAL_POSE, terrain_ids=0, mask=True
    ):
        quaternion = Rotation.from_rotvec(rotation_vector).as_quat(scalar_first=True)
        pose = torch.cat([self.make_tensor(position, 3), self.make_tensor(quaternion, 4)], 1)
        mask, terrain_ids = self.make_tensor(mask, dtype=torch.bool), self.make_tensor(terrain_ids, dtype=torch.int32)
        self.simulator.reset(mask, terrain_ids, pose, self.make_tensor(joint_pos, 15))
        return self.get_state()

    def run_steps(self, step_count, targets=NOMINAL_POSE[:12]):
        for _ in range(step_count):
            self.simulator.step(self.make_tensor(targets, 12)[:, None].expand(-1, 4, -1))
        return self.get_state()

    def get_state(self):
        state = self.simulator.get_simulation_state()
        return replace(state, **{name: value.cpu().numpy() for name, value in vars(state).items()})

    def get_trace(self):
        trace = self.simulator.get_substep_trace()
        assert all(value.dtype == torch.float32 and value.device == self.device for value in vars(trace).values())
        return replace(trace, **{name: value.cpu().numpy().copy() for name, value in vars(trace).items()})


@pytest.fixture(scope="module", params=SIMULATORS)
def make_harness(request):
    harnesses = []

    def create_harness(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "isaacgym" and "CREF_ISAACGYM_PYTHON" not in os.environ:
                use_isaacgym_double(patch)
            harnesses.append(SimulatorHarness(request.param, *arguments))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.simulator.close()


@pytest.fixture(scope="module")
def harness(make_harness):
    return make_harness()


def test_step_in_free_fall_matches_analytic_trajectory(harness):
    harness.reset_robots()
    state = harness.run_steps(10)
    np.testing.assert_allclose(state.base_lin_vel_w, [[0, 0, -9.81 * 0.2]] * NUM_ENVS, atol=0.01)
    np.testing.assert_allclose(state.base_pos_w[:, 2], 20 - 9.81 * 0.2**2 / 2, atol=0.006)
    assert not state.foot_forces_w.any() and not state.diverged.any()


def test_step_with_one_target_changed_moves_that_joint_by_pd_law(harness):
    joint_indices = [2, 4, 7, 9]
    harness.reset_robots()
    targets = NOMINAL_POSE[:12] + 0.2 * np.eye(12)[joint_indices]
    first, settled = harness.run_steps(1, targets), harness.run_steps(24, targets)
    np.testing.assert_allclose(settled.joint_pos[:, :12], targets, atol=0.02)
    for env_id, index in enumerate(joint_indices):
        joint = ROBOT.joints[index]
        assert 0.005 < first.joint_pos[env_id, index] - NOMINAL_POSE[index] < 0.1
        expected_torque = (
            joint.kp * (targets[env_id, index] - first.joint_pos[env_id, index])
            - joint.kd * first.joint_vel[env_id, index]
        )
        assert first.joint_torques[env_id, index] == pytest.approx(expected_torque, abs=0.2 * joint.kp * 0.2)


def test_step_with_extreme_targets_respects_joint_limits(harness):
    harness.reset_robots()
    (lower, upper), limits = (
        np.array([joint.range for joint in ROBOT.leg_joints]).T,
        [joint.torque_limit for joint in ROBOT.joints],
    )
    targets, max_speed_fraction = np.tile(NOMINAL_POSE[:12], (NUM_ENVS, 1)), 0.0
    targets[range(NUM_ENVS), [3, 4, 0, 5]] = [9, -9, -9, 9]
    for _ in range(25):
        state = harness.run_steps(1, targets)
        assert (np.abs(state.joint_torques) <= np.add(limits, 1e-3)).all()
        max_speed_fraction = max(
            max_speed_fraction, (np.abs(state.joint_vel) / [joint.speed_limit for joint in ROBOT.joints]).max()
        )
    assert 0.85 < max_speed_fraction < 1.1
    assert ((state.joint_pos[:, :12] > lower - 0.06) & (state.joint_pos[:, :12] < upper + 0.06)).all()


@pytest.mark.parametrize("obstacle_index", range(4))
def test_foot_forces_at_rest_on_each_terrain_equal_weight(harness, obstacle_index):
    x = [0.0] + [terrain.obstacles[obstacle_index].edges[-1] + 0.5 for terrain in TERRAINS[1:]]
    ground = np.array([0, 1.2, 0, 0.4]) * (obstacle_index % 2 == 0)
    harness.reset_robots(np.c_[x, np.zeros(NUM_ENVS), ground + STANDING_HEIGHT + 0.001], terrain_ids=range(NUM_ENVS))
    harness.run_steps(8)
    states = [harness.run_steps(1) for _ in range(6)]
    np.testing.assert_allclose(states[0].base_pos_w[:, 2], ground + STANDING_HEIGHT, atol=0.02)
    force = np.mean([state.foot_forces_w for state in states], 0)
    np.testing.assert_allclose(force[..., 2], ROBOT.mass * 9.81 / 2, rtol=0.06)
    np.testing.assert_allclose(states[-1].body_force_w, 0, atol=0.1)
    assert harness.simulator.get_overflow_count() == 0


def test_feet_on_rotated_boxes_rest_at_ray_cast_height(make_harness):
    """Each robot is tilted with its slope, whose bounding box and unrotated shape are both at other heights."""
    rotation_vectors = [(0, 0, 0.6), (0, -0.3, 0), (0.25, 0, 0), (0.1, 0.15, 1.0)]
    rotations, terrains = Rotation.from_rotvec(rotation_vectors), []
    for rotation in rotations:
        builder = TerrainBuilder(z=-3.0)
        builder.add_world_box(rotation.apply([1.5, 0.5, -0.2]), (4.0, 2.0, 0.4), rotation.as_euler("xyz"))
        terrains.append(builder.build_terrain(1.0))
    harness = make_harness(NOMINAL_DYNAMICS, PROFILE.sim, terrains)
    harness.reset_robots(
        rotations.apply([0, 0, STANDING_HEIGHT + 0.001]), rotation_vectors, terrain_ids=range(NUM_ENVS)
    )
    state = harness.run_steps(6)
    for env_id, normal in enumerate(rotations.apply([0, 0, 1])):
        distance = cast_rays(terrains[env_id], state.base_pos_w[env_id : env_id + 1], -normal)[0]
        assert distance == pytest.approx(STANDING_HEIGHT, abs=0.02)
        assert 0.6 < state.foot_forces_w[env_id].sum(0) @ normal / (ROBOT.mass * 9.81) < 1.3


@pytest.mark.parametrize("name", SIMULATORS[:2])
def test_heel_toe_contact_over_narrow_box_lowers_only_masked_robots(name):
    link, foot = ROBOT.feet[0]
    ankle_x = ROBOT.compute_link_pose(link.name, NOMINAL_POSE)[0][0]
    builder = TerrainBuilder(width=2.0, ground_width=0.0)
    builder.add_box(ankle_x + np.mean(foot.arch_range), 0.0, (0.06, 1.0, 0.03), 0.0)
    harness = SimulatorHarness(name, terrains=[builder.build_terrain(1.0)], has_heel_toe_contact=True)
    for heel_toe_mask in ([True, False, True, False], [False, False, False, True]):
        harness.simulator.set_heel_toe_contact(harness.make_tensor(heel_toe_mask, dtype=torch.bool))
        harness.reset_robots((0, 0, STANDING_HEIGHT + 0.031))
        state = harness.run_steps(8)
        assert (state.base_pos_w[:, 2] < STANDING_HEIGHT).tolist() == heel_toe_mask
        assert (state.foot_forces_w[..., 2] > 100).all()


def test_terrain_far_from_reset_position_collides(harness):
    landing = TERRAINS[1].obstacles[2].edges[-1] + 0.5
    harness.reset_robots((0, 0, 1.2 + STANDING_HEIGHT + 0.25), terrain_ids=1)
    harness.simulator.add_root_velocity(harness.make_tensor([landing / 0.2, 0, 0], 3))
    airborne = harness.run_steps(10)
    harness.simulator.add_root_velocity(harness.make_tensor(airborne.base_lin_vel_w * [-1, -1, 0], 3))
    assert (harness.run_steps(5).base_pos_w[:, 2] > 1.2 + STANDING_HEIGHT - 0.15).all()


def test_motor_past_speed_limit_brakes_within_torque_limit(harness):
    harness.reset_robots((0, 0, STANDING_HEIGHT + 0.05))
    harness.simulator.add_root_velocity(harness.make_tensor(np.outer([5, 6, 7, 8], [0, 0, -1]), 3))
    states, knee = [harness.run_steps(1) for _ in range(3)], ROBOT.joints[3]
    assert max(state.joint_vel[:, 3].max() for state in states) > knee.speed_limit
    assert max(np.abs(state.joint_torques[:, 3]).max() for state in states) == pytest.approx(knee.torque_limit)


def test_body_force_of_fallen_robot_supports_weight(harness):
    harness.reset_robots((0, 0, 0.25), rotation_vector=(0, -np.pi / 2, 0))
    state = harness.run_steps(40)
    np.testing.assert_allclose(
        state.body_force_w[:, 2] + state.foot_forces_w[..., 2].sum(1), ROBOT.mass * 9.81, rtol=0.1
    )
    assert (state.body_force_w[:, 2] > 250).all() and (state.base_pos_w[:, 2] > 0.05).all()


def test_legs_when_crossed_collide(harness, request):
    harness.reset_robots()
    state = harness.run_steps(20, NOMINAL_POSE[:12] - 0.23 * np.eye(12)[1] + 0.23 * np.eye(12)[7])
    assert (state.joint_pos[:, 1] > -0.19).all()
    assert "isaacgym" in request.node.name or (np.linalg.norm(state.leg_contact_force_w, axis=1) > 5).all()


def test_base_velocities_in_stated_frames_match_finite_differences(harness):
    rotation_vector, joint_pos = (0.3, -0.5, 1.2), NOMINAL_POSE + 0.25 * np.eye(15)[12:].sum(0)
    start = harness.reset_robots((1, 2, 20), rotation_vector, joint_pos)
    np.testing.assert_allclose(start.base_pos_w, [[1, 2, 20]] * NUM_ENVS, atol=1e-5)
    np.testing.assert_allclose(
        start.base_quat_w[0], Rotation.from_rotvec(rotation_vector).as_quat(scalar_first=True), atol=1e-6
    )
    np.testing.assert_allclose(start.joint_pos[0], joint_pos, atol=1e-6)
    targets = NOMINAL_POSE[:12] + 0.5 * np.eye(12)[1] - 0.6 * np.eye(12)[0]
    before, current, after = (harness.run_steps(step_count, targets) for step_count in (3, 1, 1))
    rotations = [Rotation.from_quat(state.base_quat_w[0], scalar_first=True) for state in (before, after)]
    assert np.linalg.norm(current.base_ang_vel_b[0]) > 0.4
    np.testing.assert_allclose(
        (rotations[0].inv() * rotations[1]).as_rotvec() / 0.04, current.base_ang_vel_b[0], atol=0.15
    )
    np.testing.assert_allclose((after.base_pos_w - before.base_pos_w)[0] / 0.04, current.base_lin_vel_w[0], atol=0.05)


def test_push_and_reset_in_one_step_affect_only_their_envs(harness):
    harness.reset_robots((0, 0, STANDING_HEIGHT))
    before = harness.run_steps(3)
    harness.simulator.add_root_velocity(harness.make_tensor(np.outer([1, 0, 0, 0], [0.5, 0, 0]), 3))
    after = harness.reset_robots((0.5, 0, 9), mask=[False, True, False, False])
    assert after.base_lin_vel_w[0, 0] - before.base_lin_vel_w[0, 0] == pytest.approx(0.5, abs=1e-5)
    assert after.base_pos_w[1].tolist() == pytest.approx([0.5, 0, 9], abs=1e-5)
    assert not any(
        value[1].any() for value in (after.base_lin_vel_w, after.joint_vel, after.foot_forces_w, after.joint_torques)
    )
    for name, value in vars(after).items():
        np.testing.assert_array_equal(value[2:], getattr(before, name)[2:])
    later = harness.run_steps(1)
    assert later.base_pos_w[0, 0] - later.base_pos_w[2, 0] > 0.005
    assert later.base_pos_w[1, 2] == pytest.approx(9, abs=0.01)


def test_dynamics_of_one_env_affect_only_that_env(make_harness):
    changed = {name: value.copy() for name, value in vars(NOMINAL_DYNAMICS).items()}
    changed["mass"][1, -1] += 10
    changed["friction"][2] = 0.05
    changed["torque_limit"][3, 2], changed["joint_friction"][3, 8], changed["kp"][3, 5] = 3.0, 6.0, 4.0
    harness = make_harness(replace(NOMINAL_DYNAMICS, **changed))
    harness.reset_robots((0, 0, STANDING_HEIGHT))
    harness.run_steps(8)
    weight = np.mean([harness.run_steps(1).foot_forces_w[..., 2].sum(1) for _ in range(6)], 0)
    assert weight[1] / weight[0] == pytest.approx((ROBOT.mass + 10) / ROBOT.mass, rel=0.05)
    harness.simulator.add_root_velocity(harness.make_tensor([0, 0.6, 0], 3))
    net_force = np.abs(harness.run_steps(1).foot_forces_w.sum(1))
    assert net_force[2, 1] <= 0.06 * net_force[2, 2] and net_force[0, 1] > 0.1 * net_force[0, 2]
    harness.reset_robots()
    state = harness.run_steps(1, NOMINAL_POSE[:12] + [0.2, 0.2, 0.05] @ np.eye(12)[[2, 5, 8]])
    assert state.joint_torques[3, 2] == pytest.approx(3.0, abs=1e-3)
    assert (np.abs(state.joint_pos[3, [5, 8]]) < 0.6 * state.joint_pos[0, [5, 8]]).all()


def test_armature_adds_to_inertia_of_its_own_robot_and_joint(make_harness):
    joint_index, added_armature, torque = 2, np.array([1.0, 2.0]), 5.0
    armature, torque_limit = NOMINAL_DYNAMICS.armature.copy(), NOMINAL_DYNAMICS.torque_limit.copy()
    armature[1:3, joint_index] += added_armature
    armature[3, joint_index + 6] += 2.0  # The same joint of the other leg.
    torque_limit[:, joint_index] = torque
    no_friction = np.zeros_like(armature)
    harness = make_harness(
        replace(NOMINAL_DYNAMICS, armature=armature, torque_limit=torque_limit, joint_friction=no_friction)
    )
    harness.reset_robots()
    harness.run_steps(1, NOMINAL_POSE[:12] + np.eye(12)[joint_index])
    # The saturated motor applies a constant torque, so inertia = torque * dt / (velocity after one physics step).
    inertia = torque * PHYSICS_DT / harness.get_trace().joint_vel[:, 0, joint_index]
    np.testing.assert_allclose(inertia[1:] - inertia[0], [*added_armature, 0.0], atol=0.02)


def test_substep_trace_integrates_from_previous_state_to_next(harness):
    harness.reset_robots()
    targets = NOMINAL_POSE[:12] + 0.3 * np.eye(12)[[0, 3, 8, 10]]
    before, after = harness.run_steps(1, targets), harness.run_steps(1, targets)
    trace = harness.get_trace()
    assert trace.joint_pos.shape == trace.joint_vel.shape == (NUM_ENVS, 4, 15)
    np.testing.assert_array_equal(trace.joint_pos[:, -1], after.joint_pos)
    np.testing.assert_array_equal(trace.joint_vel[:, -1], after.joint_vel)
    finite_difference = np.diff(trace.joint_pos, axis=1, prepend=before.joint_pos[:, None]) / PHYSICS_DT
    assert (np.abs(finite_difference).max(2) > 1.0).all()
    np.testing.assert_allclose(trace.joint_vel, finite_difference, atol=0.4)


def test_substep_trace_records_impact_on_landing_foot(harness):
    bent_leg = np.array([-0.6, 0, 0, 1.2, -0.6, 0])
    raised_foot = np.array([1, 0, 1, 0])
    joint_pos = np.tile(NOMINAL_POSE, (NUM_ENVS, 1))
    for env_id, foot in enumerate(raised_foot):
        joint_pos[env_id, 6 * foot : 6 * foot + 6] += bent_leg
    # At 2 m/s a robot descends 1 cm in each physics step, so it lands in the middle of the control step.
    harness.reset_robots((0, 0, STANDING_HEIGHT + 0.015), joint_pos=joint_pos)
    harness.simulator.add_root_velocity(harness.make_tensor([0, 0, -2], 3))
    harness.run_steps(1, joint_pos[:, :12])
    force = harness.get_trace().foot_forces_w
    assert force.shape == (NUM_ENVS, 4, 2, 3)
    assert not force[:, 0].any() and not force[range(NUM_ENVS), :, raised_foot].any()
    assert (force[range(NUM_ENVS), :, 1 - raised_foot, 2].max(1) > ROBOT.mass * 9.81).all()


def test_substep_trace_is_unchanged_by_reset(harness):
    harness.reset_robots((0, 0, STANDING_HEIGHT))
    harness.run_steps(3)
    expected = harness.get_trace()
    harness.reset_robots()
    assert expected.foot_forces_w.any()
    np.testing.assert_equal(vars(harness.get_trace()), vars(expected))


def test_shifted_center_of_mass_moves_no_collision_shape(make_harness):
    com = NOMINAL_DYNAMICS.com.copy()
    com[:, -1, 0] += [0, 0.15, -0.15, 0]
    harness = make_harness(replace(NOMINAL_DYNAMICS, com=com))
    harness.reset_robots(
        (0, 0, 0.09), rotation_vector=(0, -np.pi / 2, 0), joint_pos=NOMINAL_POSE - np.eye(15)[[0, 6]].sum(0)
    )
    force = harness.run_steps(1, NOMINAL_POSE[:12] - np.eye(12)[[0, 6]].sum(0)).body_force_w[:, 2]
    assert (force > 0.5 * force[0]).all() and force[0] > 100


def test_overflow_count_with_too_few_box_slots_increases(make_harness, request):
    if "isaacgym" in request.node.name:
        pytest.skip("Isaac Gym collides with the whole terrain")
    harness = make_harness(NOMINAL_DYNAMICS, PROFILE.sim.model_copy(update={"max_collision_boxes": 2}))
    harness.reset_robots((TERRAINS[1].obstacles[0].edges[2], 0, 1.0), terrain_ids=1)
    harness.run_steps(1)
    assert harness.simulator.get_overflow_count() >= NUM_ENVS


def test_cpu_get_state_keeps_the_keys_that_checkpoints_store():
    assert list(SimulatorHarness("mujoco").simulator.get_state()) == ["state", "course", "anchor"]
