"""The one pixel path: from a decoded file to the array that caches, shards and transforms all see."""

from __future__ import annotations

import numpy as np

from ...errors import SampleError
from .. import color
from ..decode.decoded import Decoded, oriented, to_full_range
from ..settings import BANDS, MASK, PixelSettings
from . import masks
from .bands import band_values, not_colors
from .reduced import resize_reduced
from .resize import crop_to_proportions, pad, resize, size_before_padding

_TO_COLOR_MODE = {"rgb": color.to_rgb, "rgba": color.to_rgba, "grayscale": color.to_gray}


def prepare(decoded: Decoded, settings: PixelSettings, out: np.ndarray | None = None) -> np.ndarray:
    """(H, W, C) pixels in the stored dtype: uint8, uint16 or float32, and for masks also int32.

    Args:
        decoded: The picture as its file stores it.
        settings: The colour mode, size and so on to bring it to.
        out: A contiguous array that may be written to. It is returned if the result went there.
    """
    pixels = _values_to_read(decoded, settings)
    if settings.exif:
        pixels = oriented(pixels, decoded.orientation)
    if settings.part and decoded.scale == 1:
        pixels = _half(pixels, settings.part)
    if settings.color_mode == MASK:
        pixels = _mask(pixels, decoded, settings)
    elif settings.color_mode == BANDS:
        pixels = _bands(pixels, decoded, settings)
    else:
        pixels = _image(pixels, decoded, settings, out)
    return np.ascontiguousarray(pixels)


def visible_size(decoded: Decoded, settings: PixelSettings) -> tuple[int, int]:
    """The height and width that `prepare` starts from."""
    height, width = decoded.stored_size
    if settings.exif and decoded.orientation >= 5:
        height, width = width, height
    if settings.part:
        width //= 2
    return height, width


def _values_to_read(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """What a viewer shows, or the file's own numbers where those are what the field stands for."""
    pixels, stored = decoded.pixels, decoded.stored
    if settings.color_mode == BANDS:
        if stored is None:
            return pixels
        return to_full_range(stored, decoded.stored_white)
    if decoded.only_bands or pixels.shape[2] > 4:
        raise not_colors(pixels.shape, for_mask=settings.color_mode == MASK)
    if stored is not None and stored.shape[2] <= 3 and masks.reads_stored_ids(settings):
        return stored
    return pixels


def _half(pixels: np.ndarray, part: str) -> np.ndarray:
    width = pixels.shape[1]
    if width % 2:
        raise SampleError(f"is {width} pixels wide, which does not split into two halves", "Make its width even.")
    if part == "left":
        return np.ascontiguousarray(pixels[:, : width // 2])
    return np.ascontiguousarray(pixels[:, width // 2 :])


def _image(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings, out: np.ndarray | None) -> np.ndarray:
    if decoded.palette is not None:
        pixels = decoded.palette.take(pixels[..., 0], axis=0)
    pixels = color.as_pixel_type(pixels)
    if color.has_alpha(pixels):
        if settings.color_mode == "rgba":
            pixels = color.to_rgba(pixels)
        else:
            if pixels.dtype.kind == "f" and (np.abs(pixels[..., -1] - 0.5) > 0.51).any():  # It is no opacity.
                raise not_colors(pixels.shape)
            assert not isinstance(settings.background, str)
            pixels = color.composite(pixels, settings.background, decoded.premultiplied)
    if settings.color_mode == "grayscale":
        pixels = color.to_gray(pixels)

    # Channels are added after resizing, when there are fewer pixels.
    widen = _TO_COLOR_MODE[settings.color_mode]
    return _padded(widen(_resized(pixels, decoded, settings, settings.resize, out)), settings)


def _bands(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    if decoded.palette is not None:
        pixels = decoded.palette.take(pixels[..., 0], axis=0)
    assert isinstance(settings.background, str)
    pixels = band_values(pixels, float(settings.background))
    return _padded(_resized(pixels, decoded, settings, settings.resize), settings)


def _padded(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    if settings.size and settings.fit == "pad":
        fill = color.background_pixel(settings.background, pixels.shape[2], pixels.dtype)
        pixels = pad(pixels, settings.size, fill)
    return pixels


def _mask(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    values = masks.mask_values(pixels, decoded, settings)
    ids = masks.to_ids(_resized(values, decoded, settings, "nearest"), settings)
    if settings.size and settings.fit == "pad":
        fill = np.array(settings.ignore_id, np.int32)
        if settings.ignore_id in range(256):
            fill = fill.astype(np.uint8)
        ids = pad(ids, settings.size, fill)
    return ids


def _resized(
    pixels: np.ndarray, decoded: Decoded, settings: PixelSettings, method: str, out: np.ndarray | None = None
) -> np.ndarray:
    size = settings.size
    if size is None:
        return pixels
    if decoded.scale > 1:
        return resize_reduced(pixels, decoded, settings)
    if settings.fit == "crop":
        pixels = crop_to_proportions(pixels, size)
    elif settings.fit == "pad":
        size = size_before_padding(pixels, size)
    return resize(pixels, size, method, bands=settings.color_mode == BANDS, out=out)
