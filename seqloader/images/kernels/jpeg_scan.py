"""Decoding the scan of a baseline JPEG straight to the means of its cells of 4×4 or 8×8 pixels.

A mean is linear in the block's coefficients, so each coefficient adds its share as it is read, and no inverse DCT runs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from . import huffman

MEANS, FRACTION_BITS = 16, 16
_LAST = 63  # of the zigzag order
_OVERRUN_BYTES = 512  # More than a block can take, since the end of the data is looked for between blocks.
_FIRST_RESTART, _RESTART_MARKERS, _END_OF_IMAGE = 0xD0, 8, 0xD9
_VECTOR = ir.VectorType(ir.IntType(32), MEANS)
_VECTOR_BYTES = 4 * MEANS


class _Coding(NamedTuple):
    tables: np.ndarray
    lookups: np.ndarray
    weights: np.ndarray
    channels: np.ndarray
    sources: np.ndarray


class _SumsType(types.Type):
    """A block's means as one vector, which stays in a register where an array would not."""


_SUMS = _SumsType("jpeg_sums")
register_model(_SumsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def _mid_gray(typing_context: Any) -> Any:
    """And half a level, so that cutting the fraction off rounds."""
    return _SUMS(), lambda *_: _VECTOR([int(128.5 * 2**FRACTION_BITS)] * MEANS)


@intrinsic
def _add(typing_context: Any, sums: Any, address: Any, value: Any) -> Any:
    """`sums`, plus `value` times the weights at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, address, value = arguments
        first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
        values = builder.shuffle_vector(first, first, _VECTOR(None))
        weights = builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=4)
        return builder.add(sums, builder.mul(values, weights))

    return _SUMS(_SUMS, types.intp, types.int32), generate


@intrinsic
def _store_levels(typing_context: Any, sums: Any, address: Any) -> Any:
    """Write `sums` to `address` as bytes from 0 to 255."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        levels = builder.ashr(arguments[0], _VECTOR([FRACTION_BITS] * MEANS))
        for beyond, limit in (("<", _VECTOR([0] * MEANS)), (">", _VECTOR([255] * MEANS))):
            levels = builder.select(builder.icmp_signed(beyond, levels, limit), limit, levels)
        as_bytes = builder.trunc(levels, ir.VectorType(ir.IntType(8), MEANS))
        builder.store(as_bytes, builder.inttoptr(arguments[1], as_bytes.type.as_pointer()), align=1)

    return types.void(_SUMS, types.intp), generate


@numba.njit(_nrt=False, inline="always")
def _read_block(reader: huffman.Reader, dc: int, channel: int, coding: _Coding, means: int) -> tuple[Any, int, bool]:
    """Write the block's means to the address `means`. Gives the reader, the new DC value, and whether all was well."""
    tables, lookups = coding.tables[channel], coding.lookups[channel]
    weights: Any = np.intp(coding.weights[channel].ctypes.data)
    reader, dc_step, difference = huffman.read(reader, tables[0], lookups[0])
    dc += difference
    sums = _add(_mid_gray(), weights, dc)
    place = 0
    while place < _LAST:
        reader, step, value = huffman.read(reader, tables[1], lookups[1])
        place += step
        sums = _add(sums, weights + (place & _LAST) * _VECTOR_BYTES, value)
    _store_levels(sums, means)
    return reader, dc, dc_step != huffman.BAD_CODE and (place == _LAST or place >= huffman.END_OF_BLOCK)


@numba.njit(_nrt=False)
def _read_units(
    stream: np.ndarray, first: int, stop: int, coding: _Coding, dc: np.ndarray, means: np.ndarray, out: np.ndarray
) -> bool:
    """Fill the part of `out` that these units cover, or give False if `stream` does not hold exactly them."""
    height, width = coding.sources.shape
    across = out.shape[1] // width
    start: Any = np.intp(stream.ctypes.data)
    end = start + len(stream)
    reader = huffman.start_reading(start)
    for unit in range(first, stop):
        for block in range(len(coding.channels)):
            channel = coding.channels[block]
            address: Any = np.intp(means.ctypes.data) + block * MEANS
            reader, dc[channel], is_sound = _read_block(reader, dc[channel], channel, coding, address)
            if not is_sound or huffman.end_address(reader) > end:
                return False
        top, left = unit // across * height, unit % across * width
        for y in range(height):
            for x in range(width):
                out[np.uintp(top + y), np.uintp(left + x)] = means[coding.sources[y, x]]
    return bool(huffman.end_address(reader) == end)


def decode_scan(
    data: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    channels: np.ndarray,
    sources: np.ndarray,
    restart_interval: int,
    out: np.ndarray,
) -> bool:
    """Fill `out`, or give False if `data` does not hold exactly its blocks.

    Args:
        data: The file, from the scan's first byte on.
        tables: The DC and the AC table of each channel.
        weights: For each channel and each coefficient, what it adds to each mean.
        channels: The channel of each block of a minimum coded unit (MCU).
        sources: For each row of an MCU's part of `out`, which of its blocks' means each byte is.
        restart_interval: The number of MCUs between two markers.
        out: Rows of pixels, for a whole number of MCUs.
    """
    lookups = np.empty((len(tables), 2, 1 << huffman.LOOKUP_BITS), np.int32)
    for channel in range(len(tables)):
        for kind in range(2):
            huffman.fill_lookup(tables[channel, kind], lookups[channel, kind])
    coding = _Coding(tables, lookups, weights, channels, sources)
    stream = np.empty(len(data) + _OVERRUN_BYTES, np.uint8)
    means = np.empty(len(channels) * MEANS, np.uint8)
    dc = np.empty(len(tables), np.intp)
    units = out.size // sources.size
    place = 0
    for first in range(0, units, restart_interval):
        stop = min(first + restart_interval, units)
        marker = _FIRST_RESTART + first // restart_interval % _RESTART_MARKERS
        if stop == units:
            marker = _END_OF_IMAGE
        length, place = huffman.unstuff(data, place, stream)
        if place + 1 >= len(data) or data[place + 1] != marker:
            return False
        place += 2
        dc[:] = 0
        if not _read_units(stream[:length], first, stop, coding, dc, means, out):
            return False
    return True
