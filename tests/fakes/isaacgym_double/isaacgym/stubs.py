"""Checks every call and attribute against the `isaacgym-stubs` package."""

import ast
import functools
import sys
from pathlib import Path

_PATH = next(
    path for directory in sys.path for path in [Path(directory, "isaacgym-stubs", "gymapi.pyi")] if path.exists()
)
_SOURCE = _PATH.read_text(encoding="utf-8").replace("def lambda", "def lambda_")
_MODULE = ast.parse(_SOURCE)


def _get_members(node):
    return {
        item.target.id if isinstance(item, ast.AnnAssign) else getattr(item, "name", None): item for item in node.body
    }


STUB_MEMBERS = _get_members(_MODULE)


def _check_type(value, annotation, name):
    expected = getattr(getattr(annotation, "value", annotation), "id", None)
    actual = {"list": "List"}.get(type(value).__name__, type(value).__name__)
    assert expected in (None, "Any", "object", "numpy", actual), f"{name} takes {expected}, not {actual}"


class Struct:
    """Takes only the attributes and types that the stub of the same name has."""

    def __init__(self, **values):
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name, value):
        qualified_name, members = f"{type(self).__name__}.{name}", _get_members(STUB_MEMBERS[type(self).__name__])
        assert name in members, f"there is no {qualified_name}"
        _check_type(value, getattr(members[name], "annotation", None), qualified_name)
        super().__setattr__(name, value)


def check_against_stubs(cls):
    """Check each public method's calls against its stub. Keywords are rejected: most real parameters are unnamed."""

    def wrap_method(name, method):
        signature = _get_members(STUB_MEMBERS[cls.__name__])[name].args
        parameters = signature.args[1:]

        @functools.wraps(method)
        def call_method(self, *values):
            if not signature.vararg:
                assert len(parameters) - len(signature.defaults) <= len(values) <= len(parameters), name
                for value, parameter in zip(values, parameters):
                    _check_type(value, parameter.annotation, f"{name}({parameter.arg})")
            return method(self, *values)

        return call_method

    for name, method in list(vars(cls).items()):
        if not name.startswith("_"):
            setattr(cls, name, wrap_method(name, method))
    return cls
