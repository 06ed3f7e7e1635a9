"""The geometry and selection of the fixed courses."""

import numpy as np
from deployment_support import TINY_ONNX_PATH

from cref_cli.evaluation.sim2sim import get_required_pass_count
from cref_cli.evaluation.sim2sim_terrains import COURSE_NAMES, build_course_terrain, select_courses


def get_ground_height(terrain, x):
    boxes = terrain.boxes[(terrain.boxes[:, 0, 0] <= x) & (x < terrain.boxes[:, 1, 0])]
    return boxes[:, 1, 2].max()


def test_course_sizes_match_protocol():
    assert [len(select_courses([kind])) for kind in ("stairs", "gap", "platform", "mixed")] == [8, 5, 5, 2]
    assert get_required_pass_count(len(COURSE_NAMES)) == 18
    sizes = {kind: [] for kind in ("stairs", "tread", "gap", "platform")}
    for name in select_courses(["stairs", "gap", "platform"]):
        terrain, kind = build_course_terrain(name), name.partition("-")[0]
        assert len(terrain.obstacles) == {"stairs": 4, "gap": 4, "platform": 6}[kind]
        for obstacle in terrain.obstacles:
            step_heights = [
                abs(get_ground_height(terrain, x + 0.01) - get_ground_height(terrain, x - 0.01)) for x in obstacle.edges
            ]
            assert min(step_heights) >= 1 if kind == "gap" else len(step_heights) == (6 if kind == "stairs" else 1)
            sizes[kind] += list(np.diff(obstacle.edges)) if kind == "gap" else step_heights
            sizes["tread"] += list(np.diff(obstacle.edges)) * (kind == "stairs")
    size_ranges = {kind: (round(100 * min(values)), round(100 * max(values))) for kind, values in sizes.items()}
    assert size_ranges == {"stairs": (12, 21), "tread": (26, 35), "gap": (40, 75), "platform": (25, 41)}
    assert sorted(round(np.degrees(build_course_terrain(name).heading)) for name in COURSE_NAMES) == [
        -20,
        *[0] * 18,
        20,
    ]


def test_unknown_course_reports_closest_name(cli):
    assert "'gap-40'" in cli("mujoco-check", TINY_ONNX_PATH, "--course", "gap40").err
