"""The first steps of NumPy's `default_rng`, for all samples of a run at once.

NumPy promises that the streams of `SeedSequence` and `PCG64` never change, and the tests compare these with them.
A number of 128 bits is held as its high and its low half.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy import uint32, uint64

_POOL_WORDS = 4
_MIXING_START, _MIXING_FACTOR = uint32(0x43B0D7E5), uint32(0x931E8875)
_OUTPUT_START, _OUTPUT_FACTOR = uint32(0x8B51F9DD), uint32(0x58F38DED)
_POOL_FACTOR, _WORD_FACTOR = uint32(0xCA01F9DD), uint32(0x4973F715)
_PCG_FACTOR = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)
_LOW_32_BITS, _HALF = uint64(0xFFFFFFFF), uint64(32)

Wide = tuple[Any, Any]


@numba.njit
def _folded(word: Any) -> uint32:
    word = uint32(word)
    return uint32(word ^ (word >> uint32(16)))


@numba.njit
def _hashed(word: uint32, constant: uint32, factor: uint32) -> tuple[uint32, uint32]:
    """Also the constant for the next word."""
    following = uint32(constant * factor)
    return _folded((word ^ constant) * following), following


def seed_states(pool: np.ndarray, words_in_pool: int, words: np.ndarray, out: np.ndarray) -> None:
    """`out[n]` becomes the state for PCG64 of a `SeedSequence` with this `pool`, after it has taken `words[n]`."""
    first_constant = _MIXING_START
    for _ in range(_POOL_WORDS * words_in_pool):
        first_constant = uint32(first_constant * _MIXING_FACTOR)
    for n in range(len(out)):
        mixed, constant = pool.copy(), first_constant
        for word in words[n]:
            for i in range(_POOL_WORDS):
                hashed, constant = _hashed(word, constant, _MIXING_FACTOR)
                mixed[i] = _folded(_POOL_FACTOR * mixed[i] - _WORD_FACTOR * hashed)
        constant = _OUTPUT_START
        for i in range(out.shape[1]):
            low, constant = _hashed(mixed[2 * i % _POOL_WORDS], constant, _OUTPUT_FACTOR)
            high, constant = _hashed(mixed[(2 * i + 1) % _POOL_WORDS], constant, _OUTPUT_FACTOR)
            out[n, i] = (uint64(high) << _HALF) | uint64(low)


@numba.njit
def _sum(a: Wide, b: Wide) -> Wide:
    low = a[1] + b[1]
    carry = uint64(low < a[1])
    return a[0] + b[0] + carry, low


@numba.njit
def _product(a: Wide, b: Wide) -> Wide:
    a0, a1, b0, b1 = a[1] & _LOW_32_BITS, a[1] >> _HALF, b[1] & _LOW_32_BITS, b[1] >> _HALF
    middle = a1 * b0 + ((a0 * b0) >> _HALF)
    carry = a1 * b1 + (middle >> _HALF) + (((middle & _LOW_32_BITS) + a0 * b1) >> _HALF)
    return a[0] * b[1] + a[1] * b[0] + carry, a[1] * b[1]


@numba.njit
def _step(state: Wide, increment: Wide) -> Wide:
    return _sum(_product(state, _PCG_FACTOR), increment)


@numba.njit
def _fraction(state: Wide) -> float:
    bits, rotation = state[0] ^ state[1], state[0] >> uint64(58)
    bits = (bits >> rotation) | (bits << ((uint64(64) - rotation) & uint64(63)))
    return float(bits >> uint64(11)) / 2.0**53


def uniform(states: np.ndarray, skipped: int, out: np.ndarray) -> None:
    """`out[n]` becomes what `Generator.random` gives for the seed state `states[n]`, after `skipped` numbers."""
    one = uint64(1)
    for n in range(len(out)):
        increment = (states[n, 2] << one) | (states[n, 3] >> uint64(63)), (states[n, 3] << one) | one
        state = _step(_sum(increment, (states[n, 0], states[n, 1])), increment)
        for _ in range(skipped):
            state = _step(state, increment)
        for i in range(out.shape[1]):
            state = _step(state, increment)
            out[n, i] = _fraction(state)
