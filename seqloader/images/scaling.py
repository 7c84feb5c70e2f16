"""From stored pixels to the dtype and range that the model gets."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError, require_choice
from .color import white_level
from .kernels.scale import LINE_FLOATS, scale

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


@lru_cache(64)
def divisor_and_offset(
    white: float, value_range: tuple[float, float], mean: PerChannel | None, std: PerChannel | None
) -> tuple[np.ndarray, np.ndarray]:
    """Two float32 vectors of one length, so that `pixels / divisor + offset` scales to `value_range` and normalises."""
    low, high = value_range
    centre, spread = np.broadcast_arrays(np.atleast_1d(mean or 0.0), std or 1.0)
    return (white / (high - low) * spread).astype(np.float32), ((low - centre) / spread).astype(np.float32)


@lru_cache(64)
def _repeated_for_a_line(
    value_range: tuple[float, float], mean: PerChannel | None, std: PerChannel | None
) -> list[np.ndarray]:
    return [np.resize(each, len(each) + LINE_FLOATS) for each in divisor_and_offset(255.0, value_range, mean, std)]


def scale_into(
    out: np.ndarray,
    pixels: np.ndarray,
    value_range: tuple[float, float] = UNIT_RANGE,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
) -> None:
    """Write `pixels` into `out`, scaled by bit depth. Float pixels count as being in the unit range.

    Args:
        out: The array to fill, in the dtype that the model gets.
        pixels: Pixels in their stored dtype.
        value_range: The values of black and white, if `out` is float.
        mean: What is then subtracted, if `out` is float.
        std: What the result is divided by, if `out` is float.
    """
    if out.dtype.kind != "f":
        _change_depth(out, pixels)
        return
    divisor, offset = divisor_and_offset(white_level(pixels.dtype), value_range, mean, std)
    if pixels.shape == out.shape and out.flags.c_contiguous:
        if pixels.dtype == np.uint8:
            scale(pixels.ravel(), *_repeated_for_a_line(value_range, mean, std), out.ravel())
            return
        if len(divisor) > 1:  # Whole rows suit the processor, and 3 channels do not.
            divisor, offset = np.tile(divisor, out.shape[-2]), np.tile(offset, out.shape[-2])
            pixels, out = pixels.reshape(-1, len(divisor)), out.reshape(-1, len(divisor))
    np.divide(pixels, divisor, out=out)
    if offset.any():
        out += offset


def _change_depth(out: np.ndarray, pixels: np.ndarray) -> None:
    if pixels.dtype == out.dtype:
        np.copyto(out, pixels)
    elif pixels.dtype == np.uint8:
        np.multiply(pixels, np.uint16(257), out=out)
    elif pixels.dtype == np.uint16:
        np.right_shift(pixels, 8, out=out, casting="unsafe")
    else:
        cause = f"holds float or signed values, or has such a background, which {out.dtype} would clip"
        raise SampleError(cause, 'Pass dtype="float32".')
