"""Columns whose cells are pictures: paths, encoded bytes, Hugging Face's dicts, Pillow images or arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ..errors import ManifestError, listed
from .columns import require_columns
from .paths import absolute_cell, as_text, path_cells


def picture_cells(df: pd.DataFrame, column: str) -> Sequence[Any]:
    """A column by position, with each cell as `as_picture` gives it. The result pickles."""
    require_columns(df, [column])
    if pd.api.types.infer_dtype(df[column], skipna=True) == "string":
        return path_cells(df, column)
    folder, pictures = os.getcwd(), []
    for row, cell in enumerate(df[column].tolist()):
        picture = as_picture(cell, folder)
        if picture is None:
            raise _no_picture(df, row, column, cell)
        pictures.append(picture)
    return pictures


def as_picture(cell: Any, folder: str) -> Any:
    """An absolute path, bytes, a Pillow image or an array; None for any other cell. Paths start at `folder`."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if path := as_text(cell):
        return absolute_cell(path, folder)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, Image.Image):
        return cell
    if isinstance(cell, list | tuple) or (hasattr(cell, "__array__") and np.ndim(cell) > 0):
        return _as_array(cell)
    return None


def _as_array(cell: Any) -> np.ndarray | None:
    try:
        array = np.asarray(cell)
        if array.dtype == object:  # Parquet gives a matrix as a vector of vectors.
            return np.stack([_as_array(item) for item in array])  # type: ignore[misc]
    except (ValueError, TypeError):
        return None
    return array


def _no_picture(df: pd.DataFrame, row: int, column: str, cell: Any) -> ManifestError:
    other_columns = f"name another of the columns {listed(df.columns)}"
    if isinstance(cell, str) or pd.isna(cell) is True:
        found, remedy = "is empty", f"Fill it in, drop the row, or {other_columns}"
    else:
        found = f"holds the {type(cell).__name__} {str(cell)[:40]}"
        remedy = f"Give the field a function from such a cell to an array as read=, or {other_columns}"
    return ManifestError(
        f"Row {row}, column {column!r}: the cell {found}, where a path or a picture was expected. {remedy}."
    )
