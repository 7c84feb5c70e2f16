"""The pictures that a manifest names or holds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from .. import storage
from ..errors import SampleError, StorageError
from ..fields import ColumnField, Field, fetched_among, pictures_among
from ..images import describe_cell, missing_file, name_too_long, read_image_file
from ..images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ..manifest import picture_cells, require_columns, require_rows
from .base import HEAD_BYTES, Fetched, Source, Stamp, identity_of_paths
from .cells import call_read, cell_label, is_plain


class ManifestSource(Source):
    fields: list[ColumnField]

    def __init__(self, df: pd.DataFrame, fields: Sequence[Field], size: Any, fit: str) -> None:
        require_rows(df)
        self.df = df.copy()
        self.fields = fetched_among(fields)
        self.settings = {field.name: field.pixel_settings(size, fit) for field in pictures_among(fields)}
        where = ' in inputs= and targets= (for write_shards, in fields=), as in inputs=sl.Image("Photo")'
        require_columns(df, [field.column for field in self.fields], where)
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
        fetched = []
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
            fetched.append(values)
        return fetched

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        stamps = []
        for field in self.fields:
            cells = self._cells[field.name]
            if field.read is None:
                stamps.append(self._picture_stamps(field, rows))
            else:
                stamps.append([_stamp_for_read(field, cells[row]) for row in rows])
        return stamps

    def _picture_stamps(self, field: ColumnField, rows: Sequence[int]) -> list[Stamp]:
        return [self._stamp(field, row, self._cells[field.name][row]) for row in rows]

    def _stamp(self, field: ColumnField, row: int, cell: Any) -> Stamp:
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

    def may_have_been_misread(self, field: ColumnField, row: int) -> bool:
        head = storage.read_range(self._cells[field.name][row], 0, HEAD_BYTES)
        return may_have_been_misread(head, self.settings[field.name])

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
