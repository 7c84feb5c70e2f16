"""Linear changes to the colours of a run of pictures."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from ..images.color import LUMA
from ..images.kernels import compiled_transforms
from .stacks import as_rows_of_bytes

_GRAY_LUMA = np.ones(1, np.float32)


class Mixing(NamedTuple):
    """A pixel of picture `n` becomes `matrices[n] @ pixel`, plus `mean_gains[n]` times the picture's mean gray."""

    matrices: np.ndarray  # (count, 3, 3)
    mean_gains: np.ndarray


def mix(stack: np.ndarray, mixing: Mixing) -> None:
    """Change a contiguous stack of gray, RGB or RGBA pictures in place. Alpha stays."""
    loops, channels = compiled_transforms, stack.shape[3]
    matrices, luma = mixing.matrices, LUMA
    if channels == 1:  # A gray pixel stands for three equal channels, and stays gray.
        matrices, luma = matrices[:, :1].sum(axis=2, keepdims=True), _GRAY_LUMA
    if loops and stack.dtype == np.uint8 and channels == len(luma):
        loops.mix_colors(as_rows_of_bytes(stack), matrices, mixing.mean_gains, luma)
        return
    colors = len(luma)
    for picture, matrix, mean_gain in zip(stack, matrices, mixing.mean_gains, strict=True):
        affine = np.eye(channels, channels + 1)
        affine[:colors, :colors] = matrix
        affine[:colors, -1] = mean_gain * np.dot(luma, cv2.mean(picture)[:colors])
        picture[...] = cv2.transform(picture, affine).reshape(picture.shape)
