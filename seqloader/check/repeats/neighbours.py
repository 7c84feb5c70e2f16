"""Approximate nearest neighbours among many points, in n log n time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

_LEAF_SIZE = 384
_TREES = 4
_BLOCK = 2048  # queries that are compared with a leaf at once


class Forest:
    """Random projection trees. Each halves its points by rank, so it stays balanced even if all are equal.

    A query visits one leaf of each tree and never backtracks.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        self._squares = np.einsum("ij,ij->i", points, points)
        random = np.random.default_rng(0)
        trees, leaf_size = _TREES, _LEAF_SIZE
        if len(points) <= trees * leaf_size:  # An exact search costs no more.
            trees, leaf_size = 1, len(points)
        self._trees = [_Node(points, np.arange(len(points)), leaf_size, random) for _ in range(trees)]

    def nearest(self, queries: np.ndarray, count: int, own: tuple[np.ndarray, np.ndarray] | None = None) -> Nearest:
        """The `count` nearest points. `own` gives a group to each query and each point, which they skip."""
        best = Nearest(len(queries), count)
        for tree in self._trees:
            found = Nearest(len(queries), count)
            for asking, members in tree.leaves(queries, np.arange(len(queries))):
                distances = queries[asking] @ (-2 * self._points[members].T)
                distances += self._squares[members]
                if own is not None:
                    distances[own[0][asking, None] == own[1][members]] = np.inf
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
            for start in range(0, len(asking), _BLOCK):
                yield asking[start : start + _BLOCK], self._members
        elif len(asking):
            below = queries[asking] @ self._direction < self._middle
            yield from self._halves[0].leaves(queries, asking[below])
            yield from self._halves[1].leaves(queries, asking[~below])
