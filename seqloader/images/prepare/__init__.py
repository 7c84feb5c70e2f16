"""The one pixel path: from a decoded file to the array that caches, shards and transforms all see."""

from __future__ import annotations

import numpy as np

from ...errors import SampleError
from .. import color
from ..decode.decoded import Decoded, oriented
from ..settings import MASK, PixelSettings
from . import masks
from .resize import crop_to_proportions, pad, resize, size_before_padding


def prepare(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """(H, W, C) pixels in the stored dtype: uint8, uint16 or float32, and for masks also int32.

    Args:
        decoded: The picture as its file stores it.
        settings: The colour mode, size and so on to bring it to.
    """
    pixels = decoded.pixels
    if settings.exif:
        pixels = oriented(pixels, decoded.orientation)
    if settings.part:
        pixels = _half(pixels, settings.part)
    if settings.color_mode == MASK:
        pixels = _mask(pixels, decoded, settings)
    else:
        pixels = _image(pixels, decoded, settings)
    return np.ascontiguousarray(pixels)


def visible_size(decoded: Decoded, settings: PixelSettings) -> tuple[int, int]:
    """The height and width that `prepare` starts from."""
    height, width = decoded.pixels.shape[:2]
    if settings.exif and decoded.orientation >= 5:
        height, width = width, height
    if settings.part:
        width //= 2
    return height, width


def _half(pixels: np.ndarray, part: str) -> np.ndarray:
    width = pixels.shape[1]
    if width % 2:
        raise SampleError(f"is {width} pixels wide, which does not split into two halves", "Make its width even.")
    if part == "left":
        return np.ascontiguousarray(pixels[:, : width // 2])
    return np.ascontiguousarray(pixels[:, width // 2 :])


def _image(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    if decoded.palette is not None:
        pixels = decoded.palette.take(pixels[..., 0], axis=0)
    elif pixels.dtype.kind != "u":
        pixels = pixels.astype(np.float32, copy=False)
    if color.has_alpha(pixels):
        if settings.color_mode == "rgba":
            pixels = color.to_rgba(pixels)
        else:
            pixels = color.composite(pixels, settings.background)
    if settings.color_mode == "grayscale":
        pixels = color.to_gray(pixels)

    # Channels are added after resizing, when there are fewer pixels.
    widen = {"rgb": color.to_rgb, "rgba": color.to_rgba, "grayscale": color.to_gray}[settings.color_mode]
    pixels = widen(_resized(pixels, settings, settings.resize))
    if settings.size and settings.fit == "pad":
        fill = color.background_pixel(settings.background, pixels.shape[2], pixels.dtype)
        pixels = pad(pixels, settings.size, fill)
    return pixels


def _mask(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    values = masks.mask_values(pixels, decoded, settings)
    ids = masks.to_ids(_resized(values, settings, "nearest"), settings)
    if settings.size and settings.fit == "pad":
        fill = np.array(settings.ignore_id, np.int32)
        if settings.ignore_id in range(256):
            fill = fill.astype(np.uint8)
        ids = pad(ids, settings.size, fill)
    return ids


def _resized(pixels: np.ndarray, settings: PixelSettings, method: str) -> np.ndarray:
    size = settings.size
    if size is None:
        return pixels
    if settings.fit == "crop":
        pixels = crop_to_proportions(pixels, size)
    elif settings.fit == "pad":
        size = size_before_padding(pixels, size)
    return resize(pixels, size, method)
