"""Saved states name samplers and transforms by their `repr`, so it must outlast the keywords that they gain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def hide_at_default(*keywords: str) -> Callable[[Class], Class]:
    """Decorates a dataclass, so that its `repr` shows these `keywords` only where they differ from their defaults."""

    def represent(self: Any) -> str:
        arguments = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.repr and not (field.name in keywords and value == field.default):
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__qualname__}({', '.join(arguments)})"

    def decorate(dataclass: Any) -> Any:
        dataclass.__repr__ = represent
        return dataclass

    return decorate


def function_name(function: Any) -> str:
    """A user's function or object by a name that is the same in every process."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def describe(function: Any) -> str:
    """A sampler or transform in words that are the same in every process."""
    if isinstance(function, int) or (is_dataclass(function) and type(function).__module__.startswith("seqloader.")):
        return repr(function)
    return function_name(function)
