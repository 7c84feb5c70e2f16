"""A folder of shards as a manifest whose cells any worker can read, however many of its records are damaged."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import storage
from ..errors import ManifestError, SampleError, ShardError, listed
from ..fields import Image, Mask, Picture
from ..images import BANDS, MASK, Decoded, PixelSettings, prepare
from ..images.codecs import JPEG, Encoded
from ..sources import ShardSource, learned, match_picture, remaining_settings, stored_encoding, surveyed_rows
from ..tfrecord.example import parse_message
from ..tfrecord.metadata import METADATA_NAME, SHARD_NAME, VALUES, StoredPicture
from ..tfrecord.records import RecordAddress, RecordSet

_URL_OF_A_FILE = re.compile(r"\?|\.(pkl|pickle|csv|tsv|parquet|gz|bz2|xz|zst|zip|tar)$", re.IGNORECASE)
_DAMAGE_BY_KIND = {"missing": "a shard that is not there", "truncated": "which is cut off"}


def holds_shards(location: storage.PathLike) -> bool:
    """Whether `location` is a folder that `write_shards` wrote, or began to write."""
    folder = storage.absolute(location)
    if storage.is_url(folder):  # A web server cannot say what is a folder.
        with suppress(storage.RefusedError):
            return not _URL_OF_A_FILE.search(folder) and storage.is_file(storage.join(folder, METADATA_NAME))
        return False
    if not storage.is_packed_folder(folder) and (storage.is_archive(folder) or not storage.is_folder(folder)):
        return False
    return any(name == METADATA_NAME or SHARD_NAME.fullmatch(name) for name in storage.list_files(folder))


class PackedColumn(NamedTuple):
    """One picture of every record, as a field asks for it."""

    field: Picture
    stored: StoredPicture
    remaining: PixelSettings | None  # what is still to be done to it

    def fetch(self, record: RecordAddress) -> Encoded:
        try:
            features = parse_message(record.read()).features.feature
        except ShardError as error:
            damage = _DAMAGE_BY_KIND.get(error.kind, "which is damaged (wrong CRC)")
            cause = f"is in record {record.number} of {record.path}, {damage}"
            raise SampleError(cause, "Copy or write the shard again.", kind=error.kind) from None
        data = features[self.stored.key].bytes_list.value[0]
        original_size: Any = tuple(features[self.stored.original_size_key].int64_list.value)
        return Encoded(stored_encoding(features, self.stored, data, self.remaining), data, original_size or None)

    def read(self, record: RecordAddress) -> tuple[Decoded, SampleError | None]:
        """The pixels that a `TFRecordSequence` starts from, or else the stored ones and why it refuses them."""
        value, refusal = self.fetch(record), None
        if self.remaining is None:
            decoded = Decoded(value.decode())
            pixels = decoded.pixels
        else:
            decoded = value.as_stored()
            try:
                pixels = prepare(decoded, self.remaining)
            except SampleError as error:
                pixels, refusal = prepare(decoded, replace(self.remaining, color_mode=BANDS, background=None)), error
        lossy, bands = decoded.lossy or value.encoding.codec == JPEG, getattr(self.field, "color_mode", None) == BANDS
        return Decoded(pixels, lossy=lossy, only_bands=bands), refusal


class PackedSet:
    """The stored manifest as `df`, the address of each row's record, and a field for each stored picture."""

    def __init__(self, folder: storage.PathLike) -> None:
        records = RecordSet(folder, allow_damage=True)
        assert records.metadata is not None
        self._records = records
        self.df, self.addresses, self._metadata = records.df, records.addresses, records.metadata
        self.fields = [_as_field(picture) for picture in self._metadata.pictures if picture.settings != VALUES]

    def fields_named(self, name: str) -> list[Picture]:
        """The fields of the pictures that were packed from a column, or under a field's name."""
        fields = [field for field in self.fields if name in (field.column, field.name)]
        if not fields:
            held = listed(field.name for field in self.fields)
            raise ManifestError(f"The shards hold no pictures of {name!r}, only of {held}. Name one of those.")
        return fields

    def column(self, field: Picture) -> PackedColumn:
        """Raises `ConfigError` if the shards do not hold what the field asks for."""
        stored, asked = match_picture(field, None, None, self._metadata)
        return PackedColumn(field, stored, remaining_settings(stored, asked))

    def learned_column(self, column: PackedColumn, role: str) -> PackedColumn:
        """The column as a sequence reads it after its survey, which raises `ConfigError` if it is ambiguous."""
        source = ShardSource(self._records, self._metadata, [column.field], None, None)

        def sample() -> Iterator[Decoded]:
            for row in surveyed_rows(len(self.df)):
                with suppress(SampleError):
                    if (decoded := source.look_at(column.field, column.fetch(self.addresses[row]))) is None:
                        return
                    yield decoded

        if source.settings[column.field.name].coding:
            return column
        return self.column(learned(column.field, sample(), role))

    def reading(self, field: Picture) -> Picture:
        """A field that takes its pictures from these shards, for a loader of `df`."""
        column = self.column(field)
        row_of = {cell: row for row, cell in enumerate(self.df[field.column].tolist())}

        def read(cell: Any) -> np.ndarray:
            return column.read(self.addresses[row_of[cell]])[0].pixels

        if isinstance(field, Image):
            return Image(field.column, field.color_mode, resize=field.resize, name=field.name, read=read)
        return Mask(field.column, ignore_id=getattr(field, "ignore_id", None), name=field.name, read=read)


def _as_field(picture: StoredPicture) -> Picture:
    settings = picture.settings
    shared: Any = {"column": picture.column, "name": picture.key, "part": settings.part, "exif": settings.exif}
    if settings.color_mode == MASK:
        ids = None if settings.ids is None else dict(settings.ids)
        return Mask(ids=ids, threshold=settings.threshold, ignore_id=settings.ignore_id, **shared)
    background: Any = float(settings.background) if isinstance(settings.background, str) else settings.background
    return Image(color_mode=settings.color_mode, resize=settings.resize, background=background, **shared)
