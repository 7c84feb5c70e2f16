"""The entropy coding of a baseline JPEG scan (ITU-T T.81, annexes C and F).

A table is as in the file: the number of codes of each length from 1 to 16, and then their symbols. An entry tells what
the next bits mean. From its lowest byte up, it holds how many bits that takes, how many places of the zigzag order it
moves on, and the signed value of the coefficient there.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LOOKUP_BITS = 11
BAD_CODE, END_OF_BLOCK = 64, 128  # Steps that leave the block, and that no run of zeros can be taken for.
_LONGEST_CODE = 16
_SIXTEEN_ZEROS = 0xF0
_WORD = ir.IntType(64)
_LOW_BITS, _TOP_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)  # of each byte of a word

Reader = tuple[Any, Any, int]  # the bits ahead, how many of them count, and the address of those that follow

_compile = numba.njit(_nrt=False)


@intrinsic
def _big_endian_word(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()), align=1))

    return types.uint64(types.intp), generate


@intrinsic
def _store_big_endian(typing_context: Any, word: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(builder.bswap(arguments[0]), builder.inttoptr(arguments[1], _WORD.as_pointer()), align=1)

    return types.void(types.uint64, types.intp), generate


@_compile
def _holds_ff(word: Any) -> bool:
    """Adding 1 to a byte's low seven bits sets its top bit only if they are all set."""
    return bool(((word & ~_TOP_BITS) + _LOW_BITS) & word & _TOP_BITS)


@_compile
def unstuff(data: np.ndarray, start: int, out: np.ndarray) -> tuple[int, int]:
    """Copy the bytes up to the next marker, less the zero after each 0xFF. Gives their number and where it is."""
    length, place = 0, start
    while place < len(data) - 1:
        if place + 8 <= len(data):
            word = _big_endian_word(np.intp(data.ctypes.data) + place)
            if not _holds_ff(word):
                _store_big_endian(word, np.intp(out.ctypes.data) + length)
                length, place = length + 8, place + 8
                continue
        out[length] = data[place]
        if data[place] == 0xFF:
            if data[place + 1] != 0:
                break
            place += 1
        length, place = length + 1, place + 1
    return length, place


@_compile
def _search(table: np.ndarray, bits: Any) -> int:
    """The entry for the highest of these 64 bits."""
    first_code, first_symbol = 0, _LONGEST_CODE
    for length in range(1, _LONGEST_CODE + 1):
        count: Any = np.intp(table[length - 1])
        rank = np.intp(bits >> np.uint64(64 - length)) - first_code
        if rank < count:
            return _entry(np.intp(table[first_symbol + rank]), length, bits)
        first_code = (first_code + count) * 2
        first_symbol += count
    return BAD_CODE << 8 | _LONGEST_CODE


@_compile
def _entry(symbol: int, code_length: int, bits: Any) -> int:
    zeros, size = symbol >> 4, symbol & 15
    if size == 0 and symbol != _SIXTEEN_ZEROS:
        return END_OF_BLOCK << 8 | code_length
    largest = (1 << size) - 1
    value = int(np.intp(bits >> np.uint64(64 - code_length - size))) & largest
    if value <= largest // 2:
        value -= largest
    return value << 16 | (zeros + 1) << 8 | (code_length + size)


@_compile
def fill_lookup(table: np.ndarray, lookup: np.ndarray) -> None:
    """Store the entry that each start of `LOOKUP_BITS` bits settles, and 0 where more bits are needed."""
    for start in range(len(lookup)):
        entry = _search(table, np.uint64(start) << np.uint64(64 - LOOKUP_BITS))
        lookup[start] = entry if entry & 0xFF <= LOOKUP_BITS else 0


@_compile
def start_reading(address: int) -> Reader:
    return _big_endian_word(address), np.uint64(56), address + 7


@_compile
def end_address(reader: Reader) -> int:
    """The address of the first byte of which no bit was read."""
    _, count, address = reader
    return address - int(count >> np.uint64(3))


@numba.njit(_nrt=False, inline="always")
def read(reader: Reader, table: np.ndarray, lookup: np.ndarray) -> tuple[Reader, int, int]:
    """The reader after the next coefficient, the step to that coefficient, and its value.

    An entry takes at most 31 bits, so the lookup need not wait for the refill to 56.
    """
    bits, count, address = reader
    entry: Any = np.intp(lookup[bits >> np.uint64(64 - LOOKUP_BITS)])
    bits |= _big_endian_word(address) >> count
    address += int(np.intp((np.uint64(63) - count) >> np.uint64(3)))
    count |= np.uint64(56)
    if entry == 0:
        entry = _search(table, bits)
    bits <<= np.uint64(entry & 63)  # The processor masks a shift in this way itself, so it costs no step.
    count -= np.uint64(entry & 0xFF)
    return (bits, count, address), entry >> 8 & 0xFF, entry >> 16
