"""Shards as a native tf.data pipeline."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from types import EllipsisType
from typing import Any, ParamSpec

import numpy as np
import tensorflow as tf

from .. import storage
from ..errors import ConfigError, require_count
from ..fields import LabelTable, NoiseTable, Structure, Table, ValuesTable, pictures_among
from ..images.settings import is_native
from ..loader import Loader, parse_settings
from ..loader.weights import weight_pictures
from ..sources import ForeignSource, ShardSource, default_layout, open_source, surveyed
from ..tfrecord.discover import Location
from ..tfrecord.records import RecordSet
from .parsing import RecordParser
from .pixels import refuse, scale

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
        refuse('pad batches to size="native"')
    records = RecordSet(path_or_glob)
    layout = default_layout(records, inputs, targets, weights, mode)
    if any(field.view is not None or field.holds_points for field in layout.fields.values()):
        refuse("group rows into the views that view= picks from, or move points with their pictures")
    settings = parse_settings(batch_size, mode, seed=seed, shard=shard)
    source = open_source(records, list(layout.fields.values()), size, None)
    if source.calls_read or (records.metadata and len(source.fields) > len(source.settings)):
        refuse("give what read= returns")
    if any(weights.clears_pixels for weights in weight_pictures(source, layout).values()):
        refuse('clear the border that fit="pad" gave the weights, or their ignore_id')
    source, layout = surveyed(source, layout)
    assert isinstance(source, ShardSource | ForeignSource)
    with closing(Loader(source, layout, parse_settings(1, "val", seed=0))) as loader:
        parser = RecordParser(source, loader.specs(loader.plan(0)))
    tables = {name: _graph_table(table, stream) for stream, (name, table) in enumerate(loader.tables.items())}

    @tf.autograph.experimental.do_not_convert
    def parse(number: tf.Tensor, data: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        return number, parser.parse(data)

    @tf.autograph.experimental.do_not_convert
    def finish(parsed: tuple[tf.Tensor, dict[str, tf.Tensor]], batch_seed: tf.Tensor) -> tuple[Any, ...]:
        numbers, arrays = parsed
        pictures = {field.name: scale(arrays[field.name], field) for field in pictures_among(source.fields)}
        columns = {name: take(numbers, batch_seed) for name, take in tables.items()}
        return layout.assemble({**arrays, **pictures, **columns})

    dataset = _numbered_records(records, settings.training, settings.seed)
    rank, world_size, options = settings.rank, settings.world_size, tf.data.Options()
    rows = len(records) // world_size if settings.training else len(range(rank, len(records), world_size))
    if world_size > 1:
        dataset = dataset.filter(lambda number, _: number % world_size == rank)
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF  # Never twice.
    if settings.training:
        dataset = dataset.shuffle(require_count("shuffle_buffer", shuffle_buffer), settings.seed).take(rows)
    dataset = dataset.map(parse, tf.data.AUTOTUNE).batch(batch_size, drop_remainder)
    seeds = tf.data.Dataset.random(settings.seed + (rank << 32), rerandomize_each_iteration=settings.training)
    dataset = tf.data.Dataset.zip((dataset, seeds)).map(finish, tf.data.AUTOTUNE)
    batches = rows // batch_size if drop_remainder else math.ceil(rows / batch_size)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches))
    return dataset.prefetch(tf.data.AUTOTUNE).with_options(options)


def _graph_table(table: Table, stream: int) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """A function from a batch's record numbers and seed to the table's values. Each `stream` has other noise."""
    match table:
        case LabelTable(ids, _, one_hot_width) if one_hot_width:
            constant = tf.constant(ids)
            return lambda numbers, seed: tf.one_hot(tf.gather(constant, numbers), one_hot_width)
        case LabelTable(values) | ValuesTable(values):
            constant = tf.constant(values)
            return lambda numbers, seed: tf.gather(constant, numbers)
        case NoiseTable(shape, distribution):
            draw = {"normal": tf.random.stateless_normal, "uniform": tf.random.stateless_uniform}[distribution]
            return lambda numbers, seed: draw([tf.shape(numbers)[0], *shape], [seed, stream])
    refuse("give one of these fields")


def _numbered_records(records: RecordSet, shuffle: bool, seed: int) -> tf.data.Dataset:
    """Each record with its number in the set, by which its row of the DataFrame is found."""
    paths, counts = records.paths, np.array([len(index.lengths) for index in records.indexes])
    for path in paths:
        if (storage.is_url(path) and not path.startswith("gs://")) or storage.in_archive(path):
            refuse(f"read {path}")
    compressions = [records.compressions[path] for path in paths]
    shards = tf.data.Dataset.from_tensor_slices((paths, compressions, counts.cumsum() - counts, counts))

    def read(path: tf.Tensor, compression: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
        whole = tf.data.TFRecordDataset(path, compression).apply(tf.data.experimental.assert_cardinality(count))
        return whole.enumerate(start)

    if not shuffle:
        return shards.flat_map(read)
    cycle_length = min(len(paths), _INTERLEAVED_SHARDS)
    return shards.shuffle(len(paths), seed).interleave(read, cycle_length, num_parallel_calls=tf.data.AUTOTUNE)
