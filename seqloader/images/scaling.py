"""From stored pixels to the dtype and range that the model gets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError, require_choice
from . import kernels
from .color import white_level

UNIT_RANGE = (0.0, 1.0)

PerChannel = float | tuple[float, ...]  # one number for all channels, or one for each


def parse_dtype(dtype: Any, choices: tuple[str, ...] = ("float32", "uint8", "uint16")) -> str:
    """The name of a user's `dtype`, or a `ConfigError` if it is not among `choices`."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = dtype
    require_choice("dtype", name, choices)
    return str(name)


def parse_value_range(value_range: Any, dtype: str) -> tuple[float, float]:
    """A user's `value_range` as two floats, or a `ConfigError` if it is malformed or does not suit `dtype`."""
    try:
        low, high = (float(end) for end in value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if low == high or not math.isfinite(high - low):
        raise ConfigError(f"value_range must be two different numbers, as in (-1, 1), but is {value_range!r}.")
    if (low, high) != UNIT_RANGE and dtype != "float32":
        raise ConfigError(f'value_range={value_range!r} needs dtype="float32", but dtype is {dtype!r}.')
    return low, high


def parse_per_channel(argument: str, value: Any, dtype: str) -> PerChannel | None:
    """A user's `mean` or `std` as floats, or a `ConfigError` if it is malformed or does not suit `dtype`."""
    if value is None:
        return None
    try:
        numbers = np.asarray(value, np.float64).squeeze()
    except (TypeError, ValueError):
        numbers = np.array(math.nan)
    if numbers.ndim > 1 or numbers.size == 0 or not np.isfinite(numbers).all():
        shown = " ".join(repr(value).split())
        raise ConfigError(f"{argument} must be one number, or one for each channel, but is {shown}.")
    if dtype != "float32":
        raise ConfigError(f'{argument}= needs dtype="float32", but dtype is {dtype!r}.')
    if numbers.ndim == 0:
        return float(numbers)
    return tuple(numbers.tolist())


def divisor_and_offset(
    white: float, value_range: tuple[float, float], mean: PerChannel | None, std: PerChannel | None
) -> tuple[np.ndarray, np.ndarray]:
    """In float32, so that `pixels / divisor + offset` scales to `value_range` and then normalises."""
    low, high = value_range
    centre, spread = np.asarray(mean or 0.0), np.asarray(std or 1.0)
    return np.asarray(white / (high - low) * spread, np.float32), np.asarray((low - centre) / spread, np.float32)


def normalize_into(out: np.ndarray, pixels: np.ndarray, divisor: np.ndarray, offset: np.ndarray) -> None:
    """Write `pixels / divisor + offset` into the float32 `out`, with one number or one for each channel."""
    if pixels.shape == out.shape and out.flags.c_contiguous:  # Whole rows suit the processor, and 3 channels do not.
        row = out.shape[-2:]
        divisor, offset = np.full(row, divisor).ravel(), np.full(row, offset).ravel()
        pixels, out = pixels.reshape(-1, len(divisor)), out.reshape(-1, len(divisor))
        if kernels.loops and pixels.dtype == np.uint8:
            kernels.loops.scale_columns(np.ascontiguousarray(pixels), divisor, offset, out)
            return
    np.divide(pixels, divisor, out=out)
    out += offset


def scale_into(out: np.ndarray, pixels: np.ndarray, value_range: tuple[float, float] = UNIT_RANGE) -> None:
    """Write `pixels` into `out`, scaled by bit depth. Float pixels count as being in the unit range.

    Args:
        out: The array to fill, in the dtype that the model gets.
        pixels: Pixels in their stored dtype.
        value_range: The values of black and white, if `out` is float.
    """
    if out.dtype.kind == "f":
        low, high = value_range
        _divide_and_add(out, pixels, np.float32(white_level(pixels.dtype) / (high - low)), np.float32(low))
    elif pixels.dtype == out.dtype:
        np.copyto(out, pixels)
    elif pixels.dtype == np.uint8:
        np.multiply(pixels, np.uint16(257), out=out)
    elif pixels.dtype == np.uint16:
        np.right_shift(pixels, 8, out=out, casting="unsafe")
    else:
        cause = f"holds float or signed values, or has such a background, which {out.dtype} would clip"
        raise SampleError(cause, 'Pass dtype="float32".')


def _divide_and_add(out: np.ndarray, pixels: np.ndarray, divisor: np.float32, offset: np.float32) -> None:
    if kernels.loops and pixels.dtype == np.uint8 and pixels.shape == out.shape and out.flags.c_contiguous:
        kernels.loops.scale(pixels.ravel(), divisor, offset, out.ravel())
        return
    np.divide(pixels, divisor, out=out)
    if offset:
        out += offset
