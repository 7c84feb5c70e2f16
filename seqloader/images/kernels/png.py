"""Undoing the filter of each row of a PNG."""

from __future__ import annotations

import numba
import numpy as np

from .compile import Kernel, array_type, subroutine

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BLOCK_BYTES = 3 * 32


@subroutine
def _nearest_neighbour(left: np.int64, above: np.int64, corner: np.int64) -> np.int64:
    """Paeth's predictor, in a form that the compiler turns into conditional moves."""
    low, high = (left, above) if left < above else (above, left)
    threshold = 3 * corner - left - above
    if threshold <= low:
        return high
    if high <= threshold:
        return low
    return corner


@subroutine
def _undo_sub(line: np.ndarray, row: np.ndarray, step: int) -> None:
    for first in range(step):
        left = 0
        for i in range(np.uintp(first), np.uintp(len(row)), np.uintp(step)):  # Unsigned: no test for negatives.
            left += line[i]
            row[i] = left


@subroutine
def _undo_up(line: np.ndarray, row: np.ndarray, above: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = line[i] + above[i]


@subroutine
def _undo_average(line: np.ndarray, row: np.ndarray, above: np.ndarray, step: int) -> None:
    for i in range(step):
        row[i] = line[i] + (above[i] >> 1)
    for i in range(np.uintp(step), np.uintp(len(row))):
        row[i] = line[i] + ((above[i] + row[i - np.uintp(step)]) >> 1)


@subroutine
def _undo_paeth(line: np.ndarray, row: np.ndarray, above: np.ndarray, step: int) -> None:
    for first in range(step):
        left = corner = np.int64(0)
        for i in range(np.uintp(first), np.uintp(len(row)), np.uintp(step)):
            upper = np.int64(above[i])
            if upper != corner:  # In flat areas, the nearest is the left one.
                left = _nearest_neighbour(left, upper, corner)
            left, corner = (line[i] + left) & 255, upper
            row[i] = left


# Each byte waits for its left neighbour, so three channels at a time are up to twice as fast.


@subroutine
def _undo_sub_rgb(line: np.ndarray, row: np.ndarray) -> None:
    red = green = blue = 0
    for pixel in range(len(row) // 3):
        i = 3 * pixel
        red, green, blue = red + line[i], green + line[i + 1], blue + line[i + 2]
        row[i], row[i + 1], row[i + 2] = red, green, blue


@subroutine
def _undo_paeth_rgb(whole_line: np.ndarray, whole_row: np.ndarray, whole_above: np.ndarray) -> None:
    red = green = blue = np.int64(0)
    corner = red, green, blue
    for start in range(0, len(whole_row), _BLOCK_BYTES):
        end = start + _BLOCK_BYTES
        line, row, above = whole_line[start:end], whole_row[start:end], whole_above[start:end]
        if (red, green, blue) == corner and _is_zero(line):  # As in a render's background: it repeats the row above.
            red, green, blue = corner = _rgb(above, len(above) - 3)
            _undo_up(line, row, above)
            continue
        for pixel in range(len(row) // 3):
            i = 3 * pixel
            upper = _rgb(above, i)
            red = (line[i] + _nearest_neighbour(red, upper[0], corner[0])) & 255
            green = (line[i + 1] + _nearest_neighbour(green, upper[1], corner[1])) & 255
            blue = (line[i + 2] + _nearest_neighbour(blue, upper[2], corner[2])) & 255
            row[i], row[i + 1], row[i + 2] = red, green, blue
            corner = upper


@subroutine
def _rgb(row: np.ndarray, i: int) -> tuple[np.int64, np.int64, np.int64]:
    return np.int64(row[i]), np.int64(row[i + 1]), np.int64(row[i + 2])


@subroutine
def _is_zero(line: np.ndarray) -> bool:
    bits = np.uint8(0)
    for i in range(len(line)):  # With no early exit, it compiles to a few wide instructions.
        bits |= line[i]
    return not bits


def _unfilter(memory: np.ndarray, height: int, row_bytes: int, step: int) -> bool:
    """Turn the lines in `memory`, which begin after `row_bytes`, into rows at its start. False for an unknown filter.

    Each line is a filter's number and one row's bytes, `step` to a pixel. A row overwrites the line before its own,
    which is still in the processor's cache.
    """
    above = memory[:row_bytes]
    for i in range(row_bytes):  # Above the first row are zeros, and each is read before that row overwrites it.
        above[i] = 0
    for y in range(height):
        start = row_bytes + y * (row_bytes + 1)
        kind, line = memory[start], memory[start + 1 : start + 1 + row_bytes]
        row = memory[y * row_bytes : (y + 1) * row_bytes]
        if kind == _NONE:
            for i in range(len(row)):
                row[i] = line[i]
        elif kind == _SUB and step == 3:
            _undo_sub_rgb(line, row)
        elif kind == _SUB:
            _undo_sub(line, row, step)
        elif kind == _UP:
            _undo_up(line, row, above)
        elif kind == _AVERAGE:
            _undo_average(line, row, above, step)
        elif kind == _PAETH and step == 3:
            _undo_paeth_rgb(line, row, above)
        elif kind == _PAETH:
            _undo_paeth(line, row, above, step)
        else:
            return False
        above = row
    return True


unfilter = Kernel(_unfilter, array_type(np.uint8, 1, readonly=False), *[numba.types.intp] * 3, allocates=False)
