"""A target laid on its input in the way that suits its kind, so that a person sees whether the two fit."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from ..pairs.geometry import Edges, find_ink, find_strokes, thickness
from ..pictures import Picture, resized
from .thumbnails import Thumbnail, is_gray, nearest

_BLUE = (30, 64, 175)
_ORANGE = (234, 88, 12)
_TINT = 0.2
_CONTOUR_SHARE = 0.06  # of a target's pixels, at most, are steep enough to start a contour
_DIFFERENCE_GAIN = 2.5
_VISIBLE_DIFFERENCE = 32


class Overlay(NamedTuple):
    pixels: np.ndarray
    legend: str


def strokes_on_edges(render: Picture, drawing: Picture, size: tuple[int, int]) -> Overlay:
    """The strokes over a pale copy of the render: blue where they lie on its edges, and orange elsewhere."""
    ink = find_ink(drawing.pixels)
    canvas = _pale(resized(render.pixels, size))
    if ink.any():
        strokes = find_strokes(ink, min(thickness(ink), 8), max_points=None)
        threshold = 0  # Shrinking makes a thin stroke faint, and enlarging blurs it.
        if size[0] > len(ink):
            threshold = 127
        on_edge = Edges(render, ink.shape).under(strokes)
        for chosen, color in ((on_edge, _BLUE), (~on_edge, _ORANGE)):
            marks = np.zeros(ink.shape, np.uint8)
            marks[strokes.down[chosen], strokes.across[chosen]] = 255
            canvas[resized(marks, size) > threshold] = color
    return Overlay(canvas, "orange is off the edges")


def overlay(picture: Thumbnail, target: Thumbnail) -> Overlay:
    """For any target but a line drawing."""
    if target.regions is not None:
        return _regions(picture, target)
    if picture.regions is not None:  # as in a set that goes from labels to photos
        return _regions(target, picture)
    if is_gray(picture.pixels) == is_gray(target.pixels) and not picture.remark and not target.remark:
        return _two_colors(picture, target)
    return _contours(picture, target)


def difference(target: Thumbnail, other: Thumbnail) -> Overlay:
    """Where two targets of one picture disagree."""
    if target.regions is not None and other.regions is not None:
        differs = target.regions != nearest(other.regions, target.size)
    else:
        differs = cv2.absdiff(target.pixels, resized(other.pixels, target.size)).max(axis=2) > _VISIBLE_DIFFERENCE
    canvas = _pale(target.pixels)
    canvas[differs] = _ORANGE
    return Overlay(canvas, "orange where they differ")


def _regions(picture: Thumbnail, mask: Thumbnail) -> Overlay:
    assert mask.regions is not None
    regions, colors = nearest(mask.regions, picture.size), nearest(mask.pixels, picture.size)
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    inside = regions != 0
    canvas[inside] = (1 - _TINT) * canvas[inside] + _TINT * colors[inside]
    around = np.lib.stride_tricks.sliding_window_view(np.pad(regions, 2, "edge"), (5, 5))
    outline = inside & (around != regions[..., None, None]).any(axis=(2, 3))
    canvas[outline] = colors[outline]
    return Overlay(canvas, "the mask in colour")


def _two_colors(picture: Thumbnail, target: Thumbnail) -> Overlay:
    """Two versions of one photo give gray, whatever their brightness and contrast."""
    first, second = (
        cv2.GaussianBlur(_gray(pixels).astype(np.float32), (0, 0), 1)
        for pixels in (picture.pixels, resized(target.pixels, picture.size))
    )
    first = (first - first.mean()) * second.std() / max(first.std(), 1) + second.mean()
    middle, apart = (first + second) / 2, _DIFFERENCE_GAIN * (second - first) / 2
    canvas = np.dstack([middle + apart, middle - apart, middle + apart]).clip(0, 255).astype(np.uint8)
    return Overlay(canvas, "green and magenta where they differ")


def _contours(picture: Thumbnail, target: Thumbnail) -> Overlay:
    levels = cv2.GaussianBlur(_gray(resized(target.pixels, picture.size)), (0, 0), 1.2)
    slope_x, slope_y = (cv2.Sobel(levels, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    steep = max(16, float(np.quantile(np.abs(slope_x) + np.abs(slope_y), 1 - _CONTOUR_SHARE)))
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    contours = cv2.Canny(slope_x, slope_y, steep / 2, steep)
    canvas[cv2.dilate(contours, np.ones((2, 2), np.uint8)) > 0] = _ORANGE
    return Overlay(canvas, "the target's contours in orange")


def _gray(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))


def _pale(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([_gray(pixels) // 2 + 128] * 3)
