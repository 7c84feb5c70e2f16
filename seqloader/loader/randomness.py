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
            yield generator(self.seed, purpose, self.epoch, position, *key)

    def transform_generators(self, *key: int) -> Iterator[np.random.Generator]:
        """As `generators`, but each is good only until the next is asked for.

        They are one generator, set to a hash of each sample's key. Making one for each sample would be a fifth of an
        augmented sample's time with the GIL.
        """
        seed: Any = _HashedSeed(b"")
        bits = np.random.PCG64(seed)
        rng, state = np.random.Generator(bits), bits.state
        prefix = repr((self.seed, self.epoch, *key)).encode()
        for position in self.positions:
            seed.key, seed.children = b"%b %d" % (prefix, position), 0
            state["state"]["state"] = int.from_bytes(hashlib.blake2s(seed.key, digest_size=16).digest())
            bits.state = state
            yield rng


class _HashedSeed(ISpawnableSeedSequence):
    """It lets a transform call `rng.spawn`, and get children that depend on the sample alone."""

    def __init__(self, key: bytes) -> None:
        self.key, self.children = key, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(hashlib.shake_128(self.key).digest(8 * n_words), "<u8").astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self.children = self.children, self.children + n_children
        return [_HashedSeed(b"%b %d" % (self.key, child)) for child in range(first, self.children)]
