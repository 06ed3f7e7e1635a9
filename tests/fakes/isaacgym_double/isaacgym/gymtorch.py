import os
import sys
import weakref
from pathlib import Path

# The real module builds a C++ extension with `ninja` from PATH, which Isaac Gym installs beside its Python.
if str(Path(sys.executable).parent) not in os.get_exec_path():
    raise RuntimeError("Ninja is required to load C++ extensions")


def wrap_tensor(handle):
    return handle.tensor


class Tensor:
    """Like the real descriptor, it does not keep its tensor alive."""

    def __init__(self, tensor):
        self._reference = weakref.ref(tensor)

    @property
    def tensor(self):
        assert self._reference() is not None, "a tensor was freed while Isaac Gym still pointed to it"
        return self._reference()


def unwrap_tensor(tensor):
    assert tensor.is_contiguous(), "unwrap_tensor needs a contiguous tensor"
    return Tensor(tensor)
