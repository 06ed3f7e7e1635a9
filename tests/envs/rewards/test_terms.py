import subprocess
import sys
from math import exp, hypot, sin

import pytest
from envs.helpers import compute_term
from support import ROOT

from cref_cli.config.registry import load_reward_terms

EXPECTED_VALUES = {
    "track_lin_vel_xy_exp": exp(-(0.15**2 + 0.1**2) / 0.25),
    "track_ang_vel_z_exp": exp(-(0.2**2) / 0.25),
    "base_orientation_exp": exp(-1),
    "feet_contact": 1,
    "feet_distance": exp(-0.5),
    "foothold": exp(-0.5),
    "base_height_exp": exp(-0.77),
    "lin_vel_z_l2": 0.04,
    "ang_vel_xy_l2": 0.25,
    "joint_vel_l2": 13.94**2,
    "action_rate_l2": 0.25,
    "action_acc_l2": 0.09,
    "feet_air_time": 0.2,
    "feet_slip": hypot(0.3, 0.4),
    "impact_acceleration": 15,
    "impact_velocity": 0.5,
    "joint_pos_limits": 0.1,
    "joint_vel_limits": 2,
    "hip_deviation": 0.05,
    "ankle_deviation": 0.362**2,
    "feet_stumble": 1,
    "lin_vel_command_ratio": 0.75,
    "per_axis_command_ratio": 0,
    "ang_vel_z_command_ratio": 0,
    "lin_vel_xy_error_l1": 0,
    "flat_segment_speed_error_l1": 0,
    "command_overshoot": 0,
    "forward_speed_excess": 0,
    "single_support_time": 0,
    "air_time_asymmetry": 0,
    "hazard_proximity": 0.6 - 0.45,
    "heading_command_l1": 0.3,
    "lateral_path_error_l1": 0.2,
    "base_orientation_l2": (0.06 - sin(0.1)) ** 2 + 0.08**2,
    "base_height_l2": 0.077**2,
    "joint_torques_l2": 900,
    "joint_torque_limits": 0.1,
    "waist_deviation": 0.05,
    "feet_proximity": 0.03,
    "hip_adduction": 0,
    "max_air_time_exceeded": 1,
    "undesired_contacts": 1,
    "feet_clearance": 0.04 * 0.3 + (0.1 + 0.02 - 0.1 + 0.04) * 1.0,
    "toe_step_clearance": 0,
    "shin_clearance": 0.75,
    "foot_overhang": 0.4,
    "midfoot_overhang": 1 / 3,
    "foot_side_overhang": 0,
    "toe_edge_proximity": 0,
    "contact_quality": 0,
    "stand_still": 0,
    "mean_velocity_error_l1": 0.1 + 0.2 + 0.5 * 0.4,
    "zero_command_motion": (hypot(0.45, 0.1) + 0.5 * 0.5 + 0.4) * 0.4 / 0.8,
    "peak_torque": (1.2 - 0.8) + 1.5,
    "peak_joint_speed": 0.2,
    "peak_contact_force": 2.5 - 1.6,
    "riser_collision": 1,
    "torso_roll": 0.01,
    "foot_heading": 0,
}


def test_builtin_terms_on_synthetic_state_match_analytic_values(state):
    names = [name for name, term in load_reward_terms().items() if term.function.__module__.startswith("cref_cli.")]
    assert {name: compute_term(state, name) for name in names} == pytest.approx(EXPECTED_VALUES, rel=1e-4)


def test_rewards_package_import_loads_no_torch():
    code = "import sys, cref_cli.envs.rewards, cref_cli.terminations; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
