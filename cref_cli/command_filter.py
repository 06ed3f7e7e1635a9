"""The rate limit on velocity commands. Training, the exported graph and the controller all call it."""

from typing import Any, TypeVar

_Array = TypeVar("_Array", bound=Any)


def limit_command_rate(command: _Array, previous: _Array, max_change: _Array) -> _Array:
    """Move each axis from `previous` towards `command` by at most `max_change`. An axis set to 0 is 0 at once.

    The exception means that the limit never delays a stop. Applying the limit twice equals applying it once.

    Args:
        command: The requested forward m/s, left m/s and yaw rad/s, shape (..., 3). A numpy array or a torch tensor.
        previous: The result for the previous control step, shape (..., 3).
        max_change: The largest change in one control step, shape (3,).
    """
    return command.clip(previous - max_change, previous + max_change) * (command != 0)
