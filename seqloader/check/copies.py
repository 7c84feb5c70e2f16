"""Altered copies: look up candidates by their signatures, then read them again and compare them closely."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import scipy.linalg

from ..errors import SampleError
from .columns import open_shown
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
    differences = _differences(table, column, across + within, limit * _AMBIGUOUS_RATIO, "Comparing")

    originals = _originals(across, differences[: len(across)], parts, limit)
    for row, original in originals.items():
        message = f"It is an altered copy of the picture in {table.name_row(original)}. Keep it on one side."
        findings.problems.append(Problem(row, column, "leak", message, original))

    across_turned = [pair for pair in across_turned if pair[0] not in originals]
    turned_differences = _differences(table, column, across_turned, limit, "Turning", turning=True)
    for row, original in _originals(across_turned, turned_differences, parts, limit).items():
        message = f"It is a mirrored or turned copy of the picture in {table.name_row(original)}. Keep it on one side."
        findings.problems.append(Problem(row, column, "leak", message, original))
        originals[row] = original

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
            forest = Forest(describer.describe(levels[earlier], WHOLE))
            nearest = _look_up(describer, forest, levels[asking], _LOOKED_UP)
            for row, found, distances in zip(asking.tolist(), earlier[nearest.indices], nearest.distances, strict=True):
                across += [
                    (row, other) for other in _likeliest(levels[row], levels, found[distances <= describer.reach])
                ]

            turned_back = _turned_to_nearest(describer, forest, levels[asking])
            others = _look_up(describer, forest, turned_back, 1)
            # To save reading, a turn must bring a picture clearly nearer to another than it is as it stands.
            bounds = np.minimum(_CLEARLY_NEARER * nearest.distances[:, 0], describer.reach)
            for index in np.flatnonzero(others.distances[:, 0] < bounds):
                found = _likeliest(turned_back[index], levels, earlier[others.indices[index]])
                across_turned += [(int(asking[index]), other) for other in found]
        if len(own) > 1:
            forest = Forest(describer.describe(levels[own], WHOLE))
            nearest = _look_up(describer, forest, levels[own], 2, parts[own])
            others, (first, second) = own[nearest.indices], nearest.distances.T
            # To save reading, the nearest must be clearly nearer than the second, or than second ones are.
            near = (first <= describer.reach) & (
                first <= np.maximum(_CLEARLY_NEARER * second, 0.25 * np.median(second))
            )
            for row, other in zip(own[near].tolist(), others[near, 0].tolist(), strict=True):
                within.add((max(row, other), min(row, other)))
            # The nearest picture may be a copy, but the second nearest seldom is.
            has_second = np.isfinite(second)
            unrelated += zip(own[has_second].tolist(), others[has_second, 1].tolist(), strict=True)
    sample = np.random.default_rng(0).permutation(len(unrelated))[: np.clip(len(rows) // 5, *_SAMPLE_RANGE)]
    likely = [(row, other) for row, other in sorted(within) if _likeliest(levels[row], levels, [other])]
    return across, across_turned, likely, [unrelated[index] for index in sample]


def _look_up(
    describer: Describer, forest: Forest, signatures: np.ndarray, count: int, parts: np.ndarray | None = None
) -> Nearest:
    """The nearest points under any crop. With the `parts` of the forest's own pictures, each skips its part."""
    nearest = Nearest(len(signatures), count)
    for crop in _CROPS_EITHER_WAY:
        nearest.merge(forest.nearest(describer.describe(signatures, crop), count, parts))
    return nearest


def _turned_to_nearest(describer: Describer, forest: Forest, signatures: np.ndarray) -> np.ndarray:
    """Each signature under the turn that brings it nearest to a point. Only that one is worth trying every crop."""
    distances = [forest.nearest(describer.describe(turned(signatures, turn), WHOLE), 1).distances for turn in TURNS]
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
    rows = chunk.rows.tolist()
    pictures = {}
    for row, position in {row: position for position, row in enumerate(rows)}.items():
        with suppress(SampleError):  # The file has changed since it was first read.
            pictures[row] = open_shown(chunk.readers[position][column], chunk.cells[position][column])
    differences = np.full(len(rows) // 2, np.inf)
    for pair, (row, other) in enumerate(zip(rows[::2], rows[1::2], strict=True)):
        if row in pictures and other in pictures:
            picture = best_turn(pictures[other], pictures[row]) if turning else pictures[row]
            differences[pair] = difference(pictures[other], picture, give_up)
    return differences.tolist()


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
        descriptors = np.empty((len(signatures), _LENGTH), np.float32)
        for start in range(0, len(signatures), _PICTURES_A_BLOCK):
            block = slice(start, start + _PICTURES_A_BLOCK)
            descriptors[block] = (_patterns(signatures[block], crop) - self._mean) @ self._projection
        return descriptors


def _patterns(levels: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """A smooth grid over the middle of each picture, with brightness and contrast taken out."""
    spans = np.repeat(1 - crop[..., 0::2] - crop[..., 1::2], 2, axis=-1)
    grids = resampled(levels.astype(np.float32), crop + _MARGIN * spans, (_GRID, _GRID), 0.6).reshape(len(levels), -1)
    grids -= grids.mean(axis=1, keepdims=True)
    grids /= np.sqrt(np.einsum("ij,ij->i", grids, grids))[:, None] + 1
    return np.asarray(grids)


def _altered_patterns(levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = np.exp(random.normal(0.05, 0.2, (len(levels), 1, 1)))
    gamma = np.exp(random.normal(0, 0.1, (len(levels), 1, 1)))
    altered = np.clip(255 * gain * (levels / 255) ** gamma + random.normal(0, 1, levels.shape), 0, 255)
    # The crop is what is left after the nearest of `_CROPS_EITHER_WAY` is undone.
    return _patterns(altered, random.uniform(-MAX_CROP / 4, MAX_CROP / 4, (len(levels), 4)))


def _covariance(deviations: np.ndarray, shrinkage: float) -> np.ndarray:
    covariance = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    return np.asarray(covariance + (shrinkage * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)))


class Forest:
    """Approximate nearest neighbours among many points, in n log n time, by random projection trees.

    Each tree halves its points by rank, so it stays balanced even if all are equal. A query visits one leaf of each.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        self._squares = np.einsum("ij,ij->i", points, points)
        random = np.random.default_rng(0)
        trees, leaf_size = _TREES, _LEAF_SIZE
        if len(points) <= trees * leaf_size:  # An exact search costs no more.
            trees, leaf_size = 1, len(points)
        self._trees = [_Node(points, np.arange(len(points)), leaf_size, random) for _ in range(trees)]

    def nearest(self, queries: np.ndarray, count: int, groups: np.ndarray | None = None) -> Nearest:
        """The `count` nearest points. With `groups`, query i belongs to point i, and skips its group."""
        best = Nearest(len(queries), count)
        for tree in self._trees:
            found = Nearest(len(queries), count)
            for asking, members in tree.leaves(queries, np.arange(len(queries))):
                distances = queries[asking] @ (-2 * self._points[members].T)
                distances += self._squares[members]
                if groups is not None:
                    distances[groups[asking, None] == groups[members]] = np.inf
                each = np.arange(len(asking))
                for rank in range(count):
                    closest = distances.argmin(axis=1)
                    found.indices[asking, rank] = members[closest]
                    found.distances[asking, rank] = distances[each, closest]
                    distances[each, closest] = np.inf
            best.merge(found)
        best.distances += np.einsum("ij,ij->i", queries, queries)[:, None]
        return best


class Nearest:
    """For each query, its nearest points in order and their squared distances. Unused places are infinitely far."""

    def __init__(self, queries: int, count: int) -> None:
        self.indices = np.zeros((queries, count), np.int32)
        self.distances = np.full((queries, count), np.inf, np.float32)

    def merge(self, other: Nearest) -> None:
        indices, distances = np.hstack([self.indices, other.indices]), np.hstack([self.distances, other.distances])
        each = np.arange(len(indices))
        for rank in range(self.indices.shape[1]):
            closest = distances.argmin(axis=1)
            self.indices[:, rank], self.distances[:, rank] = indices[each, closest], distances[each, closest]
            distances[indices == self.indices[:, rank, None]] = np.inf


class _Node:
    def __init__(self, points: np.ndarray, members: np.ndarray, leaf_size: int, random: np.random.Generator) -> None:
        self._members = members
        self._halves: list[_Node] = []
        if len(members) <= leaf_size:
            return
        # The line through two of the points tends to run where they spread most.
        first, second = points[random.choice(members, 2, replace=False)]
        self._direction = first - second
        positions = points[members] @ self._direction
        order = np.argsort(positions, kind="stable")
        self._middle = positions[order[len(order) // 2]]
        self._halves = [_Node(points, half, leaf_size, random) for half in np.split(members[order], [len(order) // 2])]

    def leaves(self, queries: np.ndarray, asking: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The queries that fall into each leaf, with its points."""
        if not self._halves:
            for start in range(0, len(asking), _QUERIES_A_BLOCK):
                yield asking[start : start + _QUERIES_A_BLOCK], self._members
        elif len(asking):
            below = queries[asking] @ self._direction < self._middle
            yield from self._halves[0].leaves(queries, asking[below])
            yield from self._halves[1].leaves(queries, asking[~below])
