"""Errors that the command line reports in one line, without a traceback."""

import difflib
from collections.abc import Iterable


class CrefError(Exception):
    """A job or a check failed."""

    exit_code = 1


class InputError(CrefError):
    """A file, option or value from the user is invalid."""

    exit_code = 2


class SimulatorError(CrefError):
    """The simulator crashed or hung."""


def check_format_version(origin: object, format_name: str, version: object, max_version: int) -> None:
    """Raise `InputError` unless `version`, read from the file called `origin`, is from 1 to `max_version`."""
    if str(version) not in map(str, range(1, max_version + 1)):
        raise InputError(
            f"{origin} has {format_name} format {version!r}; upgrade cref, which reads up to {max_version}"
        )


def find_closest_match(name: str, choices: Iterable[str]) -> str:
    """Return the choice whose spelling is most similar to `name`. `choices` must not be empty."""
    return difflib.get_close_matches(name, list(choices), n=1, cutoff=0.0)[0]
