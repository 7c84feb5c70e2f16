"""A tiny gray version of each picture, which an altered copy nearly shares."""

from __future__ import annotations

import cv2
import numpy as np

from .resampling import WHOLE, resampled

SIGNATURE_SIDE = 32
_UNSEEN_SHARE = 0.2


def signature(pixels: np.ndarray) -> np.ndarray:
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    while min(gray.shape) >= 8 * SIGNATURE_SIDE:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2), interpolation=cv2.INTER_AREA)
    # Plain averages of blocks would alias, so that a crop changed them in ways that no shift undoes.
    small = resampled(gray.astype(np.float32), WHOLE, (SIGNATURE_SIDE, SIGNATURE_SIDE), 0.6)
    return np.rint(small).astype(np.uint8)


def look_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two signatures differ nowhere by more than a small share of their contrast."""
    return bool(cv2.absdiff(first, second).max() <= _UNSEEN_SHARE * np.ptp([first, second]))
