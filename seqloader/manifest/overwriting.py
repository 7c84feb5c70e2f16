"""What a call or command may write: never over a file that it reads, and over any other only when asked."""

import os
import unicodedata
from collections.abc import Sequence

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
    threads = storage.REQUESTS if any(map(storage.is_url, paths)) else 1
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
    suffixes, picture_columns = set(map(suffix_of, paths)), path_columns(df)
    for column, cells in df.items():
        if cells.dtype.kind not in "OUS":
            continue
        for cell in cells.tolist():
            text = as_text(cell.get("path") if isinstance(cell, dict) else cell)
            may_be_file = text and "\0" not in text and (column in picture_columns or suffix_of(text) in suffixes)
            if may_be_file and (path := by_identity.get(file_identity(text))):
                raise ConfigError(
                    f"Writing {path} would overwrite a file that the manifest uses in the column {column!r}. "
                    "Write elsewhere."
                )
