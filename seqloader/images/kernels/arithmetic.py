"""Loops for which NumPy would take several passes over memory."""

from __future__ import annotations

import numpy as np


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


def halve_rgb(pixels: np.ndarray, result: np.ndarray) -> None:
    """Each pixel of `result` becomes the mean of 2×2 `pixels`. A half is rounded up, as in OpenCV's INTER_AREA."""
    rows, out = pixels.reshape(len(pixels), -1), result.reshape(len(result), -1)
    # Averaging at every pixel and keeping every other one is faster, as the first loop takes wide instructions.
    means = np.empty(rows.shape[1] - 3, np.uint8)
    for y in range(len(out)):
        upper, lower, halved = rows[2 * y], rows[2 * y + 1], out[y]
        for i in range(len(means)):
            means[i] = (upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
        for x in range(len(halved) // 3):
            for channel in range(3):
                halved[3 * x + channel] = means[6 * x + channel]


def halve_gray(pixels: np.ndarray, result: np.ndarray) -> None:
    """As `halve_rgb`. OpenCV would wake its own threads for this, which takes longer than the work."""
    rows, out = pixels.reshape(len(pixels), -1), result.reshape(len(result), -1)
    for y in range(len(out)):
        for x in range(out.shape[1]):
            upper = rows[2 * y, 2 * x] + rows[2 * y, 2 * x + 1]
            out[y, x] = (upper + rows[2 * y + 1, 2 * x] + rows[2 * y + 1, 2 * x + 1] + 2) >> 2
