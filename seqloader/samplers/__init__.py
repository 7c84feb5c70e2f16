"""Which rows come when. A sampler is any function `(df, epoch, rng) -> row positions`."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, WarnOnce, listed, require_choice, require_count
from ..manifest import require_columns

Sampler = Callable[[pd.DataFrame, int, np.random.Generator], Any]


@dataclass(frozen=True)
class Shuffle:
    """Every row once, in a new order each epoch."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(df))


@dataclass(frozen=True)
class InOrder:
    """Every row once, in manifest order."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(df))


@dataclass(frozen=True)
class _ByClass:
    column: str
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    def _shuffled_classes(self, df: pd.DataFrame, rng: np.random.Generator) -> dict[Any, np.ndarray]:
        """The rows of each class, in random order."""
        codes, names = class_codes(df, self.column)
        shuffled = rng.permutation(len(df))
        grouped = shuffled[np.argsort(codes[shuffled], kind="stable")]
        return dict(zip(names, np.split(grouped, np.bincount(codes).cumsum()[:-1]), strict=True))


@dataclass(frozen=True)
class ClassRuns(_ByClass):
    """`length` rows of one class in a row, then a run of a random class, until every row has come.

    A class that does not divide by `length` fills its last run with repeats (`remainder="repeat"`), or leaves
    a few rows out, other ones each epoch (`remainder="drop"`). Either way there is one warning.
    """

    length: int
    _: KW_ONLY
    remainder: str = "repeat"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", require_count("length", self.length))
        require_choice("remainder", self.remainder, ("repeat", "drop"))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = self._shuffled_classes(df, rng)
        rounding = self.length - 1 if self.remainder == "repeat" else 0
        runs = np.concatenate(
            [np.resize(rows, ((len(rows) + rounding) // self.length, self.length)) for rows in classes.values()]
        )
        if uneven := [name for name, rows in classes.items() if len(rows) % self.length]:
            effect = "are repeated" if rounding else "are left out"
            self._warn_once(
                tuple(uneven),
                f"The classes {listed(uneven)} do not divide into runs of {self.length}, so "
                f"{abs(runs.size - len(df))} rows {effect} each epoch (remainder={self.remainder!r}).",
            )
        return runs[rng.permutation(len(runs))].ravel()


@dataclass(frozen=True)
class Balanced(_ByClass):
    """The same number of rows from every class, spread evenly over the epoch.

    By default that is the size of the largest class: every row comes, and smaller classes repeat theirs in
    turn. With `rows_per_class`, larger classes give another random choice of that many each epoch.
    """

    _: KW_ONLY
    rows_per_class: int | None = None

    def __post_init__(self) -> None:
        if self.rows_per_class is not None:
            object.__setattr__(self, "rows_per_class", require_count("rows_per_class", self.rows_per_class))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = self._shuffled_classes(df, rng).values()
        count = self.rows_per_class or max(len(rows) for rows in classes)
        rounds = np.stack([np.resize(rows, count) for rows in classes], axis=1)
        return rng.permuted(rounds, axis=1).ravel()


@dataclass(frozen=True)
class Episodes(_ByClass):
    """N-way K-shot episodes of `ways * (shots + queries)` rows: all support rows, class by class, then the
    queries in the same class order.

    By default an epoch has as many episodes as fit without using a row twice. `episodes` sets their number,
    and rows are reused as needed. One warning tells of classes that are too small and of rows left over.
    """

    ways: int
    shots: int
    queries: int = 0
    _: KW_ONLY
    episodes: int | None = None

    def __post_init__(self) -> None:
        for name in ("ways", "shots", "queries") + ("episodes",) * (self.episodes is not None):
            least = 0 if name == "queries" else 1
            object.__setattr__(self, name, require_count(name, getattr(self, name), least))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = self._shuffled_classes(df, rng)
        needed = self.shots + self.queries
        usable = [rows for rows in classes.values() if len(rows) >= needed]
        if len(usable) < self.ways:
            raise ConfigError(
                f"{self} needs {self.ways} classes with at least {needed} rows each, but only {len(usable)} of "
                f"the {len(classes)} classes have that many. Lower ways, shots or queries."
            )
        drawn = [self._disjoint_episodes(usable, rng)]
        while len(drawn) * len(drawn[0]) < (self.episodes or 0):
            drawn.append(self._disjoint_episodes([rng.permutation(rows) for rows in usable], rng))
        episodes = np.concatenate(drawn)[: self.episodes]

        small = [name for name, rows in classes.items() if len(rows) < needed]
        left_over = 0 if self.episodes else sum(len(rows) for rows in usable) - episodes.size
        notes = [f"The classes {listed(small)} have fewer than {needed} rows and never come."] * bool(small)
        notes += [f"{left_over} rows fill no episode and are left out, other ones each epoch."] * bool(left_over)
        if notes:
            self._warn_once(tuple(notes), " ".join(notes))
        support, queries = np.split(episodes, [self.shots], axis=2)
        return np.hstack([support.reshape(len(episodes), -1), queries.reshape(len(episodes), -1)]).ravel()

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


def class_codes(df: pd.DataFrame, column: str) -> tuple[np.ndarray, list[Any]]:
    """A number for the class of each row, and the classes that the numbers stand for."""
    require_columns(df, [column])
    codes, names = pd.factorize(df[column])
    if (codes < 0).any():
        raise ManifestError(f"Row {codes.argmin()}, column {column!r}: the class is empty. Fill it in.")
    return codes, names.tolist()


def class_column(sampler: Sampler) -> str | None:
    return sampler.column if isinstance(sampler, _ByClass) else None


def unit_length(sampler: Sampler) -> int:
    """How many consecutive rows belong together."""
    if isinstance(sampler, Episodes):
        return sampler.ways * (sampler.shots + sampler.queries)
    return sampler.length if isinstance(sampler, ClassRuns) else 1


def spans_batches(sampler: Sampler, batch_size: int) -> bool:
    """Whether the order would lose its meaning if whole batches changed places."""
    return not isinstance(sampler, Shuffle | _ByClass) or batch_size % unit_length(sampler) != 0
