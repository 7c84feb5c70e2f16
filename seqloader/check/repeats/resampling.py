"""Smooth, exact resampling of a part of a picture, for comparing it with a cropped copy."""

from __future__ import annotations

import numpy as np

MAX_CROP = 0.05  # of each side
WHOLE = np.zeros(4)


def resampled(pictures: np.ndarray, crop: np.ndarray, size: tuple[int, int], blur: float = 0.9) -> np.ndarray:
    """Float pictures without the shares `crop` of their top, bottom, left and right, at another size.

    Gaussian weights shift and blur every place alike, which bilinear and bicubic ones do not. `blur` is their
    deviation in new pixels. Leading axes of `pictures` and `crop` broadcast.
    """
    down = _weights(crop[..., 0], crop[..., 1], pictures.shape[-2], size[0], blur)
    across = _weights(crop[..., 2], crop[..., 3], pictures.shape[-1], size[1], blur)
    return np.asarray(down @ pictures @ across.swapaxes(-1, -2))


def _weights(before: np.ndarray, after: np.ndarray, old_length: int, new_length: int, blur: float) -> np.ndarray:
    step = ((1 - before - after) * old_length / new_length)[..., None, None].astype(np.float32)
    start = (before * old_length - 0.5)[..., None, None].astype(np.float32)
    places = np.arange(0.5, new_length, dtype=np.float32)[:, None]
    distances = places - (np.arange(old_length, dtype=np.float32) - start) / step
    squares = distances * distances
    squares -= squares.min(axis=-1, keepdims=True)  # so that the nearest pixel counts, however much is enlarged
    # The bound keeps the far weights from being subnormal numbers, which are slow to multiply.
    weights = np.exp(np.maximum(squares * (-0.5 / blur**2), -30))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
