"""Fields of plain numbers: stored ones and random ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, require_choice, warn
from .base import ColumnField, Field, parse_number_type, parse_shape


class Values(ColumnField):
    """The numbers or arrays that a column holds; a list of columns gives `(batch, columns)`.

    They keep their stored type unless `dtype` is given. `shape` reshapes each row's values. `raw_dtype` is
    the type of the numbers in a TFRecord feature of bare bytes.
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
    ) -> None:
        super().__init__(list(column) if isinstance(column, tuple | pd.Index) else column, name)
        if not self.columns:
            raise ConfigError("Values got an empty list of columns.")
        self.dtype = None if dtype is None else parse_number_type(dtype)
        self.raw_dtype = None if raw_dtype is None else parse_number_type(raw_dtype)
        self.shape = None if shape is None else parse_shape("shape", shape)

    def _read(self, df: pd.DataFrame, earlier: np.ndarray | None = None) -> np.ndarray:
        """The values of all rows, stacked."""
        columns = [_stacked(df[column]) for column in self.columns]
        if len({column.shape for column in columns}) > 1:
            raise ManifestError(f"The columns {self.columns} hold arrays of different shapes. Read each alone.")
        values = np.stack(columns, axis=1) if isinstance(self.column, list) else columns[0]
        # Keras would silently truncate floats that follow batches of integers.
        return self._convert(values, self.dtype or (None if earlier is None else earlier.dtype.name))

    def _convert(self, rows: np.ndarray, dtype: str | None) -> np.ndarray:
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


class Noise(Field):
    """Random float32 values, new for every sample of every epoch: "normal", or "uniform" in [0, 1)."""

    kind = "noise"

    def __init__(self, shape: int | tuple[int, ...], *, distribution: str = "normal", name: str = "noise") -> None:
        require_choice("distribution", distribution, ("normal", "uniform"))
        self.shape = parse_shape("shape", shape)
        self.distribution = distribution
        self.name = name

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.distribution == "normal":
            return rng.standard_normal(self.shape, dtype=np.float32)
        return rng.random(self.shape, dtype=np.float32)
