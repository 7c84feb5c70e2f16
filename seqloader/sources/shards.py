"""The shards that `write_shards` wrote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..errors import SampleError, StorageError
from ..fields import Field, pictures_among
from ..manifest import path_cells, require_columns
from ..tfrecord.metadata import Metadata, StoredPicture
from ..tfrecord.records import RecordSet
from .base import Fetched, identity_of_paths
from .matching import match_picture
from .records import RecordSource
from .spans import SpanReader


class ShardSource(RecordSource):
    def __init__(
        self, records: RecordSet, metadata: Metadata, fields: Sequence[Field], size: Any, fit: str | None
    ) -> None:
        pictures, settings = pictures_among(fields), {}
        self.stored: dict[str, StoredPicture] = {}
        for field in pictures:
            self.stored[field.name], settings[field.name] = match_picture(field, size, fit, metadata)
        super().__init__(records, pictures, settings)
        self._columns = list(dict.fromkeys(picture.column for picture in self.stored.values()))
        self._spans = SpanReader(records, [(self.stored[name], settings[name]) for name in settings])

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

    def _row_keys(self, df: pd.DataFrame) -> Mapping[str, Sequence[Any]]:
        require_columns(df, self._columns)
        return {column: path_cells(df, column) for column in self._columns}

    def identity(self) -> Iterator[bytes]:
        for column in self._columns:
            yield identity_of_paths(self.records.df[column].take(self._record_of).tolist())
