"""One image file as an array."""

import os
from typing import Any

import numpy as np

from .. import storage
from ..errors import ConfigError, SampleError, require_choice
from ..manifest import as_picture
from .codecs import decode, describe_cell
from .preparing import UNIT_RANGE, parse_dtype, parse_value_range, prepare, scale_into
from .settings import COLOR_MODES, PixelSettings, parse_background, parse_size


def load_image(
    path: Any,
    color_mode: str = "rgb",
    *,
    size: tuple[int, int] | int | None = None,
    dtype: Any = "float32",
    value_range: tuple[float, float] = UNIT_RANGE,
    resize: str = "auto",
    fit: str = "stretch",
    background: Any = None,
    part: str | None = None,
    exif: bool = True,
) -> np.ndarray:
    """Read one picture as `(height, width, channels)`, exactly as an `Image` field with these settings does.

    Args:
        path: A path or a URL, whose format is told by the content. It may also be encoded bytes, a dict with "bytes" or
            "path", a Pillow image, or an array `(height, width)` or `(height, width, channels)`.
        color_mode: "rgb", "grayscale" and "rgba" convert the picture to 3, 1 or 4 channels. "bands" keeps every channel
            as it is stored.
        size: The picture is resized to this `(height, width)`, or to this one number for both. By default it keeps its
            own size.
        dtype: With "float32", 8- and 16-bit pixels are scaled by their bit depth into `value_range`. "uint8" and
            "uint16" give integers over the whole range of that type.
        value_range: Black and white become these two values. Any range but `(0, 1)` needs float32.
        resize: The filter: "area", "bilinear", "bicubic", "nearest", or "lines", which keeps thin strokes at full
            strength. "auto" uses area to shrink by whole factors, and bilinear otherwise. "fast" is like "auto", but
            decodes a JPEG at a reduced scale that is still twice `size` or more.
        fit: How a picture of other proportions gets that size. "stretch" distorts it, "pad" adds a border around it,
            and "crop" keeps its middle.
        background: The colour that shows through transparency, and fills padding: a colour's name, a gray level or an
            RGB triple from 0 to 255, and for "bands" any number or NaN. By default, transparency lies on white and
            padding repeats the edge.
        part: "left" or "right" reads only that half of the picture.
        exif: If true, the picture is turned upright by its EXIF orientation.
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
        pixels = prepare(decode(cell, settings), settings)
        scaled = np.empty(pixels.shape, dtype)
        scale_into(scaled, pixels, value_range)
    except SampleError as error:
        raise error.at(path=describe_cell(cell)) from None
    return scaled
