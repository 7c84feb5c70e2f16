"""A record's fields in TensorFlow's own operations. The first record shows how each key is laid out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from ..errors import ConfigError
from ..fields import ColumnField, Image, Mask, Picture, Spec, Values
from ..images import BANDS, CHANNELS, MASK, PixelSettings, decode, image_format
from ..images.codecs import JPEG, ORIGINAL
from ..images.resizing import filter_for
from ..images.settings import UNIT
from ..manifest import evenly_spaced_rows
from ..sources import ForeignSource, ShardSource
from ..tfrecord.example import BYTES, FLOAT, INT64, parse_tensor
from ..tfrecord.metadata import StoredPicture
from . import pixels as ops
from .pixels import checked, refuse

Tensors = Mapping[str, tf.Tensor]

_FEATURE_SPECS = {
    BYTES: tf.io.FixedLenFeature([], tf.string),
    FLOAT: tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
    INT64: tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
}
_SAMPLED_RECORDS = 16
_FIRST_WITH_ZSTD = (2, 20)


class RecordParser:
    """Its methods build the graph, and so refuse while the dataset is made what they can tell by then."""

    def __init__(self, source: ShardSource | ForeignSource, specs: Mapping[str, Spec]) -> None:
        self._source, self._specs = source, specs
        (self._first,) = source.records.examples(np.array([0]))

    def parse(self, data: tf.Tensor) -> dict[str, tf.Tensor]:
        """One sample, with pixels in their stored dtype."""
        keys = [key for field in self._source.fields for key in self._keys_of(field) if key in self._first]
        features = {key: _FEATURE_SPECS[self._first[key].kind] for key in keys}
        parsed = tf.io.parse_single_example(data, features) if features else {}
        sample, partner = {}, None
        for field in self._source.fields:
            shape = self._specs[field.name].shape
            if not isinstance(field, Picture):
                assert isinstance(field, Values)
                sample[field.name] = tf.reshape([self._values(field, parsed, key) for key in field.columns], shape)
                continue
            pixels, size = self._picture(field, parsed)
            if size is not None and self._source.settings[field.name].size and not field.size:
                partner = size if partner is None else partner
                if size is not partner:  # This is the rule of `sources.refuse_other_proportions`.
                    fits = abs(size[0] * partner[1] - size[1] * partner[0]) <= tf.reduce_max([size, partner])
                    pixels = checked(pixels, fits, f"A picture in {field.name} has other proportions than its partner.")
            sample[field.name] = tf.ensure_shape(pixels, (*shape[:2], 1) if isinstance(field, Mask) else shape)
        return sample

    def _keys_of(self, field: ColumnField) -> list[str]:
        if isinstance(self._source, ShardSource):
            stored = self._source.stored[field.name]
            return [stored.key, stored.shape_key, stored.original_size_key]
        if (reader := self._source.readers.get(field.name)) and reader.stated_sides(self._first):
            return [field.column, *reader.side_keys]
        return list(field.columns)

    def _numbers(self, parsed: Tensors, key: str, raw_dtype: str | None) -> tf.Tensor:
        if self._first[key].kind != BYTES:
            return parsed[key]
        if (tensor := parse_tensor(self._first[key].values[0])) is None:
            return tf.io.decode_raw(parsed[key], raw_dtype)
        return tf.ensure_shape(tf.io.parse_tensor(parsed[key], tensor.dtype), [None] * tensor.ndim)

    def _values(self, field: Values, parsed: Tensors, key: str) -> tf.Tensor:
        numbers = self._numbers(parsed, key, field.raw_dtype)
        if numbers.dtype.is_floating and not field.allow_nan:
            numbers = checked(numbers, ~tf.math.is_nan(numbers), f"A record holds NaN in {field.name}.")
        return tf.cast(numbers, self._specs[field.name].dtype)

    def _picture(self, field: Picture, parsed: Tensors) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The prepared pixels, and the size that they had before, if that is known."""
        source, first = self._source, self._first.get(field.column)
        settings = source.settings[field.name]
        if isinstance(source, ForeignSource):
            if first and first.kind == BYTES and image_format(first.values[0]):
                return self._prepared(field, self._image_file(field, parsed, None), settings)
            if isinstance(field, Image) and settings.coding is None:
                settings = replace(settings, coding=UNIT)
            return self._prepared(field, self._bare_pixels(source, field, parsed), settings)
        stored, remaining = source.stored[field.name], source.remaining[field.name]
        if stored.codec == ORIGINAL:
            return self._prepared(field, self._image_file(field, parsed, stored), settings)
        pixels, size = _unpacked(stored, parsed), parsed.get(stored.original_size_key)
        if remaining is None:
            return pixels, size
        if not stored.settings.size:
            return self._prepared(field, pixels, remaining)
        if remaining.fit != "pad":
            remaining = replace(remaining, size=None, fit="stretch", resize="auto")
        return self._prepared(field, pixels, remaining)[0], size

    def _prepared(self, field: Picture, pixels: tf.Tensor, settings: PixelSettings) -> tuple[tf.Tensor, tf.Tensor]:
        if settings.fit != "stretch" or settings.resize == "lines" or (settings.ids and len(settings.ids[0][0]) > 1):
            refuse(f'read {field} with a new border or crop, resize="lines" or colours in ids=')
        if settings.size and settings.resize == "bicubic":  # TensorFlow's does not clip between its passes.
            refuse(f'read {field} with resize="bicubic"')
        blends = settings.size and filter_for(settings, self._specs[field.name].shape[2]) != "nearest"
        if settings.color_mode == BANDS and (blends or settings.background):
            refuse(f"blend the bands of {field}, or give them a background")
        if settings.part:
            pixels = tf.split(pixels, 2, axis=1)[settings.part == "right"]
        prepare = ops.prepare_mask if settings.color_mode == MASK else ops.prepare
        return prepare(pixels, settings), tf.shape(pixels, tf.int64)[:2]

    def _image_file(self, field: Picture, parsed: Tensors, stored: StoredPicture | None) -> tf.Tensor:
        records, settings = self._source.records, self._source.settings[field.name]
        if settings.color_mode == BANDS:
            refuse(f"read the bands of {field} from image files")
        if stored and not stored.exif_turns:  # Packing has looked at every file's EXIF.
            settings = replace(settings, exif=False)
        elif stored and settings.exif:
            refuse(f"read {field} with an EXIF orientation")
        key = stored.key if stored else field.column
        dtype = tf.uint16 if stored and stored.dtype != "uint8" else tf.uint8
        for features in records.examples(np.array(evenly_spaced_rows(len(records), _SAMPLED_RECORDS))):
            for data in features[key].values if key in features else ():
                if decode(data).pixels.dtype == np.uint16:
                    dtype = tf.uint16
                with tf.init_scope():
                    if ops.is_misread(tf.constant(data), dtype, settings):
                        refuse(f"read {field} with {ops.MISREAD}")
        return ops.decode(parsed[key], dtype, settings)

    def _bare_pixels(self, source: ForeignSource, field: Picture, parsed: Tensors) -> tf.Tensor:
        reader = source.readers[field.name]
        (first, shape), stated = reader.bare_pixels(self._first), reader.stated_sides(self._first)
        numbers = self._numbers(parsed, field.column, reader.raw_dtype)
        height, width, fits = shape.height, shape.width, tf.constant(True)
        start = int(shape.channels_first)
        if len(numbers.shape) > 1:
            height, width = tf.unstack(tf.shape(numbers)[start : start + 2], 2)
        elif stated:
            sides = tf.concat([tf.cast(parsed[key], tf.int32) for key in reader.side_keys], 0)[-3:]
            if not field.raw_shape:
                height, width = sides[start], sides[start + 1]
            elif len(stated) == 3 and shape.channels > 1:  # Beside raw_shape, they tell only where the channels are.
                fits = tf.reduce_all(sides == stated)
        fits &= tf.size(numbers) == height * width * shape.channels
        pixels = tf.cast(numbers, first.dtype)
        if pixels.dtype.is_integer and pixels.dtype != numbers.dtype:
            fits &= tf.reduce_all(tf.cast(pixels, tf.int64) == tf.cast(numbers, tf.int64))
        pixels = checked(pixels, fits, f"{field.column} differs from the first record's in layout or range.")
        if shape.channels_first:
            return tf.transpose(tf.reshape(pixels, [shape.channels, height, width]), [1, 2, 0])
        return tf.reshape(pixels, [height, width, shape.channels])


def _unpacked(stored: StoredPicture, parsed: Tensors) -> tf.Tensor:
    if stored.dtype is None or stored.codec == "lz4":
        refuse(f"read {stored.key!r}, which is stored as LZ4 or in mixed bit depths")
    if stored.codec != "raw" and tuple(map(int, tf.__version__.split(".")[:2])) < _FIRST_WITH_ZSTD:
        raise ConfigError(
            f"{stored.key!r} needs zstd, which TensorFlow has from 2.20 on, and this is {tf.__version__}. "
            f'{ops.USE_A_SEQUENCE}, or pack with codec="raw" or "original".'
        )
    data = parsed[stored.key]

    def lossless() -> tf.Tensor:
        pixels = data if stored.codec == "raw" else tf.io.decode_compressed(data, "ZSTD")
        shape = stored.shape or tf.ensure_shape(parsed[stored.shape_key], [3])
        return tf.reshape(tf.io.decode_raw(pixels, stored.dtype), shape)

    if stored.codec != JPEG:
        return lossless()
    return tf.cond(tf.io.is_jpeg(data), lambda: ops.decode_jpeg(data, CHANNELS[stored.settings.color_mode]), lossless)
