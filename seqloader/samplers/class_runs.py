"""Runs of rows of one class."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..errors import listed, require_choice, require_count
from .classes import ByClass


@dataclass(frozen=True)
class ClassRuns(ByClass):
    """A sampler that gives runs of consecutive rows of one class, with the runs in random order.

    Args:
        column: This column of the manifest holds each row's class.
        length: A run has this many rows.
        remainder: This says what happens to a class whose rows do not divide by `length`. "repeat" fills its last run
            with repeats, and "drop" leaves a few rows out, other ones in each epoch. Either way there is one warning.
    """

    length: int
    _: KW_ONLY
    remainder: str = "repeat"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", require_count("length", self.length))
        require_choice("remainder", self.remainder, ("repeat", "drop"))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
        """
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
