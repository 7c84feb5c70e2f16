"""The two orders that need no column."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import require_count
from ..reprs import hide_at_default

_PASS_KEY = 0x70617373  # Apart from the keys of the loader's own generators.


@hide_at_default("rows")
@dataclass(frozen=True)
class Shuffle:
    """Every row once, in a new order each epoch.

    Args:
        rows: the length of an epoch, if that is not one pass over the manifest. Every row then comes once a pass,
            and passes run on across epochs. An `update` starts a new pass.
    """

    rows: int | None = None

    def __post_init__(self) -> None:
        if self.rows is not None:
            object.__setattr__(self, "rows", require_count("rows", self.rows))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator, first_epoch: int = 0) -> np.ndarray:
        """The first pass begins with `first_epoch`."""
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
    """Every row once, in manifest order."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(df))
