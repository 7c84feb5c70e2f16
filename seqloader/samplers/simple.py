"""The two orders that need no column."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import require_count
from ..text import hide_at_default

_PASS_KEY = 0x70617373  # Apart from the keys of the loader's own generators.


@hide_at_default("rows")
@dataclass(frozen=True)
class Shuffle:
    """A sampler that gives every row once, in a new order in each epoch. It is the default in train mode.

    Args:
        rows: An epoch has this many rows, in place of one pass over the manifest. Every row then comes once a pass,
            and passes run on across epochs. An `update` starts a new pass.
    """

    rows: int | None = None

    def __post_init__(self) -> None:
        if self.rows is not None:
            object.__setattr__(self, "rows", require_count("rows", self.rows))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator, first_epoch: int = 0) -> np.ndarray:
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
            first_epoch: With `rows`, the first pass begins in this epoch.
        """
        if self.rows is None:
            return rng.permutation(len(df))
        if epoch < first_epoch:
            first_epoch = 0
        # A pass outlasts the epoch's generator, so it is keyed by the seed that the generator was made from.
        seed = rng.bit_generator.seed_seq.entropy  # type: ignore[attr-defined]
        first_pass, offset = divmod((epoch - first_epoch) * self.rows, len(df))
        passes = []
        for number in range(first_pass, first_pass + math.ceil((offset + self.rows) / len(df))):
            key = np.random.SeedSequence(seed, spawn_key=(_PASS_KEY, first_epoch, number))
            passes.append(np.random.default_rng(key).permutation(len(df)))
        return np.concatenate(passes)[offset : offset + self.rows]


@dataclass(frozen=True)
class InOrder:
    """A sampler that gives every row once, in manifest order. It is the default outside train mode."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
        """
        return np.arange(len(df))
