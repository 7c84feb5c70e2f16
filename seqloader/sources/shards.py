"""Samples from TFRecord shards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, SampleError, StorageError, listed
from ..fields import ColumnField, Field, Picture, Values
from ..images import Decoded, prepare
from ..images.codecs import PackedStack, Pixels
from ..manifest import path_cells, require_columns, require_rows
from ..tfrecord.example import parse_example, parse_message
from ..tfrecord.metadata import StoredPicture
from ..tfrecord.records import RECORD_COLUMN, RecordSet
from . import foreign
from .base import Source, Stamp, identity_of_paths
from .files import PairWarnings
from .matching import is_ready_to_stack, match_picture, picture_reader
from .stacks import StackReader


class ShardSource(Source):
    fields: list[ColumnField]

    def __init__(self, records: RecordSet, fields: Sequence[Field], size: Any, fit: str | None) -> None:
        self.records = records
        self.df = records.df.copy()
        self.remote = records.remote
        self.fields = [field for field in fields if isinstance(field, ColumnField) and self._is_in_records(field)]
        self.settings = {}
        self.stored: dict[str, StoredPicture] = {}
        self.shape_keys: dict[str, foreign.ShapeKeys] = {}
        for field in self.fields:
            if isinstance(field, Picture) and records.metadata:
                self.stored[field.name], self.settings[field.name] = match_picture(field, size, fit, records.metadata)
            elif isinstance(field, Picture):
                self.settings[field.name] = field._pixel_settings(size, fit or "stretch")
                self.shape_keys[field.name] = foreign.ShapeKeys.find(field.column, records.keys)
        ready = [is_ready_to_stack(picture, self.settings[name]) for name, picture in self.stored.items()]
        stackable = ready and all(ready) and not self.remote
        self._stacks = StackReader(records, list(self.stored.values())) if stackable else None
        self._record_of = np.arange(len(records))
        self._stamp_prefixes = [f"{field} {self.settings.get(field.name)} " for field in self.fields]
        self._warnings = PairWarnings()

    def _is_in_records(self, field: ColumnField) -> bool:
        """Whether the field is read record by record, rather than from the DataFrame."""
        if self.records.metadata:
            return isinstance(field, Picture)
        if unknown := [key for key in field.columns if key not in self.records.keys and key not in self.df]:
            raise ConfigError(
                f"The records have no key {listed(unknown)}. Their keys are {listed(self.records.keys, 60)}. "
                "Name those in inputs= and targets=."
            )
        if isinstance(field, Values):
            return field.raw_dtype is not None or any(key not in self.df for key in field.columns)
        return isinstance(field, Picture)

    def read(self, row: int) -> list[Pixels]:
        if not self.fields:
            return []
        field, values, decoded_pictures = self.fields[0], [], []
        try:
            data = self.records.read(self._record_of.item(row))
            features = parse_message(data).features.feature if self.stored else parse_example(data)
            for field, read in self._readers:
                value = read(features)
                if isinstance(value, Decoded):
                    decoded_pictures.append((value, self.settings[field.name], field))
                    value = prepare(value, self.settings[field.name])
                values.append(value)
        except (SampleError, StorageError) as error:
            raise error.at(path=self.path(field, row), row=row, column=field.column) from None
        if decoded_pictures:
            self._warnings.look_at(decoded_pictures, lambda field: f"{field.column!r} in {self.path(field, row)}")
        return values

    def read_stacks(self, rows: Sequence[int]) -> list[PackedStack] | None:
        return self._stacks.read(self._record_of.take(rows)) if self._stacks else None

    @cached_property
    def _readers(self) -> list[tuple[ColumnField, Callable[[Any], Pixels | Decoded]]]:
        return [(field, self._reader(field)) for field in self.fields]

    def _reader(self, field: ColumnField) -> Callable[[Any], Pixels | Decoded]:
        if not isinstance(field, Picture):
            return partial(foreign.read_values, field=field)  # type: ignore[arg-type]
        settings = self.settings[field.name]
        if field.name in self.stored:
            return picture_reader(self.stored[field.name], settings)
        return partial(foreign.read_picture, field=field, settings=settings, shape_keys=self.shape_keys[field.name])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_readers"}

    def stamps(self, row: int) -> list[Stamp]:
        record = self._record_of.item(row)
        place, version = self.records.describe(record), self.records.crcs.item(record)
        return [((prefix, place), version) for prefix in self._stamp_prefixes]

    def path(self, field: ColumnField, row: int) -> str:
        return self.records.describe(self._record_of.item(row))

    def with_rows(self, df: pd.DataFrame) -> ShardSource:
        require_rows(df)
        source = copy.copy(self)
        source.df = df.copy()
        source._record_of = self._records_for(df) if self.fields else np.zeros(len(df), int)
        return source

    def _records_for(self, df: pd.DataFrame) -> np.ndarray:
        """Rows are recognised by content, because a DataFrame's index does not survive much."""
        columns = list(dict.fromkeys(picture.column for picture in self.stored.values())) or [RECORD_COLUMN]
        require_columns(df, columns)
        cells = [path_cells(df, column) if self.stored else df[column].tolist() for column in columns]
        stored_cells = zip(*(self.records.df[column].tolist() for column in columns), strict=True)
        record_of = {key: record for record, key in enumerate(stored_cells)}
        records = np.array([record_of.get(key, -1) for key in zip(*cells, strict=True)])
        if (records < 0).any():
            row = int(records.argmin())
            raise ManifestError(
                f"Row {row}, column {columns[0]!r}: {cells[0][row]} is not in the shards, or not with these "
                "partners. Pass rows of seq.df, or pack the new rows first."
            )
        return records

    def identity(self) -> Iterator[bytes]:
        for column in dict.fromkeys(picture.column for picture in self.stored.values()):
            yield identity_of_paths(self.records.df[column].take(self._record_of).tolist())
        if self.fields and not self.stored:
            yield self.records.crcs[self._record_of].astype("<u4").tobytes()

    def close(self) -> None:
        self.records.close()
