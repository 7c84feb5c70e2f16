"""Few-shot episodes."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, listed, require_choice, require_count
from ..manifest import column_list, group_codes, require_columns, with_layout_columns
from ..text import hide_at_default
from .orders import ByClass

_UNBALANCED_RATIO = 1.5
_FREE, _SUPPORT, _QUERIES = range(3)
_TRIES = 20


@hide_at_default("uniform", "group")
@dataclass(frozen=True)
class Episodes(ByClass):
    """A sampler of N-way K-shot episodes, for few-shot learning.

    An episode has `ways * (shots + queries)` rows: all support rows, class by class, and then the queries in the same
    class order. Use that number as the batch size to get one episode a batch. One warning tells of classes that are
    too small, of rows that are left over, and of classes that come far more often than others.

    Args:
        column: The column that holds each row's class.
        ways: An episode has this many classes.
        shots: Each of those classes gives this many support rows.
        queries: Each of those classes also gives this many query rows.
        episodes: An epoch has this many episodes, and reuses rows as needed. By default it has as many as the rows fill
            once.
        uniform: If true, every class has the same chance in each episode, as in few-shot papers, so small classes reuse
            rows. By default a class comes in proportion to its rows.
        group: Rows that agree in this column, or in these columns, are one part. No part is then in both the support
            and the queries of an episode.
    """

    ways: int
    shots: int
    queries: int = 0
    _: KW_ONLY
    episodes: int | None = None
    uniform: bool = False
    group: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ways", require_count("ways", self.ways))
        object.__setattr__(self, "shots", require_count("shots", self.shots))
        object.__setattr__(self, "queries", require_count("queries", self.queries, 0))
        require_choice("uniform", self.uniform, (False, True))
        if self.episodes is not None:
            object.__setattr__(self, "episodes", require_count("episodes", self.episodes))
        object.__setattr__(self, "group", tuple(column_list(self.group)) or None)

    @property
    def _unit_length(self) -> int:
        return self.ways * (self.shots + self.queries)

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order."""
        classes = self._shuffled_classes(df, rng)
        needed = self.shots + self.queries
        grouped = self._grouped(df)
        small = [name for name, rows in classes.items() if len(rows) < needed]
        enough = f"{needed} rows"
        if grouped:
            small = [name for name, rows in classes.items() if not grouped.can_split(rows)]
            enough = f"{self.shots} + {self.queries} rows of different groups"
        unusable = set(small)
        usable = [rows for name, rows in classes.items() if name not in unusable]
        if len(usable) < self.ways:
            raise ConfigError(
                f"{self} needs {self.ways} classes with at least {enough} each, but only {len(usable)} of "
                f"the {len(classes)} classes have that many. Lower ways, shots or queries."
            )
        if self.uniform:
            episodes = self._uniform_episodes(usable, grouped, rng)
        else:
            episodes = self._proportional_episodes(usable, grouped, rng)

        notes = []
        if small:
            notes.append(f"The classes {listed(small)} have fewer than {enough} and never come.")
        left_over = sum(len(rows) for rows in usable) - episodes.size
        if left_over and self.episodes is None and not self.uniform:
            how_many = str(left_over)
            if grouped:  # The number then varies, yet there is only one warning.
                how_many = "Some"
            notes.append(f"{how_many} rows fill no episode and are left out, other ones each epoch.")
        turns = [len(rows) // needed for rows in usable]
        unbalanced = max(turns) >= _UNBALANCED_RATIO * min(turns) and max(turns) > min(turns) + 1
        if unbalanced and len(usable) > self.ways and not self.uniform:
            largest = max(classes, key=lambda name: len(classes[name]))
            notes.append(
                f"The classes are unbalanced, so large ones such as {largest!r} come in more episodes than small "
                "ones. Pass uniform=True to give every class the same chance."
            )
        if notes:
            self._warn_once(tuple(notes), " ".join(notes))
        support, queries = np.split(episodes, [self.shots], axis=2)
        return np.hstack([support.reshape(len(episodes), -1), queries.reshape(len(episodes), -1)]).ravel()

    def _grouped(self, df: pd.DataFrame) -> _GroupedEpisodes | None:
        if self.group is None:
            return None
        df = with_layout_columns(df)
        require_columns(df, self.group)
        return _GroupedEpisodes(group_codes(df[list(self.group)]), self.ways, self.shots, self.queries)

    def _uniform_episodes(
        self, classes: list[np.ndarray], grouped: _GroupedEpisodes | None, rng: np.random.Generator
    ) -> np.ndarray:
        """(episodes, ways, rows). A class deals its rows out, and shuffles them again when too few are left."""
        needed = self.shots + self.queries
        count = self.episodes or sum(map(len, classes)) // (self.ways * needed)
        if grouped:
            return grouped.uniform(classes, count, rng)
        episodes = np.empty((count, self.ways, needed), np.int64)
        left = list(classes)
        for episode in episodes:
            for way, number in enumerate(rng.choice(len(classes), self.ways, replace=False)):
                if len(left[number]) < needed:
                    left[number] = rng.permutation(classes[number])
                episode[way], left[number] = left[number][:needed], left[number][needed:]
        return episodes

    def _proportional_episodes(
        self, classes: list[np.ndarray], grouped: _GroupedEpisodes | None, rng: np.random.Generator
    ) -> np.ndarray:
        draw = self._disjoint_episodes
        if grouped:
            draw = grouped.disjoint
        episodes = list(draw(classes, rng))
        while len(episodes) < (self.episodes or 0):
            episodes.extend(draw([rng.permutation(rows) for rows in classes], rng))
        return np.array(episodes[: self.episodes])

    def _disjoint_episodes(self, classes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """(episodes, ways, rows). It always draws from the classes that have most left, so that few rows stay over."""
        needed = self.shots + self.queries
        groups = [rows[: len(rows) - len(rows) % needed].reshape(-1, needed) for rows in classes]
        counts = [len(group) for group in groups]
        ends, tie_breakers = np.cumsum(counts).tolist(), iter(rng.random(sum(counts)).tolist())
        heap = [(-count, next(tie_breakers), end) for count, end in zip(counts, ends, strict=True)]
        heapq.heapify(heap)
        chosen = []
        while len(heap) >= self.ways:
            for minus_left, _, end in [heapq.heappop(heap) for _ in range(self.ways)]:
                chosen.append(end + minus_left)
                if minus_left < -1:
                    heapq.heappush(heap, (minus_left + 1, next(tie_breakers), end))
        episodes = rng.permutation(rng.permuted(np.reshape(chosen, (-1, self.ways)), axis=1))
        return np.concatenate(groups)[episodes]


@dataclass(frozen=True)
class _GroupedEpisodes:
    """Episodes in which no group of rows, such as the views of a part, is in both the support and the queries.

    A group may span classes, so its side holds for the whole episode. Results are (episodes, ways, rows).
    """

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
