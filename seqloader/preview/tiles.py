"""One array of a sample as RGB pixels for the eye."""

from __future__ import annotations

import numpy as np

from ..fields import Field, Image, Mask
from ..images import BANDS
from ..images.color import white_level

_STROKE = np.array([230, 30, 30])
_CHECKER_PIXELS = 8


def is_picture(array: np.ndarray, field: Field | None) -> bool:
    """`array` is a batch. A prediction for a mask has a channel for each class."""
    return array.ndim == 4 and (array.shape[3] in (1, 3, 4) or isinstance(field, Mask) or _has_bands(field))


def _has_bands(field: Field | None) -> bool:
    return isinstance(field, Image) and field.color_mode == BANDS


def to_rgb(array: np.ndarray, field: Field | None, predicted: bool = False) -> np.ndarray:
    if isinstance(field, Mask):
        return _id_colors(_predicted_ids(array) if predicted else array[..., 0])
    if _has_bands(field):
        return _stretched_bands(array)
    low, high = _black_and_white(array, field, predicted)
    levels = np.nan_to_num((array.astype(np.float32) - low) / (high - low))
    if not predicted and (levels.min() < -0.01 or levels.max() > 1.01):  # Float files have any range.
        levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    if levels.shape[2] == 4:
        rows, columns = np.indices(levels.shape[:2]) // _CHECKER_PIXELS
        checker = np.where((rows + columns) % 2, 0.8, 1.0)[..., None]
        levels = levels[..., :3] * levels[..., 3:] + checker * (1 - levels[..., 3:])
    return np.broadcast_to(np.rint(levels.clip(0, 1) * 255), (*levels.shape[:2], 3)).astype(np.uint8)


def _stretched_bands(bands: np.ndarray) -> np.ndarray:
    """One band in gray, or the first three as red, green and blue, each over its own range. NaN is black."""
    tile = np.zeros((*bands.shape[:2], 3), np.uint8)
    for number in range(min(3, bands.shape[2])):
        band = bands[..., number].astype(np.float64)
        finite = np.isfinite(band)
        if finite.any():
            above_lowest = band[finite] - band[finite].min()
            tile[finite, number] = np.rint(above_lowest * 255 / (above_lowest.max() or 1))
    if bands.shape[2] == 1:
        return tile[..., [0, 0, 0]]
    return tile


def _black_and_white(array: np.ndarray, field: Field | None, predicted: bool) -> tuple[float, float]:
    if not isinstance(field, Image) or (array.dtype.kind != "f" and not predicted):
        return 0, white_level(array.dtype)
    if field.dtype == "float32":
        return field.value_range
    return 0, white_level(np.dtype(field.dtype))


def _predicted_ids(scores: np.ndarray) -> np.ndarray:
    if scores.shape[2] > 1:
        return scores.argmax(axis=2)
    if scores.dtype.kind == "f":
        return scores[..., 0] > 0.5
    return scores[..., 0]


def _id_colors(ids: np.ndarray) -> np.ndarray:
    """Black for 0, and colours far apart for neighbouring ids."""
    colors = 64 + ids.astype(np.int64)[..., None] * np.array([181, 97, 43]) % 192
    colors[ids == 0] = 0
    return colors.astype(np.uint8)


def overlaid(below: np.ndarray, above: np.ndarray, field: Field | None) -> np.ndarray:
    """Strokes in red, or a mask's colours, on a picture of the same size."""
    if isinstance(field, Mask):
        weight, color = 0.5 * above.any(axis=2, keepdims=True), above
    elif isinstance(field, Image) and field.color_mode != "grayscale":
        weight, color = np.array(0.5), above
    else:
        ink = np.abs(above[..., :1] - np.median(above))
        weight, color = ink / max(ink.max(), 32), _STROKE
    return np.rint(below * (1 - weight) + color * weight).astype(np.uint8)
