"""The shards that `write_shards` wrote."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..errors import SampleError, StorageError
from ..fields import ColumnField, Field, pictures_among
from ..images import PixelSettings
from ..images.codecs import ORIGINAL
from ..manifest import as_picture, require_columns
from ..tfrecord.metadata import Metadata, StoredPicture
from ..tfrecord.records import RecordSet
from .base import Fetched, identity_of_paths
from .cells import cell_label
from .matching import match_picture, match_values, remaining_settings
from .records import RecordSource
from .spans import SpanReader


class ShardSource(RecordSource):
    def __init__(
        self, records: RecordSet, metadata: Metadata, fields: Sequence[Field], size: Any, fit: str | None
    ) -> None:
        settings: dict[str, PixelSettings] = {}
        self.stored: dict[str, StoredPicture] = {}
        for picture in pictures_among(fields):
            self.stored[picture.name], settings[picture.name] = match_picture(picture, size, fit, metadata)
        self.stored.update(match_values(fields, metadata))
        fetched = [field for field in fields if isinstance(field, ColumnField) and field.name in self.stored]
        super().__init__(records, fetched, settings)
        self._columns = list(dict.fromkeys(field.column for field in fetched))
        self._remaining = {name: remaining_settings(self.stored[name], asked) for name, asked in settings.items()}
        self._select(fetched)

    def _select(self, fields: Sequence[ColumnField]) -> None:
        self.fields = list(fields)
        pictures = [(self.stored[field.name], self._remaining.get(field.name)) for field in fields]
        self._spans = SpanReader(self.records, pictures)

    def fetch(self, rows: Sequence[int]) -> Fetched:
        if not self.fields:
            return []
        try:
            return self._spans.read(self._record_of.take(rows))
        except (SampleError, StorageError) as error:
            field = self.fields[0]
            if len(rows) > 1:  # One at a time, the error comes again with its row.
                for row in rows:
                    self.fetch([row])
            raise error.at(path=self.path(field, rows[0]), row=rows[0], column=field.column) from None

    def knows_original_size(self, field: ColumnField) -> bool:
        stored = self.stored[field.name]
        if stored.codec == ORIGINAL or stored.settings.size is None:
            return True
        return all(stored.original_size_key in keys for keys in self.records.keys_by_shard)

    def may_have_been_misread(self, field: ColumnField, row: int) -> bool:
        if self._remaining.get(field.name) is None:
            return False
        return super().may_have_been_misread(field, row)

    def _row_keys(self, df: pd.DataFrame) -> Mapping[str, Sequence[Any]]:
        require_columns(df, self._columns)
        return {column: _as_stored(df[column].tolist(), set(self.records.df[column])) for column in self._columns}

    def identity(self) -> Iterator[bytes]:
        for column in self._columns:
            yield identity_of_paths(self.records.df[column].take(self._record_of).tolist())


def _as_stored(cells: list[Any], stored: set[Any]) -> list[Any]:
    """Each cell's label. Text that the shards hold stays as it is, as it may be a path of another system."""
    labels, folder = [], os.getcwd()
    for cell in cells:
        label = cell_label(cell)
        if label not in stored and (picture := as_picture(cell, folder)) is not None:
            label = cell_label(picture)
        labels.append(label)
    return labels
