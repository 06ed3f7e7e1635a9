import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cref_cli.robots.rotations import make_axis_rotation, make_rpy_rotation


@pytest.mark.parametrize("axis", "xyz")
@pytest.mark.parametrize("angle", [0.0, 1e-9, 0.2, -0.312, 4.0])
def test_axis_rotation_matches_scipy(axis, angle):
    np.testing.assert_allclose(
        make_axis_rotation(axis, angle), Rotation.from_euler(axis, angle).as_matrix(), atol=1e-15
    )


def test_rpy_rotation_matches_scipy():
    for rpy in np.random.default_rng(0).uniform(-4, 4, (20, 3)):
        np.testing.assert_allclose(make_rpy_rotation(rpy), Rotation.from_euler("xyz", rpy).as_matrix(), atol=1e-15)
