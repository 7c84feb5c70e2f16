"""Finding the columns that hold paths, and reading their cells."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..errors import ManifestError, listed
from .columns import require_columns
from .names import SLASH, has_image_suffix, without_suffix

_SAMPLED_ROWS = 16
_MAX_CHUNKS = 32  # Arrow finds a row by walking the chunks
_ROWS_AT_ONCE = 4096
_RUN_LENGTHS = re.compile(r"\[?\s*[0-9]+(?:[\s,]+[0-9]+)+\s*\]?")
_LONGEST_NAME = 255  # that a file system takes


class _PathView(Sequence[str]):
    """Makes each path when it is asked for, so that a million rows cost no million new strings."""

    def __init__(self, cells: Any, folder: str) -> None:
        self._cells, self._folder = cells, folder
        self._in_arrow = not isinstance(cells, np.ndarray)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            cells = self._cells[row]
            if self._in_arrow:
                cells = cells.to_pylist()
            return [absolute_cell(cell, self._folder) for cell in cells]
        cell = self._cells[row]
        if self._in_arrow:
            cell = cell.as_py()
        return absolute_cell(cell, self._folder)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]


def absolute_cell(cell: storage.PathLike, folder: str) -> str:
    path = os.fspath(cell)
    if path[0] == "/":
        return path
    if path.startswith("~/") or storage.is_url(path):
        return storage.absolute(path)
    return os.path.normpath(os.path.join(folder, path))


def path_cells(df: pd.DataFrame, column: str) -> Sequence[str]:
    """A column as absolute paths or URLs, by position. Later changes to `df` do not reach it.

    Relative cells start at the current working directory. The result pickles.
    """
    require_columns(df, [column])
    cells = df[column]
    refuse_encoded_text(cells, column)
    if isinstance(cells.array, pd.arrays.ArrowExtensionArray) and pd.api.types.is_string_dtype(cells.dtype):
        stored = pa.chunked_array(cells.array.__arrow_array__())
        if stored.num_chunks > _MAX_CHUNKS:
            stored = stored.combine_chunks()
        blank = pc.or_(pc.equal(pc.binary_length(stored), 0), pc.utf8_is_space(stored))
        surely_paths = not stored.null_count and not pc.any(blank).as_py()
    else:
        stored = cells.to_numpy(dtype=object, copy=True)
        surely_paths = set(map(type, stored)) == {str} and all(map(str.strip, stored))
    if not surely_paths:
        _require_paths(df, column)
    return _PathView(stored, os.getcwd())


def refuse_encoded_text(cells: pd.Series, column: str) -> None:
    """Raise if a column's text is the data itself, such as run-length masks, and no path to it."""
    sample = [text for text in sampled_text(cells) if not has_image_suffix(text) and not storage.is_url(text)]
    for text in sample:
        if _RUN_LENGTHS.fullmatch(text.strip()) and not os.path.exists(text):
            found = "lists of numbers, such as run lengths"
        elif not SLASH.search(text) and len(text) > _LONGEST_NAME:
            found = "text that is too long for a file name"
        else:
            continue
        raise ManifestError(
            f"Column {column!r} holds {found} ({text[:24]!r}), where paths were expected. Give its Image or Mask a "
            "read= function that turns a cell into an array."
        )


def _require_paths(df: pd.DataFrame, column: str) -> None:
    for row, cell in enumerate(df[column].tolist()):
        if not as_text(cell):
            if isinstance(cell, str) or pd.isna(cell) is True:
                found = "is empty"
            else:
                found = f"holds the {type(cell).__name__} {str(cell)[:40]}"
            raise ManifestError(
                f"Row {row}, column {column!r}: the cell {found}, where a path was expected. "
                f"Fill it in, drop the row, or name another of the columns {listed(df.columns)}."
            )


def as_text(cell: object) -> str:
    """The text of a `str` or `Path` cell; empty for a blank cell and for any other type."""
    if not isinstance(cell, str) and isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    if isinstance(cell, str) and cell.strip():
        return cell
    return ""


def path_texts(cells: list[object], column: str) -> list[str]:
    """The text of each path cell, and "" for each empty one."""
    texts = [as_text(cell) for cell in cells]
    if "" in texts:
        for row, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            if not text and not isinstance(cell, str) and pd.isna(cell) is not True:
                raise ManifestError(
                    f"Row {row}, column {column!r}: the cell holds a {type(cell).__name__}, where a path was "
                    "expected. Correct it, or drop the row."
                )
    return texts


def sampled_cells(cells: pd.Series, count: int = _SAMPLED_ROWS) -> list[Any]:
    """At most `count` filled cells, spread evenly over a column of text or objects."""
    if cells.dtype.kind not in "OUS":
        return []
    present = np.flatnonzero(cells.notna())
    picks = np.linspace(0, len(present) - 1, min(len(present), count)).astype(int)
    return list(cells.iloc[present[picks]])


def sampled_text(cells: pd.Series) -> list[str]:
    """A few distinct text or path cells, spread evenly over the column."""
    return list(dict.fromkeys(filter(None, map(as_text, sampled_cells(cells)))))


def has_files(cells: pd.Series) -> bool:
    """Whether a sample of the cells has a whole path, or the name of a file in the working directory."""
    return any(SLASH.search(cell) or os.path.isfile(cell) for cell in sampled_text(cells))


def mostly(answers: Sequence[bool]) -> bool:
    """Whether at least half of the answers, and at least one, are true."""
    return any(answers) and 2 * sum(answers) >= len(answers)


def path_columns(df: pd.DataFrame) -> list[str]:
    """The columns that hold image paths, judged by a sample of their cells."""
    samples = {column: sampled_text(df[column]) for column in df.columns}
    found = [column for column, cells in samples.items() if mostly([_names_image(cell) for cell in cells])]
    with_folders = [column for column in found if any(map(SLASH.search, samples[column]))]
    # Beside whole paths, a column of bare file names that lead nowhere is a description.
    return [column for column in found if not with_folders or has_files(df[column])]


def _names_image(cell: str) -> bool:
    if has_image_suffix(cell.rstrip()):
        return True
    return os.path.isabs(cell) and without_suffix(cell) == cell and os.path.isfile(cell)
