"""What the samplers that go by class share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ManifestError, WarnOnce
from ..manifest import require_columns


@dataclass(frozen=True)
class ByClass:
    """A sampler that reads each row's class from `column`."""

    column: str
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    def _shuffled_classes(self, df: pd.DataFrame, rng: np.random.Generator) -> dict[Any, np.ndarray]:
        """The rows of each class, in random order."""
        codes, names = class_codes(df, self.column)
        shuffled = rng.permutation(len(df))
        grouped = shuffled[np.argsort(codes[shuffled], kind="stable")]
        return dict(zip(names, np.split(grouped, np.bincount(codes).cumsum()[:-1]), strict=True))


def class_codes(df: pd.DataFrame, column: str) -> tuple[np.ndarray, list[Any]]:
    """A number for the class of each row, and the classes that the numbers stand for."""
    require_columns(df, [column])
    try:
        codes, names = pd.factorize(df[column])
    except TypeError:
        raise ManifestError(f"Column {column!r} holds lists, but a row has one class. Name another column.") from None
    if (codes < 0).any():
        raise ManifestError(f"Row {codes.argmin()}, column {column!r}: the class is empty. Fill it in.")
    return codes, names.tolist()
