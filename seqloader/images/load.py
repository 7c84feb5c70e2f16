"""One image file as an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import storage
from ..errors import SampleError, require_choice
from .decode import decode, read_image_file
from .prepare import prepare
from .scaling import UNIT_RANGE, parse_dtype, parse_value_range, scale_into
from .settings import CHANNELS, PixelSettings, parse_background, parse_size


def load_image(
    path: storage.PathLike,
    color_mode: str = "rgb",
    *,
    size: tuple[int, int] | None = None,
    dtype: Any = "float32",
    value_range: tuple[float, float] = UNIT_RANGE,
    resize: str = "auto",
    fit: str = "stretch",
    background: Any = "white",
    part: str | None = None,
    exif: bool = True,
) -> np.ndarray:
    """Read one image as `(height, width, channels)`, exactly as an `Image` field with these settings does."""
    require_choice("color_mode", color_mode, CHANNELS)
    settings = PixelSettings(color_mode, parse_size(size), fit, part, exif, resize, parse_background(background))
    dtype = parse_dtype(dtype)
    value_range = parse_value_range(value_range, dtype)
    location = storage.absolute(path)
    try:
        pixels = prepare(decode(read_image_file(location)), settings)
        scaled = np.empty(pixels.shape, dtype)
        scale_into(scaled, pixels, value_range)
    except SampleError as error:
        raise error.at(path=location) from None
    return scaled
