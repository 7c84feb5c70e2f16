"""Undoing the filter of each row of a PNG."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .compile import Kernel, array_type, subroutine

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BLOCK_BYTES = 96  # whole pixels of any size
SLACK = 8  # Paeth's filter reads and writes this many bytes for each pixel, of which the last are junk.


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
def _undo_sub_rgb(line: np.ndarray, row: np.ndarray) -> None:
    """Each byte waits for its left neighbour, so three channels at a time are up to twice as fast."""
    red = green = blue = 0
    for pixel in range(len(row) // 3):
        i = 3 * pixel
        red, green, blue = red + line[i], green + line[i + 1], blue + line[i + 2]
        row[i], row[i + 1], row[i + 2] = red, green, blue


@intrinsic
def _undo_paeth_pixels(typing_context: Any, memory: Any, line: Any, row: Any, above: Any, count: Any, step: Any) -> Any:
    """Undo `count` bytes that follow a finished pixel, with all channels in one vector, which Numba cannot express."""
    levels, wide = ir.VectorType(ir.IntType(8), SLACK), ir.VectorType(ir.IntType(16), SLACK)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(memory)(context, builder, arguments[0])
        line, row, above, count, step = arguments[1:]

        def pointer(start: Any, offset: Any) -> Any:
            index = builder.add(start, offset)
            if context.enable_boundscheck:
                for end in (index, builder.add(index, index.type(SLACK - 1))):
                    cgutils.do_boundscheck(context, builder, end, array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), levels.as_pointer())

        def load(start: Any, offset: Any) -> Any:
            return builder.zext(builder.load(pointer(start, offset), align=1), wide)

        previous = cgutils.alloca_once_value(builder, load(row, builder.neg(step)))
        with cgutils.for_range_slice(builder, count.type(0), count, step) as (i, _):
            left, upper, corner = builder.load(previous), load(above, i), load(above, builder.sub(i, step))
            is_lower = builder.icmp_signed("<", left, upper)
            low, high = builder.select(is_lower, left, upper), builder.select(is_lower, upper, left)
            threshold = builder.sub(builder.sub(builder.mul(corner, wide([3] * SLACK)), upper), left)
            nearest = builder.select(builder.icmp_signed(">", high, threshold), corner, low)
            nearest = builder.select(builder.icmp_signed(">", threshold, low), nearest, high)
            pixel = builder.and_(builder.add(load(line, i), nearest), wide([255] * SLACK))
            builder.store(pixel, previous)
            builder.store(builder.trunc(pixel, levels), pointer(row, i), align=1)

    return numba.void(memory, *[numba.intp] * 5), generate


@subroutine
def _undo_paeth(memory: np.ndarray, line: int, row: int, row_bytes: int, step: int) -> None:
    """`line` and `row` are places in `memory`, and the row above comes just before."""
    above, start = row - row_bytes, 0
    while start < row_bytes:
        count = _BLOCK_BYTES if start else step
        count = count if count < row_bytes - start else row_bytes - start
        some, upper = memory[line + start :][:count], memory[above + start :]
        differences = 0
        for i in range(start - step if start else 0, start):
            differences |= memory[np.uintp(row + i)] ^ memory[np.uintp(above + i)]
        # Where the left neighbour equals the corner, the nearest is the one above, as all over a render's background.
        if start == 0 or (differences == 0 and _is_zero(some)):
            _undo_up(some, memory[row + start :][:count], upper)
        else:
            _undo_paeth_pixels(memory, line + start, row + start, above + start, count, step)
        start += count


@subroutine
def _is_zero(line: np.ndarray) -> bool:
    bits = np.uint8(0)
    for i in range(len(line)):  # With no early exit, it compiles to a few wide instructions.
        bits |= line[i]
    return not bits


def _unfilter(memory: np.ndarray, height: int, row_bytes: int, step: int) -> bool:
    """Turn the lines in `memory`, into rows at its start. False for an unknown filter.

    The lines have `row_bytes + SLACK` bytes before them and `SLACK` after. Each is a filter's number and one row's
    bytes, `step` to a pixel. A row overwrites the line before its own, which is still in the processor's cache.
    """
    above = memory[:row_bytes]
    for i in range(row_bytes):  # Above the first row are zeros, and each is read before that row overwrites it.
        above[i] = 0
    for y in range(height):
        start = row_bytes + SLACK + y * (row_bytes + 1)
        kind, line = memory[start], memory[start + 1 : start + 1 + row_bytes]
        row = memory[y * row_bytes : (y + 1) * row_bytes]
        if kind == _PAETH and y == 0:
            kind = np.uint8(_SUB)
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
        elif kind == _PAETH:
            _undo_paeth(memory, start + 1, y * row_bytes, row_bytes, step)
        else:
            return False
        above = row
    return True


unfilter = Kernel(_unfilter, array_type(np.uint8, 1, readonly=False), *[numba.types.intp] * 3, allocates=False)
