"""A tiny gray version of each picture, which an altered copy nearly shares."""

from __future__ import annotations

import cv2
import numpy as np

from ..pictures import Picture
from .resampling import WHOLE, resampled

SIDE = 32
SIGNATURE_DTYPE = np.dtype([("levels", np.uint8, (SIDE, SIDE))])
_UNSEEN_SHARE = 0.2


def signature(picture: Picture) -> tuple[np.ndarray, ...]:
    """One value of `SIGNATURE_DTYPE`."""
    return (tiny_gray(picture.shown),)


def tiny_gray(pixels: np.ndarray) -> np.ndarray:
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    while min(gray.shape) >= 8 * SIDE:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2), interpolation=cv2.INTER_AREA)
    # Plain averages of blocks would alias, so that a crop changed them in ways that no shift undoes.
    return np.rint(resampled(gray.astype(np.float32), WHOLE, (SIDE, SIDE), 0.6)).astype(np.uint8)


def look_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two signatures differ nowhere by more than a small share of their contrast."""
    levels = first["levels"], second["levels"]
    return bool(cv2.absdiff(*levels).max() <= _UNSEEN_SHARE * np.ptp(levels))
