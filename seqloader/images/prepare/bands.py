"""Measurements with any number of channels, none of which is a colour or an alpha."""

from __future__ import annotations

import numpy as np

from ...errors import SampleError
from ..color import as_pixel_type, white_level


def band_values(pixels: np.ndarray, background: float) -> np.ndarray:
    """`pixels` in a type that can also hold the `background`, which padding and transforms will add."""
    pixels = as_pixel_type(pixels)
    white = white_level(pixels.dtype)
    if pixels.dtype.kind == "u" and not (background.is_integer() and 0 <= background <= white):
        return pixels / np.float32(white)
    return pixels


def not_colors(shape: tuple[int, ...], for_mask: bool = False) -> SampleError:
    """The error for bands of this `shape`, where gray or colour is needed."""
    remedy = 'Read it with the colour mode "bands".'
    if for_mask:
        remedy = 'Give Mask one band of ids, or read it as an Image with the colour mode "bands".'
    if shape[0] <= 4 < shape[2]:
        remedy = f"If its channels come first, move them last with np.moveaxis(array, 0, -1). Otherwise: {remedy}"
    return SampleError(f"has {shape[2]} bands of {shape[0]}×{shape[1]}, which are not gray, RGB or RGBA", remedy)
