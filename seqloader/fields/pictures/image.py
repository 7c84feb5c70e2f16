"""Pictures of colours or of measurements."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import ConfigError, SampleError, require_choice
from ...images import resize as resize_pixels
from ...images.color import background_pixel, white_level
from ...images.scaling import (
    UNIT_RANGE,
    divisor_and_offset,
    normalize_into,
    parse_dtype,
    parse_per_channel,
    parse_value_range,
    scale_into,
)
from ...images.settings import (
    BANDS,
    CHANNELS,
    COLOR_MODES,
    DEFAULT_BACKGROUND,
    PixelSettings,
    parse_background,
    parse_size,
)
from ..base import ReadFunction, View, WarpRule
from .base import Picture, retyped_error


class Image(Picture):
    """A field that reads pictures, and gives them as `(batch, height, width, channels)`.

    Args:
        column: This column of the manifest, or key in TFRecords, holds the pictures. A cell may be a path or URL,
            encoded bytes, a dict with "bytes" or "path", a Pillow image or an array.
        color_mode: "rgb", "grayscale" and "rgba" convert every picture to 3, 1 or 4 channels. "bands" is for
            measurements such as depth: it keeps every channel as it is stored, and transforms of colour leave it
            alone.
        size: The pictures get this `(height, width)`, or this one number for both, whatever the size of the sequence
            is.
        dtype: With "float32", 8- and 16-bit pixels are scaled by their bit depth into `value_range`. "uint8" and
            "uint16" give integers over the whole range of that type.
        value_range: Black and white become these two values. Any range but `(0, 1)` needs float32.
        mean: This is subtracted after scaling to `value_range`. It is one number, or one for each channel.
        std: The values are then divided by this. It is one number, or one for each channel.
        resize: This names the filter: "area", "bilinear", "nearest", or "lines", which keeps thin strokes at full
            strength. "auto" uses area to shrink by whole factors, and bilinear otherwise. "fast" is like "auto", but
            decodes a JPEG at a reduced scale that is still twice the size or more.
        background: This colour shows through transparency, and fills padding and the corners that a rotation
            uncovers. It is a colour's name, a gray level or an RGB triple from 0 to 255. For "bands" it is any number
            or NaN, and 0 unless given.
        part: "left" or "right" reads only that half of each picture, for pairs that are stored side by side.
        exif: If true, a picture is turned upright by its EXIF orientation.
        raw_shape: This is the `(height, width, channels)` of bare pixels in other people's TFRecords, where the
            records do not state it.
        raw_dtype: This is the number type of those bare pixels, such as "uint16" or "float32".
        name: This is the field's key in a transform's sample. It is the column's name by default, and no two fields
            may share one.
        read: This function turns any cell into an array, a Pillow image or encoded bytes. Its result is resized,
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
        read: ReadFunction | None = None,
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
        if self.color_mode in CHANNELS and counts - {CHANNELS[self.color_mode]}:
            raise ConfigError(
                f"mean= or std= has {counts.pop()} numbers, but {self.color_mode!r} has {CHANNELS[self.color_mode]} "
                "channels. Give one number, or one for each channel."
            )

    def _channel_counts(self) -> set[int]:
        return {len(numbers) for numbers in (self.mean, self.std) if isinstance(numbers, tuple)}

    def _require_channels(self, channels: int) -> None:
        if counts := self._channel_counts() - {channels}:
            cause = f"has {channels} channels, but mean= or std= of {self.name!r} has {counts.pop()} numbers"
            raise SampleError(cause, "Give one number, or one for each channel.")

    def with_fast_resize(self) -> Image:
        if self.resize != "auto":  # Any other filter was chosen for its pixels.
            return self
        field = copy.copy(self)
        field.resize, field._settings = "fast", replace(self._settings, resize="fast")
        return field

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

    def scales_zero_to_zero(self) -> bool:
        return not np.any(np.subtract(self.value_range[0], self.mean or 0))

    def resize_into(self, out: np.ndarray, value: np.ndarray) -> None:
        are_bands = self.color_mode == BANDS or value.shape[2] > 4
        value = np.asarray(value, value.dtype.newbyteorder("="))
        resized = resize_pixels(value, out.shape[:2], self.resize, are_bands, out)
        if resized is not out:
            out[...] = resized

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
            advice = "To normalise, pass mean= and std= to the Image, or do it in batch_transform."
            raise retyped_error(before, after, advice)
