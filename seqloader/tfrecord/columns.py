"""Manifest columns as features, and back without loss."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import ManifestError
from .example import BYTES, FLOAT, INT64, TENSOR_CODES, Feature, parse_tensor, serialize_tensor

KINDS = ("text", "bytes", "integer", "float", "time", "array")

_KIND_OF_CONTENT = {
    "string": "text",
    "empty": "text",
    "bytes": "bytes",
    "integer": "integer",
    "boolean": "integer",
    "floating": "float",
    "mixed-integer-float": "float",
}
_EXACT = "/float64"  # A FloatList has only 32 bits, so the exact value is stored beside it.


@dataclass(frozen=True)
class StoredColumn:
    """How one column is stored. A missing cell is a feature with no values."""

    name: Any
    key: str
    kind: str  # one of KINDS
    dtype: str
    categories: list[Any] | None = None
    ordered: bool = False

    @property
    def keys(self) -> list[str]:
        """The keys of the features that hold this column."""
        if self.kind == "float":
            return [self.key, self.key + _EXACT]
        return [self.key]

    def encode(self, cells: pd.Series) -> list[dict[str, Feature]]:
        if self.kind == "time":
            values = cells.array.asi8.tolist()
        else:
            values = cells.tolist()
        present = cells.notna().tolist()
        return [self._features([value] if there else []) for value, there in zip(values, present, strict=True)]

    def _features(self, values: list[Any]) -> dict[str, Feature]:
        if self.kind == "float":
            exact = Feature(BYTES, [np.array(value, "<f8").tobytes() for value in values])
            return {self.key: Feature(FLOAT, values), self.key + _EXACT: exact}
        if self.kind in ("integer", "time"):
            return {self.key: Feature(INT64, [int(value) for value in values])}
        if self.kind == "array":
            values = [serialize_tensor(_as_array(value)) for value in values]
        elif self.kind == "text":
            values = [os.fspath(value).encode("utf-8", "surrogateescape") for value in values]
        return {self.key: Feature(BYTES, values)}

    def decode(self, table: pa.Table) -> pd.Series:
        """The column, from a table with a list column for each of its keys."""
        values = _single_values(table[self.keys[-1]])
        if self.kind == "array":
            return object_series([data and parse_tensor(data) for data in values.to_pylist()])
        if self.kind == "time":
            return _times(values, pd.api.types.pandas_dtype(self.dtype))
        if self.kind == "float":
            exact = b"".join(pc.fill_null(values, np.array(np.nan, "<f8").tobytes()).to_pylist())
            cells = pd.Series(np.frombuffer(exact, "<f8"), copy=True)
        elif self.kind == "text":
            cells = _text_series(values, "surrogateescape")
        else:
            cells = values.to_pandas(integer_object_nulls=True)
        if self.categories is not None:
            categories = pd.Index(self.categories)
            if categories.dtype == bool and not cells.hasnans:
                cells = cells.astype(bool)
            return cells.astype(pd.CategoricalDtype(categories, self.ordered))
        if self.dtype == "str":  # This version of pandas' own choice for text, which `_text_series` has made already.
            return cells
        return cells.astype(self.dtype)


def describe_column(name: Any, key: str, cells: pd.Series) -> StoredColumn:
    """How to store all `cells` of the column `name` as the feature `key`, or a `ManifestError` if they cannot be."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = cells.cat.categories
        kind = _KIND_OF_CONTENT.get(pd.api.types.infer_dtype(categories))
        if kind and kind != "bytes":
            return StoredColumn(name, key, kind, "category", categories.tolist(), bool(cells.cat.ordered))
        raise _unstorable(name, categories[0])
    if cells.dtype.kind in "mM":
        return StoredColumn(name, key, "time", str(cells.dtype))
    kind = _KIND_OF_CONTENT.get(pd.api.types.infer_dtype(cells, skipna=True))
    present = cells.dropna()
    if kind == "integer" and len(present) and not -(2**63) <= int(present.min()) <= int(present.max()) < 2**63:
        raise _unstorable(name, max(present, key=abs))
    if kind is None and all(isinstance(cell, str | os.PathLike) for cell in present):
        kind = "text"
    if kind is None:
        kind = "array"
        for cell in present:
            if not _is_number_array(cell):
                raise _unstorable(name, cell)
    return StoredColumn(name, key, kind, str(cells.dtype))


def _as_array(cell: Any) -> np.ndarray:
    """Parquet gives a list of lists, such as points, as a vector of vectors."""
    if isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim == 1:
        return np.array([_as_array(item) for item in cell])
    return np.asarray(cell)


def _is_number_array(cell: Any) -> bool:
    try:
        return isinstance(cell, np.ndarray | list | tuple) and _as_array(cell).dtype.name in TENSOR_CODES
    except ValueError:
        return False


def _unstorable(name: Any, cell: Any) -> ManifestError:
    return ManifestError(
        f"Column {name!r} holds {cell!r:.60}, but a shard's column must be all text, all 64-bit numbers, all "
        "times or all arrays of numbers. Convert the column, or drop it."
    )


def _times(ticks: pa.Array, dtype: Any) -> pd.Series:
    numbers = pc.fill_null(ticks, np.iinfo(np.int64).min).to_numpy()  # That number stands for NaT.
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.Series(numbers.view(f"M8[{dtype.unit}]")).dt.tz_localize("UTC").dt.tz_convert(dtype.tz)
    return pd.Series(numbers.view(dtype), copy=True)


def _single_values(lists: pa.ChunkedArray) -> pa.Array:
    """The one value of each list, or null where it has none."""
    present = pc.list_value_length(lists).to_numpy() > 0
    values = pc.list_flatten(lists).combine_chunks()
    if present.all():
        return values
    return values.take(pa.array(present.cumsum() - 1, mask=~present))


def _text_series(values: pa.Array, errors: str) -> pd.Series:
    """Binary `values` as UTF-8 text, with `errors` as in `bytes.decode`."""
    try:
        return values.cast(pa.large_string()).to_pandas()
    except pa.ArrowInvalid:
        return object_series([None if data is None else data.decode("utf-8", errors) for data in values.to_pylist()])


def object_series(cells: list[Any]) -> pd.Series:
    """A column with one object for each of `cells`, even where they are arrays of one shape."""
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)


def foreign_column(lists: pa.ChunkedArray) -> pd.Series:
    """A feature of another writer as a column: single numbers, text, tensors, or else arrays."""
    if pc.max(pc.list_value_length(lists)).as_py() > 1:
        dtype = lists.type.value_type.to_pandas_dtype()  # For bytes, that is `object`.
        return object_series([np.array(values, dtype) for values in lists.to_pylist()])
    values = _single_values(lists)
    if not pa.types.is_large_binary(values.type):
        return values.to_pandas(integer_object_nulls=True)
    if parse_tensor(values[0].as_py() or b"") is not None:
        tensors: list[Any] = [parse_tensor(data or b"") for data in values.to_pylist()]
        if all(tensor is not None for tensor in tensors):
            if np.ndim(tensors[0]) == 0:
                return pd.Series(np.array(tensors))
            return object_series(tensors)
    try:
        return _text_series(values, "strict")
    except UnicodeDecodeError:
        return object_series(values.to_pylist())
