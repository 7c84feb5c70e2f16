"""Every random choice comes from a generator keyed by what it is for, so none depends on timing."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence


class Purpose(IntEnum):
    # Saved states rely on these numbers.
    ORDER = 0
    LEFT_OVER = 1
    TRANSFORM = 2
    NOISE = 3
    REPLACEMENT = 4
    PATCH = 5
    VIEWS = 6
    ONE_VIEW = 7
    BATCH = 8
    FOREGROUND = 9


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *key))))


class Picks(NamedTuple):
    """Some samples of an epoch: all that decides them, besides the data and the settings."""

    seed: int
    epoch: int
    rows: tuple[int, ...]
    positions: tuple[int, ...]  # where each stands in the epoch's order, which keys its randomness

    def generators(self, purpose: Purpose, *key: int) -> Iterator[np.random.Generator]:
        """One for each sample, made only if it is asked for."""
        for position in self.positions:
            if purpose is Purpose.TRANSFORM:
                seed: Any = _HashedSeed((self.seed, purpose.value, self.epoch, position, *key))
                yield np.random.Generator(np.random.PCG64(seed))
            else:
                yield generator(self.seed, purpose, self.epoch, position, *key)


class _HashedSeed(ISpawnableSeedSequence):
    """A quarter of the cost of a `SeedSequence`, which would be a fifth of an augmented sample's time with the GIL."""

    def __init__(self, key: tuple[int, ...]) -> None:
        self._key, self._children = key, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        content = hashlib.shake_128(repr(self._key).encode()).digest(8 * n_words)
        return np.frombuffer(content, "<u8").astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self._children = self._children, self._children + n_children
        return [_HashedSeed((*self._key, child)) for child in range(first, self._children)]
