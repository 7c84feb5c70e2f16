"""Importing this compiles every loop, so that no loader thread ever has to.

The loops free the GIL and check no bounds: they trust the shapes that they are given.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types

from . import arithmetic, png_filters

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")


def _compile(function: Callable[..., Any], *arguments: Any) -> Any:
    # Under a name of its own: processes that start together can mix up the signatures that share a cache file.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += f"_{arguments[0].dtype}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit([arguments], cache=True, **options)(named)
    except Exception:  # There is nowhere to keep the machine code, or what was kept is damaged.
        return numba.njit([arguments], **options)(named)


def _array(dtype: type, dimensions: int, readonly: bool = True) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


def _blender(pixel: type, weight: type) -> Any:
    taps = _array(np.intp, 2), _array(weight, 2)
    return _compile(arithmetic.blend_rows, _array(pixel, 2), *taps, types.float64, _array(pixel, 2, readonly=False))


unfilter = _compile(png_filters.unfilter, _array(np.uint8, 2), _array(np.uint8, 2, readonly=False), types.intp)
scale = _compile(
    arithmetic.scale, _array(np.uint8, 1), types.float32, types.float32, _array(np.float32, 1, readonly=False)
)
blend_rows = {
    np.dtype(np.uint8): _blender(np.uint8, np.float32),
    np.dtype(np.uint16): _blender(np.uint16, np.float64),
    np.dtype(np.float32): _blender(np.float32, np.float64),
}
