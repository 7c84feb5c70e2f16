"""The work that runs on each core or cluster worker: a few rows in, a few numbers for each out."""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import SampleError
from .findings import Problem
from .geometry import Edges, Strokes, find_ink, find_strokes, thickness
from .pictures import Picture, open_picture
from .signatures import SIGNATURE_DTYPE, signature
from .table import Chunk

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
        ("signature", SIGNATURE_DTYPE),
    ]
)
PAIR_DTYPE = np.dtype(
    [
        ("measured", bool),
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
_MAX_DRAWING_THICKNESS = 3.0  # a thickness past which a picture is no drawing, even a crowded one


class Measurements(NamedTuple):
    files: np.ndarray  # FILE_DTYPE, by row and column
    pairs: dict[tuple[int, int], np.ndarray]  # PAIR_DTYPE by row, for each (render column, drawing column)
    failures: list[Problem]


def measure(chunk: Chunk) -> Measurements:
    files = np.zeros((len(chunk.rows), len(chunk.columns)), FILE_DTYPE)
    failures = []
    candidates: dict[tuple[int, int], dict[int, tuple[Edges, Strokes]]] = {}
    for position, cells in enumerate(chunk.cells):
        pictures: dict[int, Picture] = {}
        strokes: dict[int, Strokes] = {}
        for column, cell in enumerate(cells):
            try:
                picture = open_picture(chunk.columns[column], cell)
            except SampleError as error:
                subject = "The cell"
                if isinstance(cell, str) and not chunk.columns[column].calls_read:
                    subject = "The file"
                message = f"{subject} {error.cause}. {error.remedy}".strip()
                failures.append(Problem(int(chunk.rows[position]), column, error.kind, message))
                continue
            files[position, column], found = _describe(picture)
            if not picture.blank:
                pictures[column] = picture
            if found:
                strokes[column] = found
        # Which column holds the drawings is decided later, from the whole set.
        for render, drawing in permutations(pictures, 2):
            if drawing in strokes:
                edges = Edges(pictures[render], strokes[drawing].size)
                candidates.setdefault((render, drawing), {})[position] = edges, strokes[drawing]
    pairs = {columns: _compare(chunk.rows, found) for columns, found in candidates.items()}
    return Measurements(files, pairs, failures)


def _describe(picture: Picture) -> tuple[tuple[object, ...], Strokes | None]:
    ink = find_ink(picture.pixels)
    line_width = thickness(ink)
    relative = line_width / max(4, max(ink.shape) / 64)
    facts = picture.not_finite, picture.height, picture.width, _entropy(picture.pixels), picture.digest
    strokes = None
    if line_width and relative <= _MAX_DRAWING_THICKNESS:
        strokes = find_strokes(ink, line_width)
    return (not picture.blank, picture.blank, *facts, relative, signature(picture)), strokes


def _entropy(pixels: np.ndarray) -> float:
    counts = cv2.calcHist([cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)], [0], None, [256], [0, 256])
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log2(shares)).sum())


def _compare(rows: np.ndarray, candidates: dict[int, tuple[Edges, Strokes]]) -> np.ndarray:
    """Lay every drawing on its own render, and on those of the other rows."""
    positions = list(candidates)
    fits = np.zeros((len(positions), len(positions)))  # by render, then by drawing
    for render, (edges, _) in enumerate(candidates.values()):
        for drawing, (_, strokes) in enumerate(candidates.values()):
            if edges.size == strokes.size:
                fits[render, drawing] = edges.fit(strokes)
    own = fits.diagonal().copy()
    np.fill_diagonal(fits, 0)
    pairs = np.zeros(len(rows), PAIR_DTYPE)
    for index, (position, (edges, strokes)) in enumerate(candidates.items()):
        rival = fits[:, index].argmax()
        rivals = rows[positions[rival]], fits[rival, index], fits[index].max()
        pairs[position] = True, own[index], *edges.align(strokes), *rivals
    return pairs
