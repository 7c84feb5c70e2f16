"""Episodes in which no group of rows, such as the views of a part, is in both the support and the queries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError

_FREE, _SUPPORT, _QUERIES = range(3)
_TRIES = 20


@dataclass(frozen=True)
class GroupedEpisodes:
    """A group may span classes, so its side holds for the whole episode. Results are (episodes, ways, rows)."""

    group_of_row: np.ndarray
    ways: int
    shots: int
    queries: int

    def can_split(self, rows: np.ndarray) -> bool:
        """Whether a class can give its support and its queries from different groups. It is so in every epoch."""
        return self._split(rows, self._free_sides(), np.random.default_rng(0)) is not None

    def uniform(self, classes: list[np.ndarray], count: int, rng: np.random.Generator) -> np.ndarray:
        """A class deals its rows out, and starts again when those that are left cannot be split."""
        left = list(classes)
        episodes = []
        for _ in range(count):
            episode = self._episode(left, np.zeros(len(left)), rng, refills=classes)
            if episode is None:
                raise self._impossible()
            episodes.append(episode)
        return np.array(episodes)

    def disjoint(self, classes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """No row comes twice. It draws from the classes that have most left, so that few rows stay over."""
        left = list(classes)
        episodes = []
        while (episode := self._episode(left, np.array([len(rows) for rows in left]), rng)) is not None:
            episodes.append(rng.permutation(episode))
        if not episodes:
            raise self._impossible()
        return rng.permutation(np.array(episodes))

    def _episode(
        self,
        left: list[np.ndarray],
        priorities: np.ndarray,
        rng: np.random.Generator,
        refills: list[np.ndarray] | None = None,
    ) -> np.ndarray | None:
        """Takes its rows out of `left`. One class's choice of sides can block the others, so it tries again."""
        for _ in range(_TRIES):
            sides, taken = self._free_sides(), {}
            for number in np.lexsort([rng.random(len(left)), -priorities]):
                rows = left[number]
                chosen = self._split(rows, sides, rng)
                if chosen is None and refills:
                    rows = rng.permutation(refills[number])
                    chosen = self._split(rows, sides, rng)
                if chosen is not None:
                    taken[number] = rows[chosen], np.delete(rows, chosen)
                if len(taken) == self.ways:
                    for way, (_, rest) in taken.items():
                        left[way] = rest
                    return np.array([used for used, _ in taken.values()])
        return None

    def _split(self, rows: np.ndarray, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """Where in `rows` the support and then the queries are. The sides of their groups are noted in `sides`."""
        if len(rows) < self.shots + self.queries:
            return None
        groups = self.group_of_row[rows]
        side_of_row = sides[groups]
        free, sizes = np.unique(groups[side_of_row == _FREE], return_counts=True)
        least = self.shots - np.sum(side_of_row == _SUPPORT)
        most = np.sum(side_of_row != _SUPPORT) - self.queries
        for order in _orders(sizes, rng):
            support_rows = np.append(0, sizes[order].cumsum())
            cuts = np.flatnonzero((least <= support_rows) & (support_rows <= most))
            if len(cuts):
                in_support = (side_of_row == _SUPPORT) | np.isin(groups, free[order[: cuts[len(cuts) // 2]]])
                support, queries = np.flatnonzero(in_support)[: self.shots], np.flatnonzero(~in_support)[: self.queries]
                sides[groups[support]], sides[groups[queries]] = _SUPPORT, _QUERIES
                return np.append(support, queries)
        return None

    def _free_sides(self) -> np.ndarray:
        return np.full(len(self.group_of_row), _FREE, np.int8)

    def _impossible(self) -> ConfigError:
        return ConfigError(
            f"Episodes found no {self.ways} classes whose groups can be kept to the support or to the queries. If "
            "classes merely reuse names, add the class's column to group=; else lower ways, shots or queries."
        )


def _orders(sizes: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Orders of groups to cut in two: random ones, and then by size, which finds the cuts that chance rarely does."""
    if len(sizes) > 1:
        for _ in range(_TRIES):
            yield rng.permutation(len(sizes))
    yield np.argsort(sizes)
    yield np.argsort(-sizes)
