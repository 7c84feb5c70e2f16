"""Resizing, cropping and padding. Every method samples at pixel centres, so images and masks stay aligned."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image

from .color import from_float, planes_of
from .kernels.scale import BLENDERS, HALVED_PIXELS, WEIGHT_BITS, blend_rows, halve
from .settings import BANDS, MASK, PixelSettings, Size

_MAX_OPENCV_CHANNELS = 4


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def scaled(self, down: int, across: int) -> Window:
        """The same window in a picture that is so many times as high and as wide."""
        return Window(self.top * down, self.left * across, self.height * down, self.width * across)


class Span(NamedTuple):
    """An interval of one side, in pixels from the outer edge of the first."""

    start: float
    length: float


def placement(proportions: Size, bounds: Size) -> Window:
    """The largest central window inside `bounds` that has these proportions."""
    scale = min(bounds[0] / proportions[0], bounds[1] / proportions[1])
    height, width = max(1, round(proportions[0] * scale)), max(1, round(proportions[1] * scale))
    return Window((bounds[0] - height) // 2, (bounds[1] - width) // 2, height, width)


def fit_windows(old: Size, new: Size, fit: str) -> tuple[Window, Window]:
    """The part of a picture of the size `old` that `fit` keeps, and where it lies in one of the size `new`."""
    if fit == "crop":
        return placement(new, old), Window(0, 0, *new)
    if fit == "pad":
        return Window(0, 0, *old), placement(old, new)
    return Window(0, 0, *old), Window(0, 0, *new)


def pad(pixels: np.ndarray, size: Size, fill: np.ndarray | None) -> np.ndarray:
    """`pixels` in the middle of a canvas of `size`, whose other pixels are `fill` or else repeat the edge."""
    height, width, channels = pixels.shape
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    bottom, right = size[0] - height - top, size[1] - width - left
    if fill is None and channels <= _MAX_OPENCV_CHANNELS:  # NumPy takes ten times as long.
        return np.asarray(cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_REPLICATE)).reshape(*size, -1)
    if fill is None:
        return np.pad(pixels, ((top, bottom), (left, right), (0, 0)), "edge")
    canvas = np.empty((*size, channels), np.result_type(pixels.dtype, fill.dtype))
    canvas[0] = fill
    canvas[1:] = canvas[0]
    canvas[top : top + height, left : left + width] = pixels
    return canvas


def filter_for(settings: PixelSettings, channels: int) -> str:
    """Blending a depth with a hole beside it would invent a depth, so one band takes the nearest pixel by default."""
    if settings.color_mode == MASK or (settings.color_mode == BANDS and channels == 1 and settings.resize == "auto"):
        return "nearest"
    return settings.resize


def fitting_array(out: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype | None) -> np.ndarray:
    """`out` if it has this shape and dtype, and otherwise a new array that has."""
    if out is not None and out.shape == shape and out.dtype == dtype:
        return out
    return np.empty(shape, dtype)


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
    if method == "bicubic":
        return _bicubic(pixels, size, bands)
    whole_factors = height % size[0] == 0 and width % size[1] == 0
    smooth: Callable[..., np.ndarray] = resize_bilinear
    if method == "area" or (method in ("auto", "fast") and whole_factors):
        smooth = _area
    if bands or channels < 4:
        return smooth(pixels, size, out=out)
    return _weighted_by_alpha(smooth, pixels, size)


def _weighted_by_alpha(smooth: Callable[..., np.ndarray], pixels: np.ndarray, size: Size) -> np.ndarray:
    """The colour hidden under transparent pixels must not bleed into edges."""
    *colors, alpha = planes_of(pixels)
    alpha = alpha.astype(np.float32)
    opacity = smooth(alpha[..., None], size)
    divisor = np.maximum(opacity, 1e-12)
    resized = [smooth(np.multiply(color, alpha, dtype=np.float32)[..., None], size) / divisor for color in colors]
    return from_float(cv2.merge([*resized, opacity]), pixels.dtype)


@lru_cache(1024)  # Random crops come in some hundred lengths.
def _centres(old: int, new: int) -> np.ndarray:
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _area(pixels: np.ndarray, size: Size, out: np.ndarray | None = None) -> np.ndarray:
    height, width, channels = pixels.shape
    is_halved = (height, width) == (2 * size[0], 2 * size[1]) and size[1] >= HALVED_PIXELS
    if is_halved and channels in halve and pixels.dtype == np.uint8:  # OpenCV would wake its threads for this.
        halved = fitting_array(out, (*size, channels), pixels.dtype)
        halve[channels](np.ascontiguousarray(pixels), halved)
        return halved
    if channels > _MAX_OPENCV_CHANNELS:
        starts = range(0, channels, _MAX_OPENCV_CHANNELS)
        return np.dstack([_area(pixels[..., start : start + _MAX_OPENCV_CHANNELS], size) for start in starts])
    if (size[0] - height) * (size[1] - width) < 0:  # OpenCV averages only when neither side grows.
        shrunk = _area(pixels.astype(np.float32), (min(height, size[0]), min(width, size[1])))
        return from_float(_area(shrunk, size), pixels.dtype)
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)).reshape(*size, -1)


def _bicubic(pixels: np.ndarray, size: Size, bands: bool = True) -> np.ndarray:
    """Pillow's very pixels, since how it rounds and clips between its two passes shows at sharp edges."""
    height, width, channels = pixels.shape
    has_alpha = channels == 4 and not bands
    starts_across = height - size[0] <= max(2 * (width - size[1]), 0)  # Otherwise, Pillow's versions disagree.
    if pixels.dtype == np.uint8 and starts_across and not has_alpha:
        columns = cv2.transpose(pixels.reshape(height, -1)).reshape(width, -1)
        columns = _blend_rows(columns, size[1], Span(0, width), cubic=True)
        rows = cv2.transpose(columns.reshape(-1, height))
        return _blend_rows(rows, size[0], Span(0, height), cubic=True).reshape(*size, channels)
    if pixels.dtype == np.uint8 and (channels == 3 or has_alpha):
        return np.array(PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.Resampling.BICUBIC))
    if has_alpha:  # Dividing by an alpha that rings around 0 has no bound.
        return _weighted_by_alpha(_bicubic, pixels, size).clip(0, pixels.max())
    planes = planes_of(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))
    pictures = [PIL.Image.fromarray(plane) for plane in planes]
    resized = np.dstack([np.asarray(picture.resize(size[::-1], PIL.Image.Resampling.BICUBIC)) for picture in pictures])
    return resized if resized.dtype == pixels.dtype else from_float(resized, pixels.dtype)


def _keep_lines(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Each new pixel takes the value farthest from the paper among the old pixels that it covers."""
    paper = float(np.median(pixels[::7, ::7]))
    dark_lines = paper - float(pixels.min()) >= float(pixels.max()) - paper
    strongest: np.ufunc = np.maximum
    if dark_lines:
        strongest = np.minimum
    for new in size:  # Whole rows suit the processor, so the picture is turned after each side.
        old = len(pixels)
        edges = np.arange(new + 1) * old // new
        first, last = edges[:-1], np.maximum(edges[1:] - 1, edges[:-1])
        pooled = pixels[first]
        for offset in range(1, math.ceil(old / new)):
            strongest(pooled, pixels[np.minimum(first + offset, last)], out=pooled)
        pixels = cv2.transpose(pooled).reshape(-1, new, pixels.shape[2])
    return pixels


def resize_bilinear(
    pixels: np.ndarray, size: Size, down: Span | None = None, across: Span | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """Pillow's bilinear filter, which widens as it shrinks so that no source pixel is skipped.

    `down` and `across` are what the result shows, by default all. It goes into `out`, if it fits there.
    """
    if pixels.dtype not in BLENDERS:  # A user's transform may return any float type.
        return resize_bilinear(pixels.astype(np.float32), size, down, across).astype(pixels.dtype)
    height, width, channels = pixels.shape
    # Blending whole rows suits the processor, so the columns are turned into rows and back.
    rows = _blend_rows(pixels.reshape(height, -1), size[0], down or Span(0, height))
    columns = _blend_rows(cv2.transpose(rows).reshape(-1, channels * size[0]), size[1], across or Span(0, width))
    out = fitting_array(out, (*size, channels), pixels.dtype)
    cv2.transpose(columns.reshape(-1, size[0]), out.reshape(size[0], -1))
    return out


def _blend_rows(rows: np.ndarray, count: int, span: Span, cubic: bool = False) -> np.ndarray:
    if len(rows) == count and span == (0, count):
        return rows
    return blend_rows(rows, *_taps(len(rows), count, span, cubic, rows.dtype == np.uint8))


@lru_cache(1024)  # Random crops come in some hundred lengths.
def _taps(old: int, new: int, span: Span, cubic: bool, fixed_point: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each new row: the old rows under its triangle, or under Keys' cubic, and their weights."""
    widening = max(span.length / new, 1)
    reach = 2 * widening if cubic else widening
    centres = (np.arange(new)[:, None] + 0.5) * span.length / new - 0.5 + span.start
    sources = np.floor(centres - reach).astype(np.intp) + 1 + np.arange(math.ceil(2 * reach))
    away = np.abs(sources - centres) / widening
    if cubic:
        weights = np.where(away < 1, (1.5 * away - 2.5) * away**2 + 1, (1 - away) * (2 - away).clip(0) ** 2 / 2)
    else:
        weights = (1 - away).clip(0)
    weights[(sources < 0) | (sources >= old)] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    if fixed_point:
        weights = np.rint(weights * (1 << WEIGHT_BITS)).astype(np.int32)
    return sources.clip(0, old - 1), weights
