"""The file of each row's prediction. All names are checked before anything is written."""

from __future__ import annotations

import os
import string
import unicodedata
from collections.abc import Iterator
from typing import Any

import pandas as pd

from .. import storage
from ..errors import ConfigError, listed
from ..manifest import SLASH, as_text, path_columns, with_layout_columns

_EXAMPLE = 'as in "out/{Class}/{Angle}/{Name}.png"'


def file_names(df: pd.DataFrame, pattern: storage.PathLike) -> list[str]:
    """An absolute path or a URL for every row."""
    if not as_text(pattern):
        raise ConfigError(f"pattern takes a path with placeholders, {_EXAMPLE}, but got {pattern!r:.80}.")
    pattern = os.fspath(pattern)
    storage.refuse_credentials(pattern)
    paths = _filled(pattern, with_layout_columns(df))
    row_of: dict[str, int] = {}
    for row, path in enumerate(paths):
        first = row_of.setdefault(_identity(path), row)
        if first != row:
            raise ConfigError(
                f"Rows {first} and {row} would both be saved as {path} (letter case aside). Add a placeholder that "
                f"tells them apart, from the columns {listed(df.columns)}."
            )
    for column, cell in _files_in(df, {suffix(path) for path in paths}):
        if (clash := row_of.get(_identity(storage.absolute(cell)))) is not None:
            raise ConfigError(
                f"Row {clash} would be saved as {paths[clash]}, and overwrite a file that the manifest uses in the "
                f"column {column!r}. Save into another folder."
            )
    return paths


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _filled(pattern: str, df: pd.DataFrame) -> list[str]:
    try:
        pieces = list(string.Formatter().parse(pattern))
    except ValueError as error:
        raise ConfigError(f"The pattern {pattern!r} is malformed: {error}. Write it {_EXAMPLE}.") from None
    columns = {str(column): column for column in df.columns}
    paths = [""] * len(df)
    for text, name, spec, _ in pieces:
        cells = [""] * len(df)
        if name is not None:
            if name not in columns:
                raise ConfigError(f"The pattern has {{{name}}}, which is no column. Use some of {listed(columns, 40)}.")
            cells = [_cell_text(cell, spec or "", row, name) for row, cell in enumerate(df[columns[name]].tolist())]
        paths = [path + text + cell for path, cell in zip(paths, cells, strict=True)]
    steps_up = SLASH.split(pattern).count("..")
    for row, path in enumerate(paths):
        if SLASH.split(path).count("..") > steps_up:  # Dots of the pattern and of cells may have met.
            raise ConfigError(f"Row {row}: {path} leads out of the folder. Change the pattern or the row's cells.")
    return [storage.absolute(path) for path in paths]


def _cell_text(cell: Any, spec: str, row: int, column: str) -> str:
    where = f"Row {row}, column {column!r}"
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell) or pd.isna(cell) or cell == "" or "\0" in str(cell):
        raise ConfigError(f"{where}: {cell!r:.40} cannot be part of a file name. Correct it, or use another column.")
    try:
        text = format(cell, spec)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{where}: {cell!r} does not fit the format {spec!r}: {error}. Change the pattern.") from None
    folders = SLASH.split(text)
    if ".." in folders or folders[0] in ("", "~") or storage.is_url(text):
        raise ConfigError(f"{where}: {text!r} leads out of the folder. Correct it, or use another column.")
    return text


def _identity(path: str) -> str:
    """Equal for names that some file system takes for one file."""
    if not storage.is_url(path):
        path = os.path.realpath(path)
    return unicodedata.normalize("NFC", path).casefold()


def _files_in(df: pd.DataFrame, suffixes: set[str]) -> Iterator[tuple[Any, str]]:
    """The cells that may name a file, each with its column."""
    picture_columns = path_columns(df)
    for column in df.columns:
        if df[column].dtype.kind not in "OUS":
            continue
        for cell in df[column].tolist():
            if isinstance(cell, dict):
                cell = cell.get("path")
            text = as_text(cell)
            if text and "\0" not in text and (column in picture_columns or suffix(text) in suffixes):
                yield column, text
