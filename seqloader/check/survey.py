"""Measure every row of a table, and learn on the way what its right pairs look like."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from ..concurrency import map_in_order
from .measure import FILE_DTYPE, Measurements, measure
from .pairs.maps import SIDE
from .pairs.pairing import Pairing, learn_pairing
from .pairs.strokes import STROKE_DTYPE, judge_strokes
from .table import Table, rows_by_chunk

_SAMPLED_ROWS = 256
_MOST_ROWS_KEPT = 512


def survey(table: Table, parts: np.ndarray) -> tuple[Measurements, int]:
    """The measurements of all rows, and the column that holds the inputs."""
    if len(table.columns) == 1:
        return _measure(table, rows_by_chunk(parts), Pairing(), "Checking"), 0
    sample = np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLED_ROWS])
    if len(table) > _MOST_ROWS_KEPT:
        # Only the sample is read twice: the other rows are scored as they are read.
        chunks = [sample[positions] for positions in rows_by_chunk(sample)]
        pairing = _learn(table, _measure(table, chunks, None, "Sampling"), slice(None))
        return _measure(table, rows_by_chunk(parts), pairing, "Checking"), pairing.input_column

    measured = _measure(table, rows_by_chunk(parts), None, "Checking")
    pairing = _learn(table, measured, sample)
    scored, usable = pairing.unscored(len(table)), measured.files["usable"]
    chunks = list(rows_by_chunk(np.arange(len(table))))
    results = map_in_order(lambda rows: pairing.score(measured.miniatures[rows], usable[rows]), chunks)
    for rows, result in zip(chunks, results, strict=True):
        for column, part in result.items():
            scored[column].fill(rows, part)
    return measured._replace(scored=scored, miniatures=measured.miniatures[:0].copy()), pairing.input_column


def _learn(table: Table, measured: Measurements, rows: np.ndarray | slice) -> Pairing:
    usable = measured.files["usable"]
    tests = judge_strokes(table, measured.files, measured.strokes, usable)
    drawings = [column for column, test in tests.items() if test.exact]
    return learn_pairing(table.columns, drawings, measured.miniatures[rows], usable[rows], len(table))


def _measure(table: Table, chunks: Iterable[np.ndarray], pairing: Pairing | None, description: str) -> Measurements:
    """The measurements of the rows in `chunks`, in the table's order."""
    chunks = list(chunks)
    rows = np.sort(np.concatenate(chunks))
    files = np.zeros((len(rows), len(table.columns)), FILE_DTYPE)
    kept_rows, scored = len(rows), {}
    if pairing is not None:
        kept_rows, scored = 0, pairing.unscored(len(rows))
    whole = Measurements(files, {}, scored, np.zeros((kept_rows, len(table.columns), 3, SIDE, SIDE), np.uint8), [])
    for chunk, part in table.map_chunks(partial(measure, pairing=pairing), chunks, description):
        positions = np.searchsorted(rows, chunk)
        files[positions] = part.files
        whole.failures.extend(part.failures)
        for columns, fits in part.strokes.items():
            if columns not in whole.strokes:
                whole.strokes[columns] = np.zeros(len(rows), STROKE_DTYPE)
            whole.strokes[columns][positions] = fits
        for column, values in part.scored.items():
            scored[column].fill(positions, values)
        if pairing is None:
            whole.miniatures[positions] = part.miniatures
    return whole
