"""Pillow's bilinear filter, which widens as it shrinks so that no source pixel is skipped."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..arrays import fitting_array
from ..kernels.scale import blend_rows
from ..settings import Size


class Span(NamedTuple):
    """An interval of one side, in pixels from the outer edge of the first."""

    start: float
    length: float


def resize_bilinear(
    pixels: np.ndarray, size: Size, down: Span | None = None, across: Span | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """(H, W, C) `pixels` at `size`, in the same dtype. `down` and `across` are what it shows, by default all.

    The result goes into `out`, if it fits there.
    """
    height, width, channels = pixels.shape
    # Blending whole rows suits the processor, so the columns are turned into rows and back.
    rows = _blend_rows(np.ascontiguousarray(pixels).reshape(height, -1), size[0], down or Span(0, height))
    columns = _blend_rows(cv2.transpose(rows).reshape(-1, channels * size[0]), size[1], across or Span(0, width))
    out = fitting_array(out, (*size, channels), pixels.dtype)
    cv2.transpose(columns.reshape(-1, size[0]), out.reshape(size[0], -1))
    return out


def _blend_rows(rows: np.ndarray, count: int, span: Span) -> np.ndarray:
    if len(rows) == count and span == (0, count):
        return rows
    if rows.itemsize == 1:
        sources, weights = _taps(len(rows), count, span, np.float32)
    else:
        sources, weights = _taps(len(rows), count, span, np.float64)
    rounding = 0.0
    if rows.dtype.kind == "u":
        rounding = 0.5
    if rows.dtype in blend_rows:
        out = np.empty((count, rows.shape[1]), rows.dtype)
        blend_rows[rows.dtype](rows, sources, weights, rounding, out)
        return out
    total = np.full((count, rows.shape[1]), rounding, weights.dtype)
    with np.errstate(invalid="ignore"):
        for source, weight in zip(sources.T, weights.T[..., None], strict=True):
            np.add(total, weight * rows[source], out=total, where=weight != 0)
    return total.astype(rows.dtype)


@lru_cache(1024)  # Random crops come in some hundred lengths.
def _taps(old: int, new: int, span: Span, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """For each new row: the old rows under its triangle, and their weights."""
    reach = max(span.length / new, 1)
    centres = (np.arange(new)[:, None] + 0.5) * span.length / new - 0.5 + span.start
    sources = np.floor(centres - reach).astype(np.intp) + 1 + np.arange(math.ceil(2 * reach))
    weights = (1 - np.abs(sources - centres) / reach).clip(0)
    weights[(sources < 0) | (sources >= old)] = 0
    return sources.clip(0, old - 1), (weights / weights.sum(axis=1, keepdims=True)).astype(dtype)
