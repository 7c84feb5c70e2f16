"""A few numbers for each picture, which an altered copy nearly shares."""

from __future__ import annotations

import cv2
import numpy as np

from .pictures import Picture, resized

_SIDE = 16
SIGNATURE_DTYPE = np.dtype([("levels", np.uint8, (_SIDE, _SIDE))])


def signature(picture: Picture) -> tuple[np.ndarray, ...]:
    """One value of `SIGNATURE_DTYPE`."""
    return (resized(cv2.cvtColor(picture.pixels, cv2.COLOR_RGB2GRAY), (_SIDE, _SIDE)),)
