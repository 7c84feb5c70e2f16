"""Which rows belong together, as splitting and checking both see it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed
from .columns import column_like

Columns = str | Sequence[str] | None


def column_list(columns: Columns) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, pd.Series | np.ndarray):
        raise ConfigError("Expected column names, not values. Add the values as a column, and pass its name.")
    if pd.api.types.is_list_like(columns):
        return list(dict.fromkeys(columns))
    return [columns]  # type: ignore[list-item]


def with_index_columns(df: pd.DataFrame) -> pd.DataFrame:
    """A named index counts as columns, or `set_index("Name")` would scatter a part's views."""
    levels = [name for name in df.index.names if name is not None and name not in df.columns]
    if not levels:
        return df
    return df.reset_index(levels)


def part_columns(df: pd.DataFrame) -> list[str]:
    """The columns that together name a part: `Class` and `Name`, only `Name`, or none without a `Name`."""
    class_column, name_column = column_like(df, "Class"), column_like(df, "Name")
    if name_column is None:
        return []
    if class_column is None:
        return [name_column]
    return [class_column, name_column]


def group_codes(keys: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row. They follow the values' order, so the rows' order changes nothing."""
    keys = keys.reset_index(drop=True)
    for name, cells in keys.items():
        if cells.dtype == object:
            keys[name] = pd.Series(map(_as_valid_text, cells), dtype=object)
    try:
        return keys.groupby(list(keys), sort=True, dropna=False, observed=True).ngroup().to_numpy()
    except (TypeError, NotImplementedError):
        raise ManifestError(f"Cannot group by {listed(keys)}: expected text or numbers in each cell.") from None


def _as_valid_text(cell: object) -> object:
    """pandas cannot group a file name that is not valid UTF-8. This keeps texts distinct, and in their order."""
    if not isinstance(cell, str):
        return cell
    return cell.encode("utf-8", "surrogatepass").decode("latin-1")
