"""Validation of a raw tree against a schema, with a one-line error."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cref_cli.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)


def validate_tree(schema: type[_Model], tree: dict[str, Any], key_prefix: str = "") -> _Model:
    """Return `tree` as an instance of `schema`.

    Args:
        schema: The profile's class, or one section's.
        tree: The raw values.
        key_prefix: Prepended to the key in an error, such as "deploy.".

    Raises:
        InputError: It names the first invalid key and its value. A key with several forms gets each form's reason.
    """
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        reasons_by_subject: dict[str, list[str]] = {}
        for details in error.errors():
            reason = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
            subject = _describe_location(tree, details["loc"], key_prefix)
            reasons_by_subject.setdefault(subject, []).append(reason)
        subject, reasons = next(iter(reasons_by_subject.items()))
        raise InputError(f"{subject}: {', or '.join(dict.fromkeys(reasons))}") from None


def _describe_location(tree: dict[str, Any], location: tuple[int | str, ...], key_prefix: str) -> str:
    """Return "key = value" for the part of `location` that is in `tree`. The rest names union members and indices."""
    value: Any = tree
    keys = []
    for key in location:
        if not isinstance(value, dict) or key not in value:
            break
        keys.append(str(key))
        value = value[key]
    name = (key_prefix + ".".join(keys)).rstrip(".") or "profile"
    return name if isinstance(value, dict) else f"{name} = {value!r}"
