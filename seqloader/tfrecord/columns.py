"""Manifest columns as features, and back without loss."""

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
        return [self.key, self.key + _EXACT] if self.kind == "float" else [self.key]

    def encode(self, cells: pd.Series) -> list[dict[str, Feature]]:
        values = cells.array.asi8.tolist() if self.kind == "time" else cells.tolist()
        return [self._features([value] if there else []) for value, there in zip(values, cells.notna(), strict=True)]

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

    def decode(self, lists: dict[str, pa.ChunkedArray]) -> pd.Series:
        """The column, from each record's list of values under each key."""
        values = _single_values(lists[self.keys[-1]])
        if self.kind == "array":
            return object_series([parse_tensor(data) for data in values.to_pylist()])
        if self.kind == "time":
            return _times(values, pd.api.types.pandas_dtype(self.dtype))
        if self.kind == "float":
            exact = b"".join(pc.fill_null(values, np.array(np.nan, "<f8").tobytes()).to_pylist())
            cells = pd.Series(np.frombuffer(exact, "<f8"), copy=True)
        elif self.kind == "text":
            cells = _text(values)
        else:
            cells = values.to_pandas(integer_object_nulls=True)
        if self.categories is not None:
            categories = pd.Index(self.categories)
            if categories.dtype == bool and not cells.hasnans:
                cells = cells.astype(bool)
            return cells.astype(pd.CategoricalDtype(categories, self.ordered))
        return cells if self.dtype == "str" else cells.astype(self.dtype)  # Text has this pandas' own type already.


def describe_column(name: Any, key: str, cells: pd.Series) -> StoredColumn:
    """How to store all `cells` of the column `name` as the feature `key`, or a `ManifestError` if they cannot be."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = cells.cat.categories
        kind = _KIND_OF_CONTENT.get(pd.api.types.infer_dtype(categories))
        if kind is None or kind == "bytes":
            raise _unstorable(name, categories[0])
        return StoredColumn(name, key, kind, "category", categories.tolist(), bool(cells.cat.ordered))
    present = cells.dropna()
    kind = "time" if cells.dtype.kind in "mM" else _KIND_OF_CONTENT.get(pd.api.types.infer_dtype(cells))
    if kind == "integer" and len(present) and not -(2**63) <= int(present.min()) <= int(present.max()) < 2**63:
        raise _unstorable(name, max(present, key=abs))
    if kind is None and all(isinstance(cell, str | os.PathLike) for cell in present):
        kind = "text"
    if kind is None and (others := [cell for cell in present if not _is_number_array(cell)]):
        raise _unstorable(name, others[0])
    return StoredColumn(name, key, kind or "array", str(cells.dtype))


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


def _text(values: pa.Array) -> pd.Series:
    try:
        return values.cast(pa.large_string()).to_pandas()
    except pa.ArrowInvalid:  # A file's name need not be UTF-8.
        texts = [None if data is None else data.decode("utf-8", "surrogateescape") for data in values.to_pylist()]
        return object_series(texts)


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
    if parse_tensor(values[0].as_py()) is not None:
        tensors: list[Any] = [parse_tensor(data) for data in values.to_pylist()]
        if all(tensor is not None for tensor in tensors):
            return object_series(tensors) if tensors[0].ndim else pd.Series(np.array(tensors))
    try:
        return values.cast(pa.large_string()).to_pandas()
    except pa.ArrowInvalid:
        return object_series(values.to_pylist())
