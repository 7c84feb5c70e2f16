"""Which column shows the subject of a row, as its render or photo does."""

from __future__ import annotations

import numpy as np


def subject_column(files: np.ndarray, drawings: list[int]) -> int:
    """The column of renders or photos. Masks and drawings, which hold less, may repeat with good reason."""
    return max(range(files.shape[1]), key=lambda column: (column not in drawings, usual_entropy(files, column)))


def usual_entropy(files: np.ndarray, column: int) -> float:
    entropies = files["entropy"][files["usable"][:, column], column]
    if not len(entropies):
        return 0.0
    return float(np.median(entropies))
