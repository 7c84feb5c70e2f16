"""Runs of rows of one class."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..errors import listed, require_choice, require_count
from .classes import ByClass


@dataclass(frozen=True)
class ClassRuns(ByClass):
    """`length` rows of one class in a row, then a run of a random class, until every row has come.

    Args:
        column: the column that holds each row's class.
        length: the rows of a run.
        remainder: for a class that does not divide by `length`. "repeat" fills its last run with repeats, and
            "drop" leaves a few rows out, other ones each epoch. Either way there is one warning.
    """

    length: int
    _: KW_ONLY
    remainder: str = "repeat"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", require_count("length", self.length))
        require_choice("remainder", self.remainder, ("repeat", "drop"))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = self._shuffled_classes(df, rng)
        if self.remainder == "repeat":
            rounding, effect = self.length - 1, "are repeated"
        else:
            rounding, effect = 0, "are left out"
        runs = np.concatenate(
            [np.resize(rows, ((len(rows) + rounding) // self.length, self.length)) for rows in classes.values()]
        )
        if uneven := [name for name, rows in classes.items() if len(rows) % self.length]:
            self._warn_once(
                tuple(uneven),
                f"The classes {listed(uneven)} do not divide into runs of {self.length}, so "
                f"{abs(runs.size - len(df))} rows {effect} each epoch (remainder={self.remainder!r}).",
            )
        return runs[rng.permutation(len(runs))].ravel()
