"""Importing this compiles every loop, so that no loader thread ever has to.

The loops free the GIL and check no bounds: they trust the shapes that they are given.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from . import arithmetic, png_filters, random_numbers, streaming
from .caching import array_type, compile_loop

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")


def _blender(pixel: type, weight: type) -> Any:
    taps = array_type(np.intp, 2), array_type(weight, 2)
    return compile_loop(
        arithmetic.blend_rows, array_type(pixel, 2), *taps, types.float64, array_type(pixel, 2, readonly=False)
    )


unfilter = compile_loop(png_filters.unfilter, array_type(np.uint8, 1, readonly=False), *[types.intp] * 3)
scale = compile_loop(
    streaming.scale,
    array_type(np.uint8, 1),
    array_type(np.float32, 1),
    array_type(np.float32, 1),
    array_type(np.float32, 1, readonly=False),
)
halve = {  # by the number of channels
    1: compile_loop(arithmetic.halve_gray, array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)),
    3: compile_loop(arithmetic.halve_rgb, array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)),
}
ROWS_IN_A_COPY = 32
copy_rows = compile_loop(
    streaming.copy_rows,
    types.UniTuple(array_type(np.uint8, 1), ROWS_IN_A_COPY),
    array_type(np.uint8, 2, readonly=False),
)
seed_states = compile_loop(
    random_numbers.seed_states,
    array_type(np.uint32, 1),
    types.intp,
    array_type(np.uint32, 2),
    array_type(np.uint64, 2, readonly=False),
)
uniform = compile_loop(
    random_numbers.uniform, array_type(np.uint64, 2), types.intp, array_type(np.float64, 2, readonly=False)
)
blend_rows = {
    np.dtype(np.uint8): _blender(np.uint8, np.float32),
    np.dtype(np.uint16): _blender(np.uint16, np.float64),
    np.dtype(np.float32): _blender(np.float32, np.float64),
}
