"""tf.data: from files, from TFRecords, and with its cache."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras  # noqa: F401  (Imported before the clock starts, as for the other contestants.)
import numpy as np
import tensorflow as tf

from ..recipe import MEAN, RATIO, REDUCTIONS, SCALE, STD, kept_size, photo_size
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


def _draw_window(shape: tf.Tensor) -> tf.Tensor:
    """Top, left, height and width."""
    corner, sides, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=RATIO,
        area_range=SCALE,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], sides[:2]], 0)


def _numbered_photos(job: Job) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices((list(job.workload.inputs), tf.range(len(job.workload.inputs))))


def _finish_recipe(job: Job, photos: tf.data.Dataset, crop: Callable[[tf.Tensor], tf.Tensor]) -> tf.data.Dataset:
    # For whole rows, since broadcasting over three channels is slow.
    gain, offset = np.tile([1 / (255 * np.array(STD)), -np.divide(MEAN, STD)], job.size).astype(np.float32)

    def sample(stored: tf.Tensor, number: tf.Tensor) -> Pair:
        photo = tf.image.random_flip_left_right(tf.image.resize(crop(stored), (job.size, job.size)))
        return tf.reshape(tf.reshape(photo, (job.size, -1)) * gain + offset, (job.size, job.size, 3)), number

    photos = photos.repeat().take(job.rows).shuffle(len(job.workload.inputs))
    return photos.map(sample, tf.data.AUTOTUNE, deterministic=False).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def recipe_from_files(job: Job) -> tf.data.Dataset:
    """Decodes only the window, at the smallest scale that leaves it as large as the result."""

    def crop(path: tf.Tensor) -> tf.Tensor:
        data = tf.io.read_file(path)
        window = _draw_window(tf.io.extract_jpeg_shape(data))
        fitting = tf.reduce_min(window[2:]) >= job.size * tf.constant(REDUCTIONS[1:])

        def decode(reduction: int) -> tf.Tensor:
            return tf.io.decode_and_crop_jpeg(data, window // reduction, channels=3, ratio=reduction)

        choices = [partial(decode, reduction) for reduction in REDUCTIONS]
        return tf.switch_case(tf.reduce_sum(tf.cast(fitting, tf.int32)), choices)

    return _finish_recipe(job, _numbered_photos(job), crop)


def recipe_from_cache(job: Job) -> tf.data.Dataset:
    reduction = photo_size(job)[0] // kept_size(job)[0]

    def load(path: tf.Tensor, number: tf.Tensor) -> Pair:
        return tf.io.decode_jpeg(tf.io.read_file(path), channels=3, ratio=reduction), number

    def crop(photo: tf.Tensor) -> tf.Tensor:
        top, left, height, width = tf.unstack(_draw_window(tf.shape(photo)))
        return photo[top : top + height, left : left + width]

    return _finish_recipe(job, _numbered_photos(job).map(load, tf.data.AUTOTUNE).cache(), crop)
