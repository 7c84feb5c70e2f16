"""tf.data: from files, from TFRecords, and with its cache."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import keras  # noqa: F401  (Imported before the clock starts, as for the other contestants.)
import numpy as np
import tensorflow as tf

from ..workloads import BATCH_SIZE, JITTER, MOST_DEGREES, Job, reference_pixels

Pair = tuple[tf.Tensor, tf.Tensor]

_SHARDS = 4
_FEATURES = {key: tf.io.FixedLenFeature([], tf.string) for key in ("input", "target")}


def _decode(job: Job, picture: tf.Tensor, target: tf.Tensor) -> Pair:
    """The pair at the job's size, in levels of 255."""
    picture, target = tf.io.decode_png(picture, 3), tf.io.decode_png(target, 1)  # It reads JPEG too.
    size = job.size, job.size
    # Without antialiasing, its fastest filter. At half the size that is an exact average.
    picture = tf.image.resize(picture, size)
    if job.workload.masks:
        return picture, tf.cast(tf.image.resize(target, size, "nearest") > 0, tf.uint8)
    return picture, tf.image.resize(target, size)


def _augment(job: Job, picture: tf.Tensor, target: tf.Tensor) -> Pair:
    angle = tf.random.uniform([], -1, 1) * math.radians(MOST_DEGREES)
    mirror = tf.sign(tf.random.uniform([], -1, 1))
    a, b, c, d = tf.cos(angle) * mirror, -tf.sin(angle), tf.sin(angle) * mirror, tf.cos(angle)
    centre = (job.size - 1) / 2
    matrix = [[a, b, centre * (1 - a - b), c, d, centre * (1 - c - d), 0.0, 0.0]]

    def warp(pixels: tf.Tensor, method: str, fill: float) -> tf.Tensor:
        options = {"output_shape": (job.size, job.size), "fill_value": fill, "interpolation": method}
        return tf.raw_ops.ImageProjectiveTransformV3(images=pixels[None], transforms=matrix, **options)[0]

    picture = warp(tf.cast(picture, tf.float32), "BILINEAR", 255)
    if job.workload.masks:
        target = warp(target, "NEAREST", 0)
    else:
        target = warp(target, "BILINEAR", 255)
    brightness, contrast, saturation = tf.unstack(tf.random.uniform([3], 1 - JITTER, 1 + JITTER))
    mixing = saturation * tf.eye(3) + (1 - saturation) * tf.constant([[0.299], [0.587], [0.114]])
    picture = tf.tensordot(picture, brightness * contrast * mixing, 1) + brightness * (1 - contrast) * tf.reduce_mean(
        picture
    )
    return tf.clip_by_value(picture, 0, 255), target


def _finish(job: Job, dataset: tf.data.Dataset, read: Callable[..., Pair] | None) -> tf.data.Dataset:
    def scaled(pixels: tf.Tensor) -> tf.Tensor:
        if job.dtype == "float32":
            return tf.cast(pixels, tf.float32) * (1 / 255)
        return tf.cast(pixels, tf.uint8)

    def sample(*stored: tf.Tensor) -> Pair:
        pair = stored
        if read:
            pair = read(*stored)
        if job.augment:
            pair = _augment(job, *pair)
        picture, target = pair
        if not job.workload.masks:
            target = scaled(target)
        return scaled(picture), target

    dataset = dataset.repeat().take(job.rows).shuffle(len(job.workload.inputs))
    if read or job.augment or job.dtype != "uint8":
        dataset = dataset.map(sample, tf.data.AUTOTUNE, deterministic=False)
    dataset = dataset.batch(BATCH_SIZE).apply(tf.data.experimental.assert_cardinality(job.rows // BATCH_SIZE))
    return dataset.prefetch(tf.data.AUTOTUNE)


def paths(job: Job) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices((list(job.workload.inputs), list(job.workload.targets)))


def files(job: Job) -> tf.data.Dataset:
    return _finish(job, paths(job), lambda *pair: _decode(job, *map(tf.io.read_file, pair)))


def fill_cache(job: Job, pairs: tf.data.Dataset) -> tf.data.Dataset:
    def load(*pair: tf.Tensor) -> Pair:
        return tuple(tf.cast(pixels, tf.uint8) for pixels in _decode(job, *map(tf.io.read_file, pair)))

    return pairs.map(load, tf.data.AUTOTUNE).cache()


def cache(job: Job) -> tf.data.Dataset:
    return _finish(job, fill_cache(job, paths(job)), None)


def _write(job: Job, folder: Path, encode: Callable[[np.ndarray, bool], bytes]) -> None:
    if folder.exists():
        return
    folder.mkdir()
    inputs, targets = reference_pixels(job)
    for shard in range(_SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord")) as writer:
            for pair in zip(inputs[shard::_SHARDS], targets[shard::_SHARDS], strict=True):
                example = tf.train.Example()
                for key, pixels in zip(_FEATURES, pair, strict=True):
                    is_photo = job.workload.masks and key == "input"
                    example.features.feature[key].bytes_list.value.append(encode(pixels, is_photo))
                writer.write(example.SerializeToString())


def pack_encoded(job: Job) -> None:
    """Resized beforehand: renders as PNG, and photos as JPEG once more, which loses a little."""

    def encode(pixels: np.ndarray, is_photo: bool) -> bytes:
        if is_photo:
            return bytes(tf.io.encode_jpeg(pixels, quality=95).numpy())
        return bytes(tf.io.encode_png(pixels).numpy())

    _write(job, job.stored_at("pack_encoded"), encode)


def pack_bare(job: Job) -> None:
    _write(job, job.stored_at("pack_bare"), lambda pixels, _: pixels.tobytes())


def _records(job: Job, name: str, decode: Callable[[tf.Tensor, int], tf.Tensor]) -> tf.data.Dataset:
    def read(record: tf.Tensor) -> Pair:
        parsed = tf.io.parse_single_example(record, _FEATURES)
        return tuple(
            tf.reshape(decode(parsed[key], channels), (job.size, job.size, channels))
            for key, channels in (("input", 3), ("target", 1))
        )

    shards = sorted(map(str, job.stored_at(name).iterdir()))
    return _finish(job, tf.data.TFRecordDataset(shards, num_parallel_reads=tf.data.AUTOTUNE), read)


def encoded_records(job: Job) -> tf.data.Dataset:
    return _records(job, "pack_encoded", tf.io.decode_png)


def raw_records(job: Job) -> tf.data.Dataset:
    return _records(job, "pack_bare", lambda data, _: tf.io.decode_raw(data, tf.uint8))
