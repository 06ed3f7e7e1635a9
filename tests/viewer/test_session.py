import numpy as np
import pytest

pytestmark = pytest.mark.slow


def test_foothold_markers_lie_on_treads(create_session):
    session, candidates_w = create_session("all", "medium"), []
    for _ in range(180):
        session.runner.step()
        candidates_w.extend((snapshot := session.capture_snapshot()).foothold_candidates_w)
    lower, upper = session.terrain.boxes.transpose(1, 0, 2)
    for points_w in (snapshot.touchdowns_w, np.array(candidates_w)):
        assert points_w[:, 2].max() > 0.25
        # The center of a sole can overhang its tread, and a tilted foot touches down with its center raised.
        is_above_box = (points_w[:, :1] > lower[:, 0] - 0.1) & (points_w[:, :1] < upper[:, 0] + 0.1)
        assert (is_above_box & (np.abs(points_w[:, 2:] - upper[:, 2]) < 0.06)).any(1).all()


def test_snapshot_loads_are_peaks_since_previous_snapshot(create_session):
    sparse_session, dense_session, dense_loads = create_session("flat", "easy"), create_session("flat", "easy"), []
    for _ in range(2):
        for _ in range(4):
            sparse_session.runner.step()
            dense_session.runner.step()
            dense_loads.append(dense_session.capture_snapshot().leg_loads)
        assert (sparse_session.capture_snapshot().leg_loads == np.max(dense_loads[-4:], 0)).all()
    assert (np.max(dense_loads[:4], 0) > np.max(dense_loads[4:], 0)).any()
