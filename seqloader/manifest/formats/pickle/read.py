"""Reading a pickled manifest."""

from __future__ import annotations

import io
import warnings

import pandas as pd

from ..errors import FormatError
from ..limits import check_shape
from ..metadata import METADATA_KEY, recorded_path_columns


def read_pickle(data: bytes, trust: bool) -> tuple[pd.DataFrame, list[str] | None]:
    """The DataFrame, and its path columns if the file names them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about how old pandas and NumPy pickled
            df = _unpickle(data, trust)
        if not isinstance(df, pd.DataFrame):
            raise FormatError(f"holds a {type(df).__name__}. Expected a pickled pandas DataFrame.")
        check_shape(*df.shape)
        if any(len(cells.array) != len(df) for _, cells in df.items()):
            raise ValueError("its columns differ in length")
        return df, recorded_path_columns(df.attrs.pop(METADATA_KEY, None))
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise FormatError(
            f"is cut off, damaged or from a pandas that this one cannot read ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy it again, or save it as Parquet where it was made."
        ) from None


def _unpickle(data: bytes, trust: bool) -> object:
    if trust:
        return pd.read_pickle(io.BytesIO(data))

    # Imported here because it builds on pandas' private unpickler. If that changes, only pickles are affected.
    from .allow_list import Refused
    from .unpickler import RestrictedUnpickler

    try:
        return RestrictedUnpickler(data).load()
    except Refused as refusal:
        raise FormatError(
            f"was refused, because it {refusal}, and a pickle can run any code. "
            "If you trust its source, pass trust=True."
        ) from None
