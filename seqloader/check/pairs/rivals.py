"""How well each target fits the inputs of other rows, in time that grows only as the rows do."""

from __future__ import annotations

import math

import numpy as np

from .scores import cosines, paired_cosines

RIVAL_DTYPE = np.dtype(
    [
        ("own", np.float32),  # the fit again, as the sketches give it
        ("chance", np.float32),  # the target's median fit on other inputs
        ("spread", np.float32),  # of those fits
        ("row", np.int64),  # the other input that has the best claim on the target
        ("claim", np.float32),  # its fit, less by as much as its own target fits it better
        ("other_target", np.float32),  # the best fit of another target on this input
        ("previous", np.float32),  # the target's fit on the input one row up
        ("next", np.float32),
        ("between_twins", bool),  # whether the rows above and below have the very same target
    ]
)
MAD_TO_DEVIATION = 1.4826  # from the median absolute deviation to a normal distribution's standard deviation
_WINDOW = 1024
_MOST_SUSPECTS = 16 * _WINDOW


def find_rivals(sketches: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """`RIVAL_DTYPE` for each of `rows`, from sketches by row and side, and the digests of the targets."""
    rivals = np.zeros(len(sketches), RIVAL_DTYPE)
    rivals["claim"] = rivals["other_target"] = -1
    rivals["own"] = paired_cosines(sketches[:, 0], sketches[:, 1])
    rivals["previous"][1:] = paired_cosines(sketches[:-1, 0], sketches[1:, 1])
    rivals["next"][:-1] = paired_cosines(sketches[1:, 0], sketches[:-1, 1])
    same_as_next = digests[:-1] == digests[1:]
    rivals["between_twins"][1:-1] = same_as_next[:-1] & same_as_next[1:]
    for window in _pieces(rows, _WINDOW):
        fits = _compare(rivals, sketches, window, window)
        chance = np.median(fits, axis=0)
        rivals["chance"][window] = chance
        rivals["spread"][window] = MAD_TO_DEVIATION * np.median(np.abs(fits - chance), axis=0)
    if len(rows) > _WINDOW:
        _compare_suspects(rivals, sketches, rows)
        _compare_twins(rivals, rows, digests)
    return rivals[rows]


def _pieces(rows: np.ndarray, longest: int) -> list[np.ndarray]:
    """Of nearly equal lengths, so that the last is not tiny."""
    return np.array_split(rows, max(1, math.ceil(len(rows) / longest)))


def _compare(rivals: np.ndarray, sketches: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    fits = cosines(sketches[inputs, 0], sketches[targets, 1])
    others = np.where(inputs[:, None] == targets, np.float32(-1), fits)
    rivals["other_target"][inputs] = np.maximum(rivals["other_target"][inputs], others.max(axis=1))
    claims = others - np.maximum(rivals["own"][inputs, None] - others, 0)
    _offer(rivals, targets, inputs[claims.argmax(axis=0)], claims.max(axis=0))
    return fits


def _offer(rivals: np.ndarray, targets: np.ndarray, inputs: np.ndarray, claims: np.ndarray) -> None:
    better = claims > rivals["claim"][targets]
    rivals["row"][targets[better]] = inputs[better]
    rivals["claim"][targets[better]] = claims[better]


def _compare_suspects(rivals: np.ndarray, sketches: np.ndarray, rows: np.ndarray) -> None:
    """Both rows of a swap fit badly, however far apart they are, so such rows are compared across windows."""
    above_chance = rivals["own"][rows] - rivals["chance"][rows]
    suspects = rows[above_chance < 0.5 * np.quantile(above_chance, 0.75)]
    if len(suspects) == 0:
        return
    for group in _pieces(suspects, _MOST_SUSPECTS):
        for inputs in _pieces(group, _WINDOW):
            for targets in _pieces(group, _WINDOW):
                _compare(rivals, sketches, inputs, targets)


def _compare_twins(rivals: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> None:
    """Of the rows that have one and the same target, the one that it fits best has a claim on it."""
    best_first = rows[np.argsort(-rivals["own"][rows], kind="stable")]
    _, first, group = np.unique(digests[best_first], return_index=True, return_inverse=True)
    owners = best_first[first[group]]
    twins = owners != best_first
    _offer(rivals, best_first[twins], owners[twins], rivals["own"][owners[twins]])
