"""A folder of shards as a manifest whose cells any worker can read, however many of its records are damaged."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import storage
from ..concurrency import map_in_order
from ..errors import ManifestError, SampleError, ShardError, listed
from ..fields import Image, Mask, Picture
from ..images import BANDS, MASK, Decoded, PixelSettings, prepare
from ..images.codecs import CODECS, JPEG, Encoded
from ..sources.matching import match_picture, remaining_settings
from ..sources.spans import stored_encoding
from ..tfrecord import framing
from ..tfrecord.discover import Shard, find_shards
from ..tfrecord.example import parse_message
from ..tfrecord.index import ShardIndex, read_index
from ..tfrecord.indexing import own_index
from ..tfrecord.metadata import INDEX_SUFFIX, METADATA_NAME, SHARD_NAME, VALUES, Metadata, StoredPicture

_URL_OF_A_FILE = re.compile(r"\?|\.(pkl|pickle|csv|tsv|parquet|gz|bz2|xz|zst|zip|tar)$", re.IGNORECASE)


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


class Record(NamedTuple):
    shard: str
    number: int
    offset: int
    length: int
    crc: int
    shard_size: int | None  # None if the shard is not there

    def read(self) -> bytes:
        where = f"is in record {self.number} of {self.shard}"
        remedy = "Copy or write the shard again."
        framed = b""
        try:
            # A web server refuses a range that starts past the end.
            if self.shard_size is None or self.offset < self.shard_size:
                framed = storage.read_range(self.shard, self.offset, self.length + framing.FRAME_BYTES)
        except FileNotFoundError:
            raise SampleError(f"{where}, a shard that is not there", remedy, kind="missing") from None
        if len(framed) < self.length + framing.FRAME_BYTES:
            raise SampleError(f"{where}, which is cut off", remedy, kind="truncated")
        with suppress(ShardError):
            data, crc = framing.unframe(framed, self.length, self.shard, self.number, self.offset)
            if crc == self.crc:
                return data
        raise SampleError(f"{where}, which is damaged (wrong CRC)", remedy)


class PackedPicture(NamedTuple):
    """The cell of one picture in one record."""

    record: Record
    stored: StoredPicture
    remaining: PixelSettings | None  # what is still to be done to it
    bands: bool

    def decode(self) -> Decoded:
        """The pixels that a `TFRecordSequence` starts from."""
        features = parse_message(self.record.read()).features.feature
        data = features[self.stored.key].bytes_list.value[0]
        encoding = stored_encoding(features, self.stored, data, self.remaining)
        decoded = CODECS[encoding.codec].open(Encoded(encoding, data))()
        pixels = decoded.pixels
        if self.remaining is not None:
            pixels = prepare(decoded, self.remaining)
        return Decoded(pixels, lossy=decoded.lossy or encoding.codec == JPEG, only_bands=self.bands)


class PackedSet:
    """The stored manifest as `df`, and a field for each stored picture as `fields`."""

    def __init__(self, folder: storage.PathLike) -> None:
        shards, metadata = find_shards(folder)
        assert metadata is not None
        self._metadata = metadata
        self._paths = [shard.path for shard in shards]
        self._sizes = list(map_in_order(_size_of, self._paths))
        indexes = list(map_in_order(lambda pair: _index_of(*pair, metadata), zip(shards, self._sizes, strict=True)))
        self._starts = np.cumsum([0, *(len(index.lengths) for index in indexes)])
        self._offsets = np.concatenate([index.offsets[:-1] for index in indexes])
        self._lengths = np.concatenate([index.lengths for index in indexes])
        self._crcs = np.concatenate([index.crcs for index in indexes])
        features = pa.concat_tables([pa.table(index.features) for index in indexes])
        self.df = pd.DataFrame({column.name: column.decode(features) for column in metadata.columns})
        self.fields = [_as_field(picture) for picture in metadata.pictures if picture.settings != VALUES]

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
        return PackedColumn(self, stored, remaining_settings(stored, asked), asked.color_mode == BANDS)

    def record(self, row: int) -> Record:
        shard = int(np.searchsorted(self._starts, row, "right")) - 1
        number = row - self._starts.item(shard)
        offset, length, crc = self._offsets.item(row), self._lengths.item(row), self._crcs.item(row)
        return Record(self._paths[shard], number, offset, length, crc, self._sizes[shard])

    def reading(self, field: Picture) -> Picture:
        """A field that takes its pictures from these shards, for a loader of `df`."""
        column = self.column(field)
        row_of = {cell: row for row, cell in enumerate(self.df[field.column].tolist())}

        def read(cell: Any) -> np.ndarray:
            return column.cell(row_of[cell]).decode().pixels

        if isinstance(field, Image):
            return Image(field.column, field.color_mode, resize=field.resize, name=field.name, read=read)
        return Mask(field.column, ignore_id=getattr(field, "ignore_id", None), name=field.name, read=read)


class PackedColumn(NamedTuple):
    shards: PackedSet
    stored: StoredPicture
    remaining: PixelSettings | None
    bands: bool

    def cell(self, row: int) -> PackedPicture:
        return PackedPicture(self.shards.record(row), self.stored, self.remaining, self.bands)


def _size_of(path: str) -> int | None:
    with suppress(FileNotFoundError):
        return storage.info(path).size
    return None


def _index_of(shard: Shard, size: int | None, metadata: Metadata) -> ShardIndex:
    """A shard that is cut off or gone does not open for training, but its index still tells which rows it had."""
    assert shard.stored is not None
    if size is None or size < shard.stored.size:
        index = read_index(shard.path + INDEX_SUFFIX, shard.stored.digest)
        if index is not None:
            return index
    return own_index(shard.path, shard.stored, metadata.column_keys)


def _as_field(picture: StoredPicture) -> Picture:
    settings = picture.settings
    shared: dict[str, Any] = {
        "column": picture.column,
        "name": picture.key,
        "part": settings.part,
        "exif": settings.exif,
    }
    if settings.color_mode == MASK:
        ids = None
        if settings.ids is not None:
            ids = dict(settings.ids)
        return Mask(**shared, ids=ids, threshold=settings.threshold, ignore_id=settings.ignore_id)
    background: Any = settings.background
    if settings.color_mode == BANDS:
        background = float(background)
    return Image(**shared, color_mode=settings.color_mode, resize=settings.resize, background=background)
