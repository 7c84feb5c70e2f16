"""Altered copies: look up candidates by their signatures, then read them again and compare them closely."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from ...errors import SampleError
from ..findings import Findings, Problem, counted
from ..pictures import open_shown
from ..table import Chunk, Table
from .descriptors import CROPS_EITHER_WAY, Describer
from .likeness import EVIDENT, difference, rough_difference
from .neighbours import Forest, Nearest
from .resampling import WHOLE

_SMALLEST_SIDE = 12
_LOOKED_UP, _READ_AGAIN = 6, 3  # candidates in earlier splits, for each row
_MAX_ROUGH_DIFFERENCE = 0.5
_MAX_LIMIT, _DEFAULT_LIMIT = 0.4, 0.25
_SAMPLE_RANGE = 20, 128
_MIN_SAMPLE = 6
_LIMIT_SHARE = 0.4
_AMBIGUOUS_RATIO = 1.4
_PAIRS_A_CHUNK = 12

Pair = tuple[int, int]  # a row, and the earlier one that it may be a copy of


def find_copies(
    table: Table, files: np.ndarray, column: int, rows: np.ndarray, parts: np.ndarray, findings: Findings
) -> list[int]:
    """Report the copies among `rows`, and return those that are leaks. `files` are those of `column`."""
    rows = np.sort(rows[np.minimum(files["height"], files["width"])[rows] >= _SMALLEST_SIDE])
    if len(rows) < 2:
        return []
    across, within, unrelated = _candidates(table, files, rows, parts)
    if not across and not within:
        return []
    limit = _limit(_differences(table, column, unrelated, 2 * _MAX_LIMIT, "Sampling"))
    differences = _differences(table, column, across + within, limit * _AMBIGUOUS_RATIO, "Comparing")

    originals = _originals(across, differences[: len(across)], parts, limit)
    for row, original in originals.items():
        message = f"It is an altered copy of the picture in {table.name_row(original)}. Keep it on one side."
        findings.problems.append(Problem(row, column, "leak", message, original))

    copies = _originals(within, differences[len(across) :], parts, limit)
    copies = {row: original for row, original in copies.items() if row not in originals}
    for row, original in copies.items():
        message = f"It is an altered copy of the picture in {table.name_row(original)}."
        findings.copies.append(Problem(row, column, "copy", message, original))
    if copies:
        examples = ", ".join(f"{table.name_row(row)} (like {table.name_row(copies[row])})" for row in list(copies)[:3])
        findings.notes.append(
            f"Column {table.columns[column]!r} has {counted(len(copies), 'picture')} that may be an altered copy of "
            f"another in the same split, such as {examples}. They are kept, and should stay on one side of a split."
        )
    return list(originals)


def _candidates(
    table: Table, files: np.ndarray, rows: np.ndarray, parts: np.ndarray
) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Possible copies across splits and within them, and a sample of pairs that are merely alike."""
    levels = files["signature"]
    splits = table.split_of_row
    distinct = rows[~pd.Series(files["digest"][rows]).duplicated().to_numpy()]
    describer = Describer(levels, distinct)
    across: list[Pair] = []
    within: set[Pair] = set()
    unrelated: list[Pair] = []
    for split in np.unique(splits[rows]):
        own, earlier = distinct[splits[distinct] == split], distinct[splits[distinct] < split]
        if len(earlier):
            asking = rows[splits[rows] == split]
            others, distances = _look_up(describer, asking, earlier, _LOOKED_UP)
            for row, found, near in zip(asking.tolist(), others, distances <= describer.reach, strict=True):
                across += _likeliest(levels, row, found[near].tolist())
        if len(own) > 1:
            others, distances = _look_up(describer, own, own, 2, parts)
            near = (distances[:, 0] <= describer.reach) & _stands_out(distances)
            for row, other in zip(own[near].tolist(), others[near, 0].tolist(), strict=True):
                within.add((max(row, other), min(row, other)))
            # The nearest picture may be a copy, but the second nearest seldom is.
            has_second = np.isfinite(distances[:, 1])
            unrelated += zip(own[has_second].tolist(), others[has_second, 1].tolist(), strict=True)
    sample = np.random.default_rng(0).permutation(len(unrelated))[: np.clip(len(rows) // 5, *_SAMPLE_RANGE)]
    likely = [pair for row, other in sorted(within) for pair in _likeliest(levels, row, [other])]
    return across, likely, [unrelated[index] for index in sample]


def _look_up(
    describer: Describer, asking: np.ndarray, among: np.ndarray, count: int, parts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest rows under any crop, and their distances. With `parts`, a row's own part is skipped."""
    forest = Forest(describer.describe(among, WHOLE))
    own = None
    if parts is not None:
        own = parts[asking], parts[among]
    nearest = Nearest(len(asking), count)
    for crop in CROPS_EITHER_WAY:
        nearest.merge(forest.nearest(describer.describe(asking, crop), count, own))
    return among[nearest.indices], nearest.distances


def _stands_out(distances: np.ndarray) -> np.ndarray:
    """Where the nearest picture is clearly nearer than the second, or than second ones are. This saves reading."""
    nearest, second = distances.T
    return np.asarray(nearest <= np.maximum(0.7 * second, 0.25 * np.median(second)))


def _likeliest(levels: np.ndarray, row: int, others: list[int]) -> list[Pair]:
    """The candidates that are worth reading again: the first, and those whose signatures match best."""
    rough = {other: rough_difference(levels[other], levels[row]) for other in others}
    if not rough:
        return []
    bound = 2 * min(rough.values()) + EVIDENT
    chosen = [others[0], *sorted((other for other in others[1:] if rough[other] <= bound), key=rough.__getitem__)]
    return [(row, other) for other in chosen[:_READ_AGAIN] if rough[other] <= _MAX_ROUGH_DIFFERENCE]


def _differences(table: Table, column: int, pairs: list[Pair], give_up: float, description: str) -> list[float]:
    if not pairs:
        return []
    chunks = (np.ravel(pairs[start : start + _PAIRS_A_CHUNK]) for start in range(0, len(pairs), _PAIRS_A_CHUNK))
    results = table.map_chunks(partial(_compare_pairs, column=column, give_up=give_up), chunks, description)
    return [found for _, differences in results for found in differences]


def _compare_pairs(chunk: Chunk, column: int, give_up: float) -> list[float]:
    """The difference of the first two rows, of the next two, and so on."""
    rows = chunk.rows.tolist()
    pictures = {}
    for row, cells in dict(zip(rows, chunk.cells, strict=True)).items():
        with suppress(SampleError):  # The file has changed since it was first read.
            pictures[row] = open_shown(chunk.columns[column], cells[column])
    differences = []
    for row, other in zip(rows[::2], rows[1::2], strict=True):
        found = np.inf
        if row in pictures and other in pictures:
            found = difference(pictures[other], pictures[row], give_up)
        differences.append(found)
    return differences


def _limit(unrelated: list[float]) -> float:
    """The largest difference of a copy: well under that between the set's closest look-alikes."""
    distinct = [min(found, 1.0) for found in unrelated if found > EVIDENT]
    if len(distinct) < _MIN_SAMPLE:
        return _DEFAULT_LIMIT
    closest, usual = np.quantile(distinct, [0.1, 0.5])
    # Where pictures have several copies each, the closest pairs are copies too, and the usual ones are the guide.
    return float(np.clip(max(_LIMIT_SHARE * closest, usual / 5), EVIDENT, _MAX_LIMIT))


def _originals(pairs: list[Pair], differences: list[float], parts: np.ndarray, limit: float) -> dict[int, int]:
    """The original of each copy. A picture that is about as close to two parts is just one more of their kind."""
    candidates = defaultdict(list)
    for (row, other), found in zip(pairs, differences, strict=True):
        candidates[row].append((found, other))
    originals = {}
    for row, ranked in candidates.items():
        least, original = min(ranked)
        rival = min((found for found, other in ranked if parts[other] != parts[original]), default=np.inf)
        ambiguous = least > 2 * EVIDENT and rival < _AMBIGUOUS_RATIO * least
        if least <= limit and not ambiguous:
            originals[row] = original
    return originals
