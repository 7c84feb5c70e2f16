"""Checking dataclasses that were filled from JSON against their annotations."""

from __future__ import annotations

from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

# What a caller may have passed for these when the file was written.
_ALSO_TAKEN: dict[type, tuple[type, ...]] = {float: (float, int), bool: (int, NoneType)}


def require_types(instance: Any) -> None:
    """Raise a `ValueError` that names the first attribute of a dataclass `instance` that has the wrong type."""
    dataclass: Any = type(instance)
    for name, annotation in _annotations(dataclass).items():
        value = getattr(instance, name)
        if not _has_type(value, annotation):
            raise ValueError(f"{name} cannot be {value!r:.40}")


@cache
def _annotations(dataclass: Any) -> dict[str, Any]:
    return get_type_hints(dataclass)


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        if origin is list or arguments[-1] is ...:
            return all(_has_type(item, arguments[0]) for item in value)
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    if is_dataclass(value):
        require_types(value)
    return isinstance(value, _ALSO_TAKEN.get(annotation, origin or annotation))
