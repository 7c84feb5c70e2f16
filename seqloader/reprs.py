"""Saved states name samplers and transforms by their `repr`, so it must outlast the keywords that they gain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def hide_at_default(*keywords: str) -> Callable[[Class], Class]:
    """Decorates a dataclass, so that its `repr` shows these `keywords` only where they differ from their defaults."""

    def describe(self: Any) -> str:
        arguments = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.repr and not (field.name in keywords and value == field.default):
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__qualname__}({', '.join(arguments)})"

    def decorate(dataclass: Any) -> Any:
        dataclass.__repr__ = describe
        return dataclass

    return decorate
