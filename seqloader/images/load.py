"""One image file as an array."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from .. import storage
from ..errors import ConfigError, SampleError, require_choice
from ..manifest import as_picture
from .cells import decode_cell, describe_cell
from .prepare import prepare
from .scaling import UNIT_RANGE, parse_dtype, parse_value_range, scale_into
from .settings import COLOR_MODES, DEFAULT_BACKGROUND_NAME, PixelSettings, parse_background, parse_size


def load_image(
    path: Any,
    color_mode: str = "rgb",
    *,
    size: tuple[int, int] | None = None,
    dtype: Any = "float32",
    value_range: tuple[float, float] = UNIT_RANGE,
    resize: str = "auto",
    fit: str = "stretch",
    background: Any = DEFAULT_BACKGROUND_NAME,
    part: str | None = None,
    exif: bool = True,
) -> np.ndarray:
    """Read one image as `(height, width, channels)`, exactly as an `Image` field with these settings does.

    Args:
        path: A path or a URL, whose format is told by the content; or encoded bytes, a dict with "bytes" or
            "path", a Pillow image, or an array `(height, width)` or `(height, width, channels)`.
        color_mode: "rgb", "grayscale", "rgba", or "bands" for every channel as it is stored.
        size: `(height, width)` to resize to. None keeps the picture's own size.
        dtype: "float32", "uint8" or "uint16". Values are scaled by bit depth.
        value_range: The values of black and white in float32.
        resize: The filter: "auto", "area", "bilinear", "nearest", or "lines", which keeps thin lines. "fast" is
            "auto" on a JPEG that was decoded at a reduced scale, still twice `size` or more.
        fit: What to do when the proportions differ from those of `size`: "stretch", "pad" or "crop".
        background: The colour behind transparent pixels and in the padding: a name, a gray level or an RGB triple.
            For "bands" it is any number or NaN, and 0 unless given.
        part: "left" or "right" reads that half of the picture.
        exif: Whether to turn the picture upright by its EXIF orientation.
    """
    require_choice("color_mode", color_mode, COLOR_MODES)
    background = parse_background(background, color_mode)
    settings = PixelSettings(color_mode, parse_size(size), fit, part, exif, resize, background)
    dtype = parse_dtype(dtype)
    value_range = parse_value_range(value_range, dtype)
    if isinstance(path, str | os.PathLike):
        path = storage.absolute(path)
    cell = as_picture(path, os.getcwd())
    if cell is None:
        raise ConfigError(f"Expected a path, a URL or a picture, but got {path!r:.60}.")
    try:
        pixels = prepare(decode_cell(cell, settings), settings)
        scaled = np.empty(pixels.shape, dtype)
        scale_into(scaled, pixels, value_range)
    except SampleError as error:
        raise error.at(path=describe_cell(cell)) from None
    return scaled
