"""Numbers and arrays from a manifest's columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, SampleError, warn
from ..manifest import require_columns
from .base import ColumnField, ReadFunction, Table, View, parse_number_type, parse_shape, refuse_big_endian

_SMALLEST_MAP = 8  # A smaller array in a picture's proportions is more likely a matrix.


@dataclass(frozen=True)
class ValuesTable(Table):
    values: np.ndarray

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        return self.values.take(rows, axis=0)

    def identity(self) -> bytes:
        return self.values.astype("<f8").tobytes()


class Values(ColumnField):
    """A field that gives the numbers or arrays in a column, stacked along the batch axis.

    Args:
        column: This column holds a number or an array in each row. A list of columns gives `(batch, columns)`.
        dtype: The values are converted to this number type, and keep their stored one by default. A value that an
            integer type cannot hold is an error.
        shape: Each row's values are reshaped to this.
        raw_dtype: This is the type of the numbers in a TFRecord feature that holds them as bare bytes.
        name: This is the field's key in a transform's sample. It is the column's name by default, and no two fields
            may share one.
        read: This function turns any cell into a number or an array. It is called when the row is loaded.
        view: In a sequence with `views=`, a number picks the view that the value comes from, which is view 0 by
            default. "all" adds an axis of all views after the batch axis.
    """

    kind = "values"

    def __init__(
        self,
        column: str | Sequence[str],
        *,
        dtype: Any = None,
        shape: int | tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        name: str | None = None,
        read: ReadFunction | None = None,
        view: View | None = None,
    ) -> None:
        if isinstance(column, tuple | pd.Index):
            column = list(column)
        super().__init__(column, name, read, view)
        if read is not None and isinstance(column, list):
            raise ConfigError("read= gets one cell, but Values got a list of columns. Join them into one column.")
        if not self.columns:
            raise ConfigError("Values got an empty list of columns.")
        self.dtype = self.raw_dtype = self.shape = None
        if dtype is not None:
            self.dtype = parse_number_type(dtype)
        if raw_dtype is not None:
            refuse_big_endian(raw_dtype)
            self.raw_dtype = parse_number_type(raw_dtype)
        if shape is not None:
            self.shape = parse_shape("shape", shape)

    def read_table(self, df: pd.DataFrame, earlier: ValuesTable | None) -> ValuesTable:
        require_columns(df, self.columns)
        values = self.join_columns([_stacked(df[column]) for column in self.columns])
        dtype = self.dtype
        if dtype is None and earlier is not None:  # Keras would silently truncate floats that follow integers.
            dtype = earlier.values.dtype.name
        return ValuesTable(self.convert(values, dtype))

    def accept_read(self, result: Any) -> np.ndarray:
        try:
            array = np.asarray(result)
        except ValueError:  # Its rows differ in length.
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise SampleError(f"became {result!r:.60} in read=", "Return a number or an array of numbers.")
        # A copy, because it may be a part of the user's own array, and a transform may change it in place.
        return self.convert(array[None].astype(array.dtype.newbyteorder("=")), self.dtype)[0, ...]

    def movable_field(self, value: np.ndarray, picture_sizes: Collection[tuple[int, ...]]) -> str | None:
        if value.ndim < 2 or value.size == 1:
            return None
        if value.shape[:2] in picture_sizes or value.shape[1:] in picture_sizes:
            return "Image or Mask"
        height, width = value.shape[:2]
        if min(height, width) >= _SMALLEST_MAP and all(height * size[1] == width * size[0] for size in picture_sizes):
            return "Image or Mask"
        if value.shape[-1] == 2:
            return "Points"
        return None

    def join_columns(self, columns: list[np.ndarray]) -> np.ndarray:
        """The values of some rows, from those of each column."""
        if len({column.shape for column in columns}) > 1:
            raise ManifestError(f"The columns {self.columns} hold arrays of different shapes. Read each alone.")
        if isinstance(self.column, list):
            return np.stack(columns, axis=1)
        return columns[0]

    def convert(self, rows: np.ndarray, dtype: str | None) -> np.ndarray:
        """The values of some rows in this field's shape, and in `dtype` if one is given."""
        if self.shape is not None:
            if rows[0].size != np.prod(self.shape):
                raise ConfigError(
                    f"Column {self.name!r} has {rows[0].size} values a row, but shape={self.shape} "
                    f"needs {np.prod(self.shape)}."
                )
            rows = rows.reshape(len(rows), *self.shape)
        if dtype is None or dtype == rows.dtype:
            return rows
        with np.errstate(invalid="ignore"):
            converted = rows.astype(dtype)
        if converted.dtype.kind != "f" and not np.array_equal(converted, rows):
            raise ConfigError(f'Column {self.name!r} has values that {dtype} cannot hold. Pass dtype="float32".')
        return converted


def _stacked(cells: pd.Series) -> np.ndarray:
    values = cells.to_numpy()
    if values.dtype.kind not in "biuf":
        arrays = [np.asarray(cell) for cell in values]
        for row, array in enumerate(arrays):
            place = f"Row {row}, column {cells.name!r}"
            if array.dtype.kind not in "biuf":
                raise ManifestError(f"{place}: {values[row]!r:.60} is not a number or an array of numbers.")
            if array.shape != arrays[0].shape:
                raise ManifestError(
                    f"{place}: the array has the shape {array.shape}, but row 0 has {arrays[0].shape}. "
                    "Pad them to one shape."
                )
        values = np.stack(arrays)
    if values.dtype.kind == "f" and (gaps := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
        warn(f"Column {cells.name!r} is NaN in {gaps.sum()} rows, first in row {gaps.argmax()}.")
    return values
