"""A tiny gray version of each picture, which an altered copy nearly shares."""

from __future__ import annotations

import cv2
import numpy as np

from .pictures import Picture

SIDE = 32
SIGNATURE_DTYPE = np.dtype([("levels", np.uint8, (SIDE, SIDE))])
_UNSEEN_SHARE = 0.25


def signature(picture: Picture) -> tuple[np.ndarray, ...]:
    """One value of `SIGNATURE_DTYPE`."""
    gray = cv2.cvtColor(picture.shown, cv2.COLOR_RGB2GRAY)
    return (cv2.resize(gray, (SIDE, SIDE), interpolation=cv2.INTER_AREA),)


def look_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two signatures differ nowhere by more than a small share of their contrast."""
    levels = first["levels"], second["levels"]
    return bool(cv2.absdiff(*levels).max() <= _UNSEEN_SHARE * np.ptp(levels))
