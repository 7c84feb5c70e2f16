"""Which drawings do not belong to their render, judged against the pairs of the set that clearly do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .findings import Findings, Problem, counted
from .table import Table

_THICKEST_DRAWING = 1.5  # for a column's median
_SMALLEST_SHIFT = 2.5  # pixels; renderers disagree with themselves by one or two
_SMALLEST_GAIN = 1.1
_ABOVE_CHANCE = 0.2
_CONVINCING_FIT = 0.75  # luck alone does not reach this, even as the best of many tries
_MIN_PROVEN = 0.2  # of the pairs
_SHARE_OF_USUAL_FIT = 0.78  # edges between faces of one shade are invisible, so true pairs fall this far
_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.4826  # from the median absolute deviation to a normal distribution's standard deviation
_SMALLEST_RIVAL_LEAD = 0.04
_NO_DRAWING = "It is not a line drawing, unlike the rest of its column. It may be in the wrong folder."


def find_mismatches(
    table: Table,
    files: np.ndarray,
    pairs: dict[tuple[int, int], np.ndarray],
    findings: Findings,
) -> list[int]:
    """Returns the columns that proved to be drawings. Thin marks alone may also be a photo's texture or a mask."""
    thin = [column for column in range(files.shape[1]) if _usual_thickness(files, column) <= _THICKEST_DRAWING]
    renders_of = {drawing: _renders_for(files, pairs, drawing) for drawing in thin}
    if not any(renders_of.values()):
        findings.notes.append(
            "Pairs were not tested for mismatches: that needs a column of renders and a column of line "
            "drawings, and this set is of another kind."
        )
    # A picture of another size has its problem already, and its own line width.
    valid = files["usable"].copy()
    for problem in findings.problems:
        valid[problem.row, problem.column] = False

    drawings = []
    for drawing, renders in renders_of.items():
        if not renders:
            continue
        render = max(renders, key=lambda column: _proven_fits(pairs[column, drawing]).sum())
        tested = valid[:, render] & valid[:, drawing]
        proven = _proven_fits(pairs[render, drawing][tested])
        names = f"{table.columns[drawing]!r} against {table.columns[render]!r}"
        if len(proven) < max(1, _MIN_PROVEN * tested.sum()):
            findings.notes.append(
                f"Pairs were not tested for mismatches, {names}: strokes follow edges in only "
                f"{len(proven):,} of {tested.sum():,} rows. These are not renders with their line "
                "drawings, or else nearly every pair is wrong."
            )
            continue
        drawings.append(drawing)
        usual = float(np.median(proven))
        deviation = _MAD_TO_DEVIATION * float(np.median(np.abs(proven - usual)))
        threshold = min(_SHARE_OF_USUAL_FIT * usual, usual - _DEVIATIONS * deviation)
        findings.notes.append(
            f"Tested {counted(tested.sum(), 'pair')} for mismatches, {names}: usually {usual:.0%} of the "
            f"strokes lie on edges, and under {max(threshold, 0):.0%} is a mismatch."
        )
        misplaced = _misplaced(files, render, drawing, tested)
        misfits = _misfits(table, pairs[render, drawing], tested, usual, threshold)
        for row, message in (dict(misfits) | dict(misplaced)).items():
            findings.problems.append(Problem(row, drawing, "mismatch", message, partner_column=render))
    return drawings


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
    return best[best - pairs["chance"] >= _ABOVE_CHANCE]


def _misfits(
    table: Table, pairs: np.ndarray, tested: np.ndarray, usual: float, threshold: float
) -> Iterator[tuple[int, str]]:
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
            yield row, _NO_DRAWING
        elif shifted[row] and pair["moved_fit"] >= pair["rival_fit"] - _SMALLEST_RIVAL_LEAD:
            yield row, f"It lies {_shift_text(pair)} from its render. Export both with the same camera."
        elif swapped[row]:
            rival = table.name_row(pair["rival_row"])
            yield row, f"{share}, but {pair['rival_fit']:.0%} on those of {rival}. It may be swapped."
        else:
            yield row, f"Only {share}, where {usual:.0%} is usual. It may show another part or angle."


def _misplaced(files: np.ndarray, render: int, drawing: int, tested: np.ndarray) -> Iterator[tuple[int, str]]:
    thickness = files["thickness"]
    solid = thickness[:, drawing] > np.maximum(thickness[:, render], 2 * _usual_thickness(files, drawing))
    for row in np.flatnonzero(tested & solid).tolist():
        yield row, _NO_DRAWING
    for row in np.flatnonzero(tested & (files["digest"][:, render] == files["digest"][:, drawing])).tolist():
        yield row, "It is the same picture as its partner. One of them may have been copied over the other."


def _shift_text(pair: np.void) -> str:
    shifts = []
    for step, back, forward in ((int(pair["right"]), "left", "right"), (int(pair["down"]), "up", "down")):
        if step > 0:
            shifts.append(f"{counted(step, 'pixel')} {forward}")
        elif step < 0:
            shifts.append(f"{counted(-step, 'pixel')} {back}")
    return " and ".join(shifts)
