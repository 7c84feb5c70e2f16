"""Storing a manifest."""

from __future__ import annotations

import os
import posixpath
from functools import cache

import pandas as pd

from ... import storage
from ...errors import ConfigError, ManifestError, listed
from ..columns import index_as_columns, require_rows, text_column
from ..embedded import embedded_columns, is_description, paths_among, storable, with_paths
from ..paths import absolute_cell, mostly, path_columns, path_texts, sampled_text
from .csv import write_csv
from .errors import FormatError
from .limits import MAX_BYTES, check_shape, past_limit
from .parquet import write_parquet
from .pickle import write_pickle

_SUFFIXES = (".pkl", ".csv", ".parquet")


def save_manifest(df: pd.DataFrame, path: storage.PathLike, *, relative: bool = False) -> None:
    """Write a manifest to a file, which appears whole or not at all.

    Args:
        df: This is the manifest to write. It is not changed.
        path: This is the file or URL to write. Its suffix chooses the format, and is `.pkl`, `.csv` or `.parquet`.
        relative: If true, paths are stored as seen from the file, so that it can move together with the images.
            Otherwise they are stored absolute.
    """
    require_rows(df)
    destination = storage.absolute(path)
    suffix = os.path.splitext(destination)[1].lower()
    if suffix not in _SUFFIXES:
        raise ConfigError(f"{destination} has no known suffix. End its name with one of {listed(_SUFFIXES)}.")
    start = None
    if relative:
        start = storage.dirname(destination)
    try:
        check_shape(*df.shape)
        data = _encoded(df, suffix, start)
        if len(data) > MAX_BYTES:
            raise past_limit("bytes", MAX_BYTES)
    except FormatError as error:
        raise ManifestError(f"{destination} {error}") from None
    storage.write_bytes(destination, data)


def _encoded(df: pd.DataFrame, suffix: str, start: str | None) -> bytes:
    """The file's bytes, with paths relative to `start` if there is one."""
    if suffix == ".pkl":
        stored = df.copy(deep=False)
    else:
        stored = index_as_columns(df)
    embedded = embedded_columns(stored)
    for name in embedded:
        stored[name] = _stored_pictures(stored[name], name, start)
    images = [name for name in path_columns(stored) if not is_description(stored[name], embedded)]
    others = [name for name in stored.columns if name not in embedded]
    columns = [name for name in others if name in images or _holds_other_files(stored[name])]
    for name in columns:
        cells = stored[name].tolist()
        if (paths := _stored_paths(cells, name, start)) != cells:
            stored[name] = text_column(paths).set_axis(stored.index)
    if suffix == ".pkl":
        return write_pickle(stored, columns)
    if unnamed := [name for name in stored.columns if not isinstance(name, str)]:
        raise FormatError(f"needs text as column names, not {listed(unnamed)}. Rename them, or save as .pkl.")
    if suffix == ".csv":
        return write_csv(stored)
    return write_parquet(stored, columns)


def _stored_pictures(column: pd.Series, name: str, start: str | None) -> pd.Series:
    try:
        cells = list(map(storable, column))
    except (OSError, ValueError) as error:
        raise FormatError(
            f"cannot hold a Pillow image of column {name!r} ({error}). Put its path or its array in the cell."
        ) from None
    paths = _stored_paths([*paths_among(cells)], name, start)
    return pd.Series(with_paths(cells, paths), column.index, dtype=object)


def _holds_other_files(cells: pd.Series) -> bool:
    """Paths of meshes and the like travel with the images."""
    return mostly([os.path.isabs(cell) and os.path.isfile(cell) for cell in sampled_text(cells)])


def _stored_paths(cells: list[object], name: str, start: str | None) -> list[str | None]:
    seen_from_start = cache(lambda folder: _relative_folder(folder, start or ""))
    here = os.getcwd()
    stored: list[str | None] = []
    for cell in path_texts(cells, name):
        storage.refuse_credentials(cell)
        if not cell or _is_windows_path(cell):  # kept for load_manifest to report or to resolve
            stored.append(cell or None)
        elif start is None:
            stored.append(absolute_cell(cell, here))
        else:
            folder, _, file_name = absolute_cell(cell, here).replace(os.sep, "/").rpartition("/")
            stored.append(seen_from_start(folder or "/") + file_name)
    return stored


def _is_windows_path(cell: str) -> bool:
    return os.sep == "/" and ("\\" in cell or cell[1:3] == ":/") and not os.path.isfile(cell)


def _relative_folder(folder: str, start: str) -> str:
    if _store_of(folder) != _store_of(start):
        raise FormatError(
            f"cannot name {folder} by a relative path. Save it beside the images, or pass relative=False."
        )
    if storage.is_url(folder):
        steps = posixpath.relpath("/" + folder.partition("://")[2], "/" + start.partition("://")[2])
    else:
        steps = os.path.relpath(folder, start).replace(os.sep, "/")
    if steps == ".":
        return ""
    if steps[0] == "~" or ":" in steps.partition("/")[0]:  # It would be read as a home folder, drive or scheme.
        return f"./{steps}/"
    return f"{steps}/"


def _store_of(path: str) -> list[str]:
    """The scheme and bucket of a URL, or the drive of a local path."""
    if storage.is_url(path):
        return path.split("/")[:3]
    return [os.path.splitdrive(path)[0].lower()]
