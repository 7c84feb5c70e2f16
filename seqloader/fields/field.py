"""The contract of a field: what the loader, the sources and the transforms may ask of one.

These methods are for the package itself, and no part of its public API.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ConfigError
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


class Table(ABC):
    """A field's values for all rows of a manifest."""

    @abstractmethod
    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        """A new array with the values of these rows. `generators` lazily gives one for each."""

    @abstractmethod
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
        """The call that makes this field, without the arguments that are at their defaults."""
        first, *options = inspect.signature(type(self)).parameters.values()
        hidden = set(self.learned) - {"color_mode"}  # A saved state must know gray from RGB, whoever chose it.
        defaults = {option.name: option.default for option in options if option.name not in hidden}
        arguments = [repr(getattr(self, first.name, None))]
        for name, default in defaults.items():
            value = getattr(self, name, default)
            if name == "name":
                default = self._default_name()
            if callable(value):
                arguments.append(f"{name}={function_name(value)}")
            elif value != default:
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _default_name(self) -> str:
        return self.kind


class ColumnField(Field):
    """A field that reads one manifest column or TFRecord key."""

    def __init__(
        self, column: Any, name: str | None, read: ReadFunction | None = None, view: View | None = None
    ) -> None:
        if read is not None and not callable(read):
            raise ConfigError(f"read takes a function from a cell to an array, but got {read!r}.")
        if not isinstance(column, str | int) and not (self.kind == "values" and isinstance(column, list)):
            raise ConfigError(f"{type(self).__name__} takes the name of a column, but got {column!r}.")
        self.column: Any = column
        self.read, self.view = read, parse_view(view)
        if name is None:
            name = self._default_name()
        self.name = name

    @property
    def columns(self) -> list[Any]:
        """The names of the columns that this field reads, as a list."""
        if isinstance(self.column, list):
            return self.column
        return [self.column]

    def accept_read(self, result: Any) -> Any:
        """What `read` returned, as a source hands it on. Raises a `SampleError` if it cannot be the field's value."""
        raise NotImplementedError

    def _default_name(self) -> str:
        return ",".join(str(column) for column in self.columns)


def parse_view(view: Any) -> View | None:
    if view is None or (isinstance(view, str) and view == ALL_VIEWS):
        return view
    if isinstance(view, bool) or not isinstance(view, int | np.integer) or view < 0:
        raise ConfigError(f'view must be the number of a view, from 0, or "all", but is {view!r}.')
    return int(view)


def parse_shape(argument: str, shape: Any) -> tuple[int, ...]:
    sides = shape
    if not isinstance(shape, tuple | list):
        sides = [shape]
    if not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise ConfigError(f"{argument} must be a positive whole number or a tuple of them, but is {shape!r}.")
    return tuple(int(side) for side in sides)


def refuse_big_endian(raw_dtype: Any) -> None:
    """Only the name of a `raw_dtype` is kept, so its byte order would be lost in silence."""
    with suppress(TypeError):  # Parsing it names the types that there are.
        if np.dtype(raw_dtype).byteorder == ">":
            raise ConfigError(f"raw_dtype={raw_dtype!r} is big-endian. Write the records again in little-endian order.")
