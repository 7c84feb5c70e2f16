"""Fields that are read from image files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError, require_choice, require_count
from ..images.color import background_pixel, white_level
from ..images.prepare.resize import resize as resize_pixels
from ..images.scaling import (
    UNIT_RANGE,
    divisor_and_offset,
    normalize_into,
    parse_dtype,
    parse_per_channel,
    parse_value_range,
    scale_into,
)
from ..images.settings import (
    BANDS,
    COLOR_MODES,
    DEFAULT_BACKGROUND,
    MASK,
    PixelSettings,
    Size,
    is_native,
    parse_background,
    parse_size,
)
from ..manifest import as_picture
from .base import ALL_VIEWS, ColumnField, Field, Read, Spec, View, WarpRule, parse_shape, refuse_big_endian

_RAW_DTYPES = ("uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}


class Picture(ColumnField):
    """An `Image` or a `Mask`."""

    dtype: str
    default_view = ALL_VIEWS

    def __init__(
        self,
        column: str,
        name: str | None,
        settings: PixelSettings,
        raw_shape: Any,
        raw_dtype: Any,
        read: Read | None,
        view: View | None,
    ) -> None:
        super().__init__(column, name, read, view)
        self._settings = settings
        self.size, self.part, self.exif = settings.size, settings.part, settings.exif
        self.raw_shape = None if raw_shape is None else parse_shape("raw_shape", raw_shape)
        refuse_big_endian(raw_dtype)
        self.raw_dtype = None if raw_dtype is None else parse_dtype(raw_dtype, _RAW_DTYPES)

    def pixel_settings(self, size: Any, fit: str) -> PixelSettings:
        """This field's settings in a sequence with that `size` and `fit`. Its own size wins."""
        if is_native(size):
            size = None
        return replace(self._settings, size=self.size or parse_size(size), fit=fit)

    def accept_read(self, result: Any) -> Any:
        picture = as_picture(result, os.getcwd())
        if picture is None or isinstance(picture, str):
            raise SampleError(f"became {result!r:.60} in read=", "Return an array (height, width, channels).")
        return picture

    def batch_spec(self, value: np.ndarray) -> Spec:
        return Spec(value.shape, np.dtype(self.dtype))

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `write`, for a batch's values or a model's outputs of the shape (..., H, W, C)."""
        raise NotImplementedError

    def mismatch(self, found: Spec, expected: Spec) -> tuple[str, str, str]:
        shapes = [found.shape, expected.shape]
        if found.shape[2:] == expected.shape[2:]:
            shapes = [shape[:2] for shape in shapes]
        texts = ["×".join(map(str, shape)) for shape in shapes]
        return texts[0], texts[1], 'Pass size=(height, width) to resize them, or size="native" to pad each batch.'

    def is_spatial(self, value: np.ndarray, role: str) -> bool:
        return True


def pictures_among(fields: Iterable[Field]) -> list[Picture]:
    return [field for field in fields if isinstance(field, Picture)]


def fetched_among(fields: Iterable[Field]) -> list[ColumnField]:
    """The fields whose values take work for each row: the pictures, and those with `read=`."""
    keyed = [field for field in fields if isinstance(field, ColumnField)]
    return [field for field in keyed if isinstance(field, Picture) or field.read is not None]


def _retyped(kind: str, before: np.dtype, after: np.dtype) -> SampleError:
    cause = f"a transform turned its {before} pixels into {after}"
    remedy = f"Return {before} values in the range that it was given."
    if kind == "image":
        remedy += " To normalise, pass mean= and std= to the Image, or do it in batch_transform."
    return SampleError(cause, remedy, kind="transform")


class Image(Picture):
    """Pictures as `(batch, height, width, channels)`.

    Args:
        column: the manifest's column, or the key in TFRecords.
        color_mode: "rgb", "grayscale", "rgba", or "bands" for measurements: every channel as it is stored.
        size: `(height, width)`, in place of the sequence's.
        dtype: "float32", scaled by bit depth into `value_range`; or "uint8" or "uint16".
        value_range: the float32 values of black and of white.
        mean, std: after scaling to `value_range`, the values become `(value - mean) / std`. Each is one number,
            or one for each channel.
        resize: "auto" (area for whole factors, else bilinear), "area", "bilinear", "nearest", or "lines",
            which keeps thin strokes at full strength. "fast" is "auto" on a JPEG that was decoded at a reduced
            scale, still twice the size or more.
        background: what shows through transparency and fills padding and uncovered corners. For "bands" it is any
            number or NaN, and 0 unless given.
        part: "left" or "right" half of a side-by-side picture.
        exif: whether to apply the EXIF orientation.
        raw_shape, raw_dtype: the layout of bare pixels in TFRecords that do not state it.
        name: its key in a transform's sample; by default the column's name.
        read: a function from any cell to an array or other picture, which is then treated like a file.
        view: with `views=`, the one view to take. By default there is an axis of all views.
    """

    kind = "image"

    def __init__(
        self,
        column: str,
        color_mode: str = "rgb",
        *,
        size: tuple[int, int] | None = None,
        dtype: Any = "float32",
        value_range: tuple[float, float] = UNIT_RANGE,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        resize: str = "auto",
        background: Any = DEFAULT_BACKGROUND,
        part: str | None = None,
        exif: bool = True,
        raw_shape: tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        name: str | None = None,
        read: Read | None = None,
        view: View | None = None,
    ) -> None:
        require_choice("color_mode", color_mode, COLOR_MODES)
        self.color_mode, self.resize = color_mode, resize
        self.dtype = parse_dtype(dtype)
        self.value_range = parse_value_range(value_range, self.dtype)
        self.mean, self.std = parse_per_channel("mean", mean, self.dtype), parse_per_channel("std", std, self.dtype)
        self._check_normalization()
        background = parse_background(background, color_mode)
        self.background = background
        if color_mode == BANDS:
            self.background = float(background)
        settings = PixelSettings(
            color_mode, parse_size(size), part=part, exif=exif, resize=resize, background=background
        )
        super().__init__(column, name, settings, raw_shape, raw_dtype, read, view)

    def _check_normalization(self) -> None:
        if self.std is not None and np.min(self.std) <= 0:
            raise ConfigError(f"std must be above 0, but is {self.std}.")
        counts = self._channel_counts()
        if len(counts) > 1:
            raise ConfigError(f"mean={self.mean} and std={self.std} differ in length. Give one for each channel.")
        if self.color_mode in _CHANNELS and counts - {_CHANNELS[self.color_mode]}:
            raise ConfigError(
                f"mean= or std= has {counts.pop()} numbers, but {self.color_mode!r} has {_CHANNELS[self.color_mode]} "
                "channels. Give one number, or one for each channel."
            )

    def _channel_counts(self) -> set[int]:
        return {len(numbers) for numbers in (self.mean, self.std) if isinstance(numbers, tuple)}

    def _require_channels(self, channels: int) -> None:
        if counts := self._channel_counts() - {channels}:
            cause = f"has {channels} channels, but mean= or std= of {self.name!r} has {counts.pop()} numbers"
            raise SampleError(cause, "Give one number, or one for each channel.")

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        if self.mean is None and self.std is None:
            scale_into(out, values, self.value_range)
            return
        self._require_channels(values.shape[-1])
        white = white_level(values.dtype)
        normalize_into(out, values, *divisor_and_offset(white, self.value_range, self.mean, self.std))

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """As float32 in which 0 is black and 1 is white, and not clipped."""
        values = np.asarray(values, np.float32)
        if self.dtype != "float32":
            return values / np.float32(white_level(np.dtype(self.dtype)))
        self._require_channels(values.shape[-1])
        divisor, offset = divisor_and_offset(1, self.value_range, self.mean, self.std)
        return (values - offset) * divisor

    def resized(self, value: np.ndarray, size: Size) -> np.ndarray:
        return resize_pixels(value, size, self.resize, bands=self.color_mode == BANDS or value.shape[2] > 4)

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        fill = [0.0]
        if role != "weight":
            fill = background_pixel(self._settings.background, value.shape[2], value.dtype).tolist()
        return WarpRule(self.resize == "nearest", fill)

    def has_colors(self, role: str) -> bool:
        return role == "input" and self.color_mode != BANDS

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        # Floats made from integers could mean 0 to 1 or 0 to 255, and guessing would scale them wrongly.
        if before.kind != "f" or after.kind != "f":
            raise _retyped(self.kind, before, after)


class Mask(Picture):
    """Class ids as `(batch, height, width, 1)`, never interpolated or scaled.

    Args:
        column: the manifest's column, or the key in TFRecords.
        ids: maps stored values, or `(red, green, blue)` colours, to ids. Any other value is an error.
        threshold: values above it become 1 and the rest 0.
        ignore_id: the id of padding, and of the corners that a rotation uncovers.
        dtype: "int32", "int64", "uint8" or "float32".
        one_hot: the number of classes, for float32 `(batch, height, width, classes)`. `ignore_id` gives all zeros.
        size, part, exif, raw_shape, raw_dtype, name, read, view: as for `Image`.
    """

    kind = "mask"

    def __init__(
        self,
        column: str,
        *,
        size: tuple[int, int] | None = None,
        dtype: Any = "int32",
        ids: Mapping[Any, int] | None = None,
        threshold: float | None = None,
        ignore_id: int | None = None,
        one_hot: int | None = None,
        part: str | None = None,
        exif: bool = True,
        raw_shape: tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        name: str | None = None,
        read: Read | None = None,
        view: View | None = None,
    ) -> None:
        if not isinstance(ids, Mapping | None):
            raise ConfigError(f"ids must be a dict from stored values to ids, as in {{0: 0, 255: 1}}, but is {ids!r}.")
        if ids is not None and threshold is not None:
            raise ConfigError("Mask got both ids= and threshold=. Pass one of them.")
        self.dtype = parse_dtype(dtype, ("int32", "int64", "uint8", "float32"))
        self.ids = None if ids is None else dict(ids)
        self.threshold = None if threshold is None else float(threshold)
        self.ignore_id = None if ignore_id is None else int(ignore_id)
        self.has_padding = ignore_id is not None
        settings = PixelSettings(
            MASK,
            parse_size(size),
            part=part,
            exif=exif,
            ids=None if ids is None else _id_table(ids),
            threshold=self.threshold,
            ignore_id=self.ignore_id,
        )
        super().__init__(column, name, settings, raw_shape, raw_dtype, read, view)
        self.one_hot = None
        if one_hot is not None:
            self.one_hot = require_count("one_hot, the number of classes,", one_hot, 2)
            self._check_one_hot(self.one_hot)

    def _check_one_hot(self, classes: int) -> None:
        if self.dtype not in ("int32", "float32"):
            raise ConfigError(f"one_hot= gives float32, but dtype is {self.dtype!r}. Leave dtype out.")
        for id_ in (self.ids or {}).values():
            if id_ != self.ignore_id and not 0 <= id_ < classes:
                raise ConfigError(f"ids= gives the id {id_}, but one_hot={classes} has the ids 0 to {classes - 1}.")

    def batch_spec(self, value: np.ndarray) -> Spec:
        if self.one_hot:
            return Spec((*value.shape[:2], self.one_hot), np.dtype(np.float32))
        return super().batch_spec(value)

    def _write_one_hot(self, out: np.ndarray, values: np.ndarray, classes: int) -> None:
        ids = values.reshape(out.shape[:-1]).astype(np.intp)
        ignored = ids == self.ignore_id
        stray = ((ids < 0) | (ids >= classes)) & ~ignored
        if stray.any():
            cause = f"holds the id {ids[stray][0]}, but one_hot={classes} has the ids 0 to {classes - 1}"
            raise SampleError(cause, "Raise one_hot, map the values with ids=, or pass that id as ignore_id.")
        out[...] = 0
        ids[ignored] = 0
        np.put_along_axis(out, ids[..., None], ~ignored[..., None], axis=-1)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The likeliest ids as int32 (..., H, W, 1). One channel of floats is the probability of the id 1."""
        values = np.asarray(values)
        if values.shape[-1] > 1:
            ids = values.argmax(axis=-1, keepdims=True).astype(np.int32)
            if self.one_hot and self.ignore_id is not None:
                ids[~values.any(axis=-1)] = self.ignore_id
            return ids
        if values.dtype.kind in "biu":
            return values.astype(np.int32)
        return (values > 0.5).astype(np.int32)

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        if self.one_hot:
            self._write_one_hot(out, values, self.one_hot)
            return
        if out.dtype == np.uint8 and values.dtype != np.uint8 and (values.min() < 0 or values.max() > 255):
            cause = f"holds ids from {values.min()} to {values.max()}, which do not fit uint8"
            raise SampleError(cause, 'Pass dtype="int32".')
        np.copyto(out, values, casting="unsafe")

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        if self.ignore_id is not None:
            return WarpRule(nearest=True, fill=[self.ignore_id])
        if role == "weight":
            return WarpRule(nearest=True, fill=[0])
        return WarpRule(nearest=True, fill=None)

    def for_function(self, value: np.ndarray) -> np.ndarray:
        return np.require(value, np.int32, "W")

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        if after.kind not in "biu":
            raise _retyped(self.kind, before, after)


def _id_table(ids: Mapping[Any, int]) -> tuple[tuple[tuple[int, ...], int], ...]:
    keys = [np.atleast_1d(value) for value in ids]
    whole_numbers = all(np.asarray(item).dtype.kind in "iu" for item in [*keys, *ids.values()])
    if not whole_numbers or {key.shape for key in keys} not in ({(1,)}, {(3,)}):
        raise ConfigError(f"ids must map either values or (red, green, blue) colours to ids, but is {ids!r}.")
    return tuple(sorted((tuple(key.tolist()), int(id_)) for key, id_ in zip(keys, ids.values(), strict=True)))


DEFAULT_INPUTS = Image("Model")
DEFAULT_TARGETS = Image("Wireframe", "grayscale")
