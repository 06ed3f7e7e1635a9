from math import exp

import pytest
from envs.helpers import compute_term


def test_paper_terms_at_zero_command_use_l1_error_and_double_support(state):
    state.episode.time_since_single_support_s[:] = 0.3
    assert compute_term(state, "feet_contact") == 0
    state.episode.command[:], state.is_standing[:] = 0, True
    assert compute_term(state, "track_lin_vel_xy_exp") == pytest.approx(exp(-0.55 / 0.25))
    assert compute_term(state, "feet_contact") == compute_term(state, "stand_still") == 1
