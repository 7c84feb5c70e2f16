"""Pictures in other people's records: image files, tensors, lists of numbers and bare bytes, and their shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import SampleError
from ..fields import Picture
from ..images import BANDS, CHANNELS, MASK, PixelSettings, decode, image_format
from ..images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ..tfrecord.example import BYTES, FLOAT, Feature, parse_tensor

MAX_COLOR_CHANNELS = 4

_SIDES = (("height", "width"), ("rows", "cols"), ("h", "w"))
_DEPTHS = ("depth", "channels", "num_channels", "c", "bands", "num_bands")
_BASE64 = re.compile(rb"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/_\r\n-]{8,}=?=?\s*")
_SAMPLED_PIXELS = 1024
# The bits of NaN, minus infinity and the lowest float32, which mark holes in a map and look like opaque colours.
_FLOAT_HOLES = (0xFFC00000, 0xFF800000, 0xFF7FFFFF)
_DECODE_BASE64 = "Decode it, and write the records again."


class BarePixels(NamedTuple):
    """Pixels as (H, W, C) in the type that they were written in, and the shape that they were stored in."""

    pixels: np.ndarray
    shape: RawShape


class PictureReader:
    """Reads one field from each record.

    Args:
        field: The `Image` or `Mask`.
        settings: Its settings in this sequence.
        keys: Every key of the records.
    """

    def __init__(self, field: Picture, settings: PixelSettings, keys: list[str]) -> None:
        self.field, self.settings = field, settings
        self.shape_keys = ShapeKeys.find(field.column, keys)
        self.raw_dtype = field.raw_dtype or "uint8"
        if not field.raw_dtype and field.dtype == "uint16":
            self.raw_dtype = "uint16"
        self._bands = settings.color_mode == BANDS

    def read(self, features: Mapping[str, Feature]) -> Encoded:
        """The picture in a record with these `features`."""
        feature = only_value(features, self.field.column)
        looks_like_a_file = feature.kind == BYTES and image_format(feature.values[0]) is not None
        try:
            pixels = self.as_stored(self.bare_pixels(features).pixels)
        except SampleError:
            if not looks_like_a_file:
                raise
            return Encoded(Encoding(ORIGINAL, self.settings), feature.values[0])
        # Bare pixels can start like an image file by chance, and a file can have the length of bare pixels.
        if looks_like_a_file and _decodes(feature.values[0]):
            return Encoded(Encoding(ORIGINAL, self.settings), feature.values[0])
        return Encoded(Encoding(ARRAY, self.settings), pixels)

    def bare_pixels(self, features: Mapping[str, Feature]) -> BarePixels:
        """The tensor, list of numbers or bare bytes in a record with these `features`."""
        feature = only_value(features, self.field.column)
        if feature.kind == BYTES:
            array = parse_tensor(feature.values[0])
        else:
            array = numbers_in(feature, None).ravel()
        if array is None:
            shape = self._shape_of_bytes(features, feature.values[0])
            array = np.frombuffer(feature.values[0], self.raw_dtype)
        elif array.ndim > 1:
            shape = self._shape_of_tensor(array)
        else:
            shapes = self._possible_shapes(features, array.size)
            shape = self._fitting_shape(shapes, array.size, "values", array.dtype)
        if shape.channels > MAX_COLOR_CHANNELS and not self._bands:
            cause = f"holds pixels of the shape {shape.stored}, with more channels than a colour has"
            raise SampleError(cause, f'Read it with Image({self.field.column!r}, "bands").')
        pixels = array.reshape(shape.stored)
        if shape.channels_first:
            pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0))
        return BarePixels(pixels, shape)

    def _shape_of_tensor(self, tensor: np.ndarray) -> RawShape:
        if tensor.ndim > 3 or not tensor.size:
            raise SampleError(f"holds a tensor of the shape {tensor.shape}, not a picture", "Read it with Values.")
        if self.field.raw_shape:
            shape = from_raw_shape(self.field.raw_shape, tensor.shape, self._bands)
            if shape.stored == tensor.shape:
                return shape
        return from_sides(tensor.shape, self._bands)

    def _shape_of_bytes(self, features: Mapping[str, Feature], data: bytes) -> RawShape:
        dtype = np.dtype(self.raw_dtype)
        shapes = self._possible_shapes(features, len(data) // dtype.itemsize, self.field.raw_dtype is not None)
        try:
            shape = self._fitting_shape(shapes, len(data), "bytes", dtype)
        except SampleError:
            if _BASE64.fullmatch(data):
                raise SampleError(f"holds {len(data):,} bytes that look like base64 text", _DECODE_BASE64) from None
            raise
        if self.field.raw_shape:
            return shape
        # Three channels as base64 are as long as four. A flat gray picture may be all letters too, but has no alpha.
        if shape.channels % 4 == 0 and _BASE64.fullmatch(data):
            remedy = f"{_DECODE_BASE64} If they are pixels, pass raw_shape={shape[:3]}."
            raise SampleError(f"holds {len(data):,} bytes that look like base64 text", remedy)
        if self.field.raw_dtype is None and dtype == np.uint8 and self._may_be_wider_numbers(data, shape.channels):
            wider = {2: '"uint16" or "int16"', 4: '"float32" or "int32"'}[shape.channels]
            cause = f"holds bytes that could be {shape.channels} channels of uint8, or one channel of wider numbers"
            raise SampleError(cause, f'Pass raw_dtype="uint8" for the first, or else raw_dtype={wider}.')
        return shape

    def _may_be_wider_numbers(self, data: bytes, channels: int) -> bool:
        if channels not in (2, 4) or image_format(data):
            return False
        pixels = np.frombuffer(data, np.uint8).reshape(-1, channels)
        pixels = np.ascontiguousarray(pixels[:: len(pixels) // _SAMPLED_PIXELS + 1])
        if channels == 4:
            pixels = pixels[~np.isin(pixels.view("<u4")[:, 0], _FLOAT_HOLES)]
        if (pixels[:, -1] == 255).all() or not pixels.any():
            return False
        if self.settings.color_mode in (MASK, "grayscale"):
            return True
        if channels == 2:
            return not self._bands
        with np.errstate(invalid="ignore"):
            sizes = np.abs(pixels.view("<f4"))
            return not ((sizes > 1e12) & np.isfinite(sizes)).any() and not (pixels[:, -1] == 255).any()

    def _possible_shapes(self, features: Mapping[str, Feature], count: int, typed: bool = True) -> list[RawShape]:
        """The likeliest first. `count` is the number of values, which is only a guess unless they are `typed`."""
        sides = self.shape_keys.stated_sides(features)
        asked = CHANNELS.get(self.settings.color_mode) or 1
        if self.field.raw_shape:
            return [from_raw_shape(self.field.raw_shape, sides, self._bands)]
        # A record's depth is often that of its image, while the field reads its one-channel mask.
        if len(sides) == 3:
            shape = from_sides(sides, self._bands)
            return [shape, shape._replace(channels=1)]
        if not sides:
            if self.settings.size:
                return [RawShape(*self.settings.size, asked)]
            return []
        height, width = sides
        if depths := self.shape_keys.stated_depths(features):
            return [RawShape(height, width, depth) for depth in (*depths, 1)]
        depths = [asked, 1, 3]
        left = count // (height * width)
        if self._bands and left and (typed or left % 2):  # An even number of bytes could be fewer, wider numbers.
            depths.append(left)
        return [RawShape(height, width, depth) for depth in depths]

    def _fitting_shape(self, shapes: list[RawShape], amount: int, unit: str, dtype: np.dtype) -> RawShape:
        remedy = "State the layout with raw_shape=(height, width, channels)"
        if self._bands:
            remedy += ", which must be the stored order"
        else:
            remedy += ", or (channels, height, width) if it is stored channels first"
        each = 1
        if unit == "bytes":
            each = dtype.itemsize
            remedy += ', and the type of its numbers with raw_dtype=, such as "int16" or "float32"'
        if not shapes:
            raise SampleError(f"holds {amount:,} {unit} that are no image file and have no shape", f"{remedy}.")
        for shape in shapes:
            if math.prod(shape.stored) * each == amount:
                return shape
        needed = math.prod(shapes[0].stored) * each
        cause = f"holds {amount:,} {unit}, but {dtype} pixels of the shape {shapes[0].stored} take {needed:,}"
        raise SampleError(cause, f"{remedy}.")

    def as_stored(self, pixels: np.ndarray) -> np.ndarray:
        """`pixels` in one of the types that image files decode to. The type never depends on the values."""
        if pixels.dtype in (np.uint8, np.uint16):
            return pixels
        wanted = self._stored_type(pixels.dtype)
        converted = pixels.astype(wanted, copy=False)
        if wanted != "float32" and not np.array_equal(converted, pixels):
            cause = f"holds values from {pixels.min()} to {pixels.max()}, which are no {wanted} pixels"
            if self.settings.color_mode == MASK or self._bands:
                raise SampleError(cause, "Read it with Values.")
            remedy = 'Pass the colour mode "bands" to keep them as they are'
            if self.field.raw_dtype is None and pixels.min() >= 0 and pixels.max() < 2**16:
                remedy += ', or raw_dtype="uint16" if 65,535 is white'
            raise SampleError(cause, f"{remedy}.")
        return converted

    def _stored_type(self, written: np.dtype) -> str:
        if written.kind == "f":
            return "float32"
        if self.settings.color_mode == MASK:
            return "int32"
        if self.raw_dtype in ("int8", "int16") or (self._bands and self.field.raw_dtype not in ("uint8", "uint16")):
            return "float32"
        if self.raw_dtype == "uint16":
            return "uint16"
        return "uint8"  # A list of integers is how 8-bit pixels are often written.


def _decodes(data: bytes) -> bool:
    try:
        decode(data)
    except SampleError:
        return False
    return True


def only_value(features: Mapping[str, Feature], key: str) -> Feature:
    feature = features.get(key)
    if feature is None or not feature.values:
        raise SampleError(f"has no value under the key {key!r}", "Write the record again.")
    if feature.kind == BYTES and len(feature.values) > 1:
        raise SampleError(f"has {len(feature.values)} byte strings under {key!r}, not one", "Read it with tf.data.")
    return feature


def numbers_in(feature: Feature, raw_dtype: str | None) -> np.ndarray:
    if feature.kind != BYTES:
        numbers = np.array(feature.values, np.float32 if feature.kind == FLOAT else np.int64)
        if numbers.size == 1:
            return numbers.reshape(())
        return numbers
    data = feature.values[0]
    if (tensor := parse_tensor(data)) is not None:
        return tensor
    if raw_dtype is None:
        if name := image_format(data):
            raise SampleError(f"holds a {name} file, not bare numbers", "Read it with Image or Mask.")
        remedy = "If they are binary numbers, name their type with Values(raw_dtype=). Text is read by Label."
        raise SampleError(f"holds {len(data):,} bare bytes, which start with {data[:12]!r}", remedy)
    if len(data) % (width := np.dtype(raw_dtype).itemsize):
        raise SampleError(f"holds {len(data):,} bytes, but each {raw_dtype} takes {width}", "Check raw_dtype=.")
    return np.frombuffer(data, raw_dtype).copy()


class RawShape(NamedTuple):
    """The shape of a picture, and the order in which its values are stored."""

    height: int
    width: int
    channels: int
    channels_first: bool = False

    @property
    def stored(self) -> tuple[int, int, int]:
        if self.channels_first:
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels


@dataclass(frozen=True)
class ShapeKeys:
    """The features that may state a picture's shape: one that lists it, or its height and width."""

    sides: tuple[str, ...] = ()
    depths: tuple[str, ...] = ()

    @classmethod
    def find(cls, key: str, keys: Collection[str]) -> ShapeKeys:
        """Looks from the nearest name outward: for image/raw, at image/raw/height, image/height, height."""
        stems = [key, *(key[: match.start()] for match in reversed(list(re.finditer("[/_]", key))))]
        for prefix in [stem + separator for stem in stems for separator in "/_"] + ["", "image/", "image_"]:
            depths = tuple(prefix + name for name in _DEPTHS if prefix + name in keys)
            for names in (("shape",), *_SIDES):
                if all(prefix + name in keys for name in names):
                    return cls(tuple(prefix + name for name in names), depths)
        return cls()

    def stated_sides(self, features: Mapping[str, Feature]) -> list[int]:
        """The two or three sides that a record states, or none."""
        sides = [side for key in self.sides for side in _counts(features.get(key))]
        if len(sides) == 4 and sides[0] == 1:  # A batch of one.
            return sides[1:]
        if len(sides) == 2 or (len(sides) == 3 and len(self.sides) == 1):
            return sides
        return []

    def stated_depths(self, features: Mapping[str, Feature]) -> list[int]:
        """The numbers of channels that a record states."""
        counts = [_counts(features.get(key)) for key in self.depths]
        return [count[0] for count in counts if len(count) == 1]


def _counts(feature: Feature | None) -> list[int]:
    """Empty for a feature that only shares the name, such as a map of depths or a height in metres."""
    if feature is None or feature.kind == BYTES or len(feature.values) > 4:
        return []
    if not all(value > 0 and float(value).is_integer() for value in feature.values):
        return []
    return [int(value) for value in feature.values]


def from_sides(sides: Sequence[int], bands: bool) -> RawShape:
    """The shape that two or three `sides` mean. With `bands`, any of them could be the channels."""
    first, second, third = (*sides, 1)[:3]
    if third <= MAX_COLOR_CHANNELS:
        return RawShape(first, second, third)
    if not bands and first <= MAX_COLOR_CHANNELS:
        return RawShape(second, third, first, channels_first=True)
    if bands and first != second and (second == third or 2 * first <= min(second, third)):
        raise SampleError(
            f"has the shape {tuple(sides)}, which may be stored channels first",
            f"Pass raw_shape={second, third, first} if it has {first} bands, or raw_shape={tuple(sides)} if {third}.",
        )
    return RawShape(first, second, third)


def from_raw_shape(raw_shape: Sequence[int], stated: Sequence[int], bands: bool) -> RawShape:
    """The shape that a field gives. The sides that the record has `stated` still tell where the channels are."""
    height, width, channels = (*raw_shape, 1)[:3]
    if tuple(stated) == (channels, height, width) and len({height, width, channels}) > 1:
        return RawShape(height, width, channels, channels_first=True)
    if bands:
        return RawShape(height, width, channels)
    return from_sides(raw_shape, bands)
