"""Crops and affine warps of a run of pictures, of any dtype and with any number of channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from ..fields import Field, WarpRule
from ..images import Window
from ..images.kernels import compiled_transforms
from ..images.settings import Size
from .stacks import Pictures, as_rows_of_bytes, parts, stack_like

# OpenCV rounds positions alike for these, and differently for the rest, which would pull a pair apart.
_ALIKE_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "float32"))
_ALIKE_CHANNELS = (1, 3, 4)
_MAX_CHANNELS = 4

EXACT = WarpRule(nearest=True, fill=None)  # for flips and quarter turns


def cropped(pictures: Pictures, windows: Sequence[Window], size: Size, field: Field) -> Pictures:
    """A window of each picture, at `size`. Where none has to be resized, they are views."""
    views = [
        picture[top : top + height, left : left + width]
        for picture, (top, left, height, width) in zip(pictures, windows, strict=True)
    ]
    if all(window[2:] == size for window in windows):
        return views
    stack = np.empty((len(views), *size, *views[0].shape[2:]), views[0].dtype)
    for view, slot in zip(views, stack, strict=True):
        field.resize_into(slot, view)
    return stack


def warp(pictures: Pictures, matrices: np.ndarray, rule: WarpRule, out: np.ndarray | None = None) -> np.ndarray:
    """The pictures as a stack, which is `out` if they fit it. Each 3×3 matrix maps a picture's old (x, y) to new."""
    first = pictures[0]
    channels = math.prod(first.shape[2:])
    if rule.fill is not None and first.dtype.kind == "u" and not 0 <= rule.fill[0] < 256**first.itemsize:
        pictures = np.asarray(pictures, np.int32)
    out, loops = stack_like(pictures, out), compiled_transforms
    if loops and (rule.nearest or (out.dtype == np.uint8 and channels in (1, 3))):
        _warp_compiled(loops, pictures, matrices, rule, out)
        return out
    fill = None
    if rule.fill is not None:
        fill = np.full(channels, rule.fill)
    resample = _interpolated
    if rule.nearest:
        resample = _nearest
    for picture, matrix, slot in zip(pictures, matrices, out, strict=True):
        slot[...] = resample(picture.reshape(*picture.shape[:2], -1), matrix, fill).reshape(picture.shape)
    return out


def _warp_compiled(loops: Any, pictures: Pictures, matrices: np.ndarray, rule: WarpRule, out: np.ndarray) -> None:
    fill = _pixel_bytes(tuple(rule.fill or [0]), math.prod(out.shape[3:]), out.dtype)
    rows = as_rows_of_bytes(out)
    for span, some in parts(pictures):
        if rule.nearest:
            loops.warp_nearest(some, matrices[span], fill, rule.fill is None, rows[span])
        else:
            loops.warp_bilinear(some, matrices[span], fill, rows[span])


@lru_cache(64)
def _pixel_bytes(levels: tuple[float, ...], channels: int, dtype: np.dtype) -> np.ndarray:
    return np.full(channels, levels).astype(dtype).view(np.uint8)


def _nearest(pixels: np.ndarray, matrix: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    rows, columns, outside = _nearest_pixels(pixels, matrix)
    warped = pixels[rows, columns]
    if fill is not None:
        warped[outside] = fill
    return warped


def _nearest_pixels(pixels: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new pixel, the row and column of the nearest old one, and whether it lies outside the picture."""
    height, width = pixels.shape[:2]
    across, down = np.arange(width, dtype=np.float32), np.arange(height)[:, None]
    x, y = (
        np.rint(np.float32(by_row * down + shift) + np.float32(by_column) * across).astype(np.intp)
        for by_column, by_row, shift in np.linalg.inv(matrix)[:2]
    )
    rows, columns = y.clip(0, height - 1), x.clip(0, width - 1)
    return rows, columns, (rows != y) | (columns != x)


def _interpolated(pixels: np.ndarray, matrix: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    if pixels.dtype not in _ALIKE_TYPES and pixels.dtype != np.float64:
        warped = _interpolated(pixels.astype(np.float64), matrix, fill)
        if pixels.dtype.kind != "f":
            warped = np.rint(warped)
        return warped.astype(pixels.dtype)
    if fill is not None and not np.isfinite(fill).all():  # Blending with NaN would eat into the picture.
        warped = _interpolated(pixels, matrix, None)
        warped[_nearest_pixels(pixels, matrix)[2]] = fill
        return warped
    channels = pixels.shape[2]
    if channels in _ALIKE_CHANNELS:
        return _opencv_warp(pixels, matrix, fill)
    warped = np.empty(pixels.shape, pixels.dtype)
    for start in range(0, channels, _MAX_CHANNELS):
        group = np.arange(start, start + _MAX_CHANNELS).clip(max=channels - 1)  # The last channel fills a short group.
        group_fill = None
        if fill is not None:
            group_fill = fill[group]
        warped[..., group] = _opencv_warp(pixels.take(group, axis=2), matrix, group_fill)
    return warped


def _opencv_warp(pixels: np.ndarray, matrix: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    border: tuple[Any, ...] = (cv2.BORDER_REPLICATE,)
    if fill is not None:
        border = (cv2.BORDER_CONSTANT, fill.tolist())
    warped = cv2.warpAffine(pixels, matrix[:2], pixels.shape[1::-1], None, cv2.INTER_LINEAR, *border)
    return warped.reshape(pixels.shape)
