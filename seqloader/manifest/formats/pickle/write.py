"""Pickling a manifest so that any version of pandas opens it."""

from __future__ import annotations

import pickle
from typing import Any

import pandas as pd

from ..errors import FormatError
from ..metadata import METADATA_KEY, metadata


class _Call:
    """Pickles as a call to a public constructor, which outlives pandas' internal classes."""

    def __init__(self, function: Any, *arguments: Any, state: Any = None) -> None:
        self._reduced = (function, arguments, state)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def write_pickle(df: pd.DataFrame, path_columns: list[str]) -> bytes:
    """Text is stored as Python strings, so that any pandas opens it, with or without pyarrow."""
    index = _portable_index(df.index)
    columns = {name: _portable_column(df[name], index) for name in df.columns}
    state = {"_typ": "dataframe", "_attrs": {**df.attrs, METADATA_KEY: metadata(path_columns)}}
    try:
        return pickle.dumps(_Call(pd.DataFrame, columns, index, state=state), protocol=4)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise FormatError(f"would hold a cell that cannot be pickled ({error}). Drop its column.") from None


def _is_default_text(dtype: object) -> bool:
    return isinstance(dtype, pd.StringDtype) and dtype.na_value is not pd.NA


def _portable_index(index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex):
        return _Call(pd.RangeIndex, index.start, index.stop, index.step, None, False, index.name)
    if _is_default_text(index.dtype):
        return _Call(pd.Index, index.tolist(), None, False, index.name)
    return index


def _portable_column(cells: pd.Series, index: Any) -> Any:
    if _is_default_text(cells.dtype):
        return cells.tolist()
    if cells.dtype == object:
        return _Call(pd.Series, cells.to_numpy(), index, "object")
    if isinstance(cells.dtype, pd.CategoricalDtype) and _is_default_text(cells.cat.categories.dtype):
        return _Call(pd.Categorical, cells.tolist(), cells.cat.categories.tolist(), cells.cat.ordered)
    if isinstance(cells.dtype, pd.api.extensions.ExtensionDtype):
        return cells.array
    return cells.to_numpy()
