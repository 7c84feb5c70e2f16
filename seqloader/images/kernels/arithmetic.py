"""Loops that NumPy would take several passes over memory for."""

from __future__ import annotations

import numpy as np


def scale(levels: np.ndarray, divisor: np.float32, offset: np.float32, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = np.float32(levels[i]) / divisor + offset


def scale_columns(levels: np.ndarray, divisors: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for y in range(len(out)):
        row, scaled = levels[y], out[y]
        for x in range(len(scaled)):
            scaled[x] = np.float32(row[x]) / divisors[x] + offsets[x]


def blend_rows(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray, start: float, out: np.ndarray) -> None:
    """`out[y]` becomes `start` plus each of `rows[sources[y]]` times its weight, added in that order."""
    total = np.empty(out.shape[1], weights.dtype)
    for y in range(len(out)):
        total[:] = start
        for tap in range(weights.shape[1]):
            weight, row = weights[y, tap], rows[sources[y, tap]]
            if weight:
                for x in range(len(total)):
                    total[x] += weight * row[x]
        blended = out[y]
        for x in range(len(total)):
            blended[x] = total[x]
