"""TFRecords as a source, and how the fields that a user asks for match the pictures that our own shards hold."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
        addresses = [self.records.addresses[record] for record in self._record_of.take(rows).tolist()]
        versions = [(str(address), address.crc) for address in addresses]
        prefixes = [self._stamp_prefixes[field.name] for field in self.fields]
        return [[((prefix, location), crc) for location, crc in versions] for prefix in prefixes]

    def path(self, field: ColumnField, row: int) -> str:
        return str(self.records.addresses[self._record_of.item(row)])

    def with_rows(self, df: pd.DataFrame) -> Self:
        require_rows(df)
        source = copy.copy(self)
        source.df = df.copy()
        if not self.fields:
            source._record_of = np.zeros(len(df), int)
            return source
        cells = self._row_keys(df)
        stored_cells = zip(*(self.records.df[column].tolist() for column in cells), strict=True)
        record_of = {key: record for record, key in enumerate(stored_cells)}
        source._record_of = np.array([record_of.get(key, -1) for key in zip(*cells.values(), strict=True)])
        if source._record_of.min() < 0:
            row, column = int(source._record_of.argmin()), next(iter(cells))
            raise ManifestError(
                f"Row {row}, column {column!r}: {cells[column][row]} is not in the shards, or not with these "
                "partners. Pass rows of seq.df, or pack the new rows first."
            )
        return source

    def close(self) -> None:
        self.records.close()


class ShardSource(RecordSource):
    """The shards that `write_shards` wrote, read with as little Python as can be.

    Keras's own step needs the GIL too, and parsing a record holds it for longer than reading does. So each record is
    parsed once; after that, one checksum shows that its pictures still lie where they were found.
    """

    def __init__(
        self, records: RecordSet, metadata: Metadata, fields: Sequence[Field], size: Any, fit: str | None
    ) -> None:
        settings: dict[str, PixelSettings] = {}
        self.stored: dict[str, StoredPicture] = {}
        for field in fields:
            if isinstance(field, Picture):
                self.stored[field.name], settings[field.name] = match_picture(field, size, fit, metadata)
            elif isinstance(field, Values) and (stored := _match_values(field, metadata)):
                self.stored[field.name] = stored
        fetched = [field for field in fields if isinstance(field, ColumnField) and field.name in self.stored]
        super().__init__(records, fetched, settings)
        for field in pictures_among(fetched):
            packed = self.stored[field.name].settings
            if _has_other_border(self.stored[field.name], settings[field.name]) and not self.knows_original_size(field):
                border = "background" if packed.ignore_id is None else "ignore_id"
                raise ConfigError(
                    f"The shards do not record where the padding of {field.column!r} lies, so it cannot be made anew. "
                    f"Pass {border}={getattr(packed, border)} to keep it, or pack again."
                )
        self._metadata, self._size, self._fit = metadata, size, fit
        self._columns = list(dict.fromkeys(field.column for field in fetched))
        self.remaining = {name: remaining_settings(self.stored[name], asked) for name, asked in settings.items()}
        # For each record: its checksum, then where each picture starts and ends.
        self._spans = np.zeros((len(records), 1 + 2 * len(self.stored)), np.uint32)
        # None until the record's spans are there. It is written after them and read before, so threads need no lock.
        self._headers = np.full(len(records), None, object)
        self._distinct_headers: dict[_Headers, _Headers] = {}

    def with_fields(self, fields: Sequence[Field]) -> ShardSource:
        return ShardSource(self.records, self._metadata, fields, self._size, self._fit)

    def fetch(self, rows: Sequence[int]) -> Fetched:
        if not self.fields:
            return {}
        records = self._record_of.take(rows)
        known = self._headers[records].tolist(), self._spans[records].tolist()
        parsed: list[tuple[memoryview, _Headers, list[int]]] = []
        try:
            for framed, headers, spans in zip(self.records.read_framed(records), *known, strict=True):
                if headers is None or crc32c(framed) != spans[0]:
                    headers, spans = self._parse(records.item(len(parsed)), framed)
                parsed.append((memoryview(framed), headers, spans))
        except (SampleError, StorageError) as error:
            field, row = self.fields[0], rows[len(parsed)]
            raise error.at(path=self.path(field, row), row=row, column=field.column) from None
        fetched = {}
        for field in self.fields:
            n = list(self.stored).index(field.name)
            start, end = 2 * n + 1, 2 * n + 2
            fetched[field.name] = [
                Encoded(headers[n][0], view[spans[start] : spans[end]], headers[n][1])
                for view, headers, spans in parsed
            ]
        return fetched

    def _parse(self, record: int, framed: bytes) -> tuple[_Headers, list[int]]:
        features = parse_message(self.records.addresses[record].unframe(framed)).features.feature
        spans, found = [crc32c(framed)], []
        for name, picture in self.stored.items():
            data = features[picture.key].bytes_list.value[0]
            start = framed.index(data)
            spans += start, start + len(data)
            size_key = picture.original_size_key if picture.settings.size else picture.shape_key
            original_size = tuple(features[size_key].int64_list.value[:2]) or None
            found.append((stored_encoding(features, picture, data, self.remaining.get(name)), original_size))
        self._spans[record] = spans
        self._headers[record] = headers = self._distinct_headers.setdefault(tuple(found), tuple(found))
        return headers, spans

    def look_at(self, field: ColumnField, value: Encoded) -> Decoded | None:
        stored = self.stored[field.name]
        if stored.codec == ORIGINAL:
            return value.as_stored()
        if _is_decided(stored.settings):
            return None
        is_array = stored.from_read or str(self.records.df[field.column].iloc[0]).startswith("sha256:")
        return replace(value.as_stored(), is_array=is_array)

    def knows_original_size(self, field: ColumnField) -> bool:
        stored = self.stored[field.name]
        if stored.codec == ORIGINAL or stored.settings.size is None:
            return True
        return all(stored.original_size_key in index.keys for index in self.records.indexes)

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


def stored_encoding(features: Any, picture: StoredPicture, data: bytes, remaining: PixelSettings | None) -> Encoding:
    if picture.codec == ORIGINAL:
        return Encoding(ORIGINAL, remaining)
    shape = tuple(features[picture.shape_key].int64_list.value)
    if len(shape) > 1:
        check_dimensions(*shape[:2])
    dtype = np.dtype(features[picture.dtype_key].bytes_list.value[0].decode())
    codec = BESIDE_JPEG if picture.codec == JPEG and not data.startswith(jpeg.SIGNATURE) else picture.codec
    return Encoding(codec, remaining, shape, dtype, _is_padded(picture))


def match_picture(
    field: Picture, size: Any, fit: str | None, metadata: Metadata
) -> tuple[StoredPicture, PixelSettings]:
    """The stored picture that gives exactly the field's pixels, and the field's settings, by default as stored."""
    candidates = [picture for picture in metadata.pictures if picture.column == field.column]
    if not candidates:
        raise ConfigError(
            f"The shards hold no pictures of the column {field.column!r}, only of "
            f"{listed(picture.column for picture in metadata.pictures)}. Name one of those in inputs= and targets=, "
            "or pack again with fields=."
        )
    conflicts = []
    for picture in sorted(_packed_with_read(field, candidates), key=lambda picture: picture.key != field.name):
        stored = picture.settings
        asked = field.pixel_settings(stored.size if size is None else size, fit or stored.fit)
        if picture.codec == ORIGINAL:
            return picture, asked
        if stored.coding:
            asked = replace(asked, coding=stored.coding, palette=stored.palette)
        if not (differences := _differences(picture, asked)):
            return picture, asked
        conflicts.append(differences)
    was, wanted = map(", ".join, zip(*min(conflicts, key=len), strict=True))
    raise _conflict(field, was, wanted)


def _match_values(field: Values, metadata: Metadata) -> StoredPicture | None:
    """What the field's `read=` returned, if that was packed."""
    wanted = field.name, field.columns[0], VALUES
    candidates = [stored for stored in metadata.pictures if (stored.key, stored.column, stored.settings) == wanted]
    stored = next(iter(_packed_with_read(field, candidates)), None)
    if stored and (field.shape not in (None, stored.shape) or field.dtype not in (None, stored.dtype)):
        raise _conflict(field, f"shape={stored.shape}, dtype={stored.dtype!r}", str(field))
    return stored


def _packed_with_read(field: ColumnField, candidates: list[StoredPicture]) -> list[StoredPicture]:
    """The candidates that can stand for the field, which are all unless it has `read=`."""
    if field.read is not None and not (candidates := [stored for stored in candidates if stored.from_read]):
        raise ConfigError(
            f"read= is not called on shards, and these were not packed with {field}. "
            "Pass that field in fields= to write_shards, or drop read=."
        )
    return candidates


def _conflict(field: ColumnField, was: str, wanted: str) -> ConfigError:
    return ConfigError(
        f"Column {field.column!r} was stored with {was}, but the field asks for {wanted}. "
        "Ask for what was stored, or pack again."
    )


def _differences(picture: StoredPicture, asked: PixelSettings) -> list[tuple[str, str]]:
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
    had, wanted = vars(stored), vars(asked)
    return [(f"{name}={had[name]!r}", f"{name}={wanted[name]!r}") for name in had if had[name] != wanted[name]]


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


def remaining_settings(picture: StoredPicture, asked: PixelSettings) -> PixelSettings | None:
    """What is still to be done to the stored picture, if anything."""
    if picture.codec == ORIGINAL:
        return asked
    remaining = replace(asked, part=None, palette=None)
    if _is_decided(picture.settings):
        remaining = replace(remaining, ids=None, threshold=None, coding=IDS if asked.color_mode == MASK else AS_STORED)
    changes_values = remaining.ids or remaining.coding in (BINARY, EMPTY, LEVELS)
    if picture.settings.size == asked.size and not changes_values and not _has_other_border(picture, asked):
        return None
    return remaining
