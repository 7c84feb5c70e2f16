"""How fields are arranged into `(inputs, targets, weights)`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import ConfigError
from .field import Field

Structure = Field | tuple[Any, ...] | list[Any] | Mapping[str, Any]


def flatten(structure: Any, argument: str) -> Iterator[Field]:
    """The fields in the order in which they were written, a dict's included. `argument` is for the error."""
    if isinstance(structure, Field):
        yield structure
    elif isinstance(structure, tuple | list | Mapping) and structure:
        if isinstance(structure, Mapping):
            structure = structure.values()
        for item in structure:
            yield from flatten(item, argument)
    else:
        raise ConfigError(
            f'{argument} takes a field such as Image("Model"), or a tuple or dict of fields, but got {structure!r}.'
        )


def by_unique_name(fields: list[Field]) -> dict[str, Field]:
    named: dict[str, Field] = {}
    for field in fields:
        if field.name in named:
            raise ConfigError(f"{named[field.name]} and {field} are both named {field.name!r}. Give one a name=.")
        named[field.name] = field
    return named


class Layout:
    """The fields of a sequence by name, the role of each, and the structure of its batches."""

    absent_targets: Any = None  # in predict mode, the target fields whose columns the data lacks

    def __init__(self, inputs: Structure, targets: Structure | None, weights: Structure | None) -> None:
        if weights is not None and targets is None:
            raise ConfigError("weights= needs targets=, because Keras takes weights as the third part of a batch.")
        parts = {"input": inputs, "target": targets, "weight": weights}
        parts = {role: part for role, part in parts.items() if part is not None or role == "input"}
        placed = [(role, field) for role, part in parts.items() for field in flatten(part, f"{role}s")]
        self.fields = by_unique_name([field for _, field in placed])
        self.roles = {field.name: role for role, field in placed}
        self._parts = {role: _filled(part, self.fields) for role, part in parts.items()}  # as tuples and dicts

    @classmethod
    def first_as_input(cls, fields: Sequence[Field]) -> Layout:
        """The layout in which the first field is the input, and any others are the targets."""
        first, *others = fields
        return cls(first, tuple(others) or None, None)

    def with_fields(self, fields: Mapping[str, Field]) -> Layout:
        """This layout with other fields under the same names."""
        layout = copy.copy(self)
        layout.fields = {**self.fields, **fields}
        layout._parts = {role: _filled(part, layout.fields) for role, part in self._parts.items()}
        return layout

    def only(self, names: list[str]) -> Layout:
        """Some of the fields with their roles, for transforms. It cannot assemble a batch."""
        layout = copy.copy(self)
        layout.fields = {name: self.fields[name] for name in names}
        layout.roles = {name: self.roles[name] for name in names}
        return layout

    def part(self, role: str) -> Any:
        """The fields of one role in their structure, or None."""
        return self._parts.get(role)

    def without_targets(self) -> Layout:
        return Layout(self.part("input"), None, None)

    def with_absent_targets(self) -> Layout:
        """This layout for data that has only the inputs. Its targets still say what a model's outputs mean."""
        layout = self.without_targets()
        layout.absent_targets = self.part("target")
        return layout

    def assemble(self, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        """A batch from the array of each field."""
        return tuple(_filled(part, arrays) for part in self._parts.values())

    def pair_up(self, batch: tuple[Any, ...]) -> list[tuple[Field, Any]]:
        """Each field with its array in a batch."""
        return list(_pair_up(tuple(self._parts.values()), batch))

    def describe(self) -> dict[str, str]:
        return {f"{role}s": repr(part) for role, part in self._parts.items()}


def _filled(structure: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(structure, Field):
        return arrays[structure.name]
    if isinstance(structure, Mapping):
        return {key: _filled(item, arrays) for key, item in structure.items()}
    return tuple(_filled(item, arrays) for item in structure)  # Keras cannot take a list.


def _pair_up(structure: Any, arrays: Any) -> Iterator[tuple[Field, Any]]:
    if isinstance(structure, Field):
        yield structure, arrays
    elif isinstance(structure, Mapping):
        for key, item in structure.items():
            yield from _pair_up(item, arrays[key])
    else:
        for item, array in zip(structure, arrays, strict=True):
            yield from _pair_up(item, array)
