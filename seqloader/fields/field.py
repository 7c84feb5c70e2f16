"""What the rest of the package may ask of a field, and how fields are arranged into a batch. None of it is public."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from ..errors import ConfigError, require_count
from ..images import resize
from ..text import function_name

ReadFunction = Callable[[Any], Any]
View = int | str  # the number of one view, or ALL_VIEWS
ALL_VIEWS = "all"


class Spec(NamedTuple):
    """The shape and dtype of one sample's value."""

    shape: tuple[int, ...]
    dtype: np.dtype


class WarpRule(NamedTuple):
    """How a value is resampled when a transform moves it."""

    nearest: bool  # or else interpolated
    fill: list[float] | None  # for uncovered pixels, one level or one for each channel; None repeats the edge
    has_alpha: bool = False  # whether the last channel is an opacity, by which the colours are weighted


class Table(Protocol):
    """A field's values for all rows of a manifest."""

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        """A new array with the values of these rows. `generators` lazily gives one for each."""

    def identity(self) -> bytes:
        """Bytes that differ for other values. Saved states hold a digest of them."""


class Field:
    """One array of a batch. `name` is its key in a transform's sample, and `kind` says what it holds."""

    kind: ClassVar[str]
    name: str
    view: View | None = None  # as the user gave it
    default_view: ClassVar[View] = 0
    holds_points: ClassVar[bool] = False  # whether its values are x and y on the sample's first picture
    learned: Collection[str] = ()  # the arguments that were taken from the column, and not from the user
    stored_dtype: str | None = None  # of a target's pictures, as a config remembers it
    _default_name: str | None = None

    def read_table(self, df: pd.DataFrame, earlier: Any) -> Table:
        """The values of a field that the source does not fetch. `earlier` is its table from before an `update`."""
        raise NotImplementedError

    def batch_spec(self, value: np.ndarray) -> Spec:
        """What a sample with this value takes in a batch."""
        return Spec(value.shape, value.dtype)

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        """Write one value, or a stack of them, into a batch. `values` may be `out` itself."""
        out[...] = values

    def mismatch(self, found: Spec, expected: Spec) -> tuple[str, str, str]:
        """Words for an error: the two specs, and the remedy."""
        texts = [f"{spec.dtype} of the shape {spec.shape}" for spec in (found, expected)]
        return texts[0], texts[1], "Give every row one shape and dtype."

    def is_spatial(self, value: np.ndarray, role: str) -> bool:
        """Whether the value lies on the sample's pictures, so that geometric transforms move it."""
        return role == "weight" and np.ndim(value) >= 2 and np.shape(value)[:2] != (1, 1)

    def refuse_staying(self, value: np.ndarray, table: Any, picture_sizes: Collection[tuple[int, ...]]) -> None:
        """The pictures move, and this value does not. Raise a `ConfigError` if it looks as if it lay on them."""

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        """Asked only of a value that is spatial."""
        return WarpRule(nearest=True, fill=[0])

    def resize_into(self, out: np.ndarray, value: np.ndarray) -> None:
        """Write a spatial value at the size of `out`."""
        out[...] = resize(value.reshape(*value.shape[:2], -1), out.shape[:2], "nearest").reshape(out.shape)

    def has_colors(self, role: str) -> bool:
        """Whether transforms of colour change it."""
        return False

    def for_function(self, value: np.ndarray) -> np.ndarray:
        """The value as a user's transform gets it, which may change it in place."""
        return np.require(value, requirements="W")

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        """Raise a `SampleError` if `write` would misread a value whose dtype a transform has changed."""

    def __repr__(self) -> str:
        """The call that makes this field, without the arguments that are at their defaults. Saved states hold it."""
        first, *options = inspect.signature(type(self)).parameters.values()
        hidden = set(self.learned) - {"color_mode"}  # A state must know gray from RGB, whoever chose it.
        arguments = [repr(getattr(self, first.name, None))]
        for option in options:
            name, value = option.name, getattr(self, option.name, option.default)
            if callable(value):
                arguments.append(f"{name}={function_name(value)}")
            elif name not in hidden and value != option.default and (name, value) != ("name", self._default_name):
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"


class ColumnField(Field):
    """A field that reads one manifest column or TFRecord key. Only `Values` may read a list of them."""

    def __init__(self, column: Any, name: str | None, read: ReadFunction | None, view: View | None) -> None:
        if read is not None and not callable(read):
            raise ConfigError(f"read takes a function from a cell to an array, but got {read!r}.")
        if not isinstance(column, str | int) and not (self.kind == "values" and isinstance(column, list)):
            raise ConfigError(f"{type(self).__name__} takes the name of a column, but got {column!r}.")
        self.column: Any = column
        self.columns: list[Any] = column if isinstance(column, list) else [column]
        self._default_name = ",".join(map(str, self.columns))
        self.name = self._default_name if name is None else name
        self.read, self.view = read, parse_view(view)

    def accept_read(self, result: Any) -> Any:
        """What `read` returned, as a source hands it on. Raises a `SampleError` if it cannot be the field's value."""
        raise NotImplementedError


def parse_view(view: Any) -> View | None:
    if view is None or (isinstance(view, str) and view == ALL_VIEWS):
        return view
    return require_count('view, unless it is "all",', view, 0)


def parse_shape(argument: str, shape: Any) -> tuple[int, ...]:
    sides = shape if isinstance(shape, tuple | list) else [shape]
    return tuple(require_count(f"Each side in {argument}", side) for side in sides)


def parse_number_type(argument: str, dtype: Any) -> str | None:
    """Only the name is kept, so the byte order of a `raw_dtype` would be lost in silence."""
    if dtype is None:
        return None
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        parsed = np.dtype(object)
    if parsed.kind not in "biuf":
        raise ConfigError(f'{argument} must be a number type such as "float32", but is {dtype!r}.')
    if argument == "raw_dtype" and parsed.byteorder == ">":
        raise ConfigError(f"raw_dtype={dtype!r} is big-endian. Write the records again in little-endian order.")
    return str(parsed.name)


Structure = Field | tuple[Any, ...] | list[Any] | Mapping[str, Any]


def flatten(structure: Any, argument: str) -> Iterator[Field]:
    """The fields in the order in which they were written, a dict's included. `argument` is for the error."""
    if isinstance(structure, Field):
        yield structure
    elif isinstance(structure, tuple | list | Mapping) and structure:
        for item in structure.values() if isinstance(structure, Mapping) else structure:
            yield from flatten(item, argument)
    else:
        raise ConfigError(
            f'{argument} takes a field such as Image("Model"), or a tuple or dict of fields, but got {structure!r}.'
        )


class Layout:
    """The fields of a sequence by name, the role of each, and the structure of its batches."""

    absent_targets: Any = None  # in predict mode, the target fields whose columns the data lacks

    def __init__(self, inputs: Structure, targets: Structure | None, weights: Structure | None) -> None:
        if weights is not None and targets is None:
            raise ConfigError("weights= needs targets=, because Keras takes weights as the third part of a batch.")
        parts = {"input": inputs, "target": targets, "weight": weights}
        self._parts = {role: part for role, part in parts.items() if part is not None or role == "input"}
        self.fields: dict[str, Field] = {}
        self.roles: dict[str, str] = {}
        for role, part in self._parts.items():
            for field in flatten(part, f"{role}s"):
                if other := self.fields.get(field.name):
                    raise ConfigError(f"{other} and {field} are both named {field.name!r}. Give one a name=.")
                self.fields[field.name], self.roles[field.name] = field, role
            self._parts[role] = _filled(part, self.fields)  # a copy, which the user cannot change

    @classmethod
    def first_as_input(cls, fields: Sequence[Field]) -> Layout:
        """The layout in which any other fields are the targets."""
        return cls(fields[0], tuple(fields[1:]) or None, None)

    def with_fields(self, fields: Mapping[str, Field]) -> Layout:
        """This layout with other fields under the same names."""
        layout = copy.copy(self)
        layout.fields = {**self.fields, **fields}
        layout._parts = {role: _filled(part, layout.fields) for role, part in self._parts.items()}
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
        return _paired(tuple(self._parts.values()), batch)

    def describe(self) -> dict[str, str]:
        return {f"{role}s": repr(part) for role, part in self._parts.items()}


def _filled(structure: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(structure, Field):
        return arrays[structure.name]
    if isinstance(structure, Mapping):
        return {key: _filled(item, arrays) for key, item in structure.items()}
    return tuple(_filled(item, arrays) for item in structure)  # Keras cannot take a list.


def _paired(structure: Any, arrays: Any) -> list[tuple[Field, Any]]:
    if isinstance(structure, Field):
        return [(structure, arrays)]
    keys = structure if isinstance(structure, dict) else range(len(structure))
    return [pair for key in keys for pair in _paired(structure[key], arrays[key])]
