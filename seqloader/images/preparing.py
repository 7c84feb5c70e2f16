"""The one pixel path: from a decoded file to what caches, shards and transforms see, and on to the model's range."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError, require_choice
from . import color, masks
from .color import white_level
from .decoded import Decoded, oriented, to_full_range, upright_size
from .jpeg import Cut
from .kernels.scale import LINE_FLOATS, scale
from .resizing import filter_for, fit_windows, pad, resize
from .settings import AS_STORED, BANDS, CHANNELS, LEVELS, MASK, UNIT, WHITE, OnlyGray, PixelSettings, Size

_SCALED_BY_DEPTH = np.dtype(np.uint8), np.dtype(np.uint16)
FAR_ABOVE_WHITE = 4  # Colours that were standardised stay below it.
UNIT_RANGE = (0.0, 1.0)
NAME_A_BORDER = "Pass ignore_id=255 to the Mask and ignore_class=255 to the loss, or drop background=."

PerChannel = float | tuple[float, ...]  # one number for all channels, or one for each


def prepare(decoded: Decoded, settings: PixelSettings, out: np.ndarray | None = None) -> np.ndarray:
    """(H, W, C) pixels in the stored dtype: uint8, uint16 or float32, and for masks also int32.

    Args:
        decoded: The picture as its file stores it.
        settings: The colour mode, size and so on to bring it to.
        out: A contiguous array that may be written to. It is returned if the result went there.
    """
    mode = settings.color_mode
    pixels = _upright_part(decoded, settings)
    if mode == MASK:
        values, threshold = masks.mask_values(pixels, decoded, settings), settings.threshold
        if threshold is None and settings.ids is None:
            threshold = masks.binary_threshold(values, decoded, settings)
        pixels = masks.to_ids(_resized(values, decoded, settings), settings, threshold)
    elif mode == BANDS:
        pixels = _resized(_bands(pixels, settings), decoded, settings)
    else:
        if pixels.shape[2] in (2, 4):
            pixels = _with_alpha_applied(pixels, decoded, settings)
        if pixels.shape[2] > CHANNELS[mode]:
            if isinstance(settings, OnlyGray) and not color.is_gray(pixels):
                cause = "is in colour, but its column is read in gray, as the files that were looked at are gray"
                raise SampleError(
                    cause, 'Pass targets=sl.Image("Target"), or sl.Image("Target", "grayscale") for gray.'
                )
            pixels = color.to_gray(pixels)
        pixels = _resized(pixels, decoded, settings, out)
        if pixels.shape[2] < CHANNELS[mode]:  # Channels are added after resizing, when there are fewer pixels.
            pixels = color.to_rgba(pixels) if mode == "rgba" else color.to_rgb(pixels)

    # An ignore_id may widen the dtype, which must be the same with and without a border.
    if settings.fit == "pad" and settings.size and (pixels.shape[:2] != settings.size or settings.ignore_id):
        pixels = pad(pixels, settings.size, border_pixel(settings, pixels))
    return np.ascontiguousarray(pixels)


def stored_classes(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """The values that stand for a mask's classes, before they are resized and turned into ids."""
    return masks.mask_values(_upright_part(decoded, settings), decoded, settings)


def border_pixel(settings: PixelSettings, pixels: np.ndarray) -> np.ndarray | None:
    """What the padding and uncovered corners of `pixels` hold, or None where they repeat the edge."""
    if settings.ignore_id is not None:
        return np.array([settings.ignore_id], np.uint8 if settings.ignore_id in range(256) else np.int32)
    if settings.background is None:
        return None
    if settings.color_mode == MASK and (pixels.max() > 1 or pixels.min() < 0):
        cause = "holds other ids than 0 and 1, so it has none for the border, where its input shows background="
        raise SampleError(cause, NAME_A_BORDER, kind="size")  # This kind is never replaced, which would lose the class.
    return color.background_pixel(settings.background, pixels.shape[2], pixels.dtype)


def are_levels(pixels: np.ndarray) -> bool:
    """Whether floats or signed numbers are whole levels from 0 to 255."""
    return bool(pixels.min() >= 0 and pixels.max() <= 255 and np.array_equal(pixels, pixels.astype(np.uint8)))


def _upright_part(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    pixels = _values_to_read(decoded, settings)
    if decoded.scale > 1 and (cut := Cut.of(decoded.stored_size, decoded.orientation, settings)):
        pixels = cut.taken_from(pixels, decoded.scale)
    if settings.exif and decoded.orientation != 1:
        pixels = oriented(pixels, decoded.orientation)
    if settings.part and decoded.scale == 1:
        pixels = _half(pixels, settings.part)
    return pixels


def visible_size(decoded: Decoded, settings: PixelSettings) -> Size:
    """The height and width that `prepare` starts from."""
    height, width = decoded.full_size or decoded.pixels.shape[:2]
    if settings.exif and decoded.orientation != 1:
        height, width = upright_size((height, width), decoded.orientation)
    if settings.part:
        width //= 2
    return height, width


def _values_to_read(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """What a viewer shows, or the file's own numbers where those are what the field stands for."""
    pixels, stored, mode = decoded.pixels, decoded.stored, settings.color_mode
    if mode == BANDS:
        if stored is not None:
            pixels = to_full_range(stored, decoded.stored_white)
    elif decoded.only_bands or pixels.shape[2] > 4:
        raise _not_colors(pixels.shape, for_mask=mode == MASK)
    if mode == MASK:
        if stored is not None and stored.shape[2] <= 3 and masks.reads_stored_ids(settings):
            return stored
        return pixels
    if decoded.palette is not None:
        pixels = color.palette_colors(pixels, decoded.palette)
    if pixels.dtype in _SCALED_BY_DEPTH:
        return pixels
    if mode != BANDS and settings.coding != AS_STORED and (decoded.is_array or settings.coding == LEVELS):
        return _colors_of_array(pixels, settings.coding)
    return pixels.astype(np.float32, copy=False)


def _colors_of_array(pixels: np.ndarray, coding: str | None) -> np.ndarray:
    """Whole levels as uint8, and other numbers as float32 in which 1 is white."""
    top = np.fmax.reduce(pixels, axis=None)
    if (top > 1 or coding == LEVELS) and are_levels(pixels):
        if coding == UNIT:
            cause = f"holds levels up to {top:g}, but other arrays of its column go from 0 to 1"
            raise SampleError(cause, 'Scale them alike, or pass the colour mode "bands" to keep them as they are.')
        return pixels.astype(np.uint8)
    if top > FAR_ABOVE_WHITE or coding == LEVELS:
        raise neither_levels_nor_unit(top)
    return pixels.astype(np.float32, copy=False)


def neither_levels_nor_unit(top: float) -> SampleError:
    cause = f"holds values up to {top:g} that are neither whole levels from 0 to 255, nor in a column from 0 to 1"
    return SampleError(cause, 'Convert them to uint8, or pass the colour mode "bands" to keep them as they are.')


def _half(pixels: np.ndarray, part: str) -> np.ndarray:
    width = pixels.shape[1]
    if width % 2:
        raise SampleError(f"is {width} pixels wide, which does not split into two halves", "Make its width even.")
    if part == "left":
        return np.ascontiguousarray(pixels[:, : width // 2])
    return np.ascontiguousarray(pixels[:, width // 2 :])


def _with_alpha_applied(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """RGBA if that is the colour mode, and otherwise the picture on its background."""
    if settings.color_mode == "rgba":
        return color.to_rgba(pixels)
    if pixels.dtype.kind == "f" and (np.abs(pixels[..., -1] - 0.5) > 0.51).any():  # It is no opacity.
        raise _not_colors(pixels.shape)
    assert not isinstance(settings.background, str)
    shown = color.composite(pixels, settings.background or WHITE, decoded.premultiplied)
    is_blank = settings.background is None and shown.min() == color.white_level(shown.dtype)
    if is_blank and pixels[..., -1].min() != pixels[..., -1].max():
        cause = "is white on transparency, so it vanishes on the white that transparency lies on by default"
        raise SampleError(cause, 'Pass background="black" to its Image.')
    return shown


def _bands(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    """`pixels` in a type that can also hold the background, which padding and transforms will add."""
    if not isinstance(settings.background, str):
        return pixels
    background, white = float(settings.background), color.white_level(pixels.dtype)
    if pixels.dtype.kind == "u" and not (background.is_integer() and 0 <= background <= white):
        return pixels / np.float32(white)
    return pixels


def _resized(
    pixels: np.ndarray, decoded: Decoded, settings: PixelSettings, out: np.ndarray | None = None
) -> np.ndarray:
    """`pixels` at their size before padding."""
    size = settings.size
    if size is None or decoded.scale > 1:  # A reduced JPEG was resized as it was cut.
        return pixels
    if settings.fit != "stretch":
        (top, left, height, width), target = fit_windows((pixels.shape[0], pixels.shape[1]), size, settings.fit)
        pixels, size = pixels[top : top + height, left : left + width], target[2:]
    return resize(pixels, size, filter_for(settings, pixels.shape[2]), settings.color_mode == BANDS, out)


def _not_colors(shape: tuple[int, ...], for_mask: bool = False) -> SampleError:
    """The error for bands of this `shape`, where gray or colour is needed."""
    remedy = 'Read it with the colour mode "bands".'
    if for_mask:
        remedy = 'Give Mask one band of ids, or read it as an Image with the colour mode "bands".'
    if shape[0] <= 4 < shape[2]:
        remedy = f"If its channels come first, move them last with np.moveaxis(array, 0, -1). Otherwise: {remedy}"
    return SampleError(f"has {shape[2]} bands of {shape[0]}×{shape[1]}, which are not gray, RGB or RGBA", remedy)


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
