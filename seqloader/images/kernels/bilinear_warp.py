"""An affine warp of gray or RGB pictures in uint8, with bilinear interpolation.

Each row is done in short passes, because the compiler can vectorise all but the one that gathers the neighbours.
To make that one cheap, the picture is first copied into a frame, where one load gives two or four of them.
"""

from __future__ import annotations

import numba
import numpy as np
from numpy import float32, int32, uint32, uintp
from numpy.lib.stride_tricks import as_strided

from .affine import copy_bytes, inverse_of

_FRAME = 3  # One pixel of fill goes before a picture and two after it, so that every neighbour exists.
_VECTOR = 16  # Rows are done in multiples of this many pixels, as a loop's last few would be done one by one.

_compile = numba.njit(error_model="numpy", fastmath={"contract", "nnan", "nsz"})


@_compile
def _mark_differences(row: np.ndarray, blank: np.ndarray, marks: np.ndarray) -> bool:
    any_bits = np.uint8(0)
    for i in range(len(row)):
        bits = np.uint8(row[i] ^ blank[i])
        marks[i] |= bits
        any_bits = np.uint8(any_bits | bits)
    return any_bits != 0


@_compile
def _content(picture: np.ndarray, blank: np.ndarray, channels: int) -> tuple[int, int, int, int]:
    """Top, left, height and width without the margins that have the fill's colour, as half of a render has."""
    marks = np.zeros(picture.shape[1], np.uint8)
    top, bottom = len(picture), 0
    for y in range(len(picture)):
        if _mark_differences(picture[y], blank, marks):
            top, bottom = min(top, y), y + 1
            if marks[0] and marks[-1]:  # A photo has no margins to find.
                bottom = len(picture)
                break
    if top >= bottom:
        return 0, 0, 0, 0
    first, last = 0, len(marks) - 1
    while not marks[first]:
        first += 1
    while not marks[last]:
        last -= 1
    return top, first // channels, bottom - top, last // channels + 1 - first // channels


@_compile
def _widen_gray(levels: np.ndarray, below: np.ndarray, words: np.ndarray) -> None:
    """Each word gets a pixel and its neighbours to the right, below, and both."""
    for i in range(len(words)):
        upper = uint32(levels[i]) | (uint32(levels[i + 1]) << uint32(8))
        words[i] = upper | (uint32(below[i]) << uint32(16)) | (uint32(below[i + 1]) << uint32(24))


@_compile
def _frame(content: np.ndarray, left: int, width: int, blank: np.ndarray, channels: int, framed: np.ndarray) -> None:
    """Copy `width` pixels of each row, from `left` on, into a frame of the fill's colour."""
    stride = (width + _FRAME) * channels
    for y in (0, len(content) + 1, len(content) + 2):
        copy_bytes(blank, framed[y * stride : (y + 1) * stride])
    for y in range(len(content)):
        row = framed[(y + 1) * stride : (y + 2) * stride]
        copy_bytes(content[y, left * channels :], row[channels : -2 * channels])
        for i in range(channels):
            row[i] = row[-2 * channels + i] = row[-channels + i] = blank[i]


@_compile
def _narrowed(first: int, last: int, start: float, step: float, limit: int) -> tuple[int, int]:
    """A range that still holds every x of `range(first, last)` for which `0 < start + step * x < limit`."""
    if abs(step) < 1e-9:
        return first, last
    low, high = -start / step, (limit - start) / step
    if step < 0:
        low, high = high, low
    first = int(min(max(first, np.floor(low)), last))
    return first, int(max(min(last, np.ceil(high) + 1), first))


@_compile
def _locate(line: tuple[float, ...], height: int, width: int, indexes: np.ndarray, shares: np.ndarray) -> None:
    """For each new pixel along a line, its upper left neighbour, and how far right and down from that it lies."""
    x0, y0, dx, dy = float32(line[0]), float32(line[1]), float32(line[2]), float32(line[3])
    stride, last_x, last_y = int32(width + _FRAME), float32(width + 1), float32(height + 1)
    for i in range(len(indexes)):
        x = min(max(x0 + dx * float32(int32(i)), float32(0)), last_x)
        y = min(max(y0 + dy * float32(int32(i)), float32(0)), last_y)
        column, row = int32(x), int32(y)
        indexes[i] = int32(row * stride) + column
        shares[0, i], shares[1, i] = x - float32(column), y - float32(row)


@_compile
def _gather(values: np.ndarray, indexes: np.ndarray, offset: int, out: np.ndarray) -> None:
    for i in range(len(indexes)):
        out[i] = values[uintp(indexes[i] + offset)]


@_compile
def _level(word: uint32, shift: int) -> float32:
    return float32(int32(uint32(word >> uint32(shift)) & uint32(255)))


@_compile
def _blend(a: float32, b: float32, c: float32, d: float32, right: float32, down: float32) -> int32:
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return int32(np.rint(upper + (lower - upper) * down))


@_compile
def _blend_rgb(upper: np.ndarray, lower: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """Each two words hold six levels: a pixel and its neighbour to the right."""
    for i in range(len(out) // 3):
        a, b, c, d = upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]
        right, down = shares[0, i], shares[1, i]
        red = _blend(_level(a, 0), _level(a, 24), _level(c, 0), _level(c, 24), right, down)
        green = _blend(_level(a, 8), _level(b, 0), _level(c, 8), _level(d, 0), right, down)
        blue = _blend(_level(a, 16), _level(b, 8), _level(c, 16), _level(d, 8), right, down)
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = red, green, blue


@_compile
def _blend_gray(words: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        word = words[i]
        out[i] = _blend(
            _level(word, 0), _level(word, 8), _level(word, 16), _level(word, 24), shares[0, i], shares[1, i]
        )


def warp_bilinear(pictures: np.ndarray, matrices: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """`pictures` and `out` are (count, height, the bytes of a row), and `fill` is one pixel.

    `matrices[n]` takes a pixel of picture `n` from its old (x, y, 1) to its new. `out` may be `pictures` itself.
    """
    channels = len(fill)
    count, full_height, full_width = len(pictures), pictures.shape[1], pictures.shape[2] // channels
    blank = np.empty((full_width + _FRAME) * channels, np.uint8)
    for i in range(len(blank)):
        blank[i] = fill[i % channels]
    most_pixels = (full_height + _FRAME) * (full_width + _FRAME)
    memory = np.empty(most_pixels * channels // 8 + 2, np.uint64)
    framed = memory.view(np.uint8)
    rgb_pairs = as_strided(memory, (most_pixels,), (3,))  # They overlap: each pixel with the next.
    words = np.empty(most_pixels, np.uint32)
    indexes, shares = np.empty(full_width, np.int32), np.empty((2, full_width), np.float32)
    upper, lower = np.empty(full_width, np.uint64), np.empty(full_width, np.uint64)
    upper_words, lower_words = upper.view(np.uint32), lower.view(np.uint32)

    for n in range(count):
        top, left, height, width = _content(pictures[n], blank, channels)
        stride = width + _FRAME
        _frame(pictures[n, top : top + height], left, width, blank, channels, framed)
        if channels == 1:
            _widen_gray(framed, framed[stride:], words[: (height + _FRAME - 1) * stride - 1])
        inverse = inverse_of(matrices[n])
        dx, dy = inverse[0, 0], inverse[1, 0]
        for y in range(full_height):
            x0 = inverse[0, 1] * y + inverse[0, 2] - left + 1
            y0 = inverse[1, 1] * y + inverse[1, 2] - top + 1
            first, last = _narrowed(0, full_width, x0, dx, width + 1)
            first, last = _narrowed(first, last, y0, dy, height + 1)
            length = min((last - first + _VECTOR - 1) // _VECTOR * _VECTOR, full_width)
            first = min(first, full_width - length)
            if length < full_width:
                copy_bytes(blank, out[n, y])
            row, some = out[n, y, first * channels : (first + length) * channels], indexes[:length]
            _locate((x0 + dx * first, y0 + dy * first, dx, dy), height, width, some, shares)
            if channels == 3:
                _gather(rgb_pairs, some, 0, upper)
                _gather(rgb_pairs, some, stride, lower)
                _blend_rgb(upper_words, lower_words, shares, row)
            else:
                _gather(words, some, 0, upper_words)
                _blend_gray(upper_words, shares, row)
