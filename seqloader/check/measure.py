"""The work that runs on each core or cluster worker: a few rows in, a few numbers for each out."""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import SampleError
from .findings import Problem
from .pairs.geometry import Edges, Strokes, find_ink, find_strokes, thickness
from .pairs.maps import SIDE, miniature
from .pairs.pairing import Pairing, Scored
from .pairs.strokes import compare_strokes
from .pictures import Picture, open_picture
from .repeats.signatures import SIGNATURE_SIDE, signature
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
        ("signature", np.uint8, (SIGNATURE_SIDE, SIGNATURE_SIDE)),
    ]
)
_MAX_DRAWING_THICKNESS = 3.0  # a thickness past which a picture is no drawing, even a crowded one
_MAX_DRAWING_ENTROPY = 6.0  # bits; plain paper keeps a drawing under it, and photos are above


class Measurements(NamedTuple):
    files: np.ndarray  # FILE_DTYPE, by row and column
    strokes: dict[tuple[int, int], np.ndarray]  # STROKE_DTYPE by row, for each (render column, drawing column)
    scored: dict[int, Scored]  # for each target column
    miniatures: np.ndarray  # by row and column; empty once the pairs are scored
    failures: list[Problem]


def measure(chunk: Chunk, pairing: Pairing | None = None) -> Measurements:
    """With a pairing, the pairs are scored. Without one, the miniatures are kept, from which one can be learned."""
    files = np.zeros((len(chunk.rows), len(chunk.columns)), FILE_DTYPE)
    miniatures = np.zeros((*files.shape, 3, SIDE, SIDE), np.uint8)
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
                if pairing is None or pairing.predictors:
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


def _describe(picture: Picture) -> tuple[tuple[object, ...], Strokes | None]:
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
