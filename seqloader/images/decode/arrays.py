"""Pixels that are an array already."""

from __future__ import annotations

import numpy as np

from ...errors import SampleError
from .decoded import Decoded, check_dimensions

_ARRAY_REMEDY = "Give one picture as an array of numbers, shaped (height, width) or (height, width, channels)."


def decode_array(array: np.ndarray) -> Decoded:
    """A user's (H, W) or (H, W, C) `array` as a picture. The pixels may share its memory, but are read-only."""
    array = np.asarray(array)
    check_array(array.shape, array.dtype)
    pixels = np.atleast_3d(array)
    gray_step = 1
    if pixels.dtype == bool:
        gray_step = 255
        pixels = pixels * np.uint8(gray_step)
    pixels = np.require(pixels, pixels.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"]).view()
    pixels.flags.writeable = False
    # Two channels are far more often a pair of measurements, such as optical flow, than gray with an alpha.
    return Decoded(pixels, gray_step=gray_step, only_bands=pixels.shape[2] not in (1, 3, 4))


def check_array(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse an array of this `shape` and `dtype` if it is no picture, or is too large."""
    if dtype.kind not in "buif":
        raise SampleError(f"is an array of {dtype}, not of real numbers", _ARRAY_REMEDY)
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise SampleError(f"is an array of shape {shape}, which is no picture", _ARRAY_REMEDY)
    check_dimensions(*shape)
