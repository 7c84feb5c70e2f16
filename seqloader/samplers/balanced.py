"""Equally many rows of each class."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..errors import require_count
from .classes import ByClass


@dataclass(frozen=True)
class Balanced(ByClass):
    """A sampler that gives the same number of rows from every class, spread evenly over the epoch.

    Args:
        column: This column of the manifest holds each row's class.
        rows_per_class: An epoch has this many rows of each class. The default is the size of the largest class, so
            that every row comes. Smaller classes repeat their rows in turn, and larger ones give another random
            choice in each epoch.
    """

    _: KW_ONLY
    rows_per_class: int | None = None

    def __post_init__(self) -> None:
        if self.rows_per_class is not None:
            object.__setattr__(self, "rows_per_class", require_count("rows_per_class", self.rows_per_class))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
        """
        classes = self._shuffled_classes(df, rng).values()
        count = self.rows_per_class or max(len(rows) for rows in classes)
        rounds = np.stack([np.resize(rows, count) for rows in classes], axis=1)
        return rng.permuted(rounds, axis=1).ravel()
