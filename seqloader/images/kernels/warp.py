"""An affine warp of a gray or RGB picture in uint8, with bilinear interpolation.

Each row is done in short passes, because the compiler can vectorise all but the one that gathers the neighbours.
To make that one cheap, the picture is first copied into a frame, where one load gives two or four of them. Positions
are clamped to the frame, so a fill and a repeated edge differ only in what the frame holds.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32, int32, uint32, uintp

from .compile import Kernel, array_type, subroutine

MAX_PIXELS = 1 << 24  # Positions are float32, which counts exactly up to here.

_FRAME = 3  # One pixel goes before a picture and two after it, so that every neighbour exists.
_VECTOR = 16  # Rows are done in multiples of this many pixels, as a loop's last few would be done one by one.
_PICTURES_IN_A_CALL = 32
_FAR = 1e30  # beyond every position


@subroutine
def _clamp(value: Any, low: Any, high: Any) -> Any:
    value = value if value > low else low  # Numba's own `min` and `max` take long to compile.
    return value if value < high else high


@subroutine
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):  # Numba's own slice assignment is several times slower.
        out[i] = source[i]


@subroutine
def _mark_differences(row: np.ndarray, blank: np.ndarray, marks: np.ndarray) -> bool:
    any_bits = np.uint8(0)
    for i in range(len(row)):
        bits = np.uint8(row[i] ^ blank[i])
        marks[i] |= bits
        any_bits = np.uint8(any_bits | bits)
    return any_bits != 0


@subroutine
def _content(picture: np.ndarray, blank: np.ndarray, marks: np.ndarray, channels: int) -> tuple[int, int, int, int]:
    """Top, left, height and width without the margins that are blank, as half of a render has."""
    for i in range(len(marks)):
        marks[i] = 0
    top, bottom = len(picture), 0
    for y in range(len(picture)):
        if _mark_differences(picture[y], blank, marks):
            top, bottom = _clamp(y, 0, top), y + 1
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


@subroutine
def _widen_gray(levels: np.ndarray, below: np.ndarray, words: np.ndarray) -> None:
    """Each word gets a pixel and its neighbours to the right, below, and both."""
    for i in range(len(words)):
        upper = uint32(levels[i]) | (uint32(levels[i + 1]) << uint32(8))
        words[i] = upper | (uint32(below[i]) << uint32(16)) | (uint32(below[i + 1]) << uint32(24))


@subroutine
def _frame(
    picture: np.ndarray, box: tuple[int, ...], blank: np.ndarray, channels: int, repeat_edge: bool, framed: np.ndarray
) -> None:
    """Copy a box of the picture, with the pixels around it. Beyond the picture those are blank, or its edge."""
    top, left, height, width = box
    stride = (width + _FRAME) * channels
    end = picture.shape[1] - channels
    before, after = _clamp((left - 1) * channels, 0, end), _clamp((left + width) * channels, 0, end)
    for y in range(height + _FRAME):
        old, row = _clamp(top + y - 1, 0, len(picture) - 1), framed[y * stride : (y + 1) * stride]
        if repeat_edge or 1 <= y <= height:
            _copy(picture[old, left * channels :], row[channels : -2 * channels])
        else:
            _copy(blank, row)
        for i in range(channels):
            first = last = blank[i]
            if repeat_edge:
                first, last = picture[old, before + i], picture[old, after + i]
            row[i], row[-2 * channels + i], row[-channels + i] = first, last, last


@subroutine
def _reach(start: int, length: int, side: int, repeat_edge: bool) -> tuple[float, float]:
    """Along one axis of the frame, the positions beyond which all is blank. Content on a repeated edge never ends."""
    low, high = 0.0, length + 1.0
    if repeat_edge and start == 0:
        low = -_FAR
    if repeat_edge and start + length == side:
        high = _FAR
    return low, high


@subroutine
def _narrowed(first: int, last: int, start: float, step: float, reach: tuple[float, float]) -> tuple[int, int]:
    """A range that still holds every x of `range(first, last)` for which `start + step * x` lies within `reach`."""
    if abs(step) < 1e-9:
        return first, last
    low, high = (reach[0] - start) / step, (reach[1] - start) / step
    if step < 0:
        low, high = high, low
    begin: Any = np.intp(_clamp(np.floor(low), np.float64(first), np.float64(last)))
    end: Any = np.intp(_clamp(np.ceil(high) + 1, np.float64(begin), np.float64(last)))
    return begin, end


@subroutine
def _locate(line: tuple[float, ...], height: int, width: int, indexes: np.ndarray, shares: np.ndarray) -> None:
    """For each new pixel along a line, its upper left neighbour, and how far right and down from that it lies."""
    x0, y0, dx, dy = float32(line[0]), float32(line[1]), float32(line[2]), float32(line[3])
    stride, last_x, last_y = int32(width + _FRAME), float32(width + 1), float32(height + 1)
    for i in range(len(indexes)):
        x = _clamp(x0 + dx * float32(int32(i)), float32(0), last_x)
        y = _clamp(y0 + dy * float32(int32(i)), float32(0), last_y)
        column, row = int32(x), int32(y)
        indexes[i] = int32(row * stride) + column
        shares[0, i], shares[1, i] = x - float32(column), y - float32(row)


@subroutine
def _level(word: uint32, shift: int) -> float32:
    return float32(int32(uint32(word >> uint32(shift)) & uint32(255)))


@subroutine
def _blend(a: float32, b: float32, c: float32, d: float32, right: float32, down: float32) -> int32:
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return int32(np.rint(upper + (lower - upper) * down))


@subroutine
def _blend_rgb(upper: np.ndarray, lower: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """Each two words hold six levels: a pixel and its neighbour to the right."""
    for i in range(len(out) // 3):
        a, b, c, d = upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]
        right, down = shares[0, i], shares[1, i]
        red = _blend(_level(a, 0), _level(a, 24), _level(c, 0), _level(c, 24), right, down)
        green = _blend(_level(a, 8), _level(b, 0), _level(c, 8), _level(d, 0), right, down)
        blue = _blend(_level(a, 16), _level(b, 8), _level(c, 16), _level(d, 8), right, down)
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = red, green, blue


@subroutine
def _blend_gray(words: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        word = words[i]
        out[i] = _blend(
            _level(word, 0), _level(word, 8), _level(word, 16), _level(word, 24), shares[0, i], shares[1, i]
        )


@subroutine
def _warp_one(
    picture: np.ndarray, inverse: np.ndarray, fill: np.ndarray, repeat_edge: bool, scratch: Any, rows: np.ndarray
) -> None:
    blank, marks, framed, rgb_pairs, gray_squares, indexes, shares, upper, lower, upper_words, lower_words = scratch
    channels = len(fill)
    full_height, full_width = len(picture), len(indexes)
    for channel in range(channels):
        level = picture[0, channel] if repeat_edge else fill[channel]  # Margins have the colour of the corner.
        for x in range(full_width + _FRAME):
            blank[x * channels + channel] = level
    top, left, height, width = box = _content(picture, blank, marks, channels)

    stride = width + _FRAME
    _frame(picture, box, blank, channels, repeat_edge, framed)
    if channels == 1:
        _widen_gray(framed, framed[stride:], gray_squares[: (height + _FRAME - 1) * stride - 1])

    across, down = _reach(left, width, full_width, repeat_edge), _reach(top, height, full_height, repeat_edge)
    dx, dy = inverse[0], inverse[3]
    for y in range(full_height):
        x0, y0 = inverse[1] * y + inverse[2] - left + 1, inverse[4] * y + inverse[5] - top + 1
        first, last = _narrowed(0, full_width, x0, dx, across)
        first, last = _narrowed(first, last, y0, dy, down)
        length = _clamp((last - first + _VECTOR - 1) // _VECTOR * _VECTOR, 0, full_width)
        first = _clamp(first, 0, full_width - length)
        if length < full_width:
            _copy(blank, rows[y])
        row, some = rows[y, first * channels : (first + length) * channels], indexes[:length]
        _locate((x0 + dx * first, y0 + dy * first, dx, dy), height, width, some, shares)
        if channels == 3:
            for i in range(length):
                upper[i], lower[i] = rgb_pairs[uintp(some[i])], rgb_pairs[uintp(some[i] + stride)]
            _blend_rgb(upper_words, lower_words, shares, row)
        else:
            for i in range(length):
                upper_words[i] = gray_squares[uintp(some[i])]
            _blend_gray(upper_words, shares, row)


def _scratch(height: int, width: int, channels: int) -> tuple[np.ndarray, ...]:
    """The working memory of `_warp_one`. Numba would take longer to compile this than all the loops."""
    count = (height + _FRAME) * (width + _FRAME)
    blank, marks = np.empty((width + _FRAME) * channels, np.uint8), np.empty(width * channels, np.uint8)
    framed = np.empty(count * channels + 8, np.uint8)
    rgb_pairs = np.ndarray(count * channels // 3, np.uint64, framed, 0, (3,))  # They overlap: each pixel with the next.
    gray_squares = np.empty(count if channels == 1 else 0, np.uint32)
    indexes, shares = np.empty(width, np.int32), np.empty((2, width), np.float32)
    upper, lower = np.empty(width, np.uint64), np.empty(width, np.uint64)
    words = upper.view(np.uint32), lower.view(np.uint32)
    return blank, marks, framed, rgb_pairs, gray_squares, indexes, shares, upper, lower, *words


def _warp_each(
    pictures: tuple[np.ndarray, ...],
    numbers: np.ndarray,
    inverses: np.ndarray,
    fill: np.ndarray,
    repeat_edge: bool,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    for n in range(len(numbers)):
        _warp_one(pictures[n], inverses[n], fill, repeat_edge, scratch, out[numbers[n]])


_compiled = Kernel(
    _warp_each,
    numba.types.UniTuple(array_type(np.uint8, 2), _PICTURES_IN_A_CALL),
    array_type(np.intp, 1),
    array_type(np.float64, 2),
    array_type(np.uint8, 1),
    numba.types.boolean,
    numba.typeof(_scratch(2, 2, 3)),
    array_type(np.uint8, 3, readonly=False),
    allocates=False,
)


def warp_bilinear(
    pictures: list[np.ndarray],
    numbers: list[int],
    inverses: np.ndarray,
    fill: np.ndarray,
    repeat_edge: bool,
    out: np.ndarray,
) -> None:
    """Warp each picture by its row of `inverses` into its number of the stack `out`, with few handovers of the GIL.

    All have one shape, of at most `MAX_PIXELS`. `fill` is one pixel, whose levels are unused with `repeat_edge`.
    An inverse is a 2×3 matrix, row by row, from a new pixel's (x, y, 1) to its old position. It must fit float32.
    """
    count, height, width, channels = out.shape
    scratch, out = _scratch(height, width, channels), np.ndarray((count, height, width * channels), np.uint8, out)
    pictures = [pixels.reshape(height, -1) for pixels in pictures]
    pictures += pictures[:1] * (-len(pictures) % _PICTURES_IN_A_CALL)  # The loop takes a tuple of one length.
    for start in range(0, len(numbers), _PICTURES_IN_A_CALL):
        some = slice(start, start + _PICTURES_IN_A_CALL)
        places = np.array(numbers[some], np.intp)
        _compiled(tuple(pictures[some]), places, inverses[some], fill, repeat_edge, scratch, out)
