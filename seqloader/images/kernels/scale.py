"""Resizing pictures, and copying or scaling them into a batch, for which NumPy would take several passes.

A batch is larger than the processor's cache. An ordinary store first reads the line that it is about to overwrite,
and evicts something useful for it, so non-temporal stores take as little as half the time.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .compile import Kernel, array_type

_LINE_BYTES, _LINE_FLOATS = 64, 16
_BLOCK_FLOATS = 256
_ROWS_IN_A_COPY = 32


@intrinsic
def _stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    """Copy one cache line from the address `source` to the aligned address `target`."""

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> None:
        pointer = ir.VectorType(ir.FloatType(), _LINE_FLOATS).as_pointer()
        line = builder.load(builder.inttoptr(addresses[1], pointer), align=1)
        store = builder.store(line, builder.inttoptr(addresses[0], pointer), align=_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.intp, types.intp), generate


@intrinsic
def _fence(typing_context: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


def _scale(levels: np.ndarray, divisors: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """`out` becomes `levels / divisors + offsets`. Those two have a number for each channel, and so repeat."""
    channels = len(divisors)
    repeated = np.empty((2, _BLOCK_FLOATS + channels), np.float32)
    for i in range(repeated.shape[1]):
        repeated[0, i], repeated[1, i] = divisors[i % channels], offsets[i % channels]
    address: Any = np.intp(out.ctypes.data)
    first = min(-address % _LINE_BYTES // out.itemsize, len(out))
    last = len(out) - (len(out) - first) % _BLOCK_FLOATS
    if address % out.itemsize:  # No float of it starts a line.
        last = first
    block = np.empty(_BLOCK_FLOATS, np.float32)
    for start in range(first, last, _BLOCK_FLOATS):
        channel = start % channels
        for i in range(_BLOCK_FLOATS):
            place = np.uintp(channel + i)
            block[i] = np.float32(levels[np.uintp(start + i)]) / repeated[0, place] + repeated[1, place]
        for i in range(0, _BLOCK_FLOATS, _LINE_FLOATS):
            _stream_line(address + (start + i) * out.itemsize, np.intp(block.ctypes.data) + i * block.itemsize)
    _fence()
    for ends in (range(first), range(last, len(out))):
        for i in ends:
            out[i] = np.float32(levels[i]) / divisors[i % channels] + offsets[i % channels]


def _copy_rows(rows: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    """Fill `out` from the first of `rows`. All hold bytes."""
    length = out.shape[1]
    for y in range(len(out)):
        row = rows[y]
        target: Any = np.intp(out[y].ctypes.data)
        first = min(-target % _LINE_BYTES, length)
        last = length - (length - first) % _LINE_BYTES
        for start in range(first, last, _LINE_BYTES):
            _stream_line(target + start, np.intp(row.ctypes.data) + start)
        for ends in (range(first), range(last, length)):
            for i in ends:
                out[y, i] = row[i]
    _fence()


def _blend_rows(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray, start: float, out: np.ndarray) -> None:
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


def _halve_rgb(pixels: np.ndarray, result: np.ndarray) -> None:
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


def _halve_gray(pixels: np.ndarray, result: np.ndarray) -> None:
    """As `_halve_rgb`. OpenCV would wake its own threads for this, which takes longer than the work."""
    rows, out = pixels.reshape(len(pixels), -1), result.reshape(len(result), -1)
    for y in range(len(out)):
        for x in range(out.shape[1]):
            upper = rows[2 * y, 2 * x] + rows[2 * y, 2 * x + 1]
            out[y, x] = (upper + rows[2 * y + 1, 2 * x] + rows[2 * y + 1, 2 * x + 1] + 2) >> 2


def _blender(pixel: type, weight: type) -> Kernel:
    taps = array_type(np.intp, 2), array_type(weight, 2)
    return Kernel(_blend_rows, array_type(pixel, 2), *taps, types.float64, array_type(pixel, 2, readonly=False))


_BYTES, _FLOATS = array_type(np.uint8, 1), array_type(np.float32, 1)
_PICTURE_AND_RESULT = array_type(np.uint8, 3), array_type(np.uint8, 3, readonly=False)

scale = Kernel(_scale, _BYTES, _FLOATS, _FLOATS, array_type(np.float32, 1, readonly=False))
_copy_some_rows = Kernel(_copy_rows, types.UniTuple(_BYTES, _ROWS_IN_A_COPY), array_type(np.uint8, 2, readonly=False))
halve = {1: Kernel(_halve_gray, *_PICTURE_AND_RESULT), 3: Kernel(_halve_rgb, *_PICTURE_AND_RESULT)}  # by channels
blend_rows = {
    np.dtype(np.uint8): _blender(np.uint8, np.float32),
    np.dtype(np.uint16): _blender(np.uint16, np.float64),
    np.dtype(np.float32): _blender(np.float32, np.float64),
}


def copy_rows(rows: list[np.ndarray], out: np.ndarray) -> None:
    """Fill `out` from `rows`, which are bytes of its width."""
    rows = rows + rows[:1] * (-len(rows) % _ROWS_IN_A_COPY)  # The loop takes a tuple of one length.
    for start in range(0, len(out), _ROWS_IN_A_COPY):
        _copy_some_rows(tuple(rows[start : start + _ROWS_IN_A_COPY]), out[start : start + _ROWS_IN_A_COPY])
