"""From a manifest to a set of shards that appears whole or not at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace

import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, listed, require_count
from ..fields import DEFAULT_INPUTS, DEFAULT_TARGETS, Structure, by_unique_name, flatten
from ..sources import ManifestSource
from ..sources.cells import is_plain
from ..tfrecord.columns import StoredColumn, describe_column, object_series
from ..tfrecord.metadata import VALUES, Metadata, StoredPicture
from .choices import choose_codecs_and_shard_size
from .shard import ShardTask, WrittenShard, write_shard
from .staging import Staging, staged


def write_shards(
    df: pd.DataFrame,
    directory: storage.PathLike,
    *,
    size: tuple[int, int] | int | None = None,
    fields: Structure = (DEFAULT_INPUTS, DEFAULT_TARGETS),
    codec: str | Mapping[str, str] = "auto",
    shard_size: int | None = None,
    fit: str = "stretch",
    executor: Executor | None = None,
    progress: bool = True,
) -> list[str]:
    """Pack a manifest into TFRecord shards, which `TFRecordSequence` and `tfrecord_dataset` read.

    Args:
        df: This is the manifest to pack. Its rows keep their order.
        directory: The shards go into this folder or URL. An earlier set there is replaced only once the new one is
            whole.
        size: Every picture whose field has no size of its own is resized to this `(height, width)`, or to this one
            number for both. By default pictures keep their own size.
        fields: The pixels of these `Image` and `Mask` fields are stored, as are the results of any `Values` with
            `read=`. Every column of the manifest travels along anyway.
        codec: This says how pixels are stored, for all fields or as a dict by field name. "zstd" and "lz4" compress
            them without loss, "raw" does not compress them, and "original" keeps the bytes of the files. "auto" takes
            "original" for JPEG photos where that is smaller, and otherwise "zstd". Only "jpeg" loses detail: it
            stores JPEG photos resized, at quality 95, and all else as "zstd".
        shard_size: A shard holds this many rows. By default it holds about 128 MB, and at most 4,096 rows.
        fit: This says how a picture of other proportions gets its size. "stretch" distorts it, "pad" adds a border
            around it, and "crop" keeps its middle.
        executor: This `concurrent.futures.Executor`, such as that of a Dask cluster, runs one task for each shard. By
            default all local cores work.
        progress: If true, a progress bar appears once the work has taken a second.

    Returns:
        The list holds the paths of the shards, in reading order.
    """
    folder = storage.absolute(directory)
    source = ManifestSource(df, list(by_unique_name(list(flatten(fields, "fields"))).values()), size, fit)
    if not source.fields:
        raise ConfigError(f"fields has no Image or Mask, so there is nothing to pack: {fields!r}.")
    rows = _stored_rows(source)
    cells = pd.DataFrame({column: object_series(list(cells)) for column, cells in source.cells().items()})
    columns = []
    for name in rows.columns.tolist():
        key = str(name)
        if name in cells:  # The plain key is for its pixels.
            key += "/path"
        columns.append(describe_column(name, key, rows[name]))
    codecs, default_size = choose_codecs_and_shard_size(source, codec)
    pictures = [
        StoredPicture(
            field.name,
            field.column,
            field_codec,
            source.settings.get(field.name, VALUES),
            from_read=field.read is not None,
        )
        for field, field_codec in zip(source.fields, codecs, strict=True)
    ]
    _refuse_clashing_keys(pictures, columns)
    if shard_size is None:
        shard_size = default_size
    shard_size = require_count("shard_size", shard_size)
    starts = range(0, len(rows), shard_size)
    with staged(folder) as staging:
        shared = (len(starts), source.fields, size, fit, pictures, columns, staging.path)
        tasks = (
            ShardTask(rows.iloc[start : start + shard_size], cells.iloc[start : start + shard_size], start, n, *shared)
            for n, start in enumerate(starts)
        )
        written = _run(_while_claimed(tasks, staging), len(rows), executor, progress)
        pictures = [_with_common_spec(picture, number, written) for number, picture in enumerate(pictures)]
        staging.publish(written, Metadata(pictures, columns, [shard.stored for shard in written]))
    return [storage.join(folder, shard.stored.name) for shard in written]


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


def _refuse_clashing_keys(pictures: list[StoredPicture], columns: list[StoredColumn]) -> None:
    keys = [
        key
        for picture in pictures
        for key in (picture.key, picture.shape_key, picture.dtype_key, picture.original_size_key)
    ]
    keys += [key for column in columns for key in column.keys]
    if clashes := [key for key, count in Counter(keys).items() if count > 1]:
        raise ManifestError(f"A column and a field would both be stored as {listed(clashes)}. Rename one.")


def _while_claimed(tasks: Iterator[ShardTask], staging: Staging) -> Iterator[ShardTask]:
    for task in tasks:
        staging.require_claim()
        yield task


def _run(tasks: Iterator[ShardTask], rows: int, executor: Executor | None, progress: bool) -> list[WrittenShard]:
    with progress_bar("Packing", rows, "rows", progress) as bar:
        if executor is None:
            return [write_shard(task, threads=None, on_row=bar.update) for task in tasks]
        written = []
        for shard in map_in_order(write_shard, tasks, executor):
            written.append(shard)
            bar.update(shard.stored.rows)
        return written


def _with_common_spec(picture: StoredPicture, number: int, written: list[WrittenShard]) -> StoredPicture:
    specs = {spec for shard in written for spec in shard.specs[number]}
    shapes, dtypes = {spec.shape for spec in specs}, {spec.dtype for spec in specs}
    codecs = {spec.codec for spec in specs}
    if len(codecs) == 1:  # "jpeg" may have met no photo.
        picture = replace(picture, codec=codecs.pop())
    if len(shapes) == 1:
        picture = replace(picture, shape=shapes.pop())
    if len(dtypes) == 1:
        picture = replace(picture, dtype=dtypes.pop())
    return replace(picture, exif_turns=any(spec.turned for spec in specs))
