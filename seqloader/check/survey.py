"""Measure every row of a table, and learn on the way what its right pairs look like."""

from __future__ import annotations

from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..concurrency import map_in_order
from ..errors import SampleError
from .columns import ColumnReader, OpenedPicture, opened
from .likeness import SIGNATURE_SIDE, signature
from .network import SIDE, miniature
from .scores import Pairing, Scored, learn_pairing
from .strokes import STROKE_DTYPE, Edges, Strokes, compare_strokes, find_ink, find_strokes, judge_strokes, thickness
from .table import Chunk, Problem, SplitTable, rows_by_chunk

FILE_DTYPE = np.dtype(
    [
        ("usable", bool),  # read, and not blank
        ("blank", bool),
        ("not_finite", np.int64),  # how many values are NaN or infinite
        ("height", np.int32),  # 0 if the file was not read
        ("width", np.int32),
        ("entropy", np.float32),  # of its gray levels: high for photos, low for masks
        ("digest", np.uint64),
        ("thickness", np.float32),  # of what is drawn, as a share of what still counts as a line
        ("signature", np.uint8, (SIGNATURE_SIDE, SIGNATURE_SIDE)),
    ]
)
_MAX_DRAWING_THICKNESS = 3.0  # a thickness past which a picture is no drawing, even a crowded one
_MAX_DRAWING_ENTROPY = 6.0  # bits; plain paper keeps a drawing under it, and photos are above
_SAMPLED_ROWS = 256
_MOST_ROWS_KEPT = 512


class Measurements(NamedTuple):
    files: np.ndarray  # FILE_DTYPE, by row and column
    strokes: dict[tuple[int, int], np.ndarray]  # STROKE_DTYPE by row, for each (render column, drawing column)
    scored: dict[int, Scored]  # for each target column
    miniatures: np.ndarray  # by row and column; empty once the pairs are scored
    failures: list[Problem]


def survey(table: SplitTable, parts: np.ndarray) -> tuple[Measurements, int]:
    """The measurements of all rows, and the column that holds the inputs."""
    if len(table.columns) == 1:
        return _measure_rows(table, rows_by_chunk(parts), Pairing(), "Checking"), 0
    sample = np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLED_ROWS])
    if len(table) > _MOST_ROWS_KEPT:
        # Only the sample is read twice: the other rows are scored as they are read.
        chunks = [sample[positions] for positions in rows_by_chunk(sample)]
        pairing = _learn(table, _measure_rows(table, chunks, None, "Sampling"), slice(None))
        return _measure_rows(table, rows_by_chunk(parts), pairing, "Checking"), pairing.input_column

    measured = _measure_rows(table, rows_by_chunk(parts), None, "Checking")
    pairing = _learn(table, measured, sample)
    scored, usable = pairing.unscored(len(table)), measured.files["usable"]
    chunks = rows_by_chunk(np.arange(len(table)))
    results = map_in_order(lambda rows: pairing.score(measured.miniatures[rows], usable[rows]), chunks)
    for rows, result in zip(chunks, results, strict=True):
        _fill_scores(scored, rows, result)
    return measured._replace(scored=scored, miniatures=measured.miniatures[:0].copy()), pairing.input_column


def _learn(table: SplitTable, measured: Measurements, rows: np.ndarray | slice) -> Pairing:
    usable = measured.files["usable"]
    tests = judge_strokes(table, measured.files, measured.strokes, usable)
    drawings = [column for column, test in tests.items() if test.exact]
    return learn_pairing(table.columns, drawings, measured.miniatures[rows], usable[rows], len(table))


def _measure_rows(
    table: SplitTable, chunks: list[np.ndarray], pairing: Pairing | None, description: str
) -> Measurements:
    """The measurements of the rows in `chunks`, in the table's order."""
    rows = np.sort(np.concatenate(chunks))
    files = np.zeros((len(rows), len(table.columns)), FILE_DTYPE)
    kept_rows, scored = len(rows), {}
    if pairing is not None:
        kept_rows, scored = 0, pairing.unscored(len(rows))
    whole = Measurements(files, {}, scored, np.zeros((kept_rows, len(table.columns), 3, SIDE, SIDE), np.uint8), [])
    for chunk, part in table.map_chunks(partial(_measure_chunk, pairing=pairing), chunks, description):
        positions = np.searchsorted(rows, chunk)
        files[positions] = part.files
        whole.failures.extend(part.failures)
        for columns, fits in part.strokes.items():
            if columns not in whole.strokes:
                whole.strokes[columns] = np.zeros(len(rows), STROKE_DTYPE)
            whole.strokes[columns][positions] = fits
        _fill_scores(scored, positions, part.scored)
        if pairing is None:
            whole.miniatures[positions] = part.miniatures
    return whole


def _measure_chunk(chunk: Chunk, pairing: Pairing | None = None) -> Measurements:
    """A worker's task. With a pairing it scores the pairs, and without one it keeps the miniatures to learn from."""
    files = np.zeros((len(chunk.rows), len(chunk.cells[0])), FILE_DTYPE)
    miniatures = np.zeros((*files.shape, 3, SIDE, SIDE), np.uint8)
    failures = []
    candidates: dict[tuple[int, int], dict[int, tuple[Edges, Strokes]]] = {}
    for position, cells in enumerate(chunk.cells):
        pictures: dict[int, OpenedPicture] = {}
        strokes: dict[int, Strokes] = {}
        for column, cell in enumerate(cells):
            row, reader = int(chunk.rows[position]), chunk.readers[position][column]
            try:
                decoded, _, refusal = reader.read(cell)
                picture = opened(decoded, reader.bands)
            except SampleError as error:
                failures.append(Problem(row, column, error.kind, _message(error, reader, cell)))
                continue
            if refusal:
                failures.append(Problem(row, column, "refused", _message(refusal, reader, cell)))
            files[position, column], found = _describe(picture)
            if not picture.blank:
                pictures[column] = picture
                if pairing is None or pairing.networks:
                    miniatures[position, column] = miniature(picture)
            if found:
                strokes[column] = found
        # Which column holds the drawings is decided later, from the whole set.
        for render, drawing in permutations(pictures, 2):
            if drawing in strokes:
                edges = Edges(pictures[render], strokes[drawing].size)
                candidates.setdefault((render, drawing), {})[position] = edges, strokes[drawing]
    fits = {columns: compare_strokes(chunk.rows, found) for columns, found in candidates.items()}
    if pairing is None:
        return Measurements(files, fits, {}, miniatures, failures)
    return Measurements(files, fits, pairing.score(miniatures, files["usable"]), miniatures[:0].copy(), failures)


def _message(error: SampleError, reader: ColumnReader, cell: Any) -> str:
    subject = "The file" if isinstance(cell, str) and not reader.calls_read else "The cell"
    return f"{subject} {error.cause}. {error.remedy}".strip()


def _describe(picture: OpenedPicture) -> tuple[tuple[object, ...], Strokes | None]:
    ink = find_ink(picture.pixels)
    line_width = thickness(ink)
    relative = line_width / max(4, max(ink.shape) / 64)
    entropy = _entropy(picture.pixels)
    facts = picture.not_finite, picture.height, picture.width, entropy, picture.digest
    strokes = None
    if line_width and relative <= _MAX_DRAWING_THICKNESS and entropy <= _MAX_DRAWING_ENTROPY:
        strokes = find_strokes(ink, line_width)
    return (not picture.blank, picture.blank, *facts, relative, signature(picture.shown)), strokes


def _entropy(pixels: np.ndarray) -> float:
    counts = cv2.calcHist([cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)], [0], None, [256], [0, 256])
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log2(shares)).sum())


def _fill_scores(scored: dict[int, Scored], rows: np.ndarray, part: dict[int, Scored]) -> None:
    for column, (scores, sketches) in part.items():
        scored[column].scores[rows], scored[column].sketches[rows] = scores, sketches
