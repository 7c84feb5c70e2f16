"""Shards as a native tf.data pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import wraps
from types import EllipsisType
from typing import Any, NoReturn, ParamSpec

import numpy as np
import tensorflow as tf

from .. import storage
from ..errors import ConfigError, require_count
from ..fields import LabelTable, Layout, NoiseTable, Structure, Table, ValuesTable
from ..images.settings import is_native
from ..loader import Loader, parse_settings
from ..loader.weights import weight_pictures
from ..sources import RecordSource, ShardSource, Source, default_layout, open_source, surveyed
from ..tfrecord.discover import Location
from ..tfrecord.records import RecordSet
from .parsing import RecordParser
from .pixels import USE_A_SEQUENCE

_INTERLEAVED_SHARDS = 16
_SEQUENCE_KEYWORDS = (
    *("fit", "pad_to_multiple", "sampler", "patches", "views", "transform", "batch_transform"),
    *("cache", "cache_limit", "cache_codec", "on_error", "max_bad_rows"),
    *("threads", "workers", "use_multiprocessing", "max_queue_size"),
)
Arguments = ParamSpec("Arguments")


def _refusing_sequence_keywords(function: Callable[Arguments, tf.data.Dataset]) -> Callable[Arguments, tf.data.Dataset]:
    """Names the remedy for a keyword that only the sequence has, and keeps that keyword out of the signature."""

    @wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> tf.data.Dataset:
        for name in keywords:
            if name in _SEQUENCE_KEYWORDS:
                raise ConfigError(
                    f"tfrecord_dataset takes no {name}=. Use TFRecordSequence(..., {name}=...).to_tf_dataset()."
                )
        return function(*arguments, **keywords)

    return checked


@_refusing_sequence_keywords
def tfrecord_dataset(
    path_or_glob: Location,
    batch_size: int = 32,
    mode: str = "train",
    *,
    size: tuple[int, int] | int | None = None,
    inputs: Structure | EllipsisType = ...,
    targets: Structure | EllipsisType | None = ...,
    weights: Structure | None = None,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    drop_remainder: bool = False,
    shuffle_buffer: int = 4096,
) -> tf.data.Dataset:
    """Read TFRecord files as a `tf.data.Dataset` of batches, with TensorFlow's own operations and no Python.

    Each pass is one epoch, of known cardinality. For samplers, transforms, caches and whatever else needs Python, use
    `TFRecordSequence(...).to_tf_dataset()`.

    Args:
        path_or_glob: The folder that `write_shards` wrote, a file, a pattern such as "train-*", or a list of those.
            They must be local, or at a `gs://` URL.
        batch_size: The samples in a batch. The last one of an epoch may have fewer.
        mode: "train" shuffles the order of the shards, and then the records within a buffer, which mixes less than a
            sequence does. "val", "validation", "test" and "predict" keep the stored order.
        size: The `(height, width)`, or one number for both, of every picture whose field has no size of its own. It
            is the stored size by default, and shards of resized pictures allow no other.
        inputs: The field, or tuple or dict of fields, for the first part of a batch. The default ones, here and in
            `targets`, are those of `DataSequence`.
        targets: The same for the second part. With None, a batch is `(inputs,)`.
        weights: The same for a third part, which Keras takes as sample weights.
        seed: Fixes the shuffling and the noise. By default it is drawn from NumPy's global state.
        shard: With `(rank, world_size)`, the dataset gives only that process's share of the records. In train mode,
            every rank needs the same `seed`, and all get equally many records.
        drop_remainder: Whether to leave out a last batch that is short.
        shuffle_buffer: The number of records among which train mode shuffles at a time.
    """
    if is_native(size):
        _refuse('pad batches to size="native"')
    records = RecordSet(path_or_glob)
    layout = default_layout(records, inputs, targets, weights, mode)
    if any(field.view is not None for field in layout.fields.values()):
        _refuse("group rows into the views that view= picks from")
    settings = parse_settings(batch_size, mode, seed=seed, shard=shard)
    opened = open_source(records, list(layout.fields.values()), size, None)
    _refuse_what_needs_python(opened, layout)
    source, layout = surveyed(opened, layout)
    assert isinstance(source, RecordSource)
    with closing(Loader(source, layout, parse_settings(1, "val", seed=0))) as loader:
        parser = RecordParser(source, loader.specs(loader.plan(0)))
    tables = {name: _graph_table(table, loader.tables) for name, table in loader.tables.items()}

    @tf.autograph.experimental.do_not_convert
    def parse(number: tf.Tensor, data: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        return number, parser.parse(data)

    @tf.autograph.experimental.do_not_convert
    def finish(parsed: tuple[tf.Tensor, dict[str, tf.Tensor]], batch_seed: tf.Tensor) -> tuple[Any, ...]:
        numbers, arrays = parsed[0], parser.scale(parsed[1])
        for name, take in tables.items():
            arrays[name] = take(numbers, batch_seed)
        return layout.assemble(arrays)

    dataset = _numbered_records(records, settings.training, settings.seed)
    rank, world_size = settings.rank, settings.world_size
    if settings.training:
        rows = len(records) // world_size
    else:
        rows = len(range(rank, len(records), world_size))
    if world_size > 1:
        dataset = dataset.filter(lambda number, _: number % world_size == rank)
    if settings.training:
        dataset = dataset.shuffle(require_count("shuffle_buffer", shuffle_buffer), settings.seed).take(rows)
    dataset = dataset.map(parse, tf.data.AUTOTUNE).batch(batch_size, drop_remainder)
    seeds = tf.data.Dataset.random(settings.seed + (rank << 32), rerandomize_each_iteration=settings.training)
    dataset = tf.data.Dataset.zip((dataset, seeds)).map(finish, tf.data.AUTOTUNE)
    batches = rows // batch_size if drop_remainder else math.ceil(rows / batch_size)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches)).prefetch(tf.data.AUTOTUNE)
    options = tf.data.Options()
    if world_size > 1:  # Never shard twice.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def _refuse_what_needs_python(source: Source, layout: Layout) -> None:
    packed_values = isinstance(source, ShardSource) and len(source.fields) > len(source.settings)
    if source.calls_read or packed_values:
        _refuse("give what read= returns")
    if any(weights.clears_pixels for weights in weight_pictures(source, layout).values()):
        _refuse('clear the border that fit="pad" gave the weights, or their ignore_id')
    if any(field.holds_points for field in layout.fields.values()):
        _refuse("move points with their pictures")


def _refuse(what: str) -> NoReturn:
    raise ConfigError(f"TensorFlow's own operations cannot {what}. {USE_A_SEQUENCE}.")


def _graph_table(table: Table, all_tables: Mapping[str, Table]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """A function from a batch's record numbers and seed to the table's values, in TensorFlow's operations."""
    match table:
        case ValuesTable(values):
            constant = tf.constant(values)
            return lambda numbers, seed: tf.gather(constant, numbers)
        case LabelTable(ids, _, one_hot_width):
            constant = tf.constant(ids)
            if one_hot_width:
                return lambda numbers, seed: tf.one_hot(tf.gather(constant, numbers), one_hot_width)
            return lambda numbers, seed: tf.gather(constant, numbers)
        case NoiseTable(shape, distribution):
            stream = [other for other in all_tables.values() if isinstance(other, NoiseTable)].index(table)
            draw = {"normal": tf.random.stateless_normal, "uniform": tf.random.stateless_uniform}[distribution]
            return lambda numbers, seed: draw([tf.shape(numbers)[0], *shape], [seed, stream])
    _refuse("give one of these fields")


def _numbered_records(records: RecordSet, shuffle: bool, seed: int) -> tf.data.Dataset:
    """Each record with its number in the set, by which its row of the DataFrame is found."""
    paths = [shard.path for shard in records.shards]
    for path in paths:
        if (storage.is_url(path) and not path.startswith("gs://")) or storage.in_archive(path):
            _refuse(f"read {path}")
    compressions = [records.compression(shard) for shard in records.shards]
    starts, counts = records.first_records[:-1], np.diff(records.first_records)
    shards = tf.data.Dataset.from_tensor_slices((paths, compressions, starts, counts))

    def read(path: tf.Tensor, compression: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
        whole = tf.data.TFRecordDataset(path, compression).apply(tf.data.experimental.assert_cardinality(count))
        return whole.enumerate(start)

    if not shuffle:
        return shards.flat_map(read)
    cycle_length = min(len(paths), _INTERLEAVED_SHARDS)
    return shards.shuffle(len(paths), seed).interleave(read, cycle_length, num_parallel_calls=tf.data.AUTOTUNE)
