"""Measure every row of a table, and learn on the way what its right pairs look like."""

import re
from functools import partial
from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np

from ..concurrency import map_in_order
from ..errors import SampleError
from .columns import Cell, OpenedPicture, opened
from .likeness import SIGNATURE_SIDE, signature
from .scores import SIDE, Pairing, dot, learn_pairing, miniature, unit
from .strokes import STROKE_DTYPE, Edges, Strokes, compare_strokes, find_ink, find_strokes, stroke_tests, thickness
from .table import Chunk, Findings, Problem, SplitTable, rows_by_chunk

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
_CLEARLY_RICHER = 1.5
_ALIKE = 0.9
_ROWS_COMPARED = 48
_TARGET_NAME = re.compile(
    r"mask|label|seg|annot|target|truth|(?<![a-z])gt(?![a-z])|depth|normals?$|clean|sketch|wireframe", re.IGNORECASE
)


class Measurements(NamedTuple):
    files: np.ndarray  # FILE_DTYPE, by row and column
    strokes: np.ndarray  # STROKE_DTYPE, by row, render column and drawing column
    pairs: np.ndarray  # what `Pairing.score` gives or, until there is a pairing, the miniatures to learn one from
    failures: list[Problem]
    pairing: Pairing = Pairing()


def survey(table: SplitTable, parts: np.ndarray) -> Measurements:
    if len(table.columns) == 1:
        return _measure_rows(table, rows_by_chunk(parts), Pairing())
    sample = np.sort(np.random.default_rng(0).permutation(len(table))[:_SAMPLED_ROWS])
    if len(table) > _MOST_ROWS_KEPT:
        # Only the sample is read twice: the other rows are scored as they are read.
        chunks = [sample[positions] for positions in rows_by_chunk(sample)]
        pairing = _learn(table, _measure_rows(table, chunks, None, "Sampling"), slice(None))
        return _measure_rows(table, rows_by_chunk(parts), pairing)._replace(pairing=pairing)

    measured = _measure_rows(table, rows_by_chunk(parts), None)
    pairing, usable = _learn(table, measured, sample), measured.files["usable"]
    chunks = rows_by_chunk(np.arange(len(table)))
    scored = map_in_order(lambda rows: pairing.score(measured.pairs[rows], usable[rows]), chunks)
    return measured._replace(pairs=np.concatenate(list(scored)), pairing=pairing)


def _learn(table: SplitTable, measured: Measurements, rows: np.ndarray | slice) -> Pairing:
    tests = stroke_tests(Findings(table, measured.files), measured.strokes)
    drawings = [test.drawing for test in tests if test.exact]
    miniatures, usable = measured.pairs[rows], measured.files["usable"][rows]
    return learn_pairing(_input_column(table.columns, drawings, miniatures, usable), miniatures, usable, len(table))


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


def _measure_rows(
    table: SplitTable, chunks: list[np.ndarray], pairing: Pairing | None, title: str = "Checking"
) -> Measurements:
    """The measurements of the rows in `chunks`, in the table's order."""
    rows = np.sort(np.concatenate(chunks))
    arrays: list[np.ndarray] = []
    failures = []
    results = table.map_chunks(partial(_measure_chunk, pairing=pairing), chunks, title)
    for chunk, (pieces, failed) in zip(chunks, results, strict=True):
        arrays = arrays or [np.zeros((len(rows), *piece.shape[1:]), piece.dtype) for piece in pieces]
        for array, piece in zip(arrays, pieces, strict=True):
            array[np.searchsorted(rows, chunk)] = piece
        failures += failed
    files, strokes, pairs = arrays
    return Measurements(files, strokes, pairs, failures)


def _measure_chunk(chunk: Chunk, pairing: Pairing | None) -> tuple[list[np.ndarray], list[Problem]]:
    """A worker's task: the three arrays of `Measurements`, and the failures."""
    files = np.zeros((len(chunk), len(chunk[0])), FILE_DTYPE)
    miniatures = np.zeros((*files.shape, 3, SIDE, SIDE), np.uint8)
    failures = []
    candidates: dict[tuple[int, int], dict[int, tuple[Edges, Strokes]]] = {}
    for position, cells in enumerate(chunk):
        pictures, strokes = {}, {}
        for column, cell in enumerate(cells):
            try:
                decoded, _, refusal = cell.reader.read(cell.value)
                picture = opened(decoded, cell.reader.bands)
            except SampleError as error:
                failures.append(_failure(cell, column, error.kind, error))
                continue
            if refusal:
                failures.append(_failure(cell, column, "refused", refusal))
            files[position, column], strokes[column] = _describe(picture)
            if not picture.blank:
                pictures[column] = picture
                if pairing is None or pairing.networks:
                    miniatures[position, column] = miniature(picture)
        # Which column holds the drawings is decided later, from the whole set.
        for render, drawing in permutations(pictures, 2):
            if found := strokes[drawing]:
                candidates.setdefault((render, drawing), {})[position] = Edges(pictures[render], found.size), found
    fits = np.zeros((*files.shape, files.shape[1]), STROKE_DTYPE)
    for (render, drawing), by_position in candidates.items():
        fits[:, render, drawing] = compare_strokes([cells[0].row for cells in chunk], by_position)
    return [files, fits, pairing.score(miniatures, files["usable"]) if pairing else miniatures], failures


def _failure(cell: Cell, column: int, kind: str, error: SampleError) -> Problem:
    subject = "The file" if isinstance(cell.value, str) and not cell.reader.calls_read else "The cell"
    return Problem(cell.row, column, kind, f"{subject} {error.cause}. {error.remedy}".strip())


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
