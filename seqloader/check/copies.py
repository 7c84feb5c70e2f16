"""Altered copies: look up candidates by their signatures, then read them again and compare them closely."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import product

import numpy as np
import pandas as pd
import scipy.linalg

from ..errors import SampleError
from .likeness import EVIDENT, MAX_CROP, TURNS, WHOLE, best_turn, difference, resampled, rough_difference, turned
from .table import Chunk, Findings, Problem, SplitTable, counted

_SMALLEST_SIDE = 12
_LOOKED_UP, _READ_AGAIN = 6, 3  # candidates in earlier splits, for each row
_MAX_ROUGH_DIFFERENCE = 0.5
_MAX_LIMIT, _DEFAULT_LIMIT = 0.4, 0.25
_SAMPLE_RANGE = 20, 128
_MIN_SAMPLE = 6
_LIMIT_SHARE = 0.4
_AMBIGUOUS_RATIO = 1.4
_CLEARLY_NEARER = 0.7
_PAIRS_A_CHUNK = 12

Pair = tuple[int, int]  # a row, and the earlier one that it may be a copy of
Nearest = tuple[np.ndarray, np.ndarray]  # by query and rank: points, and their squared distances, infinite if unused

_GRID = 18
_LENGTH = 48
_SAMPLED_PICTURES = 1000
_TRIALS = 3000
_MAX_TRIALS_A_PICTURE = 20
_PICTURES_A_BLOCK = 1024
_MARGIN = 0.055  # left out on each side, since a copy may lack it

# How much of the top, bottom, left and right is cut off. No crop is far from one of these.
_CROPS = np.array(list(product((MAX_CROP / 4, 3 * MAX_CROP / 4), repeat=4)))
_CROPS_EITHER_WAY = np.vstack([WHOLE, _CROPS, -_CROPS])
_LEAF_SIZE = 384
_TREES = 4
_QUERIES_A_BLOCK = 2048  # that are compared with a leaf at once


def find_copies(
    table: SplitTable, files: np.ndarray, column: int, rows: np.ndarray, parts: np.ndarray, findings: Findings
) -> list[int]:
    """Report the copies among `rows`, and return those that are leaks. `files` are those of `column`."""
    rows = np.sort(rows[np.minimum(files["height"], files["width"])[rows] >= _SMALLEST_SIDE])
    if len(rows) < 2:
        return []
    across, across_turned, within, unrelated = _candidates(table, files, rows, parts)
    if not across and not across_turned and not within:
        return []
    limit = _limit(_differences(table, column, unrelated, 2 * _MAX_LIMIT, "Sampling"))
    originals: dict[int, int] = {}
    for pairs, turning in ((across, False), (across_turned, True)):
        pairs = [pair for pair in pairs if pair[0] not in originals]
        for row, original in _originals(table, column, pairs, parts, limit, turning).items():
            what = "a mirrored or turned" if turning else "an altered"
            message = f"It is {what} copy of the picture in {table.name_row(original)}. Keep it on one side."
            findings.problems.append(Problem(row, column, "leak", message, original))
            originals[row] = original

    copies = _originals(table, column, [pair for pair in within if pair[0] not in originals], parts, limit)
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
    table: SplitTable, files: np.ndarray, rows: np.ndarray, parts: np.ndarray
) -> tuple[list[Pair], list[Pair], list[Pair], list[Pair]]:
    """Possible copies across splits, turned ones, those within a split, and a sample of pairs that are merely alike."""
    levels = files["signature"]
    splits = table.split_of_row
    distinct = rows[~pd.Series(files["digest"][rows]).duplicated().to_numpy()]
    describer = Describer(levels, distinct)
    across: list[Pair] = []
    across_turned: list[Pair] = []
    within: set[Pair] = set()
    unrelated: list[Pair] = []
    for split in np.unique(splits[rows]):
        own, earlier = distinct[splits[distinct] == split], distinct[splits[distinct] < split]
        if len(earlier):
            asking = rows[splits[rows] == split]
            points = describer.describe(levels[earlier], WHOLE)
            found, distances = _look_up(describer, points, levels[asking], _LOOKED_UP)
            for row, others, near in zip(asking.tolist(), earlier[found], distances <= describer.reach, strict=True):
                across += [(row, other) for other in _likeliest(levels[row], levels, others[near])]

            turned_back = _turned_to_nearest(describer, points, levels[asking])
            found, turned_distances = _look_up(describer, points, turned_back, 1)
            # To save reading, a turn must bring a picture clearly nearer to another than it is as it stands.
            bounds = np.minimum(_CLEARLY_NEARER * distances[:, 0], describer.reach)
            for index in np.flatnonzero(turned_distances[:, 0] < bounds):
                likeliest = _likeliest(turned_back[index], levels, earlier[found[index]])
                across_turned += [(int(asking[index]), other) for other in likeliest]
        if len(own) > 1:
            found, distances = _look_up(describer, describer.describe(levels[own], WHOLE), levels[own], 2, parts[own])
            others, (first, second) = own[found], distances.T
            # To save reading, the nearest must be clearly nearer than the second, or than second ones are.
            near = first <= np.maximum(_CLEARLY_NEARER * second, 0.25 * np.median(second))
            near &= first <= describer.reach
            for row, other in zip(own[near].tolist(), others[near, 0].tolist(), strict=True):
                within.add((max(row, other), min(row, other)))
            # The nearest picture may be a copy, but the second nearest seldom is.
            has_second = np.isfinite(second)
            unrelated += zip(own[has_second].tolist(), others[has_second, 1].tolist(), strict=True)
    sample = np.random.default_rng(0).permutation(len(unrelated))[: np.clip(len(rows) // 5, *_SAMPLE_RANGE)]
    likely = [(row, other) for row, other in sorted(within) if _likeliest(levels[row], levels, [other])]
    return across, across_turned, likely, [unrelated[index] for index in sample]


def _look_up(
    describer: Describer, points: np.ndarray, signatures: np.ndarray, count: int, parts: np.ndarray | None = None
) -> Nearest:
    """The nearest points under any crop."""
    queries = (describer.describe(signatures, crop) for crop in _CROPS_EITHER_WAY)
    return reduce(_merged, (_nearest(points, cropped, count, parts) for cropped in queries))


def _turned_to_nearest(describer: Describer, points: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Each signature under the turn that brings it nearest to a point. Only that one is worth trying every crop."""
    distances = [_nearest(points, describer.describe(turned(signatures, turn), WHOLE), 1)[1] for turn in TURNS]
    turns = np.take(TURNS, np.hstack(distances).argmin(axis=1))
    return np.array([turned(picture, turn) for picture, turn in zip(signatures, turns, strict=True)])


def _likeliest(picture: np.ndarray, levels: np.ndarray, candidates: np.ndarray | list[int]) -> list[int]:
    """The candidates that are worth reading again: the first, and those whose signatures match `picture` best."""
    others = list(map(int, candidates))
    rough = {other: rough_difference(levels[other], picture) for other in others}
    bound = 2 * min(rough.values(), default=0) + EVIDENT
    chosen = others[:1] + sorted((other for other in others[1:] if rough[other] <= bound), key=rough.__getitem__)
    return [other for other in chosen[:_READ_AGAIN] if rough[other] <= _MAX_ROUGH_DIFFERENCE]


def _differences(
    table: SplitTable, column: int, pairs: list[Pair], give_up: float, description: str, turning: bool = False
) -> list[float]:
    if not pairs:
        return []
    chunks = [np.ravel(pairs[start : start + _PAIRS_A_CHUNK]) for start in range(0, len(pairs), _PAIRS_A_CHUNK)]
    task = partial(_compare_pairs, column=column, give_up=give_up, turning=turning)
    return [found for _, differences in table.map_chunks(task, chunks, description) for found in differences]


def _compare_pairs(chunk: Chunk, column: int, give_up: float, turning: bool) -> list[float]:
    """The difference of the first two rows, of the next two, and so on."""
    pictures = {}
    for row, cell in {cells[column].row: cells[column] for cells in chunk}.items():
        with suppress(SampleError):  # The file has changed since it was first read.
            pictures[row] = cell.open().shown
    differences = []
    for own, other in zip(chunk[::2], chunk[1::2], strict=True):
        copy, original = pictures.get(own[column].row), pictures.get(other[column].row)
        if copy is None or original is None:
            differences.append(np.inf)
        else:
            differences.append(float(difference(original, best_turn(original, copy) if turning else copy, give_up)))
    return differences


def _limit(unrelated: list[float]) -> float:
    """The largest difference of a copy: well under that between the set's closest look-alikes."""
    distinct = [min(found, 1.0) for found in unrelated if found > EVIDENT]
    if len(distinct) < _MIN_SAMPLE:
        return _DEFAULT_LIMIT
    closest, usual = np.quantile(distinct, [0.1, 0.5])
    # Where pictures have several copies each, the closest pairs are copies too, and the usual ones are the guide.
    return float(np.clip(max(_LIMIT_SHARE * closest, usual / 5), EVIDENT, _MAX_LIMIT))


def _originals(
    table: SplitTable, column: int, pairs: list[Pair], parts: np.ndarray, limit: float, turning: bool = False
) -> dict[int, int]:
    """The original of each copy. A picture that is about as close to two parts is just one more of their kind."""
    give_up = limit if turning else limit * _AMBIGUOUS_RATIO
    differences = _differences(table, column, pairs, give_up, "Comparing", turning)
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


class Describer:
    """Short vectors that tell the pictures of one set apart, and change little when a picture is altered.

    It is a linear discriminant, learned from the set: its classes are the pictures, each with altered versions of it.
    Among parts that all look nearly alike, it thus ignores what they share and magnifies the rest.
    """

    def __init__(self, levels: np.ndarray, rows: np.ndarray) -> None:
        random = np.random.default_rng(0)
        sample = levels[random.permutation(rows)[:_SAMPLED_PICTURES]]
        plain = _patterns(sample, WHOLE)
        rounds = range(min(_TRIALS // len(sample), _MAX_TRIALS_A_PICTURE))
        changes = np.vstack([_altered_patterns(sample, random) - plain for _ in rounds])
        self._mean = plain.mean(axis=0)
        between, within = _covariance(plain - self._mean, 1e-3), _covariance(changes, 0.05)
        directions = scipy.linalg.eigh(between, within)[1][:, -_LENGTH:]
        self._projection = directions.astype(np.float32)
        altered = np.quantile(np.square(changes @ self._projection).sum(axis=1), 0.99)
        unrelated = 2 * (plain @ self._projection).var(axis=0).sum()
        # The squared distance past which a picture is hardly a copy. Real changes can exceed the trial ones.
        self.reach = float(max(4 * altered, unrelated / 10))

    def describe(self, signatures: np.ndarray, crop: np.ndarray) -> np.ndarray:
        """The descriptors of the pictures with `crop` cut off, or added where it is negative."""
        blocks = np.split(signatures, range(_PICTURES_A_BLOCK, len(signatures), _PICTURES_A_BLOCK))
        return np.vstack([(_patterns(block, crop) - self._mean) @ self._projection for block in blocks])


def _patterns(levels: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """A smooth grid over the middle of each picture, with brightness and contrast taken out."""
    spans = np.repeat(1 - crop[..., 0::2] - crop[..., 1::2], 2, axis=-1)
    grids = resampled(levels.astype(np.float32), crop + _MARGIN * spans, (_GRID, _GRID), 0.6).reshape(len(levels), -1)
    grids -= grids.mean(axis=1, keepdims=True)
    return grids / (np.sqrt(np.einsum("ij,ij->i", grids, grids))[:, None] + 1)


def _altered_patterns(levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = np.exp(random.normal(0.05, 0.2, (len(levels), 1, 1)))
    gamma = np.exp(random.normal(0, 0.1, (len(levels), 1, 1)))
    altered = np.clip(255 * gain * (levels / 255) ** gamma + random.normal(0, 1, levels.shape), 0, 255)
    # The crop is what is left after the nearest of `_CROPS_EITHER_WAY` is undone.
    return _patterns(altered, random.uniform(-MAX_CROP / 4, MAX_CROP / 4, (len(levels), 4)))


def _covariance(deviations: np.ndarray, shrinkage: float) -> np.ndarray:
    covariance = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    return covariance + (shrinkage * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance))


def _nearest(points: np.ndarray, queries: np.ndarray, count: int, parts: np.ndarray | None = None) -> Nearest:
    """Approximate nearest neighbours, in n log n time. With `parts`, query i belongs to point i, and skips its part."""
    trees, leaf_size = _TREES, _LEAF_SIZE
    if len(points) <= trees * leaf_size:  # An exact search costs no more.
        trees, leaf_size = 1, len(points)
    random = np.random.default_rng(0)

    def leaves(members: np.ndarray, asking: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A random projection tree. It halves the points by rank, so it stays balanced even if all are equal."""
        if len(members) <= leaf_size:
            for start in range(0, len(asking), _QUERIES_A_BLOCK):
                yield members, asking[start : start + _QUERIES_A_BLOCK]
            return
        # The line through two of the points tends to run where they spread most.
        direction = np.subtract(*points[random.choice(members, 2, replace=False)])
        positions = points[members] @ direction
        lower, upper = np.split(np.argsort(positions, kind="stable"), [len(members) // 2])
        below = queries[asking] @ direction < positions[upper[0]]
        yield from leaves(members[lower], asking[below])
        yield from leaves(members[upper], asking[~below])

    squares = np.einsum("ij,ij->i", points, points)
    indices = np.zeros((trees, len(queries), count), np.int32)
    distances = np.zeros(indices.shape, np.float32)
    for tree in range(trees):
        for members, asking in leaves(np.arange(len(points)), np.arange(len(queries))):
            to_members = queries[asking] @ (-2 * points[members].T) + squares[members]
            if parts is not None:
                to_members[parts[asking, None] == parts[members]] = np.inf
            for rank in range(count):
                closest = np.arange(len(asking)), to_members.argmin(axis=1)
                indices[tree, asking, rank], distances[tree, asking, rank] = members[closest[1]], to_members[closest]
                to_members[closest] = np.inf
    best, least = reduce(_merged, zip(indices, distances, strict=True))
    return best, least + np.einsum("ij,ij->i", queries, queries)[:, None]


def _merged(first: Nearest, second: Nearest) -> Nearest:
    indices, distances = map(np.hstack, zip(first, second, strict=True))
    best, least = map(np.empty_like, first)
    for rank in range(best.shape[1]):
        closest = np.arange(len(indices)), distances.argmin(axis=1)
        best[:, rank], least[:, rank] = indices[closest], distances[closest]
        distances[indices == best[:, rank, None]] = np.inf
    return best, least
