"""TFRecords as a source, and how the fields that a user asks for match the pictures that our own shards hold."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from google_crc32c import value as crc32c

from ..errors import ConfigError, ManifestError, SampleError, StorageError, listed
from ..fields import ColumnField, Field, Picture, Values, pictures_among
from ..images import BANDS, MASK, Decoded, PixelSettings, check_dimensions, jpeg, reads_stored_ids
from ..images.codecs import JPEG, ORIGINAL, Encoded, Encoding
from ..images.settings import AS_STORED, BINARY, EMPTY, IDS, LEVELS, WHITE, Size
from ..manifest import as_picture, require_columns, require_rows
from ..tfrecord.example import parse_message
from ..tfrecord.framing import HEADER_BYTES
from ..tfrecord.metadata import BESIDE_JPEG, VALUES, Metadata, StoredPicture
from ..tfrecord.records import RecordSet
from .manifest import cell_label
from .source import Fetched, Source, Stamp, identity_of_paths

_Headers = tuple[tuple[Encoding, Size | None], ...]  # the encoding and the original size of each picture of a record


class RecordSource(Source):
    """What our own shards and other people's TFRecords have in common."""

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


class ShardSource(RecordSource):
    """The shards that `write_shards` wrote."""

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
        self._size, self._fit = size, fit
        for field in pictures_among(fetched):
            if _has_other_border(self.stored[field.name], settings[field.name]) and not self.knows_original_size(field):
                raise ConfigError(
                    f"The shards do not record where the padding of {field.column!r} lies, so it cannot be made anew. "
                    f"{_keep_border(self.stored[field.name].settings)}, or pack again."
                )

    def with_fields(self, fields: Sequence[Field]) -> ShardSource:
        assert self.records.metadata is not None
        return ShardSource(self.records, self.records.metadata, fields, self._size, self._fit)

    def look_at(self, field: ColumnField, value: Encoded) -> Decoded | None:
        stored = self.stored[field.name]
        if stored.codec == ORIGINAL:
            return value.as_stored()
        if _is_decided(stored.settings):
            return None
        is_array = stored.from_read or str(self.records.df[field.column].iloc[0]).startswith("sha256:")
        return replace(value.as_stored(), is_array=is_array)

    def _select(self, fields: Sequence[ColumnField]) -> None:
        self.fields = list(fields)
        pictures = [(self.stored[field.name], self._remaining.get(field.name)) for field in fields]
        self._spans = _SpanReader(self.records, pictures)

    def fetch(self, rows: Sequence[int]) -> Fetched:
        if not self.fields:
            return {}
        try:
            values = self._spans.read(self._record_of.take(rows))
        except (SampleError, StorageError) as error:
            field = self.fields[0]
            if len(rows) > 1:  # One at a time, the error comes again with its row.
                for row in rows:
                    self.fetch([row])
            raise error.at(path=self.path(field, rows[0]), row=rows[0], column=field.column) from None
        return {field.name: pictures for field, pictures in zip(self.fields, values, strict=True)}

    def knows_original_size(self, field: ColumnField) -> bool:
        stored = self.stored[field.name]
        if stored.codec == ORIGINAL or stored.settings.size is None:
            return True
        return all(stored.original_size_key in keys for keys in self.records.keys_by_shard)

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


class _SpanReader:
    """The pictures of many records at once, with as little Python as can be.

    Keras's own step needs the GIL too, and parsing a record holds it for longer than reading does. So each record is
    parsed once; after that, one checksum shows that its pictures still lie where they were found.
    """

    def __init__(self, records: RecordSet, pictures: Sequence[tuple[StoredPicture, PixelSettings | None]]) -> None:
        """`pictures` pairs each stored picture with the settings that are still to be applied to it."""
        self._records, self._pictures = records, pictures
        # For each record: its checksum, then where each picture starts and ends.
        self._spans = np.zeros((len(records), 1 + 2 * len(pictures)), np.uint32)
        # None until the record's spans are there. It is written after them and read before, so threads need no lock.
        self._headers = np.full(len(records), None, object)
        self._distinct_headers: dict[_Headers, _Headers] = {}

    def read(self, records: np.ndarray) -> list[list[Encoded]]:
        framed = self._records.read_framed(records)
        headers = self._headers[records].tolist()
        spans = self._spans[records].tolist()
        for n, data in enumerate(framed):
            if headers[n] is None or crc32c(data) != spans[n][0]:
                headers[n], spans[n] = self._parse(records.item(n), data)
        parsed = list(zip([memoryview(data) for data in framed], headers, spans, strict=True))
        return [
            [
                Encoded(header[n][0], view[span[2 * n + 1] : span[2 * n + 2]], header[n][1])
                for view, header, span in parsed
            ]
            for n in range(len(self._pictures))
        ]

    def _parse(self, record: int, framed: bytes) -> tuple[_Headers, list[int]]:
        features = parse_message(self._records.unframe(record, framed)).features.feature
        spans, found = [crc32c(framed)], []
        for picture, remaining in self._pictures:
            data = features[picture.key].bytes_list.value[0]
            start = framed.index(data, HEADER_BYTES)
            spans += start, start + len(data)
            found.append((stored_encoding(features, picture, data, remaining), _original_size(features, picture)))
        headers = self._distinct_headers.setdefault(tuple(found), tuple(found))
        self._spans[record] = spans
        self._headers[record] = headers
        return headers, spans

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._records, self._pictures)


def stored_encoding(features: Any, picture: StoredPicture, data: bytes, remaining: PixelSettings | None) -> Encoding:
    if picture.codec == ORIGINAL:
        return Encoding(ORIGINAL, remaining)
    shape = tuple(features[picture.shape_key].int64_list.value)
    if len(shape) > 1:
        check_dimensions(*shape[:2])
    dtype = np.dtype(features[picture.dtype_key].bytes_list.value[0].decode())
    if picture.codec == JPEG and not data.startswith(jpeg.SIGNATURE):
        return Encoding(BESIDE_JPEG, remaining, shape, dtype, _is_padded(picture))
    return Encoding(picture.codec, remaining, shape, dtype, _is_padded(picture))


def _original_size(features: Any, picture: StoredPicture) -> Size | None:
    if picture.original_size_key in features:
        return tuple(features[picture.original_size_key].int64_list.value)
    if picture.settings.size is None:
        return tuple(features[picture.shape_key].int64_list.value[:2])
    return None


def match_picture(
    field: Picture, size: Any, fit: str | None, metadata: Metadata
) -> tuple[StoredPicture, PixelSettings]:
    """The stored picture that gives exactly the field's pixels, and the field's settings.

    A size or fit that the user leaves open is the stored one.
    """
    candidates = [picture for picture in metadata.pictures if picture.column == field.column]
    if not candidates:
        raise ConfigError(
            f"The shards hold no pictures of the column {field.column!r}, only of "
            f"{listed(picture.column for picture in metadata.pictures)}. Name one of those in inputs= and targets=, "
            "or pack again with fields=."
        )
    if field.read is not None:
        candidates = [picture for picture in candidates if picture.from_read]
        if not candidates:
            raise _not_packed_with_read(field)
    conflicts = []
    for picture in sorted(candidates, key=lambda picture: picture.key != field.name):
        stored = picture.settings
        if size is None:
            asked = field.pixel_settings(stored.size, fit or stored.fit)
        else:
            asked = field.pixel_settings(size, fit or stored.fit)
        if picture.codec != ORIGINAL and stored.coding:
            asked = replace(asked, coding=stored.coding, palette=stored.palette)
        differences = _differences(picture, asked)
        if picture.codec == ORIGINAL or not differences:
            return picture, asked
        conflicts.append(differences)
    closest = min(conflicts, key=len)
    was = ", ".join(f"{name}={value!r}" for name, (value, _) in closest.items())
    wanted = ", ".join(f"{name}={value!r}" for name, (_, value) in closest.items())
    raise ConfigError(
        f"Column {field.column!r} was stored with {was}, but the field asks for {wanted}. "
        "Ask for what was stored, or pack again."
    )


def match_values(fields: Iterable[Field], metadata: Metadata) -> dict[str, StoredPicture]:
    """By field name, what the shards hold of each `Values` whose `read=` was packed."""
    packed = {(stored.key, stored.column): stored for stored in metadata.pictures if stored.settings == VALUES}
    matches = {}
    for field in fields:
        if not isinstance(field, Values):
            continue
        stored = packed.get((field.name, field.columns[0]))
        if stored is None:
            if field.read is not None:
                raise _not_packed_with_read(field)
            continue
        if field.shape not in (None, stored.shape) or field.dtype not in (None, stored.dtype):
            raise ConfigError(
                f"{field.name!r} was stored with shape={stored.shape}, dtype={stored.dtype!r}, but the field is "
                f"{field}. Ask for what was stored, or pack again."
            )
        matches[field.name] = stored
    return matches


def _not_packed_with_read(field: ColumnField) -> ConfigError:
    return ConfigError(
        f"read= is not called on shards, and these were not packed with {field}. "
        "Pass that field in fields= to write_shards, or drop read=."
    )


def _differences(picture: StoredPicture, asked: PixelSettings) -> dict[str, tuple[Any, Any]]:
    """The stored and the wanted value of each setting that cannot be made up for when the picture is read."""
    stored = replace(picture.settings, ignore_id=asked.ignore_id, coding=asked.coding, palette=asked.palette)
    if stored.size is None:  # Resizing is the last step, so pixels of the full size can still take any.
        stored = replace(stored, size=asked.size, fit=asked.fit, resize=asked.resize)
    if stored.color_mode == MASK or {stored.background, asked.background} <= {None, WHITE, "0.0"}:
        stored = replace(stored, background=asked.background)  # Only a border shows the difference.
    if reads_stored_ids(asked) and not _is_decided(picture.settings):
        stored = replace(stored, ids=asked.ids)
    if asked.color_mode == BANDS and picture.dtype == "float32" and not stored.coding:
        stored = replace(stored, color_mode=BANDS)
    wanted = asdict(asked)
    return {name: (value, wanted[name]) for name, value in asdict(stored).items() if value != wanted[name]}


def _is_decided(stored: PixelSettings) -> bool:
    """Whether the pixels were packed as what they mean, and not as the bare numbers of their files."""
    return bool(stored.coding or stored.ids) or stored.threshold is not None


def _is_padded(picture: StoredPicture) -> bool:
    return picture.codec != ORIGINAL and picture.settings.size is not None and picture.settings.fit == "pad"


def _has_other_border(picture: StoredPicture, asked: PixelSettings) -> bool:
    stored = picture.settings
    if stored.ignore_id is not None:
        return _is_padded(picture) and stored.ignore_id != asked.ignore_id
    return _is_padded(picture) and (stored.background, None) != (asked.background, asked.ignore_id)


def _keep_border(stored: PixelSettings) -> str:
    if stored.ignore_id is not None:
        return f"Pass ignore_id={stored.ignore_id} to keep it"
    return f"Pass background={stored.background} to keep it"


def remaining_settings(picture: StoredPicture, asked: PixelSettings) -> PixelSettings | None:
    """What is still to be done to the stored picture, if anything."""
    if picture.codec == ORIGINAL:
        return asked
    remaining = replace(asked, part=None, palette=None)
    if _is_decided(picture.settings):
        coding = IDS if asked.color_mode == MASK else AS_STORED
        remaining = replace(remaining, ids=None, threshold=None, coding=coding)
    changes_values = remaining.ids or remaining.coding in (BINARY, EMPTY, LEVELS)
    if picture.settings.size == asked.size and not changes_values and not _has_other_border(picture, asked):
        return None
    return remaining
