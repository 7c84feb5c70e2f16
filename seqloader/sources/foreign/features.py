"""Making sense of the features in other people's TFRecords."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import SampleError
from ...fields import Picture, Values
from ...images import CHANNELS, PixelSettings, decode, image_format
from ...images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ...tfrecord.example import BYTES, FLOAT, Feature, parse_tensor

_SIDES = (("height", "width"), ("rows", "cols"), ("h", "w"))
_DEPTHS = ("depth", "channels", "num_channels", "c")
_STATE_THE_LAYOUT = "State the layout with raw_shape=(height, width, channels) and raw_dtype= on the field."


@dataclass(frozen=True)
class ShapeKeys:
    """The features that state a picture's shape: one that lists it, or its height and width."""

    sides: tuple[str, ...] = ()
    depth: str | None = None

    @classmethod
    def find(cls, key: str, keys: Collection[str]) -> ShapeKeys:
        """Looks from the nearest name outward: for image/raw, at image/raw/height, image/height, height."""
        stems = [key, *(key[: match.start()] for match in reversed(list(re.finditer("[/_]", key))))]
        for prefix in [stem + separator for stem in stems for separator in "/_"] + ["", "image/", "image_"]:
            depth = next((prefix + name for name in _DEPTHS if prefix + name in keys), None)
            for names in (("shape",), *_SIDES):
                if all(prefix + name in keys for name in names):
                    return cls(tuple(prefix + name for name in names), depth)
        return cls()


def only_value(features: Mapping[str, Feature], key: str) -> Feature:
    feature = features.get(key)
    if feature is None or not feature.values:
        raise SampleError(f"has no value under the key {key!r}", "Write the record again.")
    if feature.kind == BYTES and len(feature.values) > 1:
        raise SampleError(f"has {len(feature.values)} byte strings under {key!r}, not one", "Read it with tf.data.")
    return feature


def as_cell(features: Mapping[str, Feature], key: str) -> Any:
    """A feature as `read=` gets it: its bytes, its one number, or an array of its numbers."""
    feature = only_value(features, key)
    if feature.kind == BYTES or len(feature.values) == 1:
        return feature.values[0]
    return _numbers(feature, None)


def read_values(features: Mapping[str, Feature], field: Values) -> np.ndarray:
    arrays = [_numbers(only_value(features, key), field.raw_dtype) for key in field.columns]
    if len({array.shape for array in arrays}) > 1:
        raise SampleError(f"has lists of different lengths under {field.columns}", "Read each alone.")
    one_row = field.join_columns([array[None] for array in arrays])
    return field.convert(one_row, field.dtype)[0, ...]


def _numbers(feature: Feature, raw_dtype: str | None) -> np.ndarray:
    if feature.kind != BYTES:
        numbers = np.array(feature.values, np.float32 if feature.kind == FLOAT else np.int64)
        if numbers.size == 1:
            return numbers.reshape(())
        return numbers
    data = feature.values[0]
    if (tensor := parse_tensor(data)) is not None:
        return tensor
    if raw_dtype is None:
        raise SampleError(f"holds {len(data):,} bare bytes", "Say what numbers they are with Values(raw_dtype=).")
    if len(data) % (width := np.dtype(raw_dtype).itemsize):
        raise SampleError(f"holds {len(data):,} bytes, but each {raw_dtype} takes {width}", "Check raw_dtype=.")
    return np.frombuffer(data, raw_dtype).copy()


def read_picture(
    features: Mapping[str, Feature], field: Picture, settings: PixelSettings, shape_keys: ShapeKeys
) -> Encoded:
    feature = only_value(features, field.column)
    looks_like_a_file = feature.kind == BYTES and image_format(feature.values[0]) is not None
    try:
        pixels = as_stored(bare_pixels(features, field, settings, shape_keys), field)
    except SampleError:
        if not looks_like_a_file:
            raise
        return Encoded(Encoding(ORIGINAL, settings), feature.values[0])
    # Bare pixels can start like an image file by chance, and a file can have the length of bare pixels.
    if looks_like_a_file and _decodes(feature.values[0]):
        return Encoded(Encoding(ORIGINAL, settings), feature.values[0])
    return Encoded(Encoding(ARRAY, settings), pixels)


def _decodes(data: bytes) -> bool:
    try:
        decode(data)
    except SampleError:
        return False
    return True


def bare_pixels(
    features: Mapping[str, Feature], field: Picture, settings: PixelSettings, shape_keys: ShapeKeys
) -> np.ndarray:
    """A tensor, bare bytes or a list of numbers as (H, W, C), in the type that it was written in."""
    feature = only_value(features, field.column)
    if feature.kind == BYTES:
        array = parse_tensor(feature.values[0])
    else:
        array = _numbers(feature, None).ravel()
    if array is not None and array.ndim > 1:
        if array.ndim > 3 or (array.ndim == 3 and array.shape[2] > 4) or not array.size:
            raise SampleError(f"holds a tensor of the shape {array.shape}, not a picture", "Read it with Values.")
        return array.reshape(*array.shape[:2], -1)

    if array is None:
        dtype = np.dtype(raw_pixel_type(field))
        amount, unit, each = len(feature.values[0]), "bytes", dtype.itemsize
    else:
        dtype, amount, unit, each = array.dtype, array.size, "values", 1
    shapes = _possible_shapes(features, field, settings, shape_keys)
    if not shapes:
        raise SampleError(f"holds {amount:,} {unit} that are no image file and have no shape", _STATE_THE_LAYOUT)
    shape = next((shape for shape in shapes if math.prod(shape) * each == amount), None)
    if shape is None:
        needed = math.prod(shapes[0]) * each
        cause = f"holds {amount:,} {unit}, but {dtype} pixels of the shape {shapes[0]} take {needed:,}"
        raise SampleError(cause, _STATE_THE_LAYOUT)
    if array is None:
        array = np.frombuffer(feature.values[0], dtype)
    return array.reshape(shape)


def raw_pixel_type(field: Picture) -> str:
    if field.raw_dtype:
        return field.raw_dtype
    return "uint16" if field.dtype == "uint16" else "uint8"


def _possible_shapes(
    features: Mapping[str, Feature], field: Picture, settings: PixelSettings, shape_keys: ShapeKeys
) -> list[tuple[int, ...]]:
    asked = CHANNELS.get(settings.color_mode, 1)
    if field.raw_shape:
        shapes = [(*field.raw_shape, 1)[:3]]
    elif len(stated := _stated(features, shape_keys.sides)) in (2, 3):
        # A record's depth is often that of its image, while the field reads its one-channel mask.
        depths = stated[2:]
        if not depths and shape_keys.depth:
            depths = _stated(features, [shape_keys.depth])
        candidates = [*depths, 1] if depths else [asked, 1, 3]
        shapes = [(stated[0], stated[1], depth) for depth in candidates]
    elif settings.size:
        shapes = [(*settings.size, asked)]
    else:
        shapes = []
    return [shape for shape in shapes if len(shape) == 3 and min(shape) > 0 and shape[2] <= 4]


def _stated(features: Mapping[str, Feature], keys: Collection[str]) -> list[int]:
    present = [features[key] for key in keys if key in features]
    return [int(value) for feature in present if feature.kind != BYTES for value in feature.values]


def as_stored(pixels: np.ndarray, field: Picture) -> np.ndarray:
    """In one of the types that image files decode to. The type never depends on the values."""
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32, copy=False)
    if field.kind == "mask":
        wanted = "int32"
    elif raw_pixel_type(field) == "uint16":
        wanted = "uint16"
    else:
        wanted = "uint8"
    narrowed = pixels.astype(wanted)
    if not np.array_equal(narrowed, pixels):
        cause = f"holds values from {pixels.min()} to {pixels.max()}, which are no {wanted} pixels"
        raise SampleError(cause, 'Pass raw_dtype="uint16", or read it with Values.')
    return narrowed
