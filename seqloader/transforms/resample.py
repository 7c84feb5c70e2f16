"""An affine warp of one array, of any dtype and with any number of channels."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from ..fields import WarpRule
from .opencv import MOST_CHANNELS

# OpenCV rounds positions alike for these, and differently for the rest, which would pull a pair apart.
_ALIKE_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "float32"))
_ALIKE_CHANNELS = (1, 3, 4)


def warp(array: np.ndarray, matrix: np.ndarray, rule: WarpRule) -> np.ndarray:
    """`array` with its first two axes moved by `matrix`, which maps old (x, y) to new ones."""
    pixels = array.reshape(*array.shape[:2], -1)
    fill = None
    if rule.fill is not None:
        fill = np.broadcast_to(rule.fill, pixels.shape[2])
        if pixels.dtype.kind == "u" and not 0 <= fill[0] < 256**pixels.itemsize:
            pixels = pixels.astype(np.int32)
    if rule.nearest:
        warped = _nearest(pixels, matrix, fill)
    else:
        warped = _interpolated(pixels, matrix, fill)
    return warped.reshape(array.shape)


def _nearest(pixels: np.ndarray, matrix: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    if pixels.dtype in _ALIKE_TYPES and pixels.shape[2] in _ALIKE_CHANNELS:
        return _opencv_warp(pixels, matrix, cv2.INTER_NEAREST, fill)
    if pixels.dtype == np.int32 and pixels.shape[2] == 1:  # As four channels of bytes.
        if fill is not None:
            fill = fill.astype(np.int32).view(np.uint8)
        as_bytes = np.ascontiguousarray(pixels).view(np.uint8)
        return _opencv_warp(as_bytes, matrix, cv2.INTER_NEAREST, fill).view(np.int32)
    sources = _source_pixels(pixels, matrix, repeat_edge=fill is None)
    warped = pixels.reshape(-1, pixels.shape[2]).take(sources, axis=0)
    if fill is not None:
        warped[sources < 0] = fill
    return warped


def _source_pixels(pixels: np.ndarray, matrix: np.ndarray, repeat_edge: bool) -> np.ndarray:
    """For each new pixel, the number of the nearest old one, or -1 where there is none."""
    height, width = pixels.shape[:2]
    numbers = np.arange(height * width, dtype=np.int32).reshape(height, width, 1)
    if repeat_edge:
        return _nearest(numbers, matrix, None)[..., 0]
    return _nearest(numbers, matrix, np.array([-1]))[..., 0]


def _interpolated(pixels: np.ndarray, matrix: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    if pixels.dtype not in _ALIKE_TYPES and pixels.dtype != np.float64:
        warped = _interpolated(pixels.astype(np.float64), matrix, fill)
        if pixels.dtype.kind != "f":
            warped = np.rint(warped)
        return warped.astype(pixels.dtype)
    if fill is not None and not np.isfinite(fill).all():  # Blending with NaN would eat into the picture.
        warped = _interpolated(pixels, matrix, None)
        warped[_source_pixels(pixels, matrix, repeat_edge=False) < 0] = fill
        return warped
    channels = pixels.shape[2]
    if channels in _ALIKE_CHANNELS:
        return _opencv_warp(pixels, matrix, cv2.INTER_LINEAR, fill)
    warped = np.empty(pixels.shape, pixels.dtype)
    for start in range(0, channels, MOST_CHANNELS):
        group = np.arange(start, start + MOST_CHANNELS).clip(max=channels - 1)  # The last channel fills a short group.
        group_fill = None
        if fill is not None:
            group_fill = fill[group]
        warped[..., group] = _opencv_warp(pixels.take(group, axis=2), matrix, cv2.INTER_LINEAR, group_fill)
    return warped


def _opencv_warp(pixels: np.ndarray, matrix: np.ndarray, method: int, fill: np.ndarray | None) -> np.ndarray:
    border: tuple[Any, ...] = (cv2.BORDER_REPLICATE,)
    if fill is not None:
        border = (cv2.BORDER_CONSTANT, fill.tolist())
    return cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], None, method, *border).reshape(pixels.shape)
