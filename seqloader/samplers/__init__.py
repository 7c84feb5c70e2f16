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
    "class_column",
    "runs_across_epochs",
    "unit_length",
]

Sampler = Callable[[pd.DataFrame, int, np.random.Generator], Any]


def class_column(sampler: Sampler) -> str | None:
    """The column of classes, if the sampler goes by one."""
    if isinstance(sampler, ByClass):
        return sampler.column
    if isinstance(sampler, Weighted) and sampler.shares:
        return sampler.column
    return None


def runs_across_epochs(sampler: Sampler) -> TypeGuard[Shuffle]:
    """Whether an epoch's rows depend on the epoch in which the manifest came into use."""
    return isinstance(sampler, Shuffle) and sampler.rows is not None


def unit_length(sampler: Sampler) -> int:
    """How many consecutive rows belong together."""
    if isinstance(sampler, Episodes):
        return sampler.ways * (sampler.shots + sampler.queries)
    if isinstance(sampler, ClassRuns):
        return sampler.length
    return 1
