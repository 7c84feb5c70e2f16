"""The one pixel path: from a decoded file to the array that caches, shards and transforms all see."""

from __future__ import annotations

import numpy as np

from ..errors import SampleError
from . import color, masks
from .decoded import Decoded, oriented, to_full_range, upright_size
from .jpeg import resize_reduced
from .resizing import fit_windows, pad, resize
from .settings import BANDS, CHANNELS, MASK, PixelSettings, Size

_SCALED_BY_DEPTH = np.dtype(np.uint8), np.dtype(np.uint16)


def prepare(decoded: Decoded, settings: PixelSettings, out: np.ndarray | None = None) -> np.ndarray:
    """(H, W, C) pixels in the stored dtype: uint8, uint16 or float32, and for masks also int32.

    Args:
        decoded: The picture as its file stores it.
        settings: The colour mode, size and so on to bring it to.
        out: A contiguous array that may be written to. It is returned if the result went there.
    """
    mode = settings.color_mode
    pixels = _values_to_read(decoded, settings)
    if settings.exif and decoded.orientation != 1:
        pixels = oriented(pixels, decoded.orientation)
    if settings.part and decoded.scale == 1:
        pixels = _half(pixels, settings.part)

    if mode == MASK:
        values = masks.mask_values(pixels, decoded, settings)
        pixels = masks.to_ids(_resized(values, decoded, settings, "nearest"), settings)
    elif mode == BANDS:
        pixels = _resized(_bands(pixels, settings), decoded, settings, settings.resize)
    else:
        if pixels.shape[2] in (2, 4):
            pixels = _with_alpha_applied(pixels, decoded, settings)
        if pixels.shape[2] > CHANNELS[mode]:
            pixels = color.to_gray(pixels)
        pixels = _resized(pixels, decoded, settings, settings.resize, out)
        if pixels.shape[2] < CHANNELS[mode]:  # Channels are added after resizing, when there are fewer pixels.
            pixels = color.to_rgba(pixels) if mode == "rgba" else color.to_rgb(pixels)

    if settings.fit == "pad" and settings.size:
        pixels = pad(pixels, settings.size, _padding(pixels, settings))
    return np.ascontiguousarray(pixels)


def visible_size(decoded: Decoded, settings: PixelSettings) -> Size:
    """The height and width that `prepare` starts from."""
    height, width = decoded.stored_size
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
        pixels = decoded.palette.take(pixels[..., 0], axis=0)
    if pixels.dtype not in _SCALED_BY_DEPTH:
        pixels = pixels.astype(np.float32, copy=False)
    return pixels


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
    return color.composite(pixels, settings.background, decoded.premultiplied)


def _bands(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    """`pixels` in a type that can also hold the background, which padding and transforms will add."""
    assert isinstance(settings.background, str)
    background, white = float(settings.background), color.white_level(pixels.dtype)
    if pixels.dtype.kind == "u" and not (background.is_integer() and 0 <= background <= white):
        return pixels / np.float32(white)
    return pixels


def _resized(
    pixels: np.ndarray, decoded: Decoded, settings: PixelSettings, method: str, out: np.ndarray | None = None
) -> np.ndarray:
    """`pixels` at their size before padding."""
    size = settings.size
    if size is None:
        return pixels
    if decoded.scale > 1:
        return resize_reduced(pixels, decoded, settings)
    if settings.fit != "stretch":
        (top, left, height, width), target = fit_windows((pixels.shape[0], pixels.shape[1]), size, settings.fit)
        pixels, size = pixels[top : top + height, left : left + width], target[2:]
    return resize(pixels, size, method, settings.color_mode == BANDS, out)


def _padding(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    if settings.color_mode != MASK:
        return color.background_pixel(settings.background, pixels.shape[2], pixels.dtype)
    return np.array(settings.ignore_id, np.uint8 if settings.ignore_id in range(256) else np.int32)


def _not_colors(shape: tuple[int, ...], for_mask: bool = False) -> SampleError:
    """The error for bands of this `shape`, where gray or colour is needed."""
    remedy = 'Read it with the colour mode "bands".'
    if for_mask:
        remedy = 'Give Mask one band of ids, or read it as an Image with the colour mode "bands".'
    if shape[0] <= 4 < shape[2]:
        remedy = f"If its channels come first, move them last with np.moveaxis(array, 0, -1). Otherwise: {remedy}"
    return SampleError(f"has {shape[2]} bands of {shape[0]}×{shape[1]}, which are not gray, RGB or RGBA", remedy)
