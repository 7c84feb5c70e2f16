"""Copying and scaling pixels into a batch, past the processor's cache.

A batch is larger than that cache. An ordinary store first reads the line that it is about to overwrite, and evicts
something useful for it, so non-temporal stores take as little as half the time.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_LINE_BYTES, _LINE_FLOATS = 64, 16
_BLOCK_FLOATS = 256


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


def scale(levels: np.ndarray, divisors: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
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


def copy_rows(rows: tuple[np.ndarray, ...], out: np.ndarray) -> None:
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
