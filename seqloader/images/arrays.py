"""Writing a result straight to where it is wanted."""

from __future__ import annotations

import numpy as np

# Copying pictures into a stack spares Python for each of them at every later stage. From this size on, it costs more.
LARGE_PICTURE_BYTES = 512 << 10


def fitting_array(out: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype | None) -> np.ndarray:
    """`out` if it has this shape and dtype, and otherwise a new array that has."""
    if out is not None and out.shape == shape and out.dtype == dtype:
        return out
    return np.empty(shape, dtype)
