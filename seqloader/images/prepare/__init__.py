"""The one pixel path: from a decoded file to the array that caches, shards and transforms all see."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import SampleError
from .. import color
from ..decode.decoded import Decoded, oriented
from ..settings import MASK, PixelSettings
from . import masks
from .resize import crop_to_proportions, pad, resize, size_before_padding


def prepare(decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """(H, W, C) pixels in the stored dtype: uint8, uint16 or float32, and for masks also int32."""
    pixels = oriented(decoded.pixels, decoded.orientation) if settings.exif else decoded.pixels
    if settings.part:
        pixels = _half(pixels, settings.part)
    convert = _mask if settings.color_mode == MASK else _image
    return np.ascontiguousarray(convert(pixels, decoded, settings))


def visible_size(decoded: Decoded, settings: PixelSettings) -> tuple[int, int]:
    """The height and width that `prepare` starts from."""
    height, width = decoded.pixels.shape[:2]
    if settings.exif and decoded.orientation >= 5:
        height, width = width, height
    return height, width // 2 if settings.part else width


def _half(pixels: np.ndarray, part: str) -> np.ndarray:
    width = pixels.shape[1]
    if width % 2:
        raise SampleError(f"is {width} pixels wide, which does not split into two halves", "Make its width even.")
    return np.ascontiguousarray(pixels[:, : width // 2] if part == "left" else pixels[:, width // 2 :])


def _image(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    if decoded.palette is not None:
        pixels = decoded.palette.take(pixels[..., 0], axis=0)
    elif pixels.dtype.kind != "u":
        pixels = pixels.astype(np.float32, copy=False)
    if color.has_alpha(pixels):
        keep_alpha = settings.color_mode == "rgba"
        pixels = color.to_rgba(pixels) if keep_alpha else color.composite(pixels, settings.background)
    if settings.color_mode == "grayscale":
        pixels = color.to_gray(pixels)

    # Channels are added after resizing, when there are fewer pixels.
    widen = {"rgb": color.to_rgb, "rgba": color.to_rgba, "grayscale": color.to_gray}[settings.color_mode]
    pixels = widen(_resized(pixels, settings, settings.resize))
    return _padded(pixels, settings, lambda: color.background_pixel(settings.background, pixels.shape[2], pixels.dtype))


def _mask(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    ids = masks.to_ids(_resized(masks.mask_values(pixels, decoded, settings), settings, "nearest"), settings)
    fill_type = np.uint8 if settings.ignore_id in range(256) else np.int32
    return _padded(ids, settings, lambda: np.array(settings.ignore_id, fill_type))


def _resized(pixels: np.ndarray, settings: PixelSettings, method: str) -> np.ndarray:
    size = settings.size
    if size is None:
        return pixels
    if settings.fit == "crop":
        pixels = crop_to_proportions(pixels, size)
    return resize(pixels, size_before_padding(pixels, size) if settings.fit == "pad" else size, method)


def _padded(pixels: np.ndarray, settings: PixelSettings, fill: Callable[[], np.ndarray]) -> np.ndarray:
    return pad(pixels, settings.size, fill()) if settings.size and settings.fit == "pad" else pixels
