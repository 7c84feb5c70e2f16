"""What our own shards and other people's TFRecords have in common as sources."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import ManifestError
from ..fields import ColumnField
from ..images import PixelSettings
from ..manifest import require_rows
from ..tfrecord.records import RecordSet
from .base import Source, Stamp


class RecordSource(Source):
    def __init__(self, records: RecordSet, fields: Sequence[ColumnField], settings: dict[str, PixelSettings]) -> None:
        self.records, self.fields, self.settings = records, fields, settings
        self.df = records.df.copy()
        self.remote = records.remote
        self._record_of = np.arange(len(records))  # by row
        self._stamp_prefixes = {field.name: f"{field} {settings.get(field.name)} " for field in fields}

    @abstractmethod
    def _row_keys(self, df: pd.DataFrame) -> Mapping[str, Sequence[Any]]:
        """The columns that tell which record a row is. A DataFrame's index would not survive much."""

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        records = self._record_of.take(rows).tolist()
        versions = [(self.records.describe(record), self.records.crcs.item(record)) for record in records]
        prefixes = [self._stamp_prefixes[field.name] for field in self.fields]
        return [[((prefix, location), crc) for location, crc in versions] for prefix in prefixes]

    def path(self, field: ColumnField, row: int) -> str:
        return self.records.describe(self._record_of.item(row))

    def with_rows(self, df: pd.DataFrame) -> Self:
        require_rows(df)
        source = copy.copy(self)
        source.df = df.copy()
        source._record_of = self._records_for(df)
        return source

    def _records_for(self, df: pd.DataFrame) -> np.ndarray:
        if not self.fields:
            return np.zeros(len(df), int)
        cells = self._row_keys(df)
        stored_cells = zip(*(self.records.df[column].tolist() for column in cells), strict=True)
        record_of = {key: record for record, key in enumerate(stored_cells)}
        records = np.array([record_of.get(key, -1) for key in zip(*cells.values(), strict=True)])
        if (records < 0).any():
            row, column = int(records.argmin()), next(iter(cells))
            raise ManifestError(
                f"Row {row}, column {column!r}: {cells[column][row]} is not in the shards, or not with these "
                "partners. Pass rows of seq.df, or pack the new rows first."
            )
        return records

    def close(self) -> None:
        self.records.close()
