"""Which column shows the subject of a row, as its render or photo does."""

from __future__ import annotations

import re

import numpy as np

MAX_MASK_ENTROPY = 4.0  # in bits: sixteen ids that share a picture evenly
_TARGET_WORD = re.compile(r"depth|disparity|normal|mask|label|target", re.IGNORECASE)


def subject_column(names: list[str], files: np.ndarray, drawings: list[int]) -> int:
    """The column of renders or photos. Masks and drawings, which hold less, may repeat with good reason."""

    def rank(column: int) -> tuple[bool, bool, float]:
        entropy = usual_entropy(files, column)
        # A depth map can have more varied levels than its photo.
        is_photo = entropy > MAX_MASK_ENTROPY and not _TARGET_WORD.search(str(names[column]))
        return column not in drawings, is_photo, entropy

    return max(range(len(names)), key=rank)


def usual_entropy(files: np.ndarray, column: int) -> float:
    entropies = files["entropy"][files["usable"][:, column], column]
    if not len(entropies):
        return 0.0
    return float(np.median(entropies))
