"""Which rows come when, and what the loader may ask of a sampler.

Saved states hold a sampler's `repr` and a digest of its order, so neither those nor its draws may change.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import accumulate
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from .errors import ConfigError, ManifestError, WarnOnce, listed, require_choice, require_count
from .manifest import column_list, named_parts, with_columns
from .text import hide_at_default

# From the manifest, the epoch's number from 0, and a generator made from the seed and that epoch, to row positions.
Sampler = Callable[[pd.DataFrame, int, np.random.Generator], Any]

_PASS_KEY = 0x70617373  # Apart from the keys of the loader's own generators.
_SUPPORT, _QUERIES = range(2)
_TRIES = 20
_SPARE_ROWS = 8  # for each row that is needed


def set_count(options: Any, name: str, least: int = 1) -> None:
    """Check a count of a frozen dataclass, and keep it as an `int`, since NumPy's have another `repr`."""
    object.__setattr__(options, name, require_count(name, getattr(options, name), least))


@hide_at_default("rows")
@dataclass(frozen=True)
class Shuffle:
    """A sampler that gives every row once, in a new order in each epoch. It is the default in train mode.

    Args:
        rows: An epoch has this many rows, in place of one pass over the manifest. Every row then comes once a pass, and
            passes run on across epochs. An `update` starts a new pass.
    """

    rows: int | None = None

    def __post_init__(self) -> None:
        if self.rows is not None:
            set_count(self, "rows")

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator, first_epoch: int = 0) -> np.ndarray:
        """With `rows`, passes begin in `first_epoch`."""
        if self.rows is None:
            return rng.permutation(len(df))
        if epoch < first_epoch:
            first_epoch = 0
        # A pass outlasts the epoch's generator, so it is keyed by the seed that the generator was made from.
        seed = rng.bit_generator.seed_seq.entropy  # type: ignore[attr-defined]
        first_pass, offset = divmod((epoch - first_epoch) * self.rows, len(df))
        passes = []
        for number in range(first_pass, first_pass + math.ceil((offset + self.rows) / len(df))):
            key = np.random.SeedSequence(seed, spawn_key=(_PASS_KEY, first_epoch, number))
            passes.append(np.random.default_rng(key).permutation(len(df)))
        return np.concatenate(passes)[offset : offset + self.rows]


@dataclass(frozen=True)
class InOrder:
    """A sampler that gives every row once, in manifest order. It is the default outside train mode."""

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return np.arange(len(df))


def _shuffled_classes(df: pd.DataFrame, column: str, rng: np.random.Generator) -> dict[Any, np.ndarray]:
    """The rows of each class, in random order."""
    codes, names = _class_codes(df, column)
    return dict(zip(names, split_by_class(rng.permutation(len(df)), codes), strict=True))


def split_by_class(rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """These rows, class by class and otherwise in their order. `codes` has the class of every row of the manifest."""
    return np.split(rows[np.argsort(codes[rows], kind="stable")], np.bincount(codes[rows]).cumsum()[:-1])


def _class_codes(df: pd.DataFrame, column: str) -> tuple[np.ndarray, list[Any]]:
    """A number for the class of each row, and the classes that the numbers stand for."""
    df = with_columns(df, [column])
    try:
        codes, names = pd.factorize(df[column])
    except TypeError:
        raise ManifestError(f"Column {column!r} holds lists, but a row has one class. Name another column.") from None
    if (codes < 0).any():
        raise ManifestError(f"Row {codes.argmin()}, column {column!r}: the class is empty. Fill it in.")
    return codes, names.tolist()


@dataclass(frozen=True)
class Balanced:
    """A sampler that gives the same number of rows from every class, spread evenly over the epoch.

    Args:
        column: The column that holds each row's class.
        rows_per_class: An epoch has this many rows of each class. The default is the size of the largest class, so that
            every row comes. Smaller classes repeat their rows in turn, and larger ones give another random choice in
            each epoch.
    """

    column: str
    _: KW_ONLY
    rows_per_class: int | None = None

    def __post_init__(self) -> None:
        if self.rows_per_class is not None:
            set_count(self, "rows_per_class")

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = _shuffled_classes(df, self.column, rng).values()
        count = self.rows_per_class or max(len(rows) for rows in classes)
        rounds = np.stack([np.resize(rows, count) for rows in classes], axis=1)
        return rng.permuted(rounds, axis=1).ravel()


@dataclass(frozen=True)
class ClassRuns:
    """A sampler that gives runs of consecutive rows of one class, with the runs in random order.

    Args:
        column: The column that holds each row's class.
        length: A run has this many rows.
        remainder: What happens to a class whose rows do not divide by `length`. "repeat" fills its last run with
            repeats, and "drop" leaves a few rows out, other ones in each epoch. Either way there is one warning.
    """

    column: str
    length: int
    _: KW_ONLY
    remainder: str = "repeat"
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        set_count(self, "length")
        require_choice("remainder", self.remainder, ("repeat", "drop"))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = _shuffled_classes(df, self.column, rng)
        length = self.length
        if self.remainder == "repeat":
            rounding, effect = length - 1, "repeated"
        else:
            rounding, effect = 0, "left out"
        runs = np.vstack([np.resize(rows, ((len(rows) + rounding) // length, length)) for rows in classes.values()])
        if uneven := [name for name, rows in classes.items() if len(rows) % length]:
            self._warn_once(
                tuple(uneven),
                f"The classes {listed(uneven)} do not divide into runs of {length}, so "
                f"{abs(runs.size - len(df))} rows are {effect} each epoch (remainder={self.remainder!r}).",
            )
        return runs[rng.permutation(len(runs))].ravel()


@dataclass(frozen=True)
class Weighted:
    """A sampler that draws rows with replacement, each in proportion to its weight.

    Args:
        column: The column that holds each row's weight, a number from 0 up. With `shares`, it holds each row's kind
            instead.
        shares: A dict that gives each value of the column its share of the draws, as in `{"real": 0.7, "synthetic":
            0.3}`. Shares count in proportion to their sum, and the rows of one value are equally likely. Every value
            needs a share, which may be 0.
        rows: An epoch has this many draws. By default it has as many as the manifest has rows.
    """

    column: str
    shares: Mapping[Any, float] | None = None
    _: KW_ONLY
    rows: int | None = None

    def __post_init__(self) -> None:
        if not pd.api.types.is_scalar(self.column):
            raise ConfigError("Weighted takes a column's name, not values. Add them as a column, and pass its name.")
        if self.shares is not None:
            object.__setattr__(self, "shares", _checked_shares(self.shares))
        if self.rows is not None:
            set_count(self, "rows")

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        weights = self.weights(df)
        weights = weights / weights.max()  # Their sum must not overflow.
        return rng.choice(len(df), self.rows or len(df), p=weights / weights.sum())

    def weights(self, df: pd.DataFrame) -> np.ndarray:
        """The weight of each row of `df`, in proportion to which it is drawn."""
        if self.shares is None:
            return _column_weights(df, self.column)
        codes, values = _class_codes(df, self.column)
        unnamed = [value for value in values if value not in self.shares]
        absent = [value for value, share in self.shares.items() if share and value not in values]
        if unnamed or absent:
            raise ConfigError(
                f"Column {self.column!r} holds {listed(values)}, and the shares differ in {listed(unnamed + absent)}. "
                "Give every value a share, and nothing else; 0 leaves a value out."
            )
        shares = np.array([self.shares[value] for value in values])
        return (shares / np.bincount(codes))[codes]


def _checked_shares(shares: Any) -> dict[Any, float]:
    """In one order however they were written, since a saved state compares their text."""
    given = dict(shares.items()) if isinstance(shares, Mapping | pd.Series) else {}
    are_numbers = all(isinstance(share, Real) and 0 <= float(share) < math.inf for share in given.values())
    if not are_numbers or not any(given.values()):
        raise ConfigError(
            'Weighted takes shares such as {"real": 0.7, "synthetic": 0.3}, which are finite, from 0 up and not all 0, '
            f"but got {shares!r:.200}."
        )
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    return {value: float(given[value]) for value in sorted(values, key=repr)}


def _column_weights(df: pd.DataFrame, column: str) -> np.ndarray:
    cells = with_columns(df, [column])[column]
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = bad.argmax()
        raise ManifestError(
            f"Row {row}, column {column!r}: {cells.tolist()[row]!r:.60} is no weight. Give a finite number from 0 up, "
            f"or a share for each value, as in Weighted({column!r}, {{value: share}})."
        )
    if not weights.any():
        raise ManifestError(f"Every weight in column {column!r} is 0, so no row could come. Give some row a weight.")
    return weights


@dataclass(frozen=True)
class Episodes:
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
            rows. If false, a class comes in proportion to its rows. By default it is true, unless there are no parts
            and all classes fill equally many episodes: they then have the same chance without reusing rows.
        group: Rows that agree in these columns are one part, and no part is in both the support and the queries of an
            episode. By default they are `Class` and `Name`, if the manifest has or implies a `Name`. With None, each
            row is its own part.
    """

    column: str
    ways: int
    shots: int
    queries: int = 0
    _: KW_ONLY
    episodes: int | None = None
    uniform: bool | None = None
    group: Any = ...

    def __post_init__(self) -> None:
        set_count(self, "ways")
        set_count(self, "shots")
        set_count(self, "queries", 0)
        require_choice("uniform", self.uniform, (None, False, True))
        if self.episodes is not None:
            set_count(self, "episodes")
        if self.group is not ...:
            object.__setattr__(self, "group", tuple(column_list(self.group)) or None)

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        classes = _shuffled_classes(df, self.column, rng)
        parts = self._parts(df)
        self._refuse_small(classes, parts)
        class_rows = list(classes.values())
        uniform = self.uniform
        if uniform is None:
            uniform = bool(parts) or len({len(rows) // (self.shots + self.queries) for rows in class_rows}) > 1
        draw = self._uniform_episodes if uniform else self._proportional_episodes
        episodes = draw(class_rows, rng)
        if parts:
            parts.separate(episodes, class_rows, rng)
        support, queries = np.split(episodes, [self.shots], axis=2)
        return np.hstack([support.reshape(len(episodes), -1), queries.reshape(len(episodes), -1)]).ravel()

    def __repr__(self) -> str:
        names = ["column", "ways", "shots", "queries", "episodes"]
        if self.uniform is False:
            names.append("uniform")
        if self.group is not ...:
            names.append("group")
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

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


def substitute_classes(sampler: Sampler, df: pd.DataFrame) -> np.ndarray:
    """A number for each row. Only a row with the same number may stand in for a bad one."""
    if isinstance(sampler, Balanced | ClassRuns | Episodes) or (isinstance(sampler, Weighted) and sampler.shares):
        return _class_codes(df, sampler.column)[0]
    if isinstance(sampler, Weighted):
        return (sampler.weights(df) == 0).astype(np.int8)  # A row of no weight must never come.
    return np.zeros(len(df), np.int8)


def runs_across_epochs(sampler: Sampler) -> TypeGuard[Shuffle]:
    """Whether an epoch's rows depend on the epoch in which the manifest came into use."""
    return isinstance(sampler, Shuffle) and sampler.rows is not None


def row_weights(sampler: Sampler, df: pd.DataFrame) -> np.ndarray | None:
    """The weight of each row, if the sampler draws by weights. A bad weight is an error."""
    if isinstance(sampler, Weighted):
        return sampler.weights(df)
    return None


def unit_length(sampler: Sampler) -> int:
    """How many consecutive rows belong together, so that nothing may reorder them."""
    if isinstance(sampler, Episodes):
        return sampler.ways * (sampler.shots + sampler.queries)
    if isinstance(sampler, ClassRuns):
        return sampler.length
    return 1
