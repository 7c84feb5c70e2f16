"""A prediction's error as a picture: blue for what it lacks, and red for what it adds."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ..fields import Mask
from ..predictions.metrics import match_strokes, measured

_WHITE, _RIGHT, _MISSED, _ADDED, _CONFUSED = (255,) * 3, (200,) * 3, (0, 90, 255), (230, 30, 30), (255, 180, 0)
_FULL_COLOR_AT = 0.25  # of the range from black to white
_STROKE_COLORS = np.array([_WHITE, _RIGHT, _MISSED, _ADDED], np.uint8)

Error = tuple[np.ndarray, list[str]]  # RGB, and the lines of its legend


def line_error(target: np.ndarray, prediction: np.ndarray, side: int) -> Error:
    """Strokes are widened, so that they keep their colour in a tile of that `side`."""
    wanted, _, missed, added = match_strokes(target, prediction)
    kinds = np.select([added, missed, wanted], [3, 2, 1]).astype(np.uint8)
    width = math.ceil(max(kinds.shape) / side)
    return _STROKE_COLORS[cv2.dilate(kinds, np.ones((width, width), np.uint8))], ["blue: missed", "red: added"]


def mask_error(target: np.ndarray, prediction: np.ndarray, field: Mask) -> Error:
    """The id 0 counts as the background."""
    cases = [target == field.ignore_id, (target == 0) & (prediction == 0), target == prediction]
    kinds = np.select([*cases, prediction == 0, target == 0], [0, 0, 1, 2, 3], 4)[..., 0]
    colors = np.array([_WHITE, _RIGHT, _MISSED, _ADDED, _CONFUSED], np.uint8)
    return colors[kinds], ["blue: missed", "red: added", "yellow: mixed up"]


def level_error(target: np.ndarray, prediction: np.ndarray, bands: bool) -> Error:
    """The channel that is farthest off. Bands have any unit, so their scale is the target's own range."""
    known, span = np.ones(target.shape, bool), 1.0
    if bands and (known := measured(target, prediction)).any():
        span = float(np.ptp(target[known])) or 1.0
    difference = np.nan_to_num(np.subtract(prediction, target, out=np.zeros_like(target), where=known), nan=span)
    worst = np.take_along_axis(difference, np.abs(difference).argmax(axis=2, keepdims=True), axis=2)
    strength = np.minimum(np.abs(worst) / (_FULL_COLOR_AT * span), 1)
    colors = 255 - strength * (255 - np.where(worst < 0, _MISSED, _ADDED))
    return np.rint(colors).astype(np.uint8), ["blue: too low", "red: too high"]
