"""Writing one shard. This is the task that an executor's workers run."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order
from ..errors import SampleError
from ..fields import ColumnField
from ..images.codecs import JPEG, ORIGINAL, Jpeg, encode
from ..images.settings import Size
from ..sources import ManifestSource, refuse_other_proportions
from ..tfrecord import framing
from ..tfrecord.columns import StoredColumn
from ..tfrecord.example import BYTES, INT64, Feature, serialize_example
from ..tfrecord.index import IndexBuilder, write_index
from ..tfrecord.metadata import BESIDE_JPEG, INDEX_SUFFIX, StoredPicture, StoredShard, shard_name


class ReadPicture(NamedTuple):
    """One field of a row, in the forms that a shard may store."""

    pixels: np.ndarray  # or the numbers of a `Values`
    file: bytes = b""  # if it came from one
    original_size: Size | None = None
    lossy: bool = False
    turned: bool = False  # whether it has an EXIF orientation


class PictureSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    turned: bool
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
    specs: dict[str, set[PictureSpec]]  # by the picture's key


def write_shard(task: ShardTask, threads: int | None = 1, on_row: Callable[[], object] = lambda: None) -> WrittenShard:
    """Write a shard and its index into the staging folder. Running it twice gives the same bytes."""
    source = ManifestSource(task.cells, task.fields, task.size, task.fit)
    cells = [column.encode(task.rows[column.name]) for column in task.columns]
    specs: dict[str, set[PictureSpec]] = {stored.key: set() for stored in task.pictures}

    def make_record(row: int) -> tuple[bytes, dict[str, Feature]]:
        features = {key: feature for column in cells for key, feature in column[row].items()}
        try:
            loaded = read_pictures(source, row)
        except SampleError as error:
            error.row = None
            raise error.at(row=task.first_row + row) from None
        for stored, picture in zip(task.pictures, loaded, strict=True):
            codec, pixels = stored.codec, picture.pixels
            if codec == JPEG and not (picture.lossy and Jpeg.can_hold(pixels)):  # Only a JPEG becomes one again.
                codec = BESIDE_JPEG
            specs[stored.key].add(PictureSpec(pixels.shape, pixels.dtype.name, picture.turned, codec))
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


def read_pictures(source: ManifestSource, row: int) -> list[ReadPicture]:
    fetched, pictures = source.fetch([row]), {}
    try:
        for field in source.fields:
            (value,) = fetched[field.name]
            if value.encoding.settings is None:
                pictures[field.name] = ReadPicture(value.decode())
                continue
            decoded = value.as_stored()
            pixels, file = value.prepare(decoded), value.data if isinstance(value.data, bytes) else b""
            pictures[field.name] = ReadPicture(
                pixels, file, value.original_size, decoded.lossy, decoded.orientation != 1
            )
        sizes = {name: picture.original_size for name, picture in pictures.items()}
        refuse_other_proportions(source.fields, source.settings, sizes)
    except SampleError as error:
        field = next((other for other in source.fields if other.column == error.column), field)
        raise error.at(path=source.path(field, row), row=row, column=field.column) from None
    return list(pictures.values())


def _picture_features(stored: StoredPicture, picture: ReadPicture, codec: str) -> dict[str, Feature]:
    features = {
        stored.shape_key: Feature(INT64, picture.pixels.shape),
        stored.dtype_key: Feature(BYTES, [picture.pixels.dtype.name.encode()]),
    }
    if codec == ORIGINAL:
        features[stored.key] = Feature(BYTES, [picture.file])
        return features
    features[stored.key] = Feature(BYTES, [encode(picture.pixels, codec).data])
    if stored.settings.size and picture.original_size:
        features[stored.original_size_key] = Feature(INT64, picture.original_size)
    return features
