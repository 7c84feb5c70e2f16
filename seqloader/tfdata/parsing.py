"""A record's fields in TensorFlow's own operations. The first record shows how each key is laid out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import ConfigError
from ..fields import Image, Mask, Picture, Spec, Values, pictures_among
from ..images import BANDS, CHANNELS, MASK, PixelSettings, decode, image_format
from ..images.codecs import JPEG, ORIGINAL
from ..images.resizing import filter_for
from ..images.settings import UNIT
from ..manifest import evenly_spaced_rows
from ..sources import ForeignSource, RecordSource, ShardSource, remaining_settings
from ..sources.bare_pixels import only_value
from ..tfrecord.example import BYTES, FLOAT, INT64, Feature, parse_example, parse_tensor
from ..tfrecord.metadata import StoredPicture
from . import masks
from . import pixels as ops

FeatureReader = Callable[[Mapping[str, tf.Tensor]], tf.Tensor]

_LIST_TYPES = {FLOAT: tf.float32, INT64: tf.int64}
_SAMPLED_RECORDS = 16
_FIRST_WITH_ZSTD = (2, 20)


class RecordParser:
    def __init__(self, source: RecordSource, specs: Mapping[str, Spec]) -> None:
        self._source, self._specs = source, specs
        self._first = parse_example(source.records.read(0))
        self._shapes = {name: spec.shape for name, spec in specs.items()}  # before scaling
        for field in source.fields:
            if isinstance(field, Mask) and field.one_hot:
                self._shapes[field.name] = (*specs[field.name].shape[:2], 1)
        self._features: dict[str, Any] = {}
        self._readers: dict[str, FeatureReader] = {}
        self._remaining: dict[str, PixelSettings] = {}  # what is to be done to a picture once it is read
        self._original_sizes: dict[str, FeatureReader | None] = {}  # of those that were resized when packed
        for field in source.fields:
            if isinstance(field, Picture):
                self._readers[field.name] = self._picture(field)
            else:
                assert isinstance(field, Values)
                self._readers[field.name] = self._values(field)

    def parse(self, data: tf.Tensor) -> dict[str, tf.Tensor]:
        """One sample, with pixels in their stored dtype."""
        parsed = {}
        if self._features:
            parsed = tf.io.parse_single_example(data, self._features)
        sample = {name: read(parsed) for name, read in self._readers.items()}
        for name, settings in self._remaining.items():
            if settings.part:
                sample[name] = tf.split(sample[name], 2, axis=1)[settings.part == "right"]
        self._require_same_proportions(sample, parsed)
        for name, settings in self._remaining.items():
            prepare = masks.prepare if settings.color_mode == MASK else ops.prepare
            sample[name] = prepare(sample[name], settings)
        return {name: tf.ensure_shape(value, self._shapes[name]) for name, value in sample.items()}

    def _require_same_proportions(self, sample: dict[str, tf.Tensor], parsed: Mapping[str, tf.Tensor]) -> None:
        """Add the rule of `sources.refuse_other_proportions` to the pictures in `sample`."""
        first = None
        for field in pictures_among(self._source.fields):
            name = field.name
            read_size = self._original_sizes.get(name, lambda _, name=name: tf.shape(sample[name])[:2])
            if read_size is None or field.size or not self._source.settings[name].size:
                continue
            size = tf.cast(read_size(parsed), tf.int64)
            if first is None:
                first = size
                continue
            fits = abs(size[0] * first[1] - size[1] * first[0]) <= tf.reduce_max([size, first])
            sample[name] = ops.checked(
                sample[name], fits, f"A picture in {name} has other proportions than its partner."
            )

    def scale(self, batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        scaled = {}
        for field in self._source.fields:
            if isinstance(field, Image):
                scaled[field.name] = ops.scale(batch[field.name], field)
            elif isinstance(field, Mask) and field.one_hot:
                scaled[field.name] = masks.one_hot(batch[field.name], field.one_hot, field.ignore_id)
            elif isinstance(field, Picture):
                scaled[field.name] = masks.cast_ids(batch[field.name], field.dtype)
            else:
                scaled[field.name] = tf.cast(batch[field.name], self._specs[field.name].dtype)
        return scaled

    def _key(self, key: str) -> FeatureReader:
        kind = self._first[key].kind
        if kind == BYTES:
            self._features[key] = tf.io.FixedLenFeature([], tf.string)
        else:
            self._features[key] = tf.io.FixedLenSequenceFeature([], _LIST_TYPES[kind], allow_missing=True)
        return lambda parsed: parsed[key]

    def _numbers(self, key: str, raw_dtype: str | None) -> FeatureReader:
        read, tensor = self._key(key), _tensor_in(self._first[key])
        if tensor is not None:
            return lambda parsed: tf.ensure_shape(tf.io.parse_tensor(read(parsed), tensor.dtype), [None] * tensor.ndim)
        if self._first[key].kind == BYTES:
            return lambda parsed: tf.io.decode_raw(read(parsed), raw_dtype)
        return read

    def _values(self, field: Values) -> FeatureReader:
        reads, spec = [self._numbers(key, field.raw_dtype) for key in field.columns], self._specs[field.name]

        def cast(numbers: tf.Tensor) -> tf.Tensor:
            if numbers.dtype.is_floating and not field.allow_nan:
                numbers = ops.checked(numbers, ~tf.math.is_nan(numbers), f"A record holds NaN in {field.name}.")
            return tf.cast(numbers, spec.dtype)

        return lambda parsed: tf.reshape([cast(read(parsed)) for read in reads], spec.shape)

    def _picture(self, field: Picture) -> FeatureReader:
        settings: PixelSettings | None = self._source.settings[field.name]
        assert settings
        stored, key = None, field.column  # as for another writer's records
        if isinstance(self._source, ShardSource):
            stored = self._source.stored[field.name]
            key = stored.key
        if stored and stored.codec != ORIGINAL:
            read, settings = self._packed(field, stored), remaining_settings(stored, settings)
            if stored.settings.size:
                size_key = stored.original_size_key
                self._original_sizes[field.name] = self._key(size_key) if size_key in self._first else None
                if settings and settings.fit != "pad":
                    settings = replace(settings, size=None, fit="stretch", resize="auto")
        elif stored or (self._first[key].kind == BYTES and image_format(self._first[key].values[0])):
            if settings.color_mode == BANDS:
                raise _needs_python(field, '"bands" in image files')
            read = self._image_file(field, key, settings, stored)
        else:
            read = self._bare(field, settings)
            if isinstance(field, Image) and settings.coding is None:
                settings = replace(settings, coding=UNIT)
        if settings is None:
            return read
        if settings.fit != "stretch" or settings.resize == "lines" or (settings.ids and len(settings.ids[0][0]) > 1):
            raise _needs_python(field, 'a new border or crop, resize="lines" or colours in ids=')
        if settings.size and settings.resize == "bicubic":  # TensorFlow's does not clip between its passes.
            raise _needs_python(field, 'resize="bicubic"')
        blends = settings.size and filter_for(settings, self._shapes[field.name][2]) != "nearest"
        if settings.color_mode == BANDS and (blends or settings.background):
            raise _needs_python(field, '"bands" that are blended or have a background')
        self._remaining[field.name] = settings
        return read

    def _packed(self, field: Picture, stored: StoredPicture) -> FeatureReader:
        if stored.dtype is None:
            raise _needs_python(field, "mixed bit depths")
        if stored.codec not in ("zstd", "raw", JPEG):
            raise _needs_python(field, stored.codec.upper())
        if stored.codec != "raw" and tuple(map(int, tf.__version__.split(".")[:2])) < _FIRST_WITH_ZSTD:
            raise ConfigError(
                f"{field.name!r} needs zstd, which TensorFlow has from 2.20 on, and this is {tf.__version__}. "
                'Use TFRecordSequence(...).to_tf_dataset(), or pack with codec="raw" or "original".'
            )
        read_data, read_shape = self._key(stored.key), self._key(stored.shape_key)

        def read_lossless(parsed: Mapping[str, tf.Tensor]) -> tf.Tensor:
            data = read_data(parsed)
            if stored.codec != "raw":
                data = tf.io.decode_compressed(data, "ZSTD")
            shape = stored.shape or tf.ensure_shape(read_shape(parsed), [3])
            return tf.reshape(tf.io.decode_raw(data, stored.dtype), shape)

        def read_photo_or_lossless(parsed: Mapping[str, tf.Tensor]) -> tf.Tensor:
            data = read_data(parsed)
            return tf.cond(
                tf.io.is_jpeg(data),
                lambda: tf.io.decode_jpeg(data, CHANNELS[stored.settings.color_mode], dct_method="INTEGER_ACCURATE"),
                lambda: read_lossless(parsed),
            )

        if stored.codec == JPEG:
            return read_photo_or_lossless
        return read_lossless

    def _image_file(
        self, field: Picture, key: str, settings: PixelSettings, stored: StoredPicture | None
    ) -> FeatureReader:
        records, read = self._source.records, self._key(key)
        if stored and stored.exif_turns and settings.exif:
            raise _needs_python(field, "an EXIF orientation")
        if stored:  # Packing has looked at every file's EXIF.
            settings = replace(settings, exif=False)
        dtype = tf.uint16 if stored and stored.dtype != "uint8" else tf.uint8
        for record in evenly_spaced_rows(len(records), _SAMPLED_RECORDS):
            data = only_value(parse_example(records.read(record)), key).values[0]
            decoded = decode(data)
            if image_format(data) not in ("PNG", "JPEG", "BMP", "WebP"):
                raise _needs_python(field, f"{image_format(data) or 'that kind of'} files")
            if decoded.pixels.dtype == np.uint16:
                dtype = tf.uint16
            if ops.is_misread(tf.constant(data), dtype, settings):
                raise _needs_python(field, ops.MISREAD)
        return lambda parsed: ops.decode(read(parsed), dtype, settings)

    def _bare(self, field: Picture, settings: PixelSettings) -> FeatureReader:
        assert isinstance(self._source, ForeignSource)
        reader = self._source.readers[field.name]
        first, shape = reader.bare_pixels(self._first)
        dtype, tensor = reader.as_stored(first).dtype, _tensor_in(self._first[field.column])
        read_numbers = self._numbers(field.column, reader.raw_dtype)
        is_shaped = tensor is not None and tensor.ndim > 1
        stated = reader.shape_keys.stated_sides(self._first)
        side_readers = []
        if stated and not is_shaped:
            side_readers = [self._key(key) for key in reader.shape_keys.sides]
        complaint = f"{field.column} differs from the first record's in layout or range."

        def read(parsed: Mapping[str, tf.Tensor]) -> tf.Tensor:
            numbers, sides = read_numbers(parsed), None
            if is_shaped:
                sides = tf.shape(numbers)
            elif side_readers:
                sides = tf.concat([tf.cast(side(parsed), tf.int32) for side in side_readers], 0)[-3:]
            height, width, fits = shape.height, shape.width, tf.constant(True)
            if sides is not None and (is_shaped or not field.raw_shape):
                height, width = sides[int(shape.channels_first)], sides[int(shape.channels_first) + 1]
            elif len(stated) == 3 and shape.channels > 1:  # Beside raw_shape, they tell only where the channels are.
                fits = tf.reduce_all(sides == stated)
            fits &= tf.size(numbers) == height * width * shape.channels
            pixels = tf.cast(numbers, dtype)
            if dtype.kind != "f" and first.dtype != dtype:
                fits &= tf.reduce_all(tf.cast(pixels, tf.int64) == tf.cast(numbers, tf.int64))
            pixels = ops.checked(pixels, fits, complaint)
            if shape.channels_first:
                return tf.transpose(tf.reshape(pixels, [shape.channels, height, width]), [1, 2, 0])
            return tf.reshape(pixels, [height, width, shape.channels])

        return read


def _tensor_in(feature: Feature) -> np.ndarray | None:
    if feature.kind != BYTES:
        return None
    return parse_tensor(feature.values[0])


def _needs_python(field: Picture, what: str) -> ConfigError:
    return ConfigError(f"TensorFlow's own operations cannot read {field} with {what}. {ops.USE_A_SEQUENCE}.")
