"""From a manifest to a set of shards that appears whole or not at all."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from . import storage
from .concurrency import map_in_order, progress_bar
from .errors import ConfigError, ManifestError, SampleError, ShardError, listed, require_choice, require_count
from .fields import Layout, Mask, Structure, flatten
from .images import BANDS, MASK
from .images.codecs import JPEG, ORIGINAL, PIXEL_CODECS, Jpeg, encode
from .images.settings import Size
from .manifest import evenly_spaced_rows
from .sources import ManifestSource, default_layout, is_plain, refuse_other_proportions, surveyed
from .tfrecord.columns import StoredColumn, describe_column, object_series
from .tfrecord.example import BYTES, INT64, Feature, serialize_example
from .tfrecord.framing import MAX_RECORD_BYTES, frame
from .tfrecord.index import build_index, write_index
from .tfrecord.metadata import BESIDE_JPEG, INDEX_SUFFIX, VALUES, Metadata, StoredPicture, StoredShard, read_metadata
from .tfrecord.records import RecordSet
from .tfrecord.staging import Staging

_SAMPLED_ROWS = 8
_JPEG_RATIO = 6  # About what quality 95 makes of a photo.
_SHARD_BYTES = 128 << 20
_MAX_ROWS_IN_A_SHARD = 4096


class ReadPicture(NamedTuple):
    """One field of a row, in the forms that a shard may store."""

    pixels: np.ndarray  # or the numbers of a `Values`
    file: bytes = b""  # if it came from one
    original_size: Size | None = None
    lossy: bool = False
    turned: bool = False  # whether it has an EXIF orientation


class _Task(NamedTuple):
    """All that a worker needs to write one shard."""

    source: ManifestSource  # of its rows alone
    rows: pd.DataFrame  # as they are stored
    first_row: int
    pictures: list[StoredPicture]
    columns: list[StoredColumn]
    path: str
    name: str  # without its hash


def write_shards(
    df: pd.DataFrame,
    directory: storage.PathLike,
    *,
    size: tuple[int, int] | int | None = None,
    fields: Structure | EllipsisType = ...,
    codec: str | Mapping[str, str] = "auto",
    shard_size: int | None = None,
    fit: str = "stretch",
    executor: Executor | None = None,
    progress: bool = True,
    overwrite: bool = False,
) -> list[str]:
    """Pack a manifest into TFRecord shards, which `TFRecordSequence` and `tfrecord_dataset` read.

    Args:
        df: The manifest to pack. Its rows keep their order.
        directory: The folder or URL for the shards. An earlier set there is replaced only once the new one is whole.
        size: The `(height, width)`, or one number for both, of every picture whose field has no size of its own. By
            default pictures keep their own size.
        fields: The `Image` and `Mask` fields whose pixels are stored, and any `Values` with `read=`, whose results
            are. Every column of the manifest travels along anyway. The first counts as the input. A dict with the
            keys "inputs", "targets" and "weights" states the roles. The default ones are those of `DataSequence`.
        codec: How pixels are stored, for all fields or as a dict by field name. "zstd" and "lz4" compress them
            without loss, "raw" does not compress them, and "original" keeps the bytes of the files. "auto" takes
            "original" for JPEG photos where that is smaller, and otherwise "zstd". Only "jpeg" loses detail: it
            stores JPEG photos resized, at quality 95, and all else as "zstd".
        shard_size: The rows in a shard. By default a shard holds about 128 MB, and at most 4,096 rows.
        fit: How a picture of other proportions gets its size. "stretch" distorts it, "pad" adds a border around it,
            and "crop" keeps its middle.
        executor: A `concurrent.futures.Executor`, such as that of a Dask cluster, to run one task for each shard. By
            default all local cores work.
        progress: Whether a progress bar appears once the work has taken a second.
        overwrite: Whether a set of other rows in `directory` may be replaced. One of the same rows always may.

    Returns:
        The paths of the shards, in reading order.
    """
    folder = storage.absolute(directory)
    layout = default_layout(df) if fields is ... else _layout_of(fields)
    source = ManifestSource(df, list(layout.fields.values()), size, fit)
    if not source.fields:
        raise ConfigError(f"fields has no Image or Mask, so there is nothing to pack: {fields!r}.")
    rows = _stored_rows(source)
    if not overwrite:
        _refuse_other_rows(folder, rows)
    source, _ = surveyed(source, layout)
    pictures, row_bytes = _choose_codecs(source, codec)
    columns = _describe_columns(rows, pictures)
    if shard_size is None:
        shard_size = int(np.clip(_SHARD_BYTES // (row_bytes + 1), 1, _MAX_ROWS_IN_A_SHARD))
    starts = range(0, len(rows), require_count("shard_size", shard_size))
    cells = pd.DataFrame({column: object_series(list(cells)) for column, cells in source.cells().items()})
    staging = Staging(folder)

    def tasks() -> Iterator[_Task]:
        for number, start in enumerate(starts):
            staging.require_claim()
            span, name = slice(start, start + starts.step), f"shard-{number:05}-of-{len(starts):05}"
            part = source.with_rows(cells.iloc[span])
            yield _Task(part, rows.iloc[span], start, pictures, columns, staging.shard_path(number), name)

    with staging.claimed(), progress_bar("Packing", len(rows), "rows", progress) as bar:
        if not overwrite:
            _refuse_other_rows(folder, rows)  # Another program may have finished a set before the claim.
        if executor is None:
            written = [_write_shard(task, threads=None, on_row=bar.update) for task in tasks()]
        else:
            written = []
            for shard, variants in map_in_order(_write_shard, tasks(), executor):
                written.append((shard, variants))
                bar.update(shard.rows)
        shards = [shard for shard, _ in written]
        variants = {variant for _, found in written for variant in found}
        staging.publish(Metadata([_in_common(picture, variants) for picture in pictures], columns, shards))
    return [storage.join(folder, shard.name) for shard in shards]


def _layout_of(fields: Structure) -> Layout:
    """Unless roles are stated, the inputs are the first item and all before a later `Mask`, and the rest targets."""
    every = list(flatten(fields, "fields"))
    first: Structure = fields
    if isinstance(fields, Mapping):
        if "inputs" in fields and fields.keys() <= {"inputs", "targets", "weights"}:
            return Layout(fields["inputs"], fields.get("targets"), fields.get("weights"))
        first = next(iter(fields.values()))
    elif isinstance(fields, tuple | list):
        first = fields[0]
    count = len(list(flatten(first, "fields")))
    if any(isinstance(field, Mask) for field in every[count:]):
        count = next(number for number in range(count, len(every)) if isinstance(every[number], Mask))
    return Layout(every[:count], every[count:] or None, None)


def _refuse_other_rows(folder: str, rows: pd.DataFrame) -> None:
    """Rows are known by the paths or digests of their pictures, in any order."""
    remedy = "Pack into another folder, or pass overwrite=True to replace it."
    try:
        if not (metadata := read_metadata(folder)):
            return
        earlier = RecordSet(folder, allow_damage=True).df
    except ShardError as error:
        raise ConfigError(f"{folder} already holds a set whose rows are unknown: it {error.cause}. {remedy}") from None
    columns = [picture.column for picture in metadata.pictures]

    def counted(df: pd.DataFrame) -> Counter[tuple[str, ...]]:
        return Counter(zip(*(map(str, df[column].tolist()) for column in columns), strict=True))

    if not set(columns) <= set(rows.columns) or counted(earlier) != counted(rows):
        raise ConfigError(f"{folder} already holds a set of {len(earlier):,} rows, which are not these. {remedy}")


def _stored_rows(source: ManifestSource) -> pd.DataFrame:
    """The manifest with absolute paths, and without the pictures in its cells, which are packed as pictures."""
    rows = source.df.reset_index(drop=True)
    for column, labels in source.labels().items():
        for label in labels:
            storage.refuse_credentials(str(label))
        cells = rows[column].tolist()
        if not all(map(is_plain, cells)) or labels != cells:
            rows[column] = object_series(labels)
    return rows


def _describe_columns(rows: pd.DataFrame, pictures: list[StoredPicture]) -> list[StoredColumn]:
    packed = [picture.column for picture in pictures]  # Their plain keys are for the pixels.
    columns = [describe_column(name, f"{name}/path" if name in packed else str(name), rows[name]) for name in rows]
    stored: list[StoredPicture | StoredColumn] = [*pictures, *columns]
    keys = Counter(key for item in stored for key in item.keys)
    if clashes := [key for key, count in keys.items() if count > 1]:
        raise ManifestError(f"A column and a field would both be stored as {listed(clashes)}. Rename one.")
    return columns


def _choose_codecs(source: ManifestSource, codec: str | Mapping[str, str]) -> tuple[list[StoredPicture], float]:
    """How each field is stored, and about how many bytes a row then takes, judged by a few rows."""
    names = [field.name for field in source.fields]
    asked = codec if isinstance(codec, Mapping) else dict.fromkeys(names, codec)
    if unknown := [name for name in asked if name not in names]:
        raise ConfigError(f"codec names {listed(unknown)}, but the fields are {listed(names)}.")
    for choice in asked.values():
        require_choice("codec", choice, ("auto", *PIXEL_CODECS, ORIGINAL))

    def measure(row: int) -> list[tuple[bool, int, int, int]]:
        return [
            (picture.lossy, len(picture.file), len(encode(picture.pixels, "zstd").data), picture.pixels.nbytes)
            for picture in read_pictures(source, row)
        ]

    means = np.mean(list(map_in_order(measure, evenly_spaced_rows(len(source.df), _SAMPLED_ROWS))), axis=0)
    pictures, row_bytes = [], 0.0
    for field, (lossy_share, original, zstd, raw) in zip(source.fields, means, strict=True):
        settings, choice = source.settings.get(field.name, VALUES), asked.get(field.name, "auto")
        if choice == "auto":
            choice = ORIGINAL if lossy_share > 0.5 and settings.color_mode != MASK and original < zstd else "zstd"
        if choice == ORIGINAL and not source.holds_files(field):  # Of an array, there are only pixels to keep.
            choice = "zstd"
        if choice == JPEG and settings.color_mode in (MASK, BANDS, VALUES.color_mode):
            choice = "zstd"
        pictures.append(StoredPicture(field.name, field.column, choice, settings, from_read=field.read is not None))
        jpeg = lossy_share * raw / _JPEG_RATIO + (1 - lossy_share) * zstd
        row_bytes += {ORIGINAL: original, "raw": raw, JPEG: jpeg}.get(choice, zstd)
    return pictures, row_bytes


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
            turned = decoded.orientation != 1
            pictures[field.name] = ReadPicture(pixels, file, value.original_size, decoded.lossy, turned)
        sizes = {name: picture.original_size for name, picture in pictures.items()}
        refuse_other_proportions(source.fields, source.settings, sizes)
    except SampleError as error:
        field = next((other for other in source.fields if other.column == error.column), field)
        raise error.at(path=source.path(field, row), row=row, column=field.column) from None
    return list(pictures.values())


def _write_shard(
    task: _Task, threads: int | None = 1, on_row: Callable[[], object] = lambda: None
) -> tuple[StoredShard, set[StoredPicture]]:
    """Write a shard and its index, always to the same bytes. The set has each way in which a picture turned out."""
    cells = [column.encode(task.rows[column.name]) for column in task.columns]
    variants, content_hash = set(), hashlib.sha256()

    def make_record(row: int) -> bytes:
        features = {key: feature for column in cells for key, feature in column[row].items()}
        try:
            for stored, picture in zip(task.pictures, read_pictures(task.source, row), strict=True):
                variants.add(_add_picture(features, stored, picture))
        except SampleError as error:
            error.row = task.first_row + row
            raise error.at() from None
        record = serialize_example(features)
        if len(record) > MAX_RECORD_BYTES:
            cause = f"its record has {len(record):,} bytes, past the limit of {MAX_RECORD_BYTES:,}"
            raise SampleError(cause, "Pass a smaller size=.", row=task.first_row + row)
        return record

    def write(file: IO[bytes], record: bytes) -> bytes:
        file.write(frame(record))
        content_hash.update(record)
        on_row()
        return record

    records = map_in_order(make_record, range(len(task.rows)), threads=threads)
    column_keys = {key for column in task.columns for key in column.keys}
    with storage.atomic_write(task.path) as file, closing(records):
        index = build_index(map(partial(write, file), records), task.path, column_keys)
    write_index(task.path + INDEX_SUFFIX, index, index.digest)
    # With the content in the name, a new set never overwrites a different shard of the set that it replaces.
    name = f"{task.name}-{content_hash.hexdigest()[:12]}.tfrecord"
    return StoredShard(name, len(task.rows), int(index.offsets[-1]), index.digest), variants


def _add_picture(features: dict[str, Feature], stored: StoredPicture, picture: ReadPicture) -> StoredPicture:
    """Add the picture to a record's `features`, and return how it was stored there."""
    codec, pixels = stored.codec, picture.pixels
    if codec == JPEG and not (picture.lossy and Jpeg.can_hold(pixels)):  # Only a JPEG becomes one again.
        codec = BESIDE_JPEG
    features[stored.key] = Feature(BYTES, [picture.file if codec == ORIGINAL else encode(pixels, codec).data])
    features[stored.shape_key] = Feature(INT64, pixels.shape)
    features[stored.dtype_key] = Feature(BYTES, [pixels.dtype.name.encode()])
    if codec != ORIGINAL and stored.settings.size and picture.original_size:
        features[stored.original_size_key] = Feature(INT64, picture.original_size)
    return replace(stored, codec=codec, shape=pixels.shape, dtype=pixels.dtype.name, exif_turns=picture.turned)


def _in_common(picture: StoredPicture, variants: set[StoredPicture]) -> StoredPicture:
    """The picture with whatever all its rows turned out to share. "jpeg" may have met no photo."""
    own = [variant for variant in variants if variant.key == picture.key]
    for name in ("codec", "shape", "dtype"):
        if len(values := {getattr(variant, name) for variant in own}) == 1:
            picture = replace(picture, **{name: values.pop()})
    return replace(picture, exif_turns=any(variant.exif_turns for variant in own))
