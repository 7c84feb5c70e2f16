"""One array of a sample as RGB pixels for the eye."""

from __future__ import annotations

import numpy as np
import PIL.Image
import PIL.ImageDraw

from ..fields import Field, Image, Mask
from ..images import BANDS
from ..images.color import white_level

_STROKE = np.array([230, 30, 30])
_POINT, _PREDICTED_POINT = (0, 230, 60), (255, 0, 255)
_CHECKER_PIXELS = 8


def is_picture(array: np.ndarray, field: Field | None) -> bool:
    """`array` is a batch. A prediction for a mask has a channel for each class."""
    return array.ndim == 4 and (array.shape[3] in (1, 3, 4) or isinstance(field, Mask) or _has_bands(field))


def is_points(array: np.ndarray, field: Field | None) -> bool:
    return field is not None and field.holds_points and array.shape[2:] == (2,)


def _has_bands(field: Field | None) -> bool:
    return isinstance(field, Image) and field.color_mode == BANDS


def to_rgb(array: np.ndarray, field: Field | None, predicted: bool = False) -> np.ndarray:
    if isinstance(field, Mask):
        return _id_colors(field.unscale(array)[..., 0])
    if _has_bands(field):
        return _stretched_bands(array)
    levels = np.nan_to_num(_levels(array, field, predicted))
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


def _levels(array: np.ndarray, field: Field | None, predicted: bool) -> np.ndarray:
    """0 for black and 1 for white."""
    if isinstance(field, Image) and (array.dtype.kind == "f" or predicted):
        return field.unscale(array)
    return array.astype(np.float32) / white_level(array.dtype)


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


def mark_points(tile: PIL.Image.Image, points: np.ndarray, size: tuple[int, ...], predicted: bool) -> None:
    """Green dots, or magenta rings for a prediction. `points` are in the pixels of a picture of `size`."""
    pen = PIL.ImageDraw.Draw(tile)
    positions = (points + 0.5) * np.divide(tile.size, size[::-1]) - 0.5
    for x, y in np.rint(positions[((positions >= -1) & (positions <= tile.size)).all(axis=1)]).tolist():
        if predicted:
            pen.ellipse((x - 6, y - 6, x + 6, y + 6), outline=_PREDICTED_POINT, width=2)
        else:
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), fill=_POINT, outline="black")
