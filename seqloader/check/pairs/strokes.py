"""Which drawings do not belong to their render, judged against the pairs of the set that clearly do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..findings import Problem
from ..table import Table
from .geometry import Edges, Strokes
from .messages import shift_text
from .rivals import MAD_TO_DEVIATION

STROKE_DTYPE = np.dtype(
    [
        ("measured", bool),
        ("points", np.int32),
        ("fit", np.float32),
        ("right", np.int16),
        ("down", np.int16),
        ("gain", np.float32),
        ("moved_fit", np.float32),
        ("chance", np.float32),
        ("rival_row", np.int32),  # the other row whose render this drawing fits best
        ("rival_fit", np.float32),
        ("rival_drawing_fit", np.float32),  # the best fit of another row's drawing on this render
    ]
)
_THICKEST_DRAWING = 1.5  # for a column's median
_SMALLEST_SHIFT = 2.5  # pixels; renderers disagree with themselves by one or two
_SMALLEST_GAIN = 1.1
_ABOVE_CHANCE = 0.2
_CONVINCING_FIT = 0.75  # luck alone does not reach this, even as the best of many tries
_MIN_PROVEN = 0.2  # of the pairs
_SHARE_OF_USUAL_FIT = 0.78  # edges between faces of one shade are invisible, so true pairs fall this far
_DEVIATIONS = 3
_EXACT_LEAD = 0.4  # of the usual fit over luck, which is high on a photo's many edges
_EXACT_PROVEN = 0.5
_FEWEST_POINTS = 50  # a speck fits some edge by luck
_SMALLEST_RIVAL_LEAD = 0.04
_NO_DRAWING = "It is not a line drawing, unlike the rest of its column. It may be in the wrong folder."


class StrokeTest(NamedTuple):
    render: int
    exact: bool  # whether the drawings follow their renders as closely as a renderer's do
    note: str
    misfits: dict[int, Problem]  # by row
    misplaced: dict[int, Problem]  # pictures that are in the wrong column


def compare_strokes(rows: np.ndarray, candidates: dict[int, tuple[Edges, Strokes]]) -> np.ndarray:
    """Lay every drawing on its own render, and on those of the other rows."""
    positions = list(candidates)
    fits = np.zeros((len(positions), len(positions)))  # by render, then by drawing
    for render, (edges, _) in enumerate(candidates.values()):
        for drawing, (_, strokes) in enumerate(candidates.values()):
            if edges.size == strokes.size:
                fits[render, drawing] = edges.fit(strokes)
    own = fits.diagonal().copy()
    np.fill_diagonal(fits, 0)
    pairs = np.zeros(len(rows), STROKE_DTYPE)
    for index, (position, (edges, strokes)) in enumerate(candidates.items()):
        rival = fits[:, index].argmax()
        rivals = rows[positions[rival]], fits[rival, index], fits[index].max()
        pairs[position] = True, len(strokes.down), own[index], *edges.align(strokes), *rivals
    return pairs


def judge_strokes(
    table: Table, files: np.ndarray, pairs: dict[tuple[int, int], np.ndarray], valid: np.ndarray
) -> dict[int, StrokeTest]:
    """The test of each column that proves to be drawings. Thin marks alone may be a photo's texture or a mask."""
    tests = {}
    for drawing in range(files.shape[1]):
        renders = _renders_for(files, pairs, drawing)
        if not renders or _usual_thickness(files, drawing) > _THICKEST_DRAWING:
            continue
        render = max(renders, key=lambda column: _proven_fits(pairs[column, drawing]).sum())
        tested = valid[:, render] & valid[:, drawing]
        fits = pairs[render, drawing]
        proven = _proven_fits(fits[tested])
        if len(proven) < max(1, _MIN_PROVEN * tested.sum()):
            continue
        usual = float(np.median(proven))
        deviation = MAD_TO_DEVIATION * float(np.median(np.abs(proven - usual)))
        threshold = min(_SHARE_OF_USUAL_FIT * usual, usual - _DEVIATIONS * deviation)
        note = f"usually {usual:.0%} of the strokes lie on edges, and under {max(threshold, 0):.0%} is a mismatch"
        misfits = {
            row: Problem(row, drawing, "mismatch", message, rival, render)
            for row, message, rival in _misfits(table, fits, tested, usual, threshold)
        }
        misplaced = {
            row: Problem(row, drawing, "mismatch", message, partner_column=render)
            for row, message in _misplaced(files, render, drawing, tested)
        }
        chance = np.median(fits["chance"][tested])
        exact = usual - chance >= _EXACT_LEAD and len(proven) >= _EXACT_PROVEN * tested.sum()
        tests[drawing] = StrokeTest(render, bool(exact), note, misfits, misplaced)
    return tests


def _usual_thickness(files: np.ndarray, column: int) -> float:
    values = files["thickness"][files["usable"][:, column], column]
    if len(values) == 0:
        return np.nan
    return float(np.median(values))


def _renders_for(files: np.ndarray, pairs: dict[tuple[int, int], np.ndarray], drawing: int) -> list[int]:
    thinnest = 1.5 * _usual_thickness(files, drawing)
    columns = range(files.shape[1])
    return [other for other in columns if (other, drawing) in pairs and _usual_thickness(files, other) > thinnest]


def _distance(pairs: np.ndarray) -> np.ndarray:
    return np.hypot(pairs["right"], pairs["down"])


def _proven_fits(pairs: np.ndarray) -> np.ndarray:
    """How well drawings fit where they evidently belong: in place, moved, or on another row's render.

    Wrong pairs are either left out or counted at their true fit, so they cannot lower the standard.
    """
    elsewhere = np.maximum(pairs["moved_fit"], pairs["rival_fit"])
    in_place = np.where(_distance(pairs) < _SMALLEST_SHIFT, pairs["fit"], 0)
    best = np.maximum(in_place, np.where(elsewhere >= _CONVINCING_FIT, elsewhere, 0))
    return best[(best - pairs["chance"] >= _ABOVE_CHANCE) & (pairs["points"] >= _FEWEST_POINTS)]


def _misfits(
    table: Table, pairs: np.ndarray, tested: np.ndarray, usual: float, threshold: float
) -> Iterator[tuple[int, str, int | None]]:
    fit = pairs["fit"]
    shifted = (_distance(pairs) >= _SMALLEST_SHIFT) & (pairs["gain"] >= _SMALLEST_GAIN)
    shifted &= pairs["moved_fit"] >= np.maximum(threshold, pairs["chance"] + _ABOVE_CHANCE)
    # Two angles of a nearly symmetric part differ in a detail only. The swap shows in that each half of the
    # pair has a better partner.
    to_beat = np.maximum(threshold, fit + max(_SMALLEST_RIVAL_LEAD, 2 * (1 - usual)))
    swapped = np.minimum(pairs["rival_fit"], pairs["rival_drawing_fit"]) > to_beat
    for row in np.flatnonzero(tested & (shifted | swapped | (fit < threshold))).tolist():
        pair = pairs[row]
        share = f"{pair['fit']:.0%} of its strokes lie on the render's edges"
        if not pair["measured"]:
            yield row, _NO_DRAWING, None
        elif shifted[row] and pair["moved_fit"] >= pair["rival_fit"] - _SMALLEST_RIVAL_LEAD:
            shift = shift_text(int(pair["right"]), int(pair["down"]))
            yield row, f"It is shifted: it lies {shift} from its render. Export both with the same camera.", None
        elif swapped[row]:
            rival = table.name_row(pair["rival_row"])
            message = f"{share}, but {pair['rival_fit']:.0%} on those of {rival}. It may be swapped."
            yield row, message, int(pair["rival_row"])
        else:
            yield row, f"Only {share}, where {usual:.0%} is usual. It may show another part or angle.", None


def _misplaced(files: np.ndarray, render: int, drawing: int, tested: np.ndarray) -> Iterator[tuple[int, str]]:
    thickness = files["thickness"]
    solid = thickness[:, drawing] > np.maximum(thickness[:, render], 2 * _usual_thickness(files, drawing))
    for row in np.flatnonzero(tested & solid).tolist():
        yield row, _NO_DRAWING
    for row in np.flatnonzero(tested & (files["digest"][:, render] == files["digest"][:, drawing])).tolist():
        yield row, "It is the same picture as its partner. One of them may have been copied over the other."
