"""The loops of the built-in transforms. They take longer to compile than all others, so they are loaded apart."""

from __future__ import annotations

import numpy as np
from numba import types

from . import bilinear_warp, color_mixing, matrices, nearest_warp
from .compile import Kernel, array_type

_PICTURES, _OUT = array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)
_MATRICES, _NEW_MATRICES = array_type(np.float64, 3), array_type(np.float64, 3, readonly=False)
_FILL, _LUMA = array_type(np.uint8, 1), array_type(np.float32, 1)
_DRAWS, _LIMITS = array_type(np.float64, 2), types.UniTuple(types.float64, 4)

warp_bilinear = Kernel(bilinear_warp.warp_bilinear, _PICTURES, _MATRICES, _FILL, _OUT)
warp_nearest = Kernel(nearest_warp.warp_nearest, _PICTURES, _MATRICES, _FILL, types.boolean, _OUT)
mix_colors = Kernel(color_mixing.mix_colors, _OUT, _MATRICES, array_type(np.float64, 1), _LUMA)

mirrors = Kernel(matrices.mirrors, _DRAWS, types.boolean, types.boolean, _NEW_MATRICES)
warps = Kernel(matrices.warps, _DRAWS, _LIMITS, types.UniTuple(types.float64, 2), types.float64, _NEW_MATRICES)
about_centre = Kernel(matrices.about_centre, _MATRICES, types.intp, types.intp, _NEW_MATRICES)
products = Kernel(matrices.products, _MATRICES, _MATRICES, _NEW_MATRICES)
color_changes = Kernel(
    matrices.color_changes, _DRAWS, _LIMITS, _LUMA, _NEW_MATRICES, array_type(np.float64, 1, readonly=False)
)
