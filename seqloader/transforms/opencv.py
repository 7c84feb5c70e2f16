"""What OpenCV can be trusted with."""

import numpy as np

# It silently narrows wider integers.
OPENCV_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "int32", "float32", "float64"))
