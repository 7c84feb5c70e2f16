"""Few-shot episodes."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, listed, require_choice, require_count
from ..manifest import column_list, named_parts
from ..text import hide_at_default
from .orders import ByClass, Sampler

_SUPPORT, _QUERIES = range(2)
_TRIES = 20
_SPARE_ROWS = 8  # for each row that is needed


@hide_at_default("uniform", "group")
@dataclass(frozen=True)
class Episodes(ByClass):
    """A sampler of N-way K-shot episodes, for few-shot learning.

    An episode has `ways * (shots + queries)` rows: all support rows, class by class, and then the queries in the same
    class order. The batch size is a multiple of that number. A class that is too small for an episode is an error.

    Args:
        column: The column that holds each row's class.
        ways: An episode has this many classes.
        shots: Each of those classes gives this many support rows.
        queries: Each of those classes also gives this many query rows.
        episodes: An epoch has this many episodes, and reuses rows as needed. By default it has as many as the rows fill
            once.
        uniform: If true, every class has the same chance in each episode, as in few-shot papers, so small classes reuse
            rows. If false, a class comes in proportion to its rows.
        group: Rows that agree in these columns are one part, and no part is in both the support and the queries of an
            episode. By default they are `Class` and `Name`, if the manifest has or implies a `Name`. With None, each
            row is its own part.
    """

    ways: int
    shots: int
    queries: int = 0
    _: KW_ONLY
    episodes: int | None = None
    uniform: bool = True
    group: Any = ...

    def __post_init__(self) -> None:
        object.__setattr__(self, "ways", require_count("ways", self.ways))
        object.__setattr__(self, "shots", require_count("shots", self.shots))
        object.__setattr__(self, "queries", require_count("queries", self.queries, 0))
        require_choice("uniform", self.uniform, (False, True))
        if self.episodes is not None:
            object.__setattr__(self, "episodes", require_count("episodes", self.episodes))
        if self.group is not ...:
            object.__setattr__(self, "group", tuple(column_list(self.group)) or None)

    @property
    def _unit_length(self) -> int:
        return self.ways * (self.shots + self.queries)

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order."""
        classes = self._shuffled_classes(df, rng)
        parts = self._parts(df)
        self._refuse_small(classes, parts)
        class_rows = list(classes.values())
        if self.uniform:
            episodes = self._uniform_episodes(class_rows, rng)
        else:
            episodes = self._proportional_episodes(class_rows, rng)
        if parts:
            parts.separate(episodes, class_rows, rng)
        support, queries = np.split(episodes, [self.shots], axis=2)
        return np.hstack([support.reshape(len(episodes), -1), queries.reshape(len(episodes), -1)]).ravel()

    def _parts(self, df: pd.DataFrame) -> _Parts | None:
        tells_parts_apart = self.group is ... and str(self.column).lower() == "name"
        if not self.queries or tells_parts_apart:
            return None
        part_of_row = named_parts(df, self.group)
        if part_of_row is None or part_of_row.max() + 1 == len(df):
            return None
        return _Parts(part_of_row, self.shots, self.queries)

    def _refuse_small(self, classes: dict[Any, np.ndarray], parts: _Parts | None) -> None:
        needed, column = self.shots + self.queries, self.column
        if len(classes) < self.ways:
            raise ConfigError(f"{self} needs {self.ways} classes, but the manifest has {len(classes)}. Lower ways.")
        if small := [name for name, rows in classes.items() if len(rows) < needed]:
            raise ConfigError(
                f"In column {column!r}, the classes {listed(small)} have fewer than {needed} rows, so no episode could "
                f"hold them. Leave them out with df.groupby({column!r}).filter(lambda rows: len(rows) >= {needed}), or "
                "lower shots or queries."
            )
        if parts and (small := [name for name, rows in classes.items() if not parts.can_divide(rows)]):
            raise ConfigError(
                f"{len(small):,} classes have too few parts to take {self.shots} support rows from some and "
                f"{self.queries} queries from others. Leave them out with df[~df[{column!r}].isin({small})], or give "
                "Episodes group=None if a query may show a part of the support."
            )

    def _uniform_episodes(self, classes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """(episodes, ways, rows). A class deals its rows out, and shuffles them again when too few are left."""
        needed = self.shots + self.queries
        count = self.episodes or sum(map(len, classes)) // (self.ways * needed)
        episodes = np.empty((count, self.ways, needed), np.int64)
        left = list(classes)
        for episode in episodes:
            for way, number in enumerate(rng.choice(len(classes), self.ways, replace=False)):
                if len(left[number]) < needed:
                    left[number] = rng.permutation(classes[number])
                episode[way], left[number] = left[number][:needed], left[number][needed:]
        return episodes

    def _proportional_episodes(self, classes: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        episodes = list(self._disjoint_episodes(classes, rng))
        while len(episodes) < (self.episodes or 0):
            episodes.extend(self._disjoint_episodes([rng.permutation(rows) for rows in classes], rng))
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


def refuse_cut_episodes(sampler: Sampler, batch_size: int) -> None:
    if isinstance(sampler, Episodes) and batch_size % sampler._unit_length:
        length = sampler._unit_length
        raise ConfigError(
            f"An episode has {length} rows, so batches of {batch_size} would cut episodes apart. "
            f"Pass batch_size={length}, or a multiple of it."
        )


class _Parts:
    """Keeps each part to the support or to the queries. A part may span classes, so its side holds for an episode."""

    def __init__(self, part_of_row: np.ndarray, shots: int, queries: int) -> None:
        self._part_of_row, self._shots, self._queries = part_of_row, shots, queries

    def can_divide(self, rows: np.ndarray) -> bool:
        """Whether a class can give its support and its queries from different parts. It is so in every epoch."""
        return self._divide(np.sort(rows), {}, np.random.default_rng(0)) is not None

    def separate(self, episodes: np.ndarray, classes: list[np.ndarray], rng: np.random.Generator) -> None:
        """Draw other rows for those of the (episodes, ways, rows) that have a part on both sides."""
        class_of_row = np.empty_like(self._part_of_row)
        for number, rows in enumerate(classes):
            class_of_row[rows] = number
        for episode in episodes:
            parts = self._part_of_row[episode]
            if not set(parts[:, : self._shots].flat).isdisjoint(parts[:, self._shots :].flat):
                episode[:] = self._redrawn(class_of_row[episode[:, 0]], classes, rng)

    def _redrawn(self, numbers: np.ndarray, classes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """One class's choice of sides can block the others, so it tries again, and in the end with other classes."""
        for attempt in range(_TRIES * _TRIES):
            if attempt >= _TRIES:
                numbers = rng.choice(len(classes), len(numbers), replace=False)
            sides: dict[int, int] = {}
            ways = [rows for number in numbers if (rows := self._draw(classes[number], sides, rng)) is not None]
            if len(ways) == len(numbers):
                return ways
        raise ConfigError(
            f"Episodes found no {len(numbers)} classes whose groups can be kept to the support or to the queries. If "
            "classes merely reuse names, add the class's column to group=; else lower ways, shots or queries."
        )

    def _draw(self, rows: np.ndarray, sides: dict[int, int], rng: np.random.Generator) -> np.ndarray | None:
        """It looks at more of a class only as needed, so that the cost does not grow with the class."""
        count = self._shots + self._queries
        while True:
            count = min(count * _SPARE_ROWS, len(rows))
            chosen = self._divide(rng.choice(rows, count, replace=False), sides, rng)
            if chosen is not None or count == len(rows):
                return chosen

    def _divide(self, rows: np.ndarray, sides: dict[int, int], rng: np.random.Generator) -> np.ndarray | None:
        """The support and then the queries, from the front of `rows`. The sides of their parts are noted in `sides`."""
        parts = self._part_of_row[rows].tolist()
        sizes = Counter(parts)
        free = [part for part in sizes if part not in sides]
        given = sum(size for part, size in sizes.items() if sides.get(part) == _SUPPORT)
        for order in _orders([sizes[part] for part in free], rng):
            support_rows = accumulate((sizes[free[number]] for number in order), initial=given)
            cuts = [cut for cut, count in enumerate(support_rows) if self._shots <= count <= len(rows) - self._queries]
            if cuts:
                joining = {free[number] for number in order[: cuts[len(cuts) // 2]]}
                in_support = np.array([part in joining or sides.get(part) == _SUPPORT for part in parts])
                support, queries = rows[in_support][: self._shots], rows[~in_support][: self._queries]
                sides.update(dict.fromkeys(self._part_of_row[support].tolist(), _SUPPORT))
                sides.update(dict.fromkeys(self._part_of_row[queries].tolist(), _QUERIES))
                return np.concatenate([support, queries])
        return None


def _orders(sizes: list[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Orders of parts to cut in two: random ones, and then by size, which finds the cuts that chance rarely does."""
    if len(sizes) > 1:
        for _ in range(_TRIES):
            yield rng.permutation(len(sizes))
    by_size = np.argsort(sizes, kind="stable")
    yield by_size
    yield by_size[::-1]
