"""The two orders that need no column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Shuffle:
    """Every row once, in a new order each epoch."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(df))


@dataclass(frozen=True)
class InOrder:
    """Every row once, in manifest order."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(df))
