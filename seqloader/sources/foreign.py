"""TFRecord files that another program wrote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, SampleError, StorageError, listed
from ..fields import ColumnField, Field, Values, pictures_among
from ..images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ..manifest import require_columns
from ..tfrecord.example import BYTES, Feature, parse_example
from ..tfrecord.records import RECORD_COLUMN, RecordSet
from .bare_pixels import PictureReader, numbers_in, only_value
from .manifest import call_read
from .shards import RecordSource
from .source import Fetched


class ForeignSource(RecordSource):
    def __init__(self, records: RecordSet, fields: Sequence[Field], size: Any, fit: str) -> None:
        keyed = [field for field in fields if isinstance(field, ColumnField)]
        _require_keys(records, keyed)
        self._pictures = {field.name: field for field in pictures_among(fields)}
        self._values = {field.name: field for field in _large_values(records, keyed)}
        fetched = [field for field in keyed if field.name in self._pictures or field.name in self._values]
        settings = {name: field.pixel_settings(size, fit) for name, field in self._pictures.items()}
        super().__init__(records, fetched, settings)
        self._size, self._fit = size, fit
        self.calls_read = any(field.read for field in fetched)
        self.readers = {
            name: PictureReader(field, settings[name], records.keys) for name, field in self._pictures.items()
        }

    def with_fields(self, fields: Sequence[Field]) -> ForeignSource:
        return ForeignSource(self.records, fields, self._size, self._fit)

    def fetch(self, rows: Sequence[int]) -> Fetched:
        if not self.fields:
            return {}
        by_row = [self._fetch_row(row) for row in rows]
        return {field.name: [values[number] for values in by_row] for number, field in enumerate(self.fields)}

    def _fetch_row(self, row: int) -> list[Encoded]:
        field, values = self.fields[0], []
        try:
            features = parse_example(self.records.read(self._record_of.item(row)))
            for field in self.fields:
                values.append(self._value(features, field.name))
        except (SampleError, StorageError) as error:
            raise error.at(path=self.path(field, row), row=row, column=field.column) from None
        return values

    def _value(self, features: Mapping[str, Feature], name: str) -> Encoded:
        field = self._pictures.get(name) or self._values[name]
        if field.read is not None:
            result = call_read(field, as_cell(features, field.column))
            if name in self._pictures:
                return Encoded(Encoding(ORIGINAL, self.settings[name]), result)
            return Encoded(Encoding(ARRAY), result)
        if name in self._pictures:
            return self.readers[name].read(features)
        return Encoded(Encoding(ARRAY), read_values(features, self._values[name]))

    def _row_keys(self, df: pd.DataFrame) -> Mapping[str, Sequence[Any]]:
        require_columns(df, [RECORD_COLUMN])
        return {RECORD_COLUMN: df[RECORD_COLUMN].tolist()}

    def identity(self) -> Iterator[bytes]:
        if self.fields:
            yield self.records.crcs[self._record_of].astype("<u4").tobytes()


def _require_keys(records: RecordSet, fields: Sequence[ColumnField]) -> None:
    for field in fields:
        if unknown := [key for key in field.columns if key not in records.keys and key not in records.df]:
            raise ConfigError(
                f"The records have no key {listed(unknown)}. Their keys are {listed(records.keys, 60)}. "
                "Name those in inputs= and targets=."
            )


def _large_values(records: RecordSet, fields: Sequence[ColumnField]) -> list[Values]:
    """The `Values` that must be read from each record, because the DataFrame has only the small features."""
    return [
        field
        for field in fields
        if isinstance(field, Values)
        and (field.raw_dtype or field.read or any(key not in records.df for key in field.columns))
    ]


def as_cell(features: Mapping[str, Feature], key: str) -> Any:
    """A feature as `read=` gets it: its bytes, its one number, or an array of its numbers."""
    feature = only_value(features, key)
    if feature.kind == BYTES or len(feature.values) == 1:
        return feature.values[0]
    return numbers_in(feature, None)


def read_values(features: Mapping[str, Feature], field: Values) -> np.ndarray:
    arrays = [numbers_in(only_value(features, key), field.raw_dtype) for key in field.columns]
    if len({array.shape for array in arrays}) > 1:
        raise SampleError(f"has lists of different lengths under {field.columns}", "Read each alone.")
    one_row = field.join_columns([array[None] for array in arrays])
    return field.convert(one_row, field.dtype)[0, ...]
