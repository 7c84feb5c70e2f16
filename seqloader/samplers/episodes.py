"""Few-shot episodes."""

from __future__ import annotations

import heapq
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, listed, require_choice, require_count
from ..manifest import column_list, group_codes, require_columns, with_layout_columns
from ..text import hide_at_default
from .classes import ByClass
from .grouped_episodes import GroupedEpisodes

_UNBALANCED_RATIO = 1.5


@hide_at_default("uniform", "group")
@dataclass(frozen=True)
class Episodes(ByClass):
    """A sampler of N-way K-shot episodes, for few-shot learning.

    An episode has `ways * (shots + queries)` rows: all support rows, class by class, and then the queries in the same
    class order. Use that number as the batch size to get one episode a batch. One warning tells of classes that are
    too small, of rows that are left over, and of classes that come far more often than others.

    Args:
        column: This column of the manifest holds each row's class.
        ways: An episode has this many classes.
        shots: Each of those classes gives this many support rows.
        queries: Each of those classes also gives this many query rows.
        episodes: An epoch has this many episodes, and reuses rows as needed. By default it has as many as the rows
            fill once.
        uniform: If true, every class has the same chance in each episode, as in few-shot papers, so small classes
            reuse rows. By default a class comes in proportion to its rows.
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

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
        """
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

    def _grouped(self, df: pd.DataFrame) -> GroupedEpisodes | None:
        if self.group is None:
            return None
        df = with_layout_columns(df)
        require_columns(df, self.group)
        return GroupedEpisodes(group_codes(df[list(self.group)]), self.ways, self.shots, self.queries)

    def _uniform_episodes(
        self, classes: list[np.ndarray], grouped: GroupedEpisodes | None, rng: np.random.Generator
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
        self, classes: list[np.ndarray], grouped: GroupedEpisodes | None, rng: np.random.Generator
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
