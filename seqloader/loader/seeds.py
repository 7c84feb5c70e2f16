"""NumPy's `SeedSequence` for all samples of a run at once.

Making one for each sample holds the GIL for as long as all the rest of an augmented sample's Python does. Its
algorithm is fixed by NumPy's promise of stable streams, so the last steps of it are repeated here on arrays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

_POOL_WORDS, _STATE_WORDS = 4, 8
_MIXING_START, _MIXING_FACTOR = 0x43B0D7E5, 0x931E8875
_OUTPUT_START, _OUTPUT_FACTOR = 0x8B51F9DD, 0x58F38DED
_OLD_FACTOR, _NEW_FACTOR = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


@cache
def _constants(start: int, factor: int, first: int, count: int) -> np.ndarray:
    return np.array([start * pow(factor, first + step, 1 << 32) % (1 << 32) for step in range(count + 1)], np.uint32)


_OUTPUT_CONSTANTS = _constants(_OUTPUT_START, _OUTPUT_FACTOR, 0, _STATE_WORDS)


def _hashed(words: np.ndarray, constants: np.ndarray) -> np.ndarray:
    words = (words ^ constants[:-1]) * constants[1:]
    return words ^ (words >> 16)


def _word_count(number: int) -> int:
    return max(1, math.ceil(number.bit_length() / 32))


class _Seed(ISpawnableSeedSequence):
    """Stands for `SeedSequence(seed, spawn_key=key)`, whose state for PCG64 is known already."""

    def __init__(self, seed: int, key: tuple[int, ...], state: np.ndarray) -> None:
        self._seed, self._key, self._state = seed, key, state
        self._children = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == len(self._state) and dtype is np.uint64:
            return self._state
        return np.random.SeedSequence(self._seed, spawn_key=self._key).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self._children = self._children, self._children + n_children
        return np.random.SeedSequence(self._seed, spawn_key=self._key, n_children_spawned=first).spawn(n_children)


@lru_cache(64)
def _shared_start(seed: int, key: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """The pool of `SeedSequence(seed, spawn_key=key)`, and how many words went into it."""
    pool = np.asarray(np.random.SeedSequence(seed, spawn_key=key).pool)
    return pool, max(_word_count(seed), _POOL_WORDS) + sum(map(_word_count, key))


def seed_sequences(seed: int, before: tuple[int, ...], positions: Sequence[int], after: tuple[int, ...]) -> list[Any]:
    """`SeedSequence(seed, spawn_key=(*before, position, *after))` for each position. The last two fit 32 bits."""
    pool, words_taken = _shared_start(seed, before)
    for number, words in enumerate([positions, *([word] for word in after)]):
        constants = _constants(_MIXING_START, _MIXING_FACTOR, _POOL_WORDS * (words_taken + number), _POOL_WORDS)
        pool = _OLD_FACTOR * pool - _NEW_FACTOR * _hashed(np.array(words, np.uint32)[:, None], constants)
        pool ^= pool >> 16
    states = (
        _hashed(np.concatenate([pool, pool], axis=1), _OUTPUT_CONSTANTS).astype("<u4").view("<u8").astype(np.uint64)
    )
    return [_Seed(seed, (*before, position, *after), state) for position, state in zip(positions, states, strict=True)]
