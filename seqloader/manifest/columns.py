"""What the columns of a manifest hold, and the checks that every user of a manifest shares."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ManifestError, listed
from .names import natural_key


def require_rows(df: pd.DataFrame) -> None:
    """Insist on a DataFrame with at least one row and no repeated column name."""
    if not isinstance(df, pd.DataFrame):
        raise ManifestError(
            f"Expected a manifest as a pandas DataFrame, but got a {type(df).__name__}. "
            "Make one with build_manifest(folder) or load_manifest(file)."
        )
    if df.columns.has_duplicates:
        repeated = df.columns[df.columns.duplicated()].unique()
        raise ManifestError(f"The manifest has several columns named {listed(repeated)}. Rename or drop them.")
    if len(df) == 0:
        raise ManifestError(
            f"The manifest has no rows. Its columns are {listed(df.columns)}. Check how it was made or filtered."
        )


def require_columns(df: pd.DataFrame, names: Iterable[Hashable], where: str = "") -> None:
    if isinstance(names, str):
        names = [names]
    missing = [name for name in names if name not in df.columns]
    if missing:
        raise ManifestError(
            f"The manifest has no column {listed(missing)}. Its columns are {listed(df.columns, 40)}. "
            f"Name one of those{where}, or rename the column."
        )


def evenly_spaced_rows(row_count: int, most: int) -> list[int]:
    """At most that many row positions from the first to the last, by which to judge all rows."""
    return np.unique(np.linspace(0, row_count - 1, most).astype(int)).tolist()


def class_names(df: pd.DataFrame, column: str = "Class") -> list[Any]:
    """Return the distinct values of a column in natural order, for `Label(classes=)`.

    Natural order puts "class2" before "class10", unlike Keras's own utilities, which sort as text. Take the names
    from the whole manifest before a split, so that a class has the same id on every side.

    Args:
        df: This is the manifest whose classes are listed.
        column: This column holds one class for each row. An empty cell is an error.
    """
    require_rows(df)
    require_columns(df, [column])
    empty = np.flatnonzero(df[column].isna())
    if len(empty):
        raise ManifestError(f"Row {empty[0]}, column {column!r}: the class is empty. Fill it in, or drop the row.")
    try:
        values = df[column].drop_duplicates().tolist()
        return sorted(set(values), key=numbers_then_text)
    except TypeError:
        raise ManifestError(f"Column {column!r} holds lists or arrays. Expected one class a row.") from None


def numbers_then_text(value: object) -> tuple[Any, ...]:
    """A key that sorts cells in natural order."""
    if isinstance(value, Real) and pd.notna(value):
        return 0, value
    return 1, natural_key(str(value))


def column_like(df: pd.DataFrame, name: str) -> str | None:
    """The column of that name, or else of that name in another letter case."""
    if name in df.columns:
        return name
    return next((column for column in df.columns if str(column).strip().lower() == name.lower()), None)


def text_column(cells: Sequence[str | None] | np.ndarray) -> pd.Series:
    """Text in the dtype that this pandas gives to text by default."""
    try:
        return pd.Series(cells)
    except UnicodeEncodeError:  # Arrow cannot hold a file name that is not valid UTF-8
        return pd.Series(cells, dtype=object)


def index_as_columns(df: pd.DataFrame) -> pd.DataFrame:
    """Rows numbered from 0. An index that holds more than row numbers becomes columns."""
    names = [name for name in df.index.names if name is not None]
    numbers_only = not names and all(
        df.index.get_level_values(level).dtype.kind in "iu" for level in range(df.index.nlevels)
    )
    repeats_columns = bool(names) and all(name in df.columns for name in names)
    return df.reset_index(drop=numbers_only or repeats_columns, allow_duplicates=True)
