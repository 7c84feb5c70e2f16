"""Which rows come when. A sampler is any function `(df, epoch, rng) -> row positions`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from .balanced import Balanced
from .class_runs import ClassRuns
from .classes import ByClass, class_codes
from .episodes import Episodes
from .simple import InOrder, Shuffle
from .weighted import Weighted

__all__ = [
    "Balanced",
    "ClassRuns",
    "Episodes",
    "InOrder",
    "Sampler",
    "Shuffle",
    "Weighted",
    "class_codes",
    "keeps_rows_together",
    "row_weights",
    "runs_across_epochs",
    "substitute_classes",
    "unit_length",
]

Sampler = Callable[[pd.DataFrame, int, np.random.Generator], Any]


def substitute_classes(sampler: Sampler | None, df: pd.DataFrame) -> np.ndarray:
    """A number for each row. Only a row with the same number may stand in for a bad one."""
    if isinstance(sampler, ByClass) or (isinstance(sampler, Weighted) and sampler.shares):
        return class_codes(df, sampler.column)[0]
    if isinstance(sampler, Weighted):
        return (sampler.weights(df) == 0).astype(np.int8)  # A row of no weight must never come.
    return np.zeros(len(df), np.int8)


def runs_across_epochs(sampler: Sampler) -> TypeGuard[Shuffle]:
    """Whether an epoch's rows depend on the epoch in which the manifest came into use."""
    return isinstance(sampler, Shuffle) and sampler.rows is not None


def row_weights(sampler: Sampler, df: pd.DataFrame) -> np.ndarray | None:
    """The weight of each row, if the sampler draws by weights. A bad weight is an error."""
    if isinstance(sampler, Weighted):
        return sampler.weights(df)
    return None


def keeps_rows_together(sampler: Sampler) -> bool:
    """Whether neighbouring rows of its order belong together, so that nothing may reorder them."""
    return isinstance(sampler, ClassRuns | Episodes)


def unit_length(sampler: Sampler) -> int:
    """How many consecutive rows belong together."""
    if isinstance(sampler, Episodes):
        return sampler.ways * (sampler.shots + sampler.queries)
    if isinstance(sampler, ClassRuns):
        return sampler.length
    return 1
