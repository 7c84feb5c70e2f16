"""The pictures that a manifest names or holds, or that a field's `read=` makes of its cells."""

from __future__ import annotations

import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from numbers import Number
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from PIL import Image

from .. import storage
from ..concurrency import PerProcess
from ..errors import SampleError, StorageError, describe_error
from ..fields import ColumnField, Field, fetched_among, pictures_among
from ..images import decode, describe_cell, missing_file, name_too_long, read_image_file
from ..images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ..images.kernels.stat import file_versions
from ..manifest import picture_cells, require_rows, with_columns
from .source import Fetched, Source, Stamp, identity_of_paths


class ManifestSource(Source):
    fields: list[ColumnField]

    def __init__(self, df: pd.DataFrame, fields: Sequence[Field], size: Any, fit: str) -> None:
        require_rows(df)
        self.fields = fetched_among(fields)
        self.settings = {field.name: field.pixel_settings(size, fit) for field in pictures_among(fields)}
        where = ' in inputs= and targets= (for write_shards, in fields=), as in inputs=sl.Image("Photo")'
        self.df = with_columns(df, [field.column for field in self.fields], where).copy()
        self._pictures = {
            column: picture_cells(self.df, column)
            for column in dict.fromkeys(field.column for field in self.fields if field.read is None)
        }
        self._cells = {field.name: self._cells_of(field) for field in self.fields}
        self.remote = any(isinstance(cells[0], str) and storage.is_url(cells[0]) for cells in self._pictures.values())
        self.calls_read = any(field.read for field in self.fields)
        self._size, self._fit = size, fit
        self._stamp_prefixes = {name: f"{settings} " for name, settings in self.settings.items()}
        self._digests: dict[int, str] = {}  # of cells of bytes, which cannot change, by their id

    def _cells_of(self, field: ColumnField) -> Sequence[Any]:
        if field.read is None:
            return self._pictures[field.column]
        return self.df[field.column].tolist()

    def fetch(self, rows: Sequence[int]) -> Fetched:
        with closing(storage.LastArchive()) as last_archive:
            return self._fetch(rows, last_archive)

    def _fetch(self, rows: Sequence[int], last_archive: storage.LastArchive) -> Fetched:
        loaded: dict[object, Any] = {}  # Two fields of a row may share a picture, as when it has two halves.
        fetched = {}
        for field in self.fields:
            settings, cells = self.settings.get(field.name), self._cells[field.name]
            if settings is None:
                encoding = Encoding(ARRAY)
            else:
                encoding = Encoding(ORIGINAL, settings)
            values = []
            for row in rows:
                cell = cells[row]
                key = row, _key(field, cell)
                if key not in loaded:
                    try:
                        loaded[key] = _load(field, cell, last_archive)
                    except (SampleError, StorageError) as error:
                        raise error.at(path=self.path(field, row), row=row, column=field.column) from error.__cause__
                values.append(Encoded(encoding, loaded[key]))
            fetched[field.name] = values
        return fetched

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        stamps = []
        for field in self.fields:
            cells, prefix = self._cells[field.name], self._stamp_prefixes.get(field.name, "")
            paths = [cell if field.read is None and isinstance(cell := cells[row], str) else "" for row in rows]
            stamps.append(
                [
                    ((prefix, path), version) if version else self._stamp(field, row)
                    for row, path, version in zip(rows, paths, file_versions(paths), strict=True)
                ]
            )
        return stamps

    def _stamp(self, field: ColumnField, row: int) -> Stamp:
        cell = self._cells[field.name][row]
        if field.read is not None:
            return _stamp_for_read(field, cell)
        prefix = self._stamp_prefixes[field.name]
        if isinstance(cell, str):
            try:
                return (prefix, cell), storage.info(cell)
            except FileNotFoundError:
                raise missing_file(cell).at(row=row, column=field.column) from None
            except storage.NameTooLongError:
                raise name_too_long(cell).at(row=row, column=field.column) from None
        if not isinstance(cell, bytes):
            return (prefix, cell_label(cell)), None
        if id(cell) not in self._digests:
            self._digests[id(cell)] = cell_label(cell)
        return (prefix, self._digests[id(cell)]), None

    def path(self, field: ColumnField, row: int) -> str:
        cell = self._cells[field.name][row]
        if field.read is None:
            return describe_cell(cell)
        if is_plain(cell):
            return f"the cell {cell_label(cell)!r:.200}"
        return "the cell"

    def holds_files(self, field: ColumnField) -> bool:
        """Whether all of the field's values are image files, on disk or as bytes."""
        return field.read is None and all(isinstance(cell, str | bytes) for cell in self._cells[field.name])

    def cells(self) -> dict[str, Sequence[Any]]:
        """The columns that the fields read, with absolute paths."""
        return {field.column: self._pictures.get(field.column, self._cells[field.name]) for field in self.fields}

    def labels(self) -> dict[str, list[Any]]:
        """Those columns with a digest in place of each picture."""
        return {column: list(map(cell_label, cells)) for column, cells in self.cells().items()}

    def with_rows(self, df: pd.DataFrame) -> ManifestSource:
        return ManifestSource(df, self.fields, self._size, self._fit)

    def with_fields(self, fields: Sequence[Field]) -> ManifestSource:
        return ManifestSource(self.df, fields, self._size, self._fit)

    def identity(self) -> Iterator[bytes]:
        return map(identity_of_paths, self.labels().values())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_digests": {}}  # A copy's cells have other ids.


def _key(field: ColumnField, cell: Any) -> object:
    """Equal for two fields of a row that name or hold the same picture."""
    if field.read is not None:
        return field.name
    if isinstance(cell, str):
        return cell
    return id(cell)


def _load(field: ColumnField, cell: Any, last_archive: storage.LastArchive) -> Any:
    if field.read is not None:
        return call_read(field, cell)
    if isinstance(cell, str):
        return read_image_file(cell, last_archive)
    return cell


def _stamp_for_read(field: ColumnField, cell: Any) -> Stamp:
    """For a cache in memory, which lasts no longer than the function."""
    if not is_plain(cell):
        return (field.name, f"object {id(cell)}"), [cell]  # The entry holds the cell, so its id stays its own.
    label, version = cell_label(cell), None
    if isinstance(label, str) and os.path.isfile(label):
        version = storage.info(label)
    return (field.name, repr(label)), version


class _ReadGuard:
    """Copies what a `read=` returns, and lets one thread at a time call a function that reuses its buffer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._first: tuple[Any, Any] | None = None  # a cell's label and its result, until another cell has been read
        self._reuses: bool | None = None

    def call(self, read: Callable[[Any], Any], cell: Any) -> Any:
        with nullcontext() if self._reuses is False else self._lock:
            result = read(cell)
            if self._reuses is None:
                self._compare(cell if is_plain(cell) else id(cell), result)
            if isinstance(result, np.ndarray) or (isinstance(result, Image.Image) and self._reuses is not False):
                return result.copy()
            return result

    def _compare(self, label: Any, result: Any) -> None:
        first_label, first = self._first = self._first or (label, result)
        if label != first_label:
            are_arrays = isinstance(first, np.ndarray) and isinstance(result, np.ndarray)
            self._reuses, self._first = first is result or (are_arrays and np.shares_memory(first, result)), None


_read_guards: PerProcess[WeakKeyDictionary[ColumnField, _ReadGuard]] = PerProcess(WeakKeyDictionary)


def call_read(field: ColumnField, cell: Any) -> Any:
    """What the user's function makes of the cell, as the field takes it."""
    assert field.read is not None
    try:
        result = _read_guards.get().setdefault(field, _ReadGuard()).call(field.read, cell)
    except (SampleError, StorageError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise StorageError(f"The storage failed in read=: {error}. Check the disk or server.") from error
        raise SampleError(f"failed in read=: {describe_error(error)}", "Mend the function or the cell.") from error
    return field.accept_read(result)


def is_plain(cell: Any) -> bool:
    """Whether the cell is text or a number, which a shard can hold as a column."""
    return isinstance(cell, str | os.PathLike | Number)


def cell_label(cell: Any) -> Any:
    """A plain cell itself, and for any other a digest of its content. Shards, caches and states know it by that."""
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if is_plain(cell):
        return cell
    digest = hashlib.sha256()
    _add_content(digest, cell)
    return f"sha256:{digest.hexdigest()[:32]}"


def _add_content(digest: Any, cell: Any) -> None:
    if isinstance(cell, bytes):
        digest.update(cell)
    elif isinstance(cell, np.ndarray) and cell.dtype != object:
        digest.update(f"{cell.dtype.str} {cell.shape}".encode())
        digest.update(np.ascontiguousarray(cell).reshape(-1).view(np.uint8))
    elif isinstance(cell, Image.Image):
        _add_pillow_image(digest, cell)
    elif isinstance(cell, dict):
        _add_content(digest, list(cell.items()))
    elif isinstance(cell, list | tuple | np.ndarray):
        digest.update(repr([cell_label(item) for item in cell]).encode())
    else:
        try:
            digest.update(pickle.dumps(cell, protocol=4))
        except (pickle.PicklingError, TypeError, AttributeError):  # Its content is out of reach.
            digest.update(f"object {os.getpid()} {id(cell)}".encode())


def _add_pillow_image(digest: Any, image: Image.Image) -> None:
    try:
        decoded = decode(image)
    except SampleError as error:  # It is reported when its row is read.
        digest.update(str(error).encode())
    else:
        _add_content(digest, [decoded.pixels, decoded.palette, decoded.orientation])
