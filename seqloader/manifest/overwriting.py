"""What a call or command may write: never over a file that it reads, and over any other only when asked."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Sequence

import pandas as pd

from .. import storage
from ..concurrency import map_in_order
from ..errors import ConfigError
from .columns import as_text, path_columns


def file_identity(path: str) -> str:
    """Equal for names that some file system takes for one file."""
    path = storage.absolute(path)
    if not storage.is_url(path):
        path = os.path.realpath(path)
    return unicodedata.normalize("NFC", path).casefold()


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def refuse_existing(paths: Sequence[str]) -> None:
    """Raise a `ConfigError` that names `overwrite=True` if there is a file at any of the absolute `paths`."""
    threads = 1
    if any(map(storage.is_url, paths)):
        threads = storage.REQUESTS
    found = map_in_order(storage.is_file, paths, threads=threads)
    existing = [path for path, is_file in zip(paths, found, strict=True) if is_file]
    if len(existing) == 1:
        raise ConfigError(f"{existing[0]} already exists. Write elsewhere, or pass overwrite=True to replace it.")
    if existing:
        raise ConfigError(
            f"{len(existing):,} files already exist, such as {existing[0]}. Write elsewhere, or pass overwrite=True "
            "to replace them."
        )


def refuse_files_of(df: pd.DataFrame, paths: Sequence[str]) -> None:
    """Raise a `ConfigError` if any of `paths` is a file that a cell of the manifest names."""
    by_identity = {file_identity(path): path for path in paths}
    for column, cell in _files_in(df, set(map(suffix_of, paths))):
        if path := by_identity.get(file_identity(cell)):
            raise ConfigError(
                f"Writing {path} would overwrite a file that the manifest uses in the column {column!r}. "
                "Write elsewhere."
            )


def _files_in(df: pd.DataFrame, suffixes: set[str]) -> Iterator[tuple[object, str]]:
    """The cells that may name a file, each with its column."""
    picture_columns = path_columns(df)
    for column in df.columns:
        if df[column].dtype.kind not in "OUS":
            continue
        for cell in df[column].tolist():
            if isinstance(cell, dict):
                cell = cell.get("path")
            text = as_text(cell)
            if text and "\0" not in text and (column in picture_columns or suffix_of(text) in suffixes):
                yield column, text
