"""Bounds on evaluation arguments. The command line imports this at start-up, so it uses only the standard library."""

from cref_cli.errors import InputError

MAX_EPISODE_COUNT = 20_000
MAX_SEED = 2**31 - 1
RISER_HEIGHT_RANGE = (0.02, 0.50)
TREAD_DEPTH_RANGE = (0.15, 0.60)


def check_staircase_size(size: tuple[float, float]) -> None:
    """Raise `InputError` unless `size` is a (riser height, tread depth) within the ranges above, in m."""
    try:
        ranges = (RISER_HEIGHT_RANGE, TREAD_DEPTH_RANGE)
        is_valid = all(lower <= value <= upper for value, (lower, upper) in zip(size, ranges, strict=True))
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError(
            f"staircases has {size!r}; expected (riser height, tread depth) in m, "
            f"within {RISER_HEIGHT_RANGE} and {TREAD_DEPTH_RANGE}"
        )
