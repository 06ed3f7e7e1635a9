import numpy as np

from cref_cli.depth_colors import DepthPanel, colorize_depth


def test_only_missing_readings_are_black():
    colors = colorize_depth(np.array([[0.0, np.nan, 0.01, 3.0, 50.0]]), 3.0)[0]
    assert colors.any(-1).tolist() == [False, False, True, True, True]


def test_adjacent_treads_have_distinct_colors():
    colors = colorize_depth(np.array([[0.3, 0.45, 0.6, 0.75, 0.9]]), 3.0)[0].astype(int)
    assert np.abs(np.diff(colors, axis=0)).max(1).min() > 30


def test_scale_has_color_of_each_depth_at_its_logarithmic_position():
    for depth_m in (0.3, 0.7, 2.0):
        image = DepthPanel(3.0, 256).render_image(np.full((48, 64), depth_m)).astype(int)
        column = round(255 * np.log(depth_m / 0.2) / np.log(15))
        assert np.abs(image[192 + 8, column] - image[0, 0]).max() <= 6
