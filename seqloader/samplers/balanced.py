"""Equally many rows of each class."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..errors import require_count
from .classes import ByClass


@dataclass(frozen=True)
class Balanced(ByClass):
    """The same number of rows from every class, spread evenly over the epoch.

    Args:
        column: the column that holds each row's class.
        rows_per_class: by default the size of the largest class, so that every row comes. Smaller classes
            repeat their rows in turn, and larger ones give another random choice each epoch.
    """

    _: KW_ONLY
    rows_per_class: int | None = None

    def __post_init__(self) -> None:
        if self.rows_per_class is not None:
            object.__setattr__(self, "rows_per_class", require_count("rows_per_class", self.rows_per_class))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = self._shuffled_classes(df, rng).values()
        count = self.rows_per_class or max(len(rows) for rows in classes)
        rounds = np.stack([np.resize(rows, count) for rows in classes], axis=1)
        return rng.permuted(rounds, axis=1).ravel()
