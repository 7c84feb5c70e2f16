"""What OpenCV can be trusted with."""

import numpy as np

# It silently narrows wider integers.
OPENCV_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "int32", "float32", "float64"))
MOST_CHANNELS = 4  # Its limit differs between functions and versions, and a fill has only four levels.


def suits_opencv(array: np.ndarray) -> bool:
    """Whether OpenCV can move the pixels of `array`."""
    if array.ndim == 3:
        return array.dtype in OPENCV_TYPES and array.shape[2] <= MOST_CHANNELS
    return array.dtype in OPENCV_TYPES and array.ndim == 2
