"""The seeded streams of a run, with as little Python for each sample as possible.

Making one NumPy generator holds the GIL for as long as all the rest of an augmented sample's Python does. So seeds are
mixed in a compiled loop, and a generator is made only for a sample that needs more than plain numbers from 0 to 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from ..images import kernels
from ..transforms.streams import Streams

_STATE_WORDS = 4


class SeededStreams(Streams):
    """A sample's stream is seeded by `SeedSequence(seed, spawn_key=(*before, position, *after))`.

    Its position and the numbers in `after` must fit 32 bits.
    """

    def __init__(self, seed: int, before: tuple[int, ...], positions: Sequence[int], after: tuple[int, ...]) -> None:
        super().__init__([])
        self._seed, self._before, self._positions, self._after = seed, before, positions, after
        self._loops = kernels.loops
        self._numbers_drawn = 0  # before there were generators
        self._states = np.empty((len(positions), _STATE_WORDS), np.uint64)
        if self._loops:
            words = np.empty((len(positions), 1 + len(after)), np.uint32)
            words[:, 0], words[:, 1:] = positions, after
            self._loops.seed_states(*_shared_pool(seed, before), words, self._states)

    def __len__(self) -> int:
        return len(self._positions)

    def generators(self) -> list[np.random.Generator]:
        if not self._generators:
            self._generators = [self._generator(number) for number in range(len(self))]
        return self._generators

    def random(self, count: int) -> np.ndarray:
        if self._generators or not self._loops:
            return super().random(count)
        numbers = np.empty((len(self), count))
        self._loops.uniform(self._states, self._numbers_drawn, numbers)
        self._numbers_drawn += count
        return numbers

    def _generator(self, number: int) -> np.random.Generator:
        key = (*self._before, self._positions[number], *self._after)
        if not self._loops:
            return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))
        seed: Any = _MixedSeed(self._seed, key, self._states[number])
        bits = np.random.PCG64(seed)
        if self._numbers_drawn:
            bits.advance(self._numbers_drawn)
        return np.random.Generator(bits)


class _MixedSeed(ISpawnableSeedSequence):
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
def _shared_pool(seed: int, key: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """The pool of `SeedSequence(seed, spawn_key=key)`, and how many words of 32 bits went into it."""
    pool = np.asarray(np.random.SeedSequence(seed, spawn_key=key).pool)
    return pool, max(_word_count(seed), len(pool)) + sum(map(_word_count, key))


def _word_count(number: int) -> int:
    return max(1, math.ceil(number.bit_length() / 32))
