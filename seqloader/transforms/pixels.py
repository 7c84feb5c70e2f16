"""Flipping, turning and warping pictures of any dtype, with any number of channels."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np

from ..fields import WarpRule
from ..images.color import from_float
from ..images.kernels.warp import MAX_PIXELS, warp_bilinear

Matrix = tuple[float, float, float, float, float, float]  # 2×3, row by row, from an old (x, y, 1) to the new (x, y)

# OpenCV rounds positions alike for these, and differently for the rest, which would pull a pair apart.
_ALIKE_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "float32"))
_ALIKE_CHANNELS = (1, 3, 4)
_MAX_CHANNELS = 4

_UINT8 = np.dtype(np.uint8)
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}  # OpenCV's, by (horizontal, vertical)
_LARGEST_STEP = 1e12  # in pixels. Far beyond it, positions would overflow.
_LONGEST_SIDE = 32766  # OpenCV holds positions in 16 bits.


def turn(pixels: np.ndarray, matrix: Matrix, out: np.ndarray) -> None:
    """Flip a picture or turn it by quarters. The `matrix` is about its centre, and holds only 0, 1 and -1."""
    transposed = matrix[0] == 0
    horizontal, vertical = matrix[0] + matrix[1] < 0, matrix[3] + matrix[4] < 0
    if (
        pixels.dtype == out.dtype
        and pixels.dtype in _ALIKE_TYPES
        and pixels.ndim == 3
        and pixels.shape[2] <= _MAX_CHANNELS
    ):
        # NumPy would copy the channels one by one, which is many times slower.
        if not horizontal and not vertical:
            cv2.transpose(pixels, out)
        elif transposed:
            cv2.flip(cv2.transpose(pixels), _FLIP_CODES[horizontal, vertical], out)
        else:
            cv2.flip(pixels, _FLIP_CODES[horizontal, vertical], out)
        return
    if transposed:
        pixels = pixels.swapaxes(0, 1)
    out[...] = pixels[:: -1 if vertical else 1, :: -1 if horizontal else 1]


def warp(pictures: Mapping[int, np.ndarray], matrices: list[Matrix], rule: WarpRule, out: np.ndarray) -> None:
    """Resample each picture at its own size, into its number of the stack `out`."""
    inverses, shape = list(map(_inverse, matrices)), out.shape[1:]
    flat = (*shape[:2], math.prod(shape[2:]))
    fill = fill_pixel(tuple(rule.fill or [0]), flat[2], out.dtype)
    contiguous = [np.ascontiguousarray(pixels, out.dtype) for pixels in pictures.values()]
    is_plain = out.dtype == _UINT8 and shape[2:] in ((1,), (3,)) and 0 < shape[0] * shape[1] < MAX_PIXELS
    if is_plain and not rule.nearest:
        warp_bilinear(contiguous, list(pictures), np.array(inverses), fill, rule.fill is None, out)
        return
    border = None if rule.fill is None else fill
    for number, pixels, inverse in zip(pictures, contiguous, inverses, strict=True):
        if rule.nearest:
            _nearest(pixels.reshape(flat), inverse, border, out[number].reshape(flat))
            continue
        if rule.has_alpha:  # It is read twice, and may be the slot that is written.
            pixels = pixels.copy()
        _bilinear(pixels.reshape(flat), inverse, border, out[number].reshape(flat))
        if rule.has_alpha:
            weigh_by_alpha(pixels, border, partial(_warped, inverse), out[number])


def weigh_by_alpha(
    pixels: np.ndarray, fill: Any, resample: Callable[[np.ndarray, Any], np.ndarray], out: np.ndarray
) -> None:
    """Redo the visible colours of `out`, the resampled RGBA `pixels`, so that hidden ones do not bleed into edges."""
    weighted = resample(_premultiplied(pixels), None if fill is None else _premultiplied(fill))
    alpha = weighted[..., 3:]
    np.copyto(out[..., :3], from_float(weighted[..., :3] / np.maximum(alpha, 1e-12), out.dtype), where=alpha > 0)


def _premultiplied(pixels: Any) -> np.ndarray:
    weighted = np.array(pixels, np.float32)
    weighted[..., :3] *= weighted[..., 3:]
    return weighted


def _warped(inverse: Matrix, pixels: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    out = np.empty_like(pixels)
    _bilinear(pixels, inverse, fill, out)
    return out


def _inverse(matrix: Matrix) -> Matrix:
    xx, xy, right, yx, yy, down = matrix
    factor = 1 / (xx * yy - xy * yx)
    xx, xy, yx, yy = yy * factor, -xy * factor, -yx * factor, xx * factor
    inverse = xx, xy, -xx * right - xy * down, yx, yy, -yx * right - yy * down
    if not math.hypot(*inverse) < _LARGEST_STEP:  # The compiled warp checks no bounds, and NaN must not reach it.
        raise ValueError("the warps together shrink the picture to nothing")
    return inverse


@lru_cache(64)
def fill_pixel(levels: tuple[float, ...], channels: int, dtype: np.dtype) -> np.ndarray:
    """In `dtype`, or in a wider one if it is an id that does not fit."""
    wanted = np.full(channels, levels)
    if dtype.kind != "f" and (wanted.astype(dtype) != wanted).any():
        dtype = np.promote_types(dtype, np.int32)
    return wanted.astype(dtype)


def _nearest(pixels: np.ndarray, inverse: Matrix, fill: np.ndarray | None, out: np.ndarray) -> None:
    """Values are only copied, so OpenCV gets them as bytes, and places those of every dtype alike."""
    if pixels.shape[2] * pixels.itemsize in _ALIKE_CHANNELS:
        fill_bytes = None if fill is None else fill.view(np.uint8)
        _opencv_warp(pixels.view(np.uint8), inverse, cv2.INTER_NEAREST, fill_bytes, out.view(np.uint8))
        return
    origins = _origins(pixels, inverse, repeat_edge=fill is None)
    pixels.reshape(origins.size, -1).take(origins, axis=0, out=out, mode="clip")
    if fill is not None:
        out[origins < 0] = fill


def _origins(pixels: np.ndarray, inverse: Matrix, repeat_edge: bool) -> np.ndarray:
    """For each new pixel, the number of the nearest old one, or -1 where there is none."""
    numbers = np.arange(pixels.shape[0] * pixels.shape[1], dtype=np.int32).reshape(*pixels.shape[:2], 1)
    origins = np.empty_like(numbers)
    _nearest(numbers, inverse, None if repeat_edge else np.array([-1], np.int32), origins)
    return origins[..., 0]


def _bilinear(pixels: np.ndarray, inverse: Matrix, fill: np.ndarray | None, out: np.ndarray) -> None:
    channels = pixels.shape[2]
    if pixels.dtype not in _ALIKE_TYPES and pixels.dtype != np.float64:
        wide = np.empty(pixels.shape)
        _bilinear(pixels.astype(np.float64), inverse, fill, wide)
        out[...] = wide if pixels.dtype.kind == "f" else np.rint(wide)
    elif fill is not None and not np.isfinite(fill).all():  # Blending with NaN would eat into the picture.
        _bilinear(pixels, inverse, None, out)
        out[_origins(pixels, inverse, repeat_edge=False) < 0] = fill
    elif channels in _ALIKE_CHANNELS:
        _opencv_warp(pixels, inverse, cv2.INTER_LINEAR, fill, out)
    else:
        warped = np.empty((*pixels.shape[:2], _MAX_CHANNELS), pixels.dtype)
        for start in range(0, channels, _MAX_CHANNELS):
            group = np.arange(start, start + _MAX_CHANNELS).clip(max=channels - 1)  # The last one fills a short group.
            _bilinear(pixels.take(group, axis=2), inverse, None if fill is None else fill[group], warped)
            out[..., group] = warped


def _opencv_warp(pixels: np.ndarray, inverse: Matrix, method: int, fill: np.ndarray | None, out: np.ndarray) -> None:
    if max(pixels.shape[:2]) > _LONGEST_SIDE:
        raise ValueError(
            f"a side of {max(pixels.shape[:2]):,} pixels is past the limit of {_LONGEST_SIDE:,} for a warp. "
            "Pass size= or patches=, or crop first"
        )
    border: tuple[Any, ...] = (cv2.BORDER_REPLICATE,)
    if fill is not None:
        border = (cv2.BORDER_CONSTANT, fill.tolist())
    matrix = np.array((inverse[:3], inverse[3:]))
    cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], out, method | cv2.WARP_INVERSE_MAP, *border)
