"""Resizing. Every method samples at pixel centres, so images and masks stay aligned."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from ..arrays import fitting_array
from ..color import from_float
from ..kernels import scale
from ..settings import Size
from .bilinear import resize_bilinear
from .placement import placement

_MAX_OPENCV_CHANNELS = 4

ResizeInto = Callable[[np.ndarray, np.ndarray], None]


def resize(
    pixels: np.ndarray, size: Size, method: str, bands: bool = False, out: np.ndarray | None = None
) -> np.ndarray:
    """A picture at another size, in the same dtype.

    Args:
        pixels: An (H, W, C) array.
        size: The new height and width.
        method: One of `RESIZE_METHODS`.
        bands: Whether the channels are separate measurements, rather than colours and an alpha.
        out: A contiguous array that may be written to. It is returned if the result went there.
    """
    height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    if method == "nearest":
        return pixels.take(_centres(height, size[0]), axis=0).take(_centres(width, size[1]), axis=1)
    if method == "lines" and (height > size[0] or width > size[1]):
        if bands:
            return np.dstack([_keep_lines(band, size) for band in np.dsplit(pixels, channels)])
        return _keep_lines(pixels, size)
    whole_factors = height % size[0] == 0 and width % size[1] == 0
    smooth: Callable[..., np.ndarray] = resize_bilinear
    if method == "area" or (method in ("auto", "fast") and whole_factors):
        smooth = _area
    if bands or channels < 4:
        return smooth(pixels, size, out=out)
    # Weighted by alpha, so that the colour hidden under transparent pixels does not bleed into edges.
    weighted = pixels.astype(np.float32)
    weighted[..., :3] *= weighted[..., 3:]
    resized = smooth(weighted, size)
    resized[..., :3] /= np.maximum(resized[..., 3:], 1e-12)
    return from_float(resized, pixels.dtype)


def resizer(shape: tuple[int, int, int], dtype: np.dtype, size: Size, method: str) -> ResizeInto:
    """`resize` for contiguous pictures of this `shape` and `dtype`, as a function that fills its second argument."""
    if method in ("area", "auto", "fast") and (halve := _halving_loop(shape, dtype, size)):
        return halve

    def resize_into(pixels: np.ndarray, out: np.ndarray) -> None:
        resized = resize(pixels, size, method, out=out)
        if resized is not out:
            out[...] = resized

    return resize_into


def _halving_loop(shape: tuple[int, ...], dtype: np.dtype, size: Size) -> ResizeInto | None:
    if dtype == np.uint8 and shape[:2] == (2 * size[0], 2 * size[1]):
        by_channels: dict[int, ResizeInto] = scale.halve
        return by_channels.get(shape[2])
    return None


@lru_cache(1024)  # Random crops come in some hundred lengths.
def _centres(old: int, new: int) -> np.ndarray:
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _area(pixels: np.ndarray, size: Size, out: np.ndarray | None = None) -> np.ndarray:
    height, width, channels = pixels.shape
    if halve := _halving_loop(pixels.shape, pixels.dtype, size):
        halved = fitting_array(out, (*size, channels), pixels.dtype)
        halve(np.ascontiguousarray(pixels), halved)
        return halved
    if channels > _MAX_OPENCV_CHANNELS:
        starts = range(0, channels, _MAX_OPENCV_CHANNELS)
        return np.dstack([_area(pixels[..., start : start + _MAX_OPENCV_CHANNELS], size) for start in starts])
    if (size[0] - height) * (size[1] - width) < 0:  # OpenCV averages only when neither side grows.
        shrunk = _area(pixels.astype(np.float32), (min(height, size[0]), min(width, size[1])))
        return from_float(_area(shrunk, size), pixels.dtype)
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)).reshape(*size, -1)


def _keep_lines(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Each new pixel takes the value farthest from the paper among the old pixels that it covers."""
    paper = float(np.median(pixels[::7, ::7]))
    dark_lines = paper - float(pixels.min()) >= float(pixels.max()) - paper
    strongest: np.ufunc = np.maximum
    if dark_lines:
        strongest = np.minimum
    for axis, new in enumerate(size):
        old = pixels.shape[axis]
        edges = np.arange(new + 1) * old // new
        first, last = edges[:-1], np.maximum(edges[1:] - 1, edges[:-1])
        pooled = pixels.take(first, axis)
        for offset in range(1, math.ceil(old / new)):
            strongest(pooled, pixels.take(np.minimum(first + offset, last), axis), out=pooled)
        pixels = pooled
    return pixels


def crop_to_proportions(pixels: np.ndarray, size: Size) -> np.ndarray:
    """The largest central window that has the proportions of `size`."""
    top, left, height, width = placement(size, (pixels.shape[0], pixels.shape[1]))
    return pixels[top : top + height, left : left + width]


def size_before_padding(pixels: np.ndarray, size: Size) -> Size:
    """The largest size inside `size` that has the proportions of `pixels`."""
    return placement((pixels.shape[0], pixels.shape[1]), size)[2:]


def pad(pixels: np.ndarray, size: Size, fill: np.ndarray) -> np.ndarray:
    """`pixels` in the middle of a canvas of `size`, whose other pixels are `fill`."""
    height, width, channels = pixels.shape
    canvas = np.empty((*size, channels), np.result_type(pixels.dtype, fill.dtype))
    canvas[:] = fill
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    canvas[top : top + height, left : left + width] = pixels
    return canvas
