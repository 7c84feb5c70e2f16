"""A picture as a small square, and the maps of it that are learned from and compared."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from ..pictures import Picture

SIDE = 128
_MOST_IDS = 32
_DETAIL_SIGMA = 3.5
_PLACE = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)


def miniature(picture: Picture) -> np.ndarray:
    """uint8 of shape (3, SIDE, SIDE) that uses its whole range, so that ids of 0 and 1 count as black and white do."""
    planes = list(cv2.split(picture.pixels))
    if np.array_equal(planes[0], planes[1]) and np.array_equal(planes[0], planes[2]):
        return np.stack([_square(_spread_levels(planes[0]))] * 3)
    square = _square(picture.pixels)
    return np.ascontiguousarray(cv2.normalize(square, None, 0, 255, cv2.NORM_MINMAX).transpose(2, 0, 1))


def _square(pixels: np.ndarray) -> np.ndarray:
    method = cv2.INTER_AREA
    if max(pixels.shape[:2]) <= SIDE:
        method = cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (SIDE, SIDE), interpolation=method))


def _spread_levels(gray: np.ndarray) -> np.ndarray:
    present = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel() > 0
    if present.sum() <= _MOST_IDS:  # Ids are names and not amounts, so an id of 255 must not dwarf those of 1 and 2.
        gray = cv2.LUT(gray, (np.cumsum(present) - 1).clip(0).astype(np.uint8))
    elif present[0] and not present[1:4].any():  # A depth map, with 0 or NaN where the sensor saw nothing.
        gray = _without_holes(gray)
    return np.asarray(cv2.normalize(gray, None, 0, 255, cv2.NORM_MINMAX))


def _without_holes(depth: np.ndarray) -> np.ndarray:
    filled = depth
    for width in (3, max(depth.shape) // 32 * 2 + 1):
        filled = np.where(filled == 0, cv2.morphologyEx(filled, cv2.MORPH_CLOSE, np.ones((width, width))), filled)
    return filled


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    width = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(plane, (width, width), sigma))


def _slopes(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Scharr(plane, cv2.CV_32F, 1, 0), cv2.Scharr(plane, cv2.CV_32F, 0, 1)


def _planes(small: np.ndarray) -> list[np.ndarray]:
    """Floats from 0 to 1: one plane if the picture is gray, else three."""
    if np.array_equal(small[0], small[1]) and np.array_equal(small[0], small[2]):
        small = small[:1]
    return list(small * np.float32(1 / 255))


def _edges(planes: list[np.ndarray]) -> list[np.ndarray]:
    """The structure tensor over the contrast nearby, which is alike for a line and for a step of either sign.

    Its planes are: upright less level edges, one diagonal less the other, and edges of any direction.
    """
    xx, yy, xy = np.zeros((3, SIDE, SIDE), np.float32)
    for x, y in map(_slopes, planes):
        xx += x * x
        yy += y * y
        xy += x * y
    upright, diagonal, strength = (blur(plane, 0.7) for plane in (xx - yy, 2 * xy, xx + yy))
    contrast = strength + blur(strength, 4) + (0.2 * strength.mean() + np.float32(1e-6))
    return [upright / contrast, diagonal / contrast, strength / contrast]


def input_features(small: np.ndarray) -> np.ndarray:
    """What surrounds each pixel, of shape (features, SIDE, SIDE). The first three are edges, the last two its place."""
    planes = _planes(small)
    edges = _edges(planes)
    features = edges + [blur(plane, 2) for plane in edges]
    red, green, blue = (planes * 3)[:3]
    gray = (red + green + blue) / 3
    gray = (gray - gray.mean()) / (gray.std() + np.float32(0.02))
    features += [red, green, blue]
    for tint in (red - green, green - blue):
        near = blur(tint, 1.5)
        features += [near - near.mean(), near - blur(tint, 5)]
    features += [gray, np.sqrt(blur((gray - blur(gray, 1)) ** 2, 2))]
    smooth = gray
    for sigma in (1, 2, 4, 8):
        smooth = blur(smooth, sigma)
        x, y = _slopes(smooth)
        (xx, xy), yy = _slopes(x), _slopes(y)[1]
        features += [smooth, x, y, xx, yy, xy]
    return np.stack([*features, *_PLACE])


def target_maps(small: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fine detail of its edges and of its colours, as six planes; its lightness; and where it has edges."""
    planes = _planes(small)
    edges = _edges(planes)
    colours = unit(np.stack((fine_detail(planes) * 3)[:3]))
    lightness = np.mean(planes, axis=0)
    lightness /= lightness.max() + np.float32(1e-6)
    return np.concatenate([unit(np.stack(fine_detail(edges))), colours]), lightness, edges[2]


def fine_detail(planes: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Broad shapes are alike in many rows by luck, and fine ones are not."""
    return [plane - blur(plane, _DETAIL_SIGMA) for plane in planes]


def dot(first: np.ndarray, second: np.ndarray) -> float:
    # Not BLAS, whose sums depend on its number of threads.
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))


def unit(maps: np.ndarray) -> np.ndarray:
    return maps * np.float32(1 / (dot(maps, maps) ** 0.5 + 1e-6))
