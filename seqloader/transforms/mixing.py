"""Linear changes to the colours of a run of pictures."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from ..images import kernels
from ..images.color import LUMA
from .stacks import Pictures, as_rows_of_bytes, parts, stack_like

_GRAY_LUMA = np.ones(1, np.float32)


class Mixing(NamedTuple):
    """A pixel of picture `n` becomes `matrices[n] @ pixel`, plus `mean_gains[n]` times the picture's mean gray."""

    matrices: np.ndarray  # (count, 3, 3)
    mean_gains: np.ndarray


def mix(pictures: Pictures, mixing: Mixing, out: np.ndarray | None = None) -> np.ndarray:
    """Gray, RGB or RGBA pictures as a stack, which is `out` if they fit it. Alpha stays."""
    out, loops = stack_like(pictures, out), kernels.transform_loops()
    matrices, luma = mixing.matrices, LUMA
    if out.shape[3] == 1:  # A gray pixel stands for three equal channels, and stays gray.
        matrices, luma = matrices[:, :1].sum(axis=2, keepdims=True), _GRAY_LUMA
    if loops and out.dtype == np.uint8 and out.shape[3] == len(luma):
        matrices, rows = matrices.astype(np.float32), as_rows_of_bytes(out)
        for span, some in parts(pictures):
            loops.mix_colors(some, matrices[span], mixing.mean_gains[span], luma, rows[span])
        return out
    colors = len(luma)
    for picture, matrix, mean_gain, place in zip(pictures, matrices, mixing.mean_gains, out, strict=True):
        affine = np.eye(out.shape[3], out.shape[3] + 1)
        affine[:colors, :colors] = matrix
        affine[:colors, -1] = mean_gain * np.dot(luma, cv2.mean(picture)[:colors])
        place[...] = cv2.transform(picture, affine).reshape(picture.shape)
    return out
