"""The fields that are read from pictures: `Image` for colours and measurements, and `Mask` for class ids."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .. import storage
from ..errors import ConfigError, SampleError, require_choice, require_count
from ..images import codecs, preparing, resizing
from ..images.color import white_level
from ..images.settings import (
    BANDS,
    CHANNELS,
    MASK,
    TWO_CLASSES,
    OnlyGray,
    PixelSettings,
    is_native,
    parse_background,
    parse_size,
)
from ..manifest import as_picture
from .field import ALL_VIEWS, ColumnField, Field, ReadFunction, Spec, View, WarpRule, parse_number_type, parse_shape

OVERSHOOT = 0.1  # A good model misses 0 and 1 by a little, and clipping that loses nothing.
_RAW_DTYPES = (None, "uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


class Picture(ColumnField):
    """An `Image` or a `Mask`."""

    dtype: str
    default_view = ALL_VIEWS

    def _set_storage(self, settings: PixelSettings, raw_shape: Any, raw_dtype: Any) -> None:
        self._settings = settings
        self.size, self.part, self.exif = settings.size, settings.part, settings.exif
        self.raw_shape = None if raw_shape is None else parse_shape("raw_shape", raw_shape)
        self.raw_dtype = parse_number_type("raw_dtype", raw_dtype)
        require_choice("raw_dtype", self.raw_dtype, _RAW_DTYPES)

    def pixel_settings(self, size: Any, fit: str) -> PixelSettings:
        """This field's settings in a sequence with that `size` and `fit`. Its own size wins."""
        if is_native(size):
            size = None
        settings = replace(self._settings, size=self.size or parse_size(size), fit=fit)
        return OnlyGray(**vars(settings)) if "color_mode" in self.learned else settings

    def with_settings(self, **changes: Any) -> Self:
        """This field with what a survey has learned of its column, as attributes of its `PixelSettings`."""
        field = copy.copy(self)
        field._settings = replace(self._settings, **changes)
        return field

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        settings, channels = self._settings, value.shape[2]
        fill = preparing.border_pixel(settings, value)
        if role == "weight":
            fill = np.zeros(1)
        levels = None if fill is None else fill.tolist()
        return WarpRule(resizing.filter_for(settings, channels) == "nearest", levels, settings.color_mode == "rgba")

    def with_fast_resize(self) -> Picture:
        """This field with `resize="fast"` in place of "auto". Any other filter was chosen for its pixels."""
        if getattr(self, "resize", None) != "auto":
            return self
        return self.with_settings(resize="fast")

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


def is_in_unit_range(values: np.ndarray, overshoot: float = OVERSHOOT) -> bool:
    return bool(values.min() >= -overshoot and values.max() <= 1 + overshoot)


def _retyped_error(before: np.dtype, after: np.dtype, advice: str = "") -> SampleError:
    remedy = f"Return {before} values in the range that it was given. {advice}".strip()
    return SampleError(f"a transform turned its {before} pixels into {after}", remedy, kind="transform")


class Image(Picture):
    """A field that reads pictures, and gives them as `(batch, height, width, channels)`.

    Args:
        column: The manifest's column, or the key in TFRecords, that holds the pictures. A cell may be a path or URL,
            encoded bytes, a dict with "bytes" or "path", a Pillow image or an array.
        color_mode: "rgb", "grayscale" and "rgba" convert every picture to 3, 1 or 4 channels. "bands" is for
            measurements such as depth: it keeps every channel as it is stored, and transforms of colour leave it alone.
        size: The pictures get this `(height, width)`, or this one number for both, whatever the size of the sequence
            is.
        dtype: With "float32", 8- and 16-bit pixels are scaled by their bit depth into `value_range`. "uint8" and
            "uint16" give integers over the whole range of that type.
        value_range: Black and white become these two values. Any range but `(0, 1)` needs float32.
        mean: What is subtracted after scaling to `value_range`: one number, or one for each channel.
        std: What the values are then divided by: one number, or one for each channel.
        resize: The filter: "area", "bilinear", "bicubic", "nearest", or "lines", which keeps thin strokes at full
            strength. "auto" uses area to shrink by whole factors, and bilinear otherwise. "fast" is like "auto", but
            decodes a JPEG at a reduced scale that is still twice the size or more, or that covers a first crop.
        background: The colour that shows through transparency, and fills padding and the corners that a rotation
            uncovers: a colour's name, a gray level or an RGB triple from 0 to 255, and for "bands" any number or NaN.
            By default, transparency lies on white and a border repeats the edge.
        part: "left" or "right" reads only that half of each picture, for pairs that are stored side by side.
        exif: If true, a picture is turned upright by its EXIF orientation.
        raw_shape: The `(height, width, channels)` of bare pixels in other people's TFRecords, where the records do not
            state it.
        raw_dtype: The number type of those bare pixels, such as "uint16" or "float32".
        name: The field's key in a transform's sample. It is the column's name by default, and no two fields may share
            one.
        read: A function that turns any cell into an array, a Pillow image or encoded bytes. Its result is resized,
            transformed and packed like a file.
        view: In a sequence with `views=`, a number picks that one view. By default, as with "all", the array has an
            axis of all views after the batch axis.
    """

    kind = "image"

    def __init__(
        self,
        column: str,
        color_mode: str = "rgb",
        *,
        size: tuple[int, int] | int | None = None,
        dtype: Any = "float32",
        value_range: tuple[float, float] = (0.0, 1.0),
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        resize: str = "auto",
        background: Any = None,
        part: str | None = None,
        exif: bool = True,
        raw_shape: tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        name: str | None = None,
        read: ReadFunction | None = None,
        view: View | None = None,
    ) -> None:
        super().__init__(column, name, read, view)
        require_choice("color_mode", color_mode, (*CHANNELS, BANDS))
        self.color_mode = color_mode
        self.dtype = preparing.parse_dtype(dtype)
        self.value_range = preparing.parse_value_range(value_range, self.dtype)
        self.mean = preparing.parse_per_channel("mean", mean, self.dtype)
        self.std = preparing.parse_per_channel("std", std, self.dtype)
        self._channels = self._normalized_channels()
        background = parse_background(background, color_mode)
        self.background = float(background) if isinstance(background, str) else background
        settings = PixelSettings(color_mode, parse_size(size), "stretch", part, exif, resize, background)
        self._set_storage(settings, raw_shape, raw_dtype)

    @property
    def resize(self) -> str:
        return self._settings.resize

    def _normalized_channels(self) -> int | None:
        """How many channels `mean` and `std` are for, or None if they suit any number."""
        if self.std is not None and np.min(self.std) <= 0:
            raise ConfigError(f"std must be above 0, but is {self.std}.")
        counts = {len(numbers) for numbers in (self.mean, self.std) if isinstance(numbers, tuple)}
        if len(counts) > 1:
            raise ConfigError(f"mean={self.mean} and std={self.std} differ in length. Give one for each channel.")
        count = max(counts, default=None)
        if count and count != CHANNELS.get(self.color_mode, count):
            raise ConfigError(f"mean= or std= has {count} numbers. Give one for each channel of {self.color_mode!r}.")
        return count

    def _require_channels(self, channels: int) -> None:
        if self._channels not in (None, channels):
            cause = f"has {channels} channels, but mean= or std= of {self.name!r} has {self._channels} numbers"
            raise SampleError(cause, "Give one number, or one for each channel.")

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        self._require_channels(values.shape[-1])
        preparing.scale_into(out, values, self.value_range, self.mean, self.std)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """As float32 in which 0 is black and 1 is white, and not clipped."""
        values = np.asarray(values, np.float32)
        if self.dtype != "float32":
            return values / np.float32(white_level(np.dtype(self.dtype)))
        self._require_channels(values.shape[-1])
        divisor, offset = preparing.divisor_and_offset(1, self.value_range, self.mean, self.std)
        return (values - offset) * divisor

    def resize_into(self, out: np.ndarray, value: np.ndarray) -> None:
        are_bands = self.color_mode == BANDS or value.shape[2] > 4
        value = np.asarray(value, value.dtype.newbyteorder("="))
        method = resizing.filter_for(self._settings, value.shape[2])
        resized = resizing.resize(value, out.shape[:2], method, are_bands, out)
        if resized is not out:
            out[...] = resized

    def has_colors(self, role: str) -> bool:
        return role == "input" and self.color_mode != BANDS

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        # Floats made from integers could mean 0 to 1 or 0 to 255, and guessing would scale them wrongly.
        if before.kind != "f" or after.kind != "f":
            advice = "To normalise, pass mean= and std= to the Image, or do it in batch_transform."
            raise _retyped_error(before, after, advice)


def load_image(
    path: Any,
    color_mode: str = "rgb",
    *,
    size: tuple[int, int] | int | None = None,
    dtype: Any = "float32",
    value_range: tuple[float, float] = (0.0, 1.0),
    resize: str = "auto",
    fit: str = "stretch",
    background: Any = None,
    part: str | None = None,
    exif: bool = True,
) -> np.ndarray:
    """Read one picture as `(height, width, channels)`, exactly as an `Image` field with these arguments does.

    `path` may be anything that a cell of its column may be. `fit` says how a picture of other proportions gets its
    `size`: "stretch" distorts it, "pad" adds a border around it, and "crop" keeps its middle.
    """
    field = Image(
        "", color_mode, dtype=dtype, value_range=value_range, resize=resize, background=background, part=part, exif=exif
    )
    settings = field.pixel_settings(parse_size(size), fit)
    cell = as_picture(storage.absolute(path) if isinstance(path, str | os.PathLike) else path, os.getcwd())
    if cell is None:
        raise ConfigError(f"Expected a path, a URL or a picture, but got {path!r:.60}.")
    try:
        pixels = preparing.prepare(codecs.decode(cell, settings), settings)
        scaled = np.empty(pixels.shape, field.dtype)
        field.write(scaled, pixels)
    except SampleError as error:
        raise error.at(path=codecs.describe_cell(cell)) from None
    return scaled


class Mask(Picture):
    """A field that reads pictures of class ids, and gives them as `(batch, height, width, 1)`.

    Ids are never interpolated. Masks of only black and white, also blurred or as JPEG, give 0 and 1. A picture with a
    palette gives its indices, unless `ids` names colours or there is a `threshold`.

    Args:
        column: As in `Image`.
        size: As in `Image`.
        dtype: The ids come as "int32", "int64", "uint8" or "float32".
        ids: A dict that maps stored values, or `(red, green, blue)` colours, to ids, as in `{0: 0, 255: 1}`. A value
            that it does not list is an error.
        threshold: Gray values above this become 1, and the rest become 0. It is on the stored scale, such as 0 to 255,
            and cannot be combined with `ids`.
        ignore_id: Padding, and the corners that a rotation uncovers, get this id. Without it they repeat the edge.
        one_hot: Given the number of classes, the field gives float32 `(batch, height, width, classes)`. Pixels with the
            `ignore_id` are all zeros.
        part: As in `Image`.
        exif: As in `Image`.
        raw_shape: As in `Image`.
        raw_dtype: As in `Image`.
        name: As in `Image`.
        read: As in `Image`.
        view: As in `Image`.
    """

    kind = "mask"
    _lacks_border = False

    def __init__(
        self,
        column: str,
        *,
        size: tuple[int, int] | int | None = None,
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
        read: ReadFunction | None = None,
        view: View | None = None,
    ) -> None:
        super().__init__(column, name, read, view)
        if ids is not None and threshold is not None:
            raise ConfigError("Mask got both ids= and threshold=. Pass one of them.")
        self.dtype = preparing.parse_dtype(dtype, ("int32", "int64", "uint8", "float32"))
        table = None if ids is None else _id_table(ids)
        self.ids = None if ids is None else dict(ids)
        self.threshold = threshold = None if threshold is None else float(threshold)
        self.ignore_id = ignore_id = None if ignore_id is None else int(ignore_id)
        self.one_hot = None if one_hot is None else self._parse_one_hot(one_hot)
        settings = PixelSettings(
            MASK, parse_size(size), part=part, exif=exif, ids=table, threshold=threshold, ignore_id=ignore_id
        )
        self._set_storage(settings, raw_shape, raw_dtype)

    def _parse_one_hot(self, one_hot: int) -> int:
        classes = require_count("one_hot, the number of classes,", one_hot, 2)
        if self.dtype not in ("int32", "float32"):
            raise ConfigError(f"one_hot= gives float32, but dtype is {self.dtype!r}. Leave dtype out.")
        for id_ in (self.ids or {}).values():
            if id_ != self.ignore_id and not 0 <= id_ < classes:
                raise ConfigError(f"ids= gives the id {id_}, but one_hot={classes} has the ids 0 to {classes - 1}.")
        return classes

    def batch_spec(self, value: np.ndarray) -> Spec:
        if self.one_hot:
            return Spec((*value.shape[:2], self.one_hot), np.dtype(np.float32))
        return super().batch_spec(value)

    def _write_one_hot(self, out: np.ndarray, values: np.ndarray, classes: int) -> None:
        ids = values.reshape(out.shape[:-1]).astype(np.intp)
        ignored = np.zeros(ids.shape, bool) if self.ignore_id is None else ids == self.ignore_id
        stray = ((ids < 0) | (ids >= classes)) & ~ignored
        if stray.any():
            cause = f"holds the id {ids[stray][0]}, but one_hot={classes} has the ids 0 to {classes - 1}"
            raise SampleError(cause, "Raise one_hot, map the values with ids=, or pass that id as ignore_id.")
        ids[ignored] = classes
        np.eye(classes + 1, classes, dtype=out.dtype).take(ids, axis=0, out=out, mode="clip")  # "raise" would buffer.

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The likeliest ids as int32 (..., H, W, 1). One channel is the probability or logit of the id 1."""
        values = np.asarray(values)
        if values.shape[-1] > 1:
            ids = values.argmax(axis=-1, keepdims=True).astype(np.int32)
            if self.one_hot and self.ignore_id is not None:
                ids[~values.any(axis=-1)] = self.ignore_id
            return ids
        if self.are_ids(values):
            return values.astype(np.int32)
        return (values > (0.5 if is_in_unit_range(values) else 0)).astype(np.int32)

    def are_ids(self, values: np.ndarray) -> bool:
        """Whether a model's outputs are ids already, and no scores."""
        if values.shape[-1] > 1 or values.dtype.kind in "biu":
            return values.shape[-1] == 1
        lowest = float(values.min())
        return np.array_equal(values, np.rint(values)) and (lowest >= 0 or lowest == self.ignore_id)

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        if self.one_hot:
            self._write_one_hot(out, values, self.one_hot)
            return
        if out.dtype == np.uint8 and values.dtype != np.uint8 and (values.min() < 0 or values.max() > 255):
            cause = f"holds ids from {values.min()} to {values.max()}, which do not fit uint8"
            raise SampleError(cause, 'Pass dtype="int32".')
        np.copyto(out, values, casting="unsafe")

    def beside_a_background(self) -> Mask:
        """This mask beside an input whose border is a colour, which must not get the class of the edge."""
        if self.ignore_id is not None:
            return self
        is_binary = self._settings.coding in TWO_CLASSES or self.threshold is not None
        if is_binary or (self.ids and set(self.ids.values()) <= {0, 1}):
            return self.with_settings(background=(0, 0, 0))
        field = copy.copy(self)
        field._lacks_border = True
        return field

    def _require_border(self) -> None:
        if self._lacks_border:
            raise ConfigError(
                f"{self} has no id for the border, where its input shows background=. {preparing.NAME_A_BORDER}"
            )

    def pixel_settings(self, size: Any, fit: str) -> PixelSettings:
        settings = super().pixel_settings(size, fit)
        if settings.size and fit == "pad":
            self._require_border()
        return settings

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        self._require_border()
        try:
            return super().warp_rule(value, role)
        except SampleError as error:
            raise error.at(path="a mask", column=self.column) from None

    def for_function(self, value: np.ndarray) -> np.ndarray:
        return np.require(value, np.int32, "W")

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        if after.kind not in "biu":
            raise _retyped_error(before, after)


def _id_table(ids: Any) -> tuple[tuple[tuple[int, ...], int], ...]:
    pairs = [(np.atleast_1d(value), id_) for value, id_ in ids.items()] if isinstance(ids, Mapping) else []
    whole_numbers = all(np.asarray(item).dtype.kind in "iu" for pair in pairs for item in pair)
    if not whole_numbers or {value.shape for value, _ in pairs} not in ({(1,)}, {(3,)}):
        raise ConfigError(f"ids must be a dict from either values or (red, green, blue) to ids, but is {ids!r}.")
    return tuple(sorted((tuple(value.tolist()), int(id_)) for value, id_ in pairs))
