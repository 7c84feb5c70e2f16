"""From a manifest to a set of shards that appears whole or not at all."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from types import EllipsisType

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, ShardError, listed, require_choice, require_count
from ..fields import Layout, Mask, Structure, flatten
from ..images import BANDS, MASK
from ..images.codecs import JPEG, ORIGINAL, PIXEL_CODECS, encode
from ..manifest import evenly_spaced_rows
from ..sources import ManifestSource, default_layout, is_plain, surveyed
from ..tfrecord.columns import StoredColumn, describe_column, object_series
from ..tfrecord.metadata import VALUES, Metadata, StoredPicture, read_metadata
from ..tfrecord.records import RecordSet
from .shard import ShardTask, WrittenShard, read_pictures, write_shard
from .staging import staged

_CODECS = ("auto", *PIXEL_CODECS, ORIGINAL)
_SAMPLED_ROWS = 8
_JPEG_RATIO = 6  # About what quality 95 makes of a photo.
_SHARD_BYTES = 128 << 20
_MAX_ROWS_IN_A_SHARD = 4096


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
    _, layout = surveyed(source, layout)
    source = source.with_fields(list(layout.fields.values()))
    cells = pd.DataFrame({column: object_series(list(cells)) for column, cells in source.cells().items()})
    columns = []
    for name in rows.columns.tolist():
        key = str(name)
        if name in cells:  # The plain key is for its pixels.
            key += "/path"
        columns.append(describe_column(name, key, rows[name]))
    pictures, row_bytes = _choose_codecs(source, codec)
    _refuse_clashing_keys(pictures, columns)
    if shard_size is None:
        shard_size = int(np.clip(_SHARD_BYTES // (row_bytes + 1), 1, _MAX_ROWS_IN_A_SHARD))
    shard_size = require_count("shard_size", shard_size)
    starts = range(0, len(rows), shard_size)

    with staged(folder) as staging:
        if not overwrite:
            _refuse_other_rows(folder, rows)  # Another program may have finished a set before the claim.

        def tasks() -> Iterator[ShardTask]:
            shared = (len(starts), source.fields, size, fit, pictures, columns, staging.path)
            for number, start in enumerate(starts):
                staging.require_claim()
                span = slice(start, start + shard_size)
                yield ShardTask(rows.iloc[span], cells.iloc[span], start, number, *shared)

        written = _run(tasks(), len(rows), executor, progress)
        found = [_with_common_spec(picture, written) for picture in pictures]
        staging.publish(written, Metadata(found, columns, [shard.stored for shard in written]))
    return [storage.join(folder, shard.stored.name) for shard in written]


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


def _choose_codecs(source: ManifestSource, codec: str | Mapping[str, str]) -> tuple[list[StoredPicture], float]:
    """How each field is stored, and about how many bytes a row then takes, judged by a few rows."""
    names = [field.name for field in source.fields]
    asked = codec if isinstance(codec, Mapping) else dict.fromkeys(names, codec)
    if unknown := [name for name in asked if name not in names]:
        raise ConfigError(f"codec names {listed(unknown)}, but the fields are {listed(names)}.")
    for choice in asked.values():
        require_choice("codec", choice, _CODECS)

    rows = evenly_spaced_rows(len(source.df), _SAMPLED_ROWS)
    means = np.mean(list(map_in_order(partial(_measure, source), rows)), axis=0)
    pictures, row_bytes = [], 0.0
    for field, (lossy_share, original, zstd, raw) in zip(source.fields, means, strict=True):
        settings = source.settings.get(field.name, VALUES)
        choice = asked.get(field.name, "auto")
        if choice == "auto":
            photos = lossy_share > 0.5 and settings.color_mode != MASK
            choice = ORIGINAL if photos and original < zstd else "zstd"
        if choice == ORIGINAL and not source.holds_files(field):  # Of an array, there are only pixels to keep.
            choice = "zstd"
        if choice == JPEG and (field.name not in source.settings or settings.color_mode in (MASK, BANDS)):
            choice = "zstd"
        pictures.append(StoredPicture(field.name, field.column, choice, settings, from_read=field.read is not None))
        jpeg = lossy_share * raw / _JPEG_RATIO + (1 - lossy_share) * zstd
        row_bytes += {ORIGINAL: original, "raw": raw, JPEG: jpeg}.get(choice, zstd)
    return pictures, row_bytes


def _measure(source: ManifestSource, row: int) -> list[tuple[bool, int, int, int]]:
    """For each field: whether its file is lossy, and its bytes as that file, as zstd and raw."""
    return [
        (picture.lossy, len(picture.file), len(encode(picture.pixels, "zstd").data), picture.pixels.nbytes)
        for picture in read_pictures(source, row)
    ]


def _refuse_clashing_keys(pictures: list[StoredPicture], columns: list[StoredColumn]) -> None:
    keys = [
        key
        for picture in pictures
        for key in (picture.key, picture.shape_key, picture.dtype_key, picture.original_size_key)
    ]
    keys += [key for column in columns for key in column.keys]
    if clashes := [key for key, count in Counter(keys).items() if count > 1]:
        raise ManifestError(f"A column and a field would both be stored as {listed(clashes)}. Rename one.")


def _run(tasks: Iterator[ShardTask], rows: int, executor: Executor | None, progress: bool) -> list[WrittenShard]:
    with progress_bar("Packing", rows, "rows", progress) as bar:
        if executor is None:
            return [write_shard(task, threads=None, on_row=bar.update) for task in tasks]
        written = []
        for shard in map_in_order(write_shard, tasks, executor):
            written.append(shard)
            bar.update(shard.stored.rows)
        return written


def _with_common_spec(picture: StoredPicture, written: list[WrittenShard]) -> StoredPicture:
    """The picture with the codec, shape and dtype that all its rows turned out to share."""
    specs = {spec for shard in written for spec in shard.specs[picture.key]}
    shapes, dtypes = {spec.shape for spec in specs}, {spec.dtype for spec in specs}
    codecs = {spec.codec for spec in specs}
    if len(codecs) == 1:  # "jpeg" may have met no photo.
        picture = replace(picture, codec=codecs.pop())
    if len(shapes) == 1:
        picture = replace(picture, shape=shapes.pop())
    if len(dtypes) == 1:
        picture = replace(picture, dtype=dtypes.pop())
    return replace(picture, exif_turns=any(spec.turned for spec in specs))
