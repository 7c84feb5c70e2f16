"""The loops of the built-in transforms. They take longer to compile than all others, so they are loaded apart."""

from __future__ import annotations

import numpy as np
from numba import types

from . import bilinear_warp, color_mixing, nearest_warp
from .caching import array_type, compile_loop

_PICTURES, _OUT = array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)
_MATRICES, _FILL = array_type(np.float64, 3), array_type(np.uint8, 1)

warp_bilinear = compile_loop(bilinear_warp.warp_bilinear, _PICTURES, _MATRICES, _FILL, _OUT)
warp_nearest = compile_loop(nearest_warp.warp_nearest, _PICTURES, _MATRICES, _FILL, types.boolean, _OUT)
mix_colors = compile_loop(
    color_mixing.mix_colors, _OUT, array_type(np.float32, 3), array_type(np.float64, 1), array_type(np.float32, 1)
)
