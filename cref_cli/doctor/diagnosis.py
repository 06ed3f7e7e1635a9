"""The result of one check."""

from typing import NamedTuple


class Diagnosis(NamedTuple):
    """What a check found, and how to correct it. `fix` is empty if the check passed."""

    detail: str
    fix: str = ""
