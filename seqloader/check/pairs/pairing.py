"""Which column holds the inputs, and what the set shows that the targets of each other column look like."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from .maps import dot, input_features, unit
from .predictor import Predictor, train
from .scores import SCORE_DTYPE, score

MIN_PAIRS = 8
_LONGEST_SKETCH = 12_288
_SHORTEST_SKETCH = 384
_BYTES_FOR_SKETCHES = 200e6
_CLEARLY_RICHER = 1.5
_ALIKE = 0.9
_ROWS_COMPARED = 48
_TARGET_NAME = re.compile(
    r"mask|label|seg|annot|target|truth|(?<![a-z])gt(?![a-z])|depth|normals?$|clean|sketch|wireframe", re.IGNORECASE
)


class Scored(NamedTuple):
    scores: np.ndarray  # SCORE_DTYPE by row
    sketches: np.ndarray  # by row: of what its input leads one to expect, and of its target

    def fill(self, rows: np.ndarray, part: Scored) -> None:
        self.scores[rows], self.sketches[rows] = part


@dataclass(frozen=True)
class Pairing:
    input_column: int = 0
    predictors: dict[int, Predictor] = field(default_factory=dict)  # by target column
    sketch_length: int = 0

    def unscored(self, rows: int) -> dict[int, Scored]:
        return {
            column: Scored(np.zeros(rows, SCORE_DTYPE), np.zeros((rows, 2, self.sketch_length), np.int8))
            for column in self.predictors
        }

    def score(self, miniatures: np.ndarray, usable: np.ndarray) -> dict[int, Scored]:
        """Both arrays are by row and column."""
        scored = self.unscored(len(miniatures))
        for row in np.flatnonzero(usable[:, self.input_column]):
            targets = [column for column in self.predictors if usable[row, column]]
            if not targets:
                continue
            features = input_features(miniatures[row, self.input_column])
            for column in targets:
                scores, sketches = scored[column]
                predictor, target = self.predictors[column], miniatures[row, column]
                scores[row], sketches[row] = score(predictor, features, target, self.sketch_length)
        return scored


def learn_pairing(
    names: list[str], drawings: list[int], miniatures: np.ndarray, usable: np.ndarray, total_rows: int
) -> Pairing:
    """From a sample of the set, by row and column."""
    source = _input_column(names, drawings, miniatures, usable)
    predictors = {}
    for column in range(len(names)):
        rows = np.flatnonzero(usable[:, source] & usable[:, column])
        if column != source and len(rows) >= MIN_PAIRS:
            predictors[column] = train(*([miniatures[row, side] for row in rows] for side in (source, column)))
    length = _LONGEST_SKETCH
    while length > _SHORTEST_SKETCH and 2 * length * total_rows * len(predictors) > _BYTES_FOR_SKETCHES:
        length //= 2
    return Pairing(source, predictors, length)


def _input_column(names: list[str], drawings: list[int], miniatures: np.ndarray, usable: np.ndarray) -> int:
    """The first column that is no drawing and not named as a target, unless another has clearly richer pictures."""
    candidates = list(range(len(names)))
    unreadable = [column for column in candidates if 2 * usable[:, column].sum() < usable.sum(axis=0).max()]
    named_as_targets = [column for column in candidates if _TARGET_NAME.search(str(names[column]))]
    for unsuitable in (drawings, unreadable, named_as_targets):
        candidates = [column for column in candidates if column not in unsuitable] or candidates
    chosen = candidates[0]
    for column in candidates[1:]:
        both = miniatures[usable[:, chosen] & usable[:, column]][:_ROWS_COMPARED]
        if len(both) == 0 or _alike(both[:, chosen], both[:, column]):
            continue
        if _richness(both[:, column]) > _CLEARLY_RICHER * _richness(both[:, chosen]):
            chosen = column
    return chosen


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they are the same pictures but for blur or noise, of which the poorer may well be the input."""
    grays = [column.mean(axis=1, dtype=np.float32) for column in (first, second)]
    correlations = [dot(unit(a - a.mean()), unit(b - b.mean())) for a, b in zip(*grays, strict=True)]
    return bool(np.median(correlations) > _ALIKE)


def _richness(miniatures: np.ndarray) -> float:
    """The share of pixels with some texture: high for photos, and low for masks, drawings and smooth depth."""
    shares = [np.mean(np.abs(cv2.Laplacian(small[1], cv2.CV_16S)) > 3) for small in miniatures]
    return float(np.median(shares))
