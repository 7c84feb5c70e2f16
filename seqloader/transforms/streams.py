"""The random numbers that transforms draw from."""

from __future__ import annotations

import numpy as np


class Streams:
    """A stream of random numbers for each sample of a run."""

    def __init__(self, generators: list[np.random.Generator]) -> None:
        self._generators = generators

    def __len__(self) -> int:
        return len(self._generators)

    def generators(self) -> list[np.random.Generator]:
        """Each goes on where its stream stands."""
        return self._generators

    def random(self, count: int) -> np.ndarray:
        """A row for each sample, with the next `count` numbers from 0 to 1 of its stream."""
        return np.array([rng.random(count) for rng in self.generators()])
