"""Manifests as pickled DataFrames."""

from __future__ import annotations

import io
import pickle
import warnings
from typing import Any

import pandas as pd

from ..contents import METADATA_KEY, Unusable, check_shape, metadata, recorded_path_columns
from .allowed import Refused
from .unpickler import RestrictedUnpickler


def read_pickle(data: bytes, trust: bool) -> tuple[pd.DataFrame, list[str] | None]:
    """The DataFrame, and its path columns if the file names them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about how old pandas and NumPy pickled
            df = pd.read_pickle(io.BytesIO(data)) if trust else RestrictedUnpickler(data).load()
        if not isinstance(df, pd.DataFrame):
            raise Unusable(f"holds a {type(df).__name__}. Expected a pickled pandas DataFrame.")
        check_shape(*df.shape)
        if any(len(cells.array) != len(df) for _, cells in df.items()):
            raise ValueError("its columns differ in length")
        return df, recorded_path_columns(df.attrs.pop(METADATA_KEY, None))
    except Refused as refusal:
        raise Unusable(
            f"was refused, because it {refusal}, and a pickle can run any code. "
            "If you trust its source, pass trust=True."
        ) from None
    except (Unusable, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise Unusable(
            f"is cut off, damaged or from a pandas that this one cannot read ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy it again, or save it as Parquet where it was made."
        ) from None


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
        raise Unusable(f"would hold a cell that cannot be pickled ({error}). Drop its column.") from None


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
    return cells.array if isinstance(cells.dtype, pd.api.extensions.ExtensionDtype) else cells.to_numpy()
