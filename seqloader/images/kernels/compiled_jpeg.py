"""The loop for reduced JPEG files. Only `resize="fast"` needs it, so it is loaded apart."""

from __future__ import annotations

import numpy as np
from numba import types

from . import jpeg_scan
from .caching import array_type, compile_loop

MEANS, FRACTION_BITS = jpeg_scan.MEANS, jpeg_scan.FRACTION_BITS

decode_scan = compile_loop(
    jpeg_scan.decode_scan,
    array_type(np.uint8, 1),
    array_type(np.uint8, 3),
    array_type(np.int32, 3),
    array_type(np.uint8, 1),
    array_type(np.uint8, 2),
    types.intp,
    array_type(np.uint8, 2, readonly=False),
)
