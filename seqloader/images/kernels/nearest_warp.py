"""An affine warp that takes the nearest pixel, and so suits pixels of any type. Flips and turns are such warps."""

from __future__ import annotations

import numba
import numpy as np
from numpy import float32, int32, uintp

from .affine import copy_bytes, inverse_of

_compile = numba.njit(error_model="numpy")


@_compile
def _locate(line: tuple[float, ...], height: int, width: int, repeat_edge: bool, indexes: np.ndarray) -> None:
    """For each new pixel along a line, the number of the nearest old one, or -1 where there is none."""
    x0, y0, dx, dy = float32(line[0]), float32(line[1]), float32(line[2]), float32(line[3])
    last_x, last_y = float32(width - 1), float32(height - 1)
    for i in range(len(indexes)):
        x, y = np.rint(x0 + dx * float32(int32(i))), np.rint(y0 + dy * float32(int32(i)))
        column, row = min(max(x, float32(0)), last_x), min(max(y, float32(0)), last_y)
        index = int32(int32(int32(row) * int32(width)) + int32(column))
        indexes[i] = index if ((column == x) & (row == y)) | repeat_edge else int32(-1)


@_compile
def _take(pixels: np.ndarray, indexes: np.ndarray, fill: int, out: np.ndarray) -> None:
    for i in range(len(indexes)):
        out[i] = fill if indexes[i] < 0 else pixels[uintp(indexes[i])]


@numba.njit(inline="always")  # With a constant `size`, the loop over a pixel's bytes is unrolled.
def _take_bytes(data: np.ndarray, indexes: np.ndarray, fill: np.ndarray, size: int, out: np.ndarray) -> None:
    for i in range(len(indexes)):
        index = indexes[i]
        for byte in range(size):
            out[uintp(size * i + byte)] = fill[byte] if index < 0 else data[uintp(size * index + byte)]


@_compile
def _mirror(row: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = row[uintp(len(row) - 1 - i)]


@_compile
def _mirror_rgb(row: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out) // 3):
        old = uintp(len(row) - 3 - 3 * i)
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = row[old], row[old + uintp(1)], row[old + uintp(2)]


def warp_nearest(
    pictures: np.ndarray, matrices: np.ndarray, fill: np.ndarray, repeat_edge: bool, out: np.ndarray
) -> None:
    """The arguments are those of `warp_bilinear`, with the bytes of one pixel as `fill`."""
    size = len(fill)
    height, width = pictures.shape[1], pictures.shape[2] // size
    indexes = np.empty(width, np.int32)
    picture = np.empty(pictures.shape[1:], np.uint8)
    data = picture.reshape(-1)
    for n in range(len(pictures)):
        copy_bytes(pictures[n].reshape(-1), data)
        inverse = inverse_of(matrices[n])
        dx, dy = inverse[0, 0], inverse[1, 0]
        for y in range(height):
            x0, y0 = inverse[0, 1] * y + inverse[0, 2], inverse[1, 1] * y + inverse[1, 2]
            is_whole_row = dy == 0 and y0 == np.rint(y0) and 0 <= y0 < height
            is_mirrored = is_whole_row and dx == -1 and x0 == width - 1
            if is_whole_row and dx == 1 and x0 == 0:
                copy_bytes(picture[int(y0)], out[n, y])
            elif is_mirrored and size == 1:
                _mirror(picture[int(y0)], out[n, y])
            elif is_mirrored and size == 3:
                _mirror_rgb(picture[int(y0)], out[n, y])
            else:
                _locate((x0, y0, dx, dy), height, width, repeat_edge, indexes)
                if size == 1:
                    _take(data, indexes, fill[0], out[n, y])
                elif size == 3:
                    _take_bytes(data, indexes, fill, 3, out[n, y])
                elif size == 4:
                    _take(data.view(np.uint32), indexes, fill.view(np.uint32)[0], out[n, y].view(np.uint32))
                else:
                    _take_bytes(data, indexes, fill, size, out[n, y])
