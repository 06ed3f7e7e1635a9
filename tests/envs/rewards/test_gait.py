import pytest
import torch
from envs.helpers import compute_term


@pytest.mark.parametrize(("air_time", "contact", "expected"), [(0.1, True, 0.2), (0.6, True, 1), (0.1, False, 0)])
def test_single_support_time_during_swing_is_air_time_ratio(state, air_time, contact, expected):
    state.episode.air_time[0, 1], state.episode.foot_contact[0, 0] = air_time, contact
    assert compute_term(state, "single_support_time") == pytest.approx(expected)
    state.is_standing[:] = True
    assert compute_term(state, "single_support_time") == 0


@pytest.mark.parametrize(("air_times", "expected"), [((0.3, 0.34), 0.04), ((0.6, 0.3), 0.15), ((0.3, 0.3), 0)])
def test_air_time_asymmetry_applies_only_at_touchdown(state, air_times, expected):
    state.episode.last_air_time[0], state.is_open_terrain[:] = torch.tensor(air_times), True
    assert compute_term(state, "air_time_asymmetry") == pytest.approx(expected)
    state.foot_contacts.touchdown[:] = False
    assert compute_term(state, "air_time_asymmetry") == 0
