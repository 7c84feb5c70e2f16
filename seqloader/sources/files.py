"""The image files that a manifest names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from .. import storage
from ..errors import SampleError, StorageError
from ..fields import ColumnField, Field, Picture, pictures_among
from ..images import read_image_file
from ..images.codecs import ORIGINAL, Encoded, Encoding
from ..images.decode import missing_file
from ..manifest import path_cells, require_columns, require_rows
from .base import Fetched, Source, Stamp, identity_of_paths


class FileSource(Source):
    fields: list[Picture]

    def __init__(self, df: pd.DataFrame, fields: Sequence[Field], size: Any, fit: str) -> None:
        require_rows(df)
        self.df = df.copy()
        self.fields = pictures_among(fields)
        self.settings = {field.name: field.pixel_settings(size, fit) for field in self.fields}
        require_columns(df, [field.column for field in self.fields])
        self.paths = {field.column: path_cells(self.df, field.column) for field in self.fields}
        self.remote = any(storage.is_url(paths[0]) for paths in self.paths.values())
        self._size, self._fit = size, fit
        self._stamp_prefixes = [(field, f"{self.settings[field.name]} ") for field in self.fields]

    def fetch(self, rows: Sequence[int]) -> Fetched:
        files: dict[tuple[int, str], bytes] = {}  # Two fields of a row may name one file.
        fetched = []
        for field in self.fields:
            encoding, paths = Encoding(ORIGINAL, self.settings[field.name]), self.paths[field.column]
            values = []
            for row in rows:
                path = paths[row]
                if (row, path) not in files:
                    try:
                        files[row, path] = read_image_file(path)
                    except (SampleError, StorageError) as error:
                        raise error.at(path=path, row=row, column=field.column) from None
                values.append(Encoded(encoding, files[row, path]))
            fetched.append(values)
        return fetched

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        stamps = []
        for field, prefix in self._stamp_prefixes:
            column: list[Stamp] = []
            paths = self.paths[field.column]
            for row in rows:
                path = paths[row]
                try:
                    column.append(((prefix, path), storage.info(path)))
                except FileNotFoundError:
                    raise missing_file(path).at(row=row, column=field.column) from None
            stamps.append(column)
        return stamps

    def path(self, field: ColumnField, row: int) -> str:
        return self.paths[field.column][row]

    def with_rows(self, df: pd.DataFrame) -> FileSource:
        return FileSource(df, self.fields, self._size, self._fit)

    def identity(self) -> Iterator[bytes]:
        return (identity_of_paths(list(paths)) for paths in self.paths.values())
