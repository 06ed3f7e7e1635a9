"""The results that the CReF paper reports, which cref prints beside its own."""

from typing import NamedTuple

PAPER_EPISODE_COUNT = 2000
PAPER_MUJOCO_COURSE_COUNT = 20


class PaperResult(NamedTuple):
    """One method's rows in the accepted paper's Tables II and III.

    Attributes:
        success_percent: By terrain type, for the levels easy, medium, hard and ood.
        mujoco_pass_count: Out of `PAPER_MUJOCO_COURSE_COUNT`.
        overall_percent: The overall success rate, as printed.
        stair_failure_counts: (ascent, descent) for each level, out of `PAPER_EPISODE_COUNT` episodes.
    """

    success_percent: dict[str, tuple[float, ...]]
    mujoco_pass_count: int
    overall_percent: float
    stair_failure_counts: tuple[tuple[int, int], ...]


PAPER_RESULTS = {
    "full": PaperResult(
        {
            "stairs": (99.85, 99.75, 97.25, 73.45),
            "gap": (99.30, 98.35, 92.15, 44.70),
            "platform": (99.65, 99.35, 97.35, 84.35),
        },
        mujoco_pass_count=20,
        overall_percent=90.45,
        stair_failure_counts=((1, 2), (2, 3), (3, 52), (93, 438)),
    ),
    "x2-no-attention": PaperResult(
        {
            "stairs": (96.25, 87.50, 78.70, 34.00),
            "gap": (97.10, 97.70, 83.00, 8.60),
            "platform": (99.40, 98.75, 96.90, 64.80),
        },
        mujoco_pass_count=19,
        overall_percent=78.56,
        stair_failure_counts=((0, 75), (47, 203), (88, 338), (496, 824)),
    ),
    "x2-no-grf": PaperResult(
        {
            "stairs": (99.60, 93.40, 83.60, 49.10),
            "gap": (98.00, 98.25, 90.05, 29.95),
            "platform": (99.45, 99.15, 96.20, 68.55),
        },
        mujoco_pass_count=19,
        overall_percent=83.78,
        stair_failure_counts=((2, 6), (25, 107), (39, 289), (128, 890)),
    ),
    "x2-no-highway": PaperResult(
        {
            "stairs": (97.65, 98.40, 93.65, 50.20),
            "gap": (98.50, 96.90, 86.35, 17.20),
            "platform": (98.45, 97.65, 91.45, 73.10),
        },
        mujoco_pass_count=20,
        overall_percent=83.29,
        stair_failure_counts=((13, 34), (3, 29), (39, 88), (293, 703)),
    ),
    "x2-hpl": PaperResult(
        {
            "stairs": (95.45, 81.45, 71.05, 27.40),
            "gap": (97.45, 94.40, 78.25, 20.85),
            "platform": (98.05, 92.65, 81.80, 55.15),
        },
        mujoco_pass_count=1,
        overall_percent=74.57,
        stair_failure_counts=((29, 62), (136, 235), (241, 338), (493, 959)),
    ),
}
"""By the name that `cref compare` gives the variant."""

PAPER_TOUCHDOWN_DEVIATIONS_CM: dict[str, tuple[float | None, float]] = {
    "full": (1.5, 1.4),
    "x2-fcqr": (3.0, 2.8),
    "x2-no-foothold": (None, 9.8),
}
"""The median absolute deviation of touchdown positions on hard stairs: (ascent, descent)."""

PAPER_OVERALL_SUCCESS_RATE = round(PAPER_RESULTS["full"].overall_percent / 100, 4)

_OTHER_VERSION_SUCCESS_PERCENT = {("stairs", 2): 97.85}
"""By (terrain type, level index): where the paper's other version reports more than the accepted one."""


def get_paper_success_rate(terrain_type: str, level_index: int) -> float:
    """Return the full model's success rate in Table II, from 0 to 1: the higher of the paper's two versions."""
    accepted_percent = PAPER_RESULTS["full"].success_percent[terrain_type][level_index]
    return round(_OTHER_VERSION_SUCCESS_PERCENT.get((terrain_type, level_index), accepted_percent) / 100, 4)
