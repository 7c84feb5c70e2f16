"""Brightness, contrast, saturation and hue of gray or RGB pictures in uint8, as one linear map."""

from __future__ import annotations

import numba
import numpy as np
from numpy import float32, int32

_compile = numba.njit(error_model="numpy", fastmath={"contract", "nnan", "nsz"})


@_compile
def _mean_gray(picture: np.ndarray, luma: np.ndarray) -> float:
    sums = np.zeros(picture.shape[1], np.uint32)  # Of columns, which needs no sorting of bytes into channels.
    for y in range(len(picture)):
        for i in range(len(sums)):
            sums[i] += picture[y, i]
    total = 0.0
    for start in range(0, len(sums), len(luma)):
        for channel in range(len(luma)):
            total += luma[channel] * sums[start + channel]
    return total * len(luma) / picture.size


@_compile
def _rounded(level: float32) -> int32:
    return int32(min(max(np.rint(level), float32(0)), float32(255)))


@_compile
def _mix_rgb(levels: np.ndarray, mixing: np.ndarray, offset: float32) -> None:
    rr, rg, rb = float32(mixing[0, 0]), float32(mixing[0, 1]), float32(mixing[0, 2])
    gr, gg, gb = float32(mixing[1, 0]), float32(mixing[1, 1]), float32(mixing[1, 2])
    br, bg, bb = float32(mixing[2, 0]), float32(mixing[2, 1]), float32(mixing[2, 2])
    for i in range(len(levels) // 3):
        red, green, blue = float32(levels[3 * i]), float32(levels[3 * i + 1]), float32(levels[3 * i + 2])
        levels[3 * i] = _rounded(offset + rr * red + rg * green + rb * blue)
        levels[3 * i + 1] = _rounded(offset + gr * red + gg * green + gb * blue)
        levels[3 * i + 2] = _rounded(offset + br * red + bg * green + bb * blue)


@_compile
def _mix_gray(levels: np.ndarray, gain: float32, offset: float32) -> None:
    for i in range(len(levels)):
        levels[i] = _rounded(offset + gain * float32(levels[i]))


def mix_colors(pictures: np.ndarray, mixings: np.ndarray, mean_gains: np.ndarray, luma: np.ndarray) -> None:
    """Each pixel of picture `n` becomes `mixings[n] @ pixel`, plus `mean_gains[n]` times the picture's mean gray.

    `pictures` are (count, height, the bytes of a row), and change in place. `luma` has a weight for each channel.
    """
    for n in range(len(pictures)):
        offset = float32(mean_gains[n] * _mean_gray(pictures[n], luma))
        if len(luma) == 3:
            _mix_rgb(pictures[n].reshape(-1), mixings[n], offset)
        else:
            _mix_gray(pictures[n].reshape(-1), float32(mixings[n, 0, 0]), offset)
