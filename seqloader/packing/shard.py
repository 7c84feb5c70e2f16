"""Writing one shard. This is the task that an executor's workers run."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from .. import storage
from ..concurrency import map_in_order
from ..errors import SampleError
from ..fields import ColumnField
from ..images.codecs import JPEG, ORIGINAL, Jpeg, encode
from ..sources import ManifestSource
from ..sources.decoding import Decoder
from ..tfrecord import framing
from ..tfrecord.columns import StoredColumn
from ..tfrecord.example import BYTES, INT64, Feature, serialize_example
from ..tfrecord.index import IndexBuilder, write_index
from ..tfrecord.metadata import BESIDE_JPEG, INDEX_SUFFIX, StoredPicture, StoredShard, shard_name
from .pictures import ReadPicture, read_pictures


class PictureSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    turned: bool  # whether its file has an EXIF orientation
    codec: str


@dataclass(frozen=True)
class ShardTask:
    rows: pd.DataFrame  # as they are stored
    cells: pd.DataFrame  # what the fields read
    first_row: int
    number: int
    count: int
    fields: list[ColumnField]
    size: Any
    fit: str
    pictures: list[StoredPicture]
    columns: list[StoredColumn]
    staging: str


@dataclass(frozen=True)
class WrittenShard:
    staged_path: str
    stored: StoredShard
    specs: list[set[PictureSpec]]  # of each picture


def write_shard(task: ShardTask, threads: int | None = 1, on_row: Callable[[], object] = lambda: None) -> WrittenShard:
    """Write a shard and its index into the staging folder. Running it twice gives the same bytes."""
    source = ManifestSource(task.cells, task.fields, task.size, task.fit)
    cells = [column.encode(task.rows[column.name]) for column in task.columns]
    specs: list[set[PictureSpec]] = [set() for _ in task.pictures]

    decoder = Decoder()

    def make_record(row: int) -> tuple[bytes, dict[str, Feature]]:
        features = {key: feature for column in cells for key, feature in column[row].items()}
        try:
            loaded = read_pictures(source, decoder, row)
        except SampleError as error:
            error.row = None
            raise error.at(row=task.first_row + row) from None
        for stored, seen, picture in zip(task.pictures, specs, loaded, strict=True):
            codec = _codec_for(stored, picture)
            seen.add(PictureSpec(picture.pixels.shape, picture.pixels.dtype.name, picture.turned, codec))
            features.update(_picture_features(stored, picture, codec))
        record = serialize_example(features)
        if len(record) > framing.MAX_RECORD_BYTES:
            cause = f"its record has {len(record):,} bytes, past the limit of {framing.MAX_RECORD_BYTES:,}"
            raise SampleError(cause, "Pass a smaller size=.", row=task.first_row + row)
        return record, features

    path = storage.join(task.staging, f"{task.number}.staged")
    builder = IndexBuilder({key for column in task.columns for key in column.keys})
    content_hash = hashlib.sha256()
    with (
        storage.atomic_write(path) as file,
        closing(map_in_order(make_record, range(len(task.rows)), threads=threads)) as records,
    ):
        for record, features in records:
            file.write(framing.frame(record))
            content_hash.update(record)
            builder.add(record, features)
            on_row()
    index = builder.finish()
    write_index(path + INDEX_SUFFIX, index, index.digest)
    name = shard_name(task.number, task.count, content_hash.hexdigest())
    return WrittenShard(path, StoredShard(name, len(task.rows), int(index.offsets[-1]), index.digest), specs)


def _codec_for(stored: StoredPicture, picture: ReadPicture) -> str:
    """Only what was a JPEG becomes one again."""
    if stored.codec == JPEG and not (picture.lossy and Jpeg.can_hold(picture.pixels)):
        return BESIDE_JPEG
    return stored.codec


def _picture_features(stored: StoredPicture, picture: ReadPicture, codec: str) -> dict[str, Feature]:
    features = {
        stored.shape_key: Feature(INT64, picture.pixels.shape),
        stored.dtype_key: Feature(BYTES, [picture.pixels.dtype.name.encode()]),
    }
    if codec == ORIGINAL:
        features[stored.key] = Feature(BYTES, [picture.original])
        return features
    features[stored.key] = Feature(BYTES, [encode(picture.pixels, codec).data])
    if stored.settings.size and picture.original_size:
        features[stored.original_size_key] = Feature(INT64, picture.original_size)
    return features
