"""What all fields have in common."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

import numpy as np

from ..errors import ConfigError


class Field:
    """One array of a batch. `name` is its key in a transform's sample, and `kind` says what it holds."""

    kind: ClassVar[str]
    name: str

    def __repr__(self) -> str:
        """The call that makes this field, without the arguments that are at their defaults."""
        first, *options = inspect.signature(type(self)).parameters.values()
        arguments = [repr(getattr(self, first.name, None))]
        for option in options:
            value = getattr(self, option.name, option.default)
            default = self._default_name() if option.name == "name" else option.default
            if value != default:
                arguments.append(f"{option.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _default_name(self) -> str:
        return self.kind


class ColumnField(Field):
    """A field that reads one manifest column or TFRecord key."""

    def __init__(self, column: Any, name: str | None) -> None:
        if not isinstance(column, str | int) and not (self.kind == "values" and isinstance(column, list)):
            raise ConfigError(f"{type(self).__name__} takes the name of a column, but got {column!r}.")
        self.column: Any = column
        self.name = self._default_name() if name is None else name

    @property
    def columns(self) -> list[Any]:
        return self.column if isinstance(self.column, list) else [self.column]

    def _default_name(self) -> str:
        return ",".join(str(column) for column in self.columns)


def parse_shape(argument: str, shape: Any) -> tuple[int, ...]:
    sides = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise ConfigError(f"{argument} must be a positive whole number or a tuple of them, but is {shape!r}.")
    return tuple(int(side) for side in sides)


def parse_number_type(dtype: Any) -> str:
    try:
        if np.dtype(dtype).kind in "biuf":
            return str(np.dtype(dtype).name)
    except TypeError:
        pass
    raise ConfigError(f'dtype must be a number type such as "float32", but is {dtype!r}.')
