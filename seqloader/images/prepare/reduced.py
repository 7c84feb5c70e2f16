"""`resize="fast"`: the scale at which a JPEG is decoded, and resizing it so that it lies where the full one would.

A reduced pixel stands for `scale` × `scale` pixels of the file, and those of the last row and column may reach past
its edge. So the part to be read is worked out in the file's own pixels, and may start and end inside a reduced one.
"""

from __future__ import annotations

import math

import numpy as np

from ..decode.decoded import Decoded
from ..settings import PixelSettings, Size
from .bilinear import Span, resize_bilinear
from .placement import Window, placement
from .resize import resize

_SCALES = (8, 4, 2)
_MIN_OVERSAMPLING = 2
# The EXIF orientations that bring a file's last pixels to the top, and to the left.
_REVERSED_DOWN = (3, 4, 7, 8)
_REVERSED_ACROSS = (2, 3, 6, 7)


def decoding_scale(settings: PixelSettings, stored_size: Size, orientation: int) -> int:
    """By how much `settings` let a JPEG of this `stored_size` and EXIF `orientation` shrink as it is decoded."""
    if not settings.reduces_jpeg:
        return 1
    upright = _upright(stored_size, orientation, settings)
    if settings.part and upright[1] % 2:  # It has no halves, which `prepare` reports.
        return 1
    window, size = _window_and_size(upright, settings)
    most = min(window.height / size[0], window.width / size[1]) / _MIN_OVERSAMPLING
    return next((scale for scale in _SCALES if scale <= most), 1)


def resize_reduced(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """The part of `decoded` that `settings` ask for, at its size before padding. `pixels` are upright and whole."""
    height, width = _upright(decoded.stored_size, decoded.orientation, settings)
    window, size = _window_and_size((height, width), settings)
    orientation = 1
    if settings.exif:
        orientation = decoded.orientation
    rows, down = _locate(window.top, window.height, height, decoded.scale, orientation in _REVERSED_DOWN)
    columns, across = _locate(window.left, window.width, width, decoded.scale, orientation in _REVERSED_ACROSS)
    if settings.part:  # A reduced pixel on the seam shows some of both halves.
        columns, across = _without_seam(columns, across, settings.part)
    pixels = pixels[rows, columns]
    if (down, across) == (Span(0, pixels.shape[0]), Span(0, pixels.shape[1])):
        return resize(pixels, size, "auto", bands=True)
    return resize_bilinear(pixels, size, down, across)


def _upright(size: Size, orientation: int, settings: PixelSettings) -> Size:
    if settings.exif and orientation >= 5:
        return size[1], size[0]
    return size


def _window_and_size(upright: Size, settings: PixelSettings) -> tuple[Window, Size]:
    """What is read of a picture of the size `upright`, and the size that it is brought to."""
    assert settings.size
    (height, width), left = upright, 0
    if settings.part:
        width //= 2
    if settings.part == "right":
        left = width
    if settings.fit == "crop":
        window = placement(settings.size, (height, width))
        return window._replace(left=left + window.left), settings.size
    if settings.fit == "pad":
        return Window(0, left, height, width), placement((height, width), settings.size)[2:]
    return Window(0, left, height, width), settings.size


def _locate(start: int, length: int, side: int, scale: int, is_reversed: bool) -> tuple[slice, Span]:
    """The reduced pixels whose centres lie in a span of one side, and where the span lies on them."""
    overhang = 0
    if is_reversed:
        overhang = -side % scale
    begin, end = (start + overhang) / scale, (start + length + overhang) / scale
    first, last = round(begin), round(end)
    if start == 0:
        first = 0
    if start + length == side:
        last = math.ceil(end)
    return slice(first, last), Span(begin - first, length / scale)


def _without_seam(columns: slice, across: Span, part: str) -> tuple[slice, Span]:
    if part == "right" and across.start > 0:
        return slice(columns.start + 1, columns.stop), Span(across.start - 1, across.length)
    if part == "left" and across.start + across.length < columns.stop - columns.start:
        return slice(columns.start, columns.stop - 1), across
    return columns, across
