"""What both warps share."""

from __future__ import annotations

import numba
import numpy as np


@numba.njit
def copy_bytes(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):  # Numba's own slice assignment is several times slower.
        out[i] = source[i]


@numba.njit(error_model="numpy")
def inverse_of(matrix: np.ndarray) -> np.ndarray:
    """The upper two rows of the inverse of a 3×3 affine matrix."""
    xx, xy, right = matrix[0, 0], matrix[0, 1], matrix[0, 2]
    yx, yy, down = matrix[1, 0], matrix[1, 1], matrix[1, 2]
    return np.array(((yy, -xy, xy * down - yy * right), (-yx, xx, yx * right - xx * down))) / (xx * yy - xy * yx)
