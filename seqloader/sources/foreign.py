"""TFRecord files that another program wrote, whose pictures are image files, tensors, lists of numbers or bytes."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ConfigError, SampleError, StorageError, listed
from ..fields import ColumnField, Field, Picture, Values, pictures_among
from ..images import BANDS, CHANNELS, MASK, PixelSettings, decode, image_format
from ..images.codecs import ARRAY, ORIGINAL, Encoded, Encoding
from ..manifest import require_columns
from ..tfrecord.example import BYTES, FLOAT, Feature, parse_tensor
from ..tfrecord.records import RECORD_COLUMN, RecordSet
from .manifest import call_read
from .shards import RecordSource
from .source import Fetched

Features = Mapping[str, Feature]

_MAX_COLOR_CHANNELS = 4
_SIDES = (("shape",), ("height", "width"), ("rows", "cols"), ("h", "w"))
_DEPTHS = ("depth", "channels", "num_channels", "c", "bands", "num_bands")
_BASE64 = re.compile(rb"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/_\r\n-]{8,}=?=?\s*")
_SAMPLED_PIXELS = 1024
# The bits of NaN, minus infinity and the lowest float32, which mark holes in a map and look like opaque colours.
_FLOAT_HOLES = (0xFFC00000, 0xFF800000, 0xFF7FFFFF)


class ForeignSource(RecordSource):
    def __init__(self, records: RecordSet, fields: Sequence[Field], size: Any, fit: str) -> None:
        fetched = []
        for field in (field for field in fields if isinstance(field, ColumnField)):
            large = [key for key in field.columns if key not in records.df]  # It has only the small features.
            if unknown := [key for key in large if key not in records.keys]:
                raise ConfigError(
                    f"The records have no key {listed(unknown)}. Their keys are {listed(records.keys, 60)}. "
                    "Name those in inputs= and targets=."
                )
            if isinstance(field, Picture) or (isinstance(field, Values) and (large or field.raw_dtype or field.read)):
                fetched.append(field)
        pictures = pictures_among(fields)
        settings = {field.name: field.pixel_settings(size, fit) for field in pictures}
        super().__init__(records, fetched, settings)
        self._size, self._fit = size, fit
        self.calls_read = any(field.read for field in fetched)
        self.readers = {field.name: PictureReader(field, settings[field.name], records.keys) for field in pictures}

    def with_fields(self, fields: Sequence[Field]) -> ForeignSource:
        return ForeignSource(self.records, fields, self._size, self._fit)

    def fetch(self, rows: Sequence[int]) -> Fetched:
        if not self.fields:
            return {}
        fetched: Fetched = {field.name: [] for field in self.fields}
        examples = self.records.examples(self._record_of.take(rows))
        for row in rows:
            field = self.fields[0]
            try:
                features = next(examples)
                for field in self.fields:
                    fetched[field.name].append(self._value(features, field))
            except (SampleError, StorageError) as error:
                raise error.at(path=self.path(field, row), row=row, column=field.column) from None
        return fetched

    def _value(self, features: Features, field: ColumnField) -> Encoded:
        if field.read is not None:
            feature, settings = _only_value(features, field.column), self.settings.get(field.name)
            cell = feature.values[0] if len(feature.values) == 1 else _numbers_in(feature, None)
            return Encoded(Encoding(ORIGINAL if settings else ARRAY, settings), call_read(field, cell))
        if not isinstance(field, Values):
            return self.readers[field.name].read(features)
        arrays = [_numbers_in(_only_value(features, key), field.raw_dtype)[None] for key in field.columns]
        if len({array.shape for array in arrays}) > 1:
            raise SampleError(f"has lists of different lengths under {field.columns}", "Read each alone.")
        return Encoded(Encoding(ARRAY), field.convert(field.join_columns(arrays), field.dtype)[0, ...].copy())

    def _row_keys(self, df: pd.DataFrame) -> Mapping[str, Sequence[Any]]:
        require_columns(df, [RECORD_COLUMN])
        return {RECORD_COLUMN: df[RECORD_COLUMN].tolist()}

    def identity(self) -> Iterator[bytes]:
        if self.fields:
            yield self.records.addresses.crcs[self._record_of].astype("<u4").tobytes()


def _only_value(features: Features, key: str) -> Feature:
    feature = features.get(key)
    if feature is None or not feature.values:
        raise SampleError(f"has no value under the key {key!r}", "Write the record again.")
    if feature.kind == BYTES and len(feature.values) > 1:
        raise SampleError(f"has {len(feature.values)} byte strings under {key!r}, not one", "Read it with tf.data.")
    return feature


def _numbers_in(feature: Feature, raw_dtype: str | None) -> np.ndarray:
    if feature.kind != BYTES:
        return np.array(feature.values, np.float32 if feature.kind == FLOAT else np.int64).squeeze()
    data = feature.values[0]
    if (tensor := parse_tensor(data)) is not None:
        return tensor
    if raw_dtype is None:
        remedy = "Name the type of binary numbers with Values(raw_dtype=). Image reads pictures, and Label text."
        raise SampleError(f"holds {len(data):,} bytes, which start with {data[:12]!r}", remedy)
    if len(data) % (width := np.dtype(raw_dtype).itemsize):
        raise SampleError(f"holds {len(data):,} bytes, but each {raw_dtype} takes {width}", "Check raw_dtype=.")
    return np.frombuffer(data, raw_dtype)


class RawShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False

    @property
    def stored(self) -> tuple[int, int, int]:
        if self.channels_first:
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels


class PictureReader:
    """Reads one `Image` or `Mask` from records that have these `keys`."""

    def __init__(self, field: Picture, settings: PixelSettings, keys: Collection[str]) -> None:
        self._field, self._settings, self._bands = field, settings, settings.color_mode == BANDS
        self.side_keys, self._depth_keys = _shape_keys(field.column, keys)
        self.raw_dtype = field.raw_dtype or ("uint16" if field.dtype == "uint16" else "uint8")

    def read(self, features: Features) -> Encoded:
        feature = _only_value(features, self._field.column)
        file = Encoded(Encoding(ORIGINAL, self._settings), feature.values[0])
        looks_like_a_file = feature.kind == BYTES and image_format(file.data)
        try:
            pixels, _ = self.bare_pixels(features)
        except SampleError:
            if looks_like_a_file:
                return file
            raise
        # Bare pixels can start like an image file by chance, and a file can have the length of bare pixels.
        if looks_like_a_file and _decodes(file.data):
            return file
        return Encoded(Encoding(ARRAY, self._settings), pixels)

    def bare_pixels(self, features: Features) -> tuple[np.ndarray, RawShape]:
        """A tensor, a list of numbers or bare bytes as (H, W, C), and how they were laid out."""
        feature = _only_value(features, self._field.column)
        numbers = _numbers_in(feature, self.raw_dtype)
        if numbers.ndim > 1:
            shape = self._shape_of_tensor(numbers)
        elif feature.kind == BYTES and parse_tensor(data := feature.values[0]) is None:
            shape = self._shape_of_bytes(features, numbers, data)
        else:
            shape = self._fitting_shape(features, numbers, is_typed=True)
        if shape.channels > _MAX_COLOR_CHANNELS and not self._bands:
            cause = f"holds pixels of the shape {shape.stored}, with more channels than a colour has"
            raise SampleError(cause, f'Read it with Image({self._field.column!r}, "bands").')
        pixels = numbers.reshape(shape.stored)
        if shape.channels_first:
            pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0))
        return self._as_decoded(pixels), shape

    def stated_sides(self, features: Features) -> tuple[int, ...]:
        """The two or three sides that a record states, or none."""
        sides = tuple(side for key in self.side_keys for side in _counts(features.get(key)))
        if len(sides) == 4 and sides[0] == 1:  # A batch of one.
            return sides[1:]
        return sides if len(sides) == 2 or (len(sides) == 3 and len(self.side_keys) == 1) else ()

    def _shape_of_tensor(self, tensor: np.ndarray) -> RawShape:
        if tensor.ndim > 3 or not tensor.size:
            raise SampleError(f"holds a tensor of the shape {tensor.shape}, not a picture", "Read it with Values.")
        if (shape := self._given_shape(tensor.shape)) and shape.stored == tensor.shape:
            return shape
        return self._shape_from(tensor.shape)

    def _shape_of_bytes(self, features: Features, numbers: np.ndarray, data: bytes) -> RawShape:
        field = self._field
        try:
            shape = self._fitting_shape(features, numbers, is_typed=field.raw_dtype is not None)
        except SampleError:
            _refuse_base64(data)
            raise
        if field.raw_shape:
            return shape
        # Three channels as base64 are as long as four. A flat gray picture may be all letters too, but has no alpha.
        if shape.channels % 4 == 0:
            _refuse_base64(data)
        if not field.raw_dtype and self.raw_dtype == "uint8" and self._may_be_wider(numbers, shape.channels):
            wider = {2: '"uint16" or "int16"', 4: '"float32" or "int32"'}[shape.channels]
            cause = f"holds bytes that could be {shape.channels} channels of uint8, or one channel of wider numbers"
            raise SampleError(cause, f'Pass raw_dtype="uint8" for the first, or else raw_dtype={wider}.')
        return shape

    def _may_be_wider(self, numbers: np.ndarray, channels: int) -> bool:
        if channels not in (2, 4):
            return False
        pixels = numbers.reshape(-1, channels)
        pixels = np.ascontiguousarray(pixels[:: len(pixels) // _SAMPLED_PIXELS + 1])
        if channels == 4:
            pixels = pixels[~np.isin(pixels.view("<u4")[:, 0], _FLOAT_HOLES)]
        is_opaque = pixels[:, -1] == 255
        if is_opaque.all() or not pixels.any():
            return False
        if self._settings.color_mode in (MASK, "grayscale"):
            return True
        if channels == 2:
            return not self._bands
        with np.errstate(invalid="ignore"):
            sizes = np.abs(pixels.view("<f4"))
            return not is_opaque.any() and not ((sizes > 1e12) & np.isfinite(sizes)).any()

    def _fitting_shape(self, features: Features, numbers: np.ndarray, is_typed: bool) -> RawShape:
        shapes = self._possible_shapes(features, numbers.size, is_typed)
        for shape in shapes:
            if math.prod(shape.stored) == numbers.size:
                return shape
        cause = f"holds {numbers.size:,} {numbers.dtype} values that are no image file and have no shape"
        if shapes:
            cause = f"holds {numbers.size:,} {numbers.dtype} values, which do not make the shape {shapes[0].stored}"
        order = ", in the stored order" if self._bands else " or (channels, height, width), as it is stored"
        remedy = f'Pass raw_shape=(height, width, channels){order}, and for bytes a raw_dtype= such as "float32".'
        raise SampleError(cause, remedy)

    def _possible_shapes(self, features: Features, count: int, is_typed: bool) -> list[RawShape]:
        """The likeliest first. The `count` of values is only a guess unless their type is known."""
        sides, asked = self.stated_sides(features), CHANNELS.get(self._settings.color_mode, 1)
        if shape := self._given_shape(sides):
            return [shape]
        if not sides:
            return [RawShape(*self._settings.size, asked)] if self._settings.size else []
        # A record's depth is often that of its image, while the field reads its one-channel mask.
        if len(sides) == 3:
            shape = self._shape_from(sides)
            return [shape, shape._replace(channels=1)]
        height, width = sides
        depths = [counts[0] for key in self._depth_keys if len(counts := _counts(features.get(key))) == 1]
        if not depths:
            depths, left = [asked, 3], count // (height * width)
            if self._bands and left and (is_typed or left % 2):  # An even number of bytes could be wider numbers.
                depths.append(left)
        return [RawShape(height, width, depth) for depth in (*depths, 1)]

    def _given_shape(self, stated: tuple[int, ...]) -> RawShape | None:
        """That of `raw_shape=`. The sides that the record has `stated` still tell where the channels are."""
        if not self._field.raw_shape:
            return None
        height, width, channels = sides = (*self._field.raw_shape, 1)[:3]
        if stated == (channels, height, width) and stated != sides:
            return RawShape(height, width, channels, channels_first=True)
        return RawShape(height, width, channels) if self._bands else self._shape_from(sides)

    def _shape_from(self, sides: tuple[int, ...]) -> RawShape:
        """What two or three `sides` mean. Of bands, the first as well as the last could be the channels."""
        first, second, third = (*sides, 1)[:3]
        if third > _MAX_COLOR_CHANNELS:
            if not self._bands and first <= _MAX_COLOR_CHANNELS:
                return RawShape(second, third, first, channels_first=True)
            if self._bands and first != second and (second == third or 2 * first <= min(second, third)):
                remedy = f"Pass raw_shape={second, third, first} if it has {first} bands, or else raw_shape={sides}."
                raise SampleError(f"has the shape {sides}, which may be stored channels first", remedy)
        return RawShape(first, second, third)

    def _as_decoded(self, pixels: np.ndarray) -> np.ndarray:
        """`pixels` in one of the types that image files decode to. The type never depends on the values."""
        if pixels.dtype in (np.uint8, np.uint16):
            return pixels
        is_mask = self._settings.color_mode == MASK
        is_unsigned = self._field.raw_dtype in ("uint8", "uint16")
        is_measured = self.raw_dtype in ("int8", "int16") or (self._bands and not is_unsigned)
        if pixels.dtype.kind == "f" or (is_measured and not is_mask):
            return pixels.astype(np.float32, copy=False)
        wanted = "uint16" if self.raw_dtype == "uint16" else "uint8"  # Pixels are often written as a list of integers.
        converted = pixels.astype("int32" if is_mask else wanted, copy=False)
        if not np.array_equal(converted, pixels):
            raise SampleError(
                f"holds values from {pixels.min()} to {pixels.max()}, which are no {converted.dtype} pixels",
                'Pass raw_dtype="uint16" if 65,535 is white. The colour mode "bands", or Values, keeps any numbers.',
            )
        return converted


def _decodes(data: bytes) -> bool:
    try:
        decode(data)
    except SampleError:
        return False
    return True


def _refuse_base64(data: bytes) -> None:
    if _BASE64.fullmatch(data):
        remedy = "Decode it, and write the records again. If they are pixels, pass their raw_shape=."
        raise SampleError(f"holds {len(data):,} bytes that look like base64 text", remedy) from None


def _shape_keys(key: str, keys: Collection[str]) -> tuple[list[str], list[str]]:
    """Those of a picture's sides, and of its depth. For image/raw they are image/raw/height, image/height or height."""
    stems = [key, *reversed([key[: match.start()] for match in re.finditer("[/_]", key)])]
    for prefix in [stem + separator for stem in stems for separator in "/_"] + ["", "image/", "image_"]:
        for names in _SIDES:
            if all(prefix + name in keys for name in names):
                return [prefix + name for name in names], [prefix + name for name in _DEPTHS if prefix + name in keys]
    return [], []


def _counts(feature: Feature | None) -> list[int]:
    """Empty for a feature that only shares the name, such as a map of depths or a height in metres."""
    if feature is None or feature.kind == BYTES or len(feature.values) > 4:
        return []
    are_counts = all(value > 0 and float(value).is_integer() for value in feature.values)
    return list(map(int, feature.values)) if are_counts else []
