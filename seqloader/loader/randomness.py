"""Every random choice comes from a generator keyed by what it is for, so none depends on timing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .seeds import SeededStreams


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


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *key))))


class SampleKeys(NamedTuple):
    """What keys the randomness of some samples."""

    seed: int
    epoch: int
    positions: Sequence[int]  # of each sample in the epoch's order

    def streams(self, purpose: Purpose, *key: int) -> SeededStreams:
        """That of `generator(seed, purpose, epoch, position, *key)` for each sample."""
        return SeededStreams(self.seed, (int(purpose), self.epoch), self.positions, key)

    def generators(self, purpose: Purpose, *key: int) -> Iterator[np.random.Generator]:
        """The generators of those streams, made only if one is asked for."""
        yield from self.streams(purpose, *key).generators()
