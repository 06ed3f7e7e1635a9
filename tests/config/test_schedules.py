"""Evaluation of schedules."""

from cref_cli.config.schedules import SchedulePosition, get_schedule_maximum, interpolate_schedule


def test_interpolate_schedule_points_are_linear_with_constant_ends():
    schedule = [(2.0, 1.0), (4.0, 3.0), (8.0, -1.0)]
    positions = [SchedulePosition(million_steps * 1e6) for million_steps in (0, 2, 3, 4, 7, 8, 99)]
    assert [interpolate_schedule(schedule, position) for position in positions] == [1, 1, 2, 3, 0, -1, -1]


def test_interpolate_schedule_constant_ignores_position():
    assert interpolate_schedule(0.5, SchedulePosition(1e9)) == 0.5


def test_get_schedule_maximum_covers_every_form():
    schedules = [0.5, [(0.0, 1.0), (1.0, 3.0), (2.0, 2.0)], {"start": 1.0, "end": 2.0, "annealed": 4.0}]
    assert list(map(get_schedule_maximum, schedules)) == [0.5, 3.0, 4.0]
