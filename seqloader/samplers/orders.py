"""The orders of an epoch's rows, and what the loader may ask of a sampler.

Saved states hold a sampler's `repr` and a digest of its order, so neither those nor its draws may change.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, WarnOnce, listed, require_choice, require_count
from ..manifest import with_columns
from ..text import hide_at_default

# From the manifest, the epoch's number from 0, and a generator made from the seed and that epoch, to row positions.
Sampler = Callable[[pd.DataFrame, int, np.random.Generator], Any]

_PASS_KEY = 0x70617373  # Apart from the keys of the loader's own generators.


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
            object.__setattr__(self, "rows", require_count("rows", self.rows))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator, first_epoch: int = 0) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order. With `rows`, passes begin in `first_epoch`."""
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
        """The positions in `df` of one epoch's rows, in their order."""
        return np.arange(len(df))


@dataclass(frozen=True)
class ByClass:
    """A sampler that reads each row's class from `column`."""

    column: str
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    @property
    def _unit_length(self) -> int | None:
        """How many consecutive rows of its order belong together, if any do."""
        return None

    def _shuffled_classes(self, df: pd.DataFrame, rng: np.random.Generator) -> dict[Any, np.ndarray]:
        """The rows of each class, in random order."""
        codes, names = class_codes(df, self.column)
        shuffled = rng.permutation(len(df))
        grouped = shuffled[np.argsort(codes[shuffled], kind="stable")]
        return dict(zip(names, np.split(grouped, np.bincount(codes).cumsum()[:-1]), strict=True))


def class_codes(df: pd.DataFrame, column: str) -> tuple[np.ndarray, list[Any]]:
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
class Balanced(ByClass):
    """A sampler that gives the same number of rows from every class, spread evenly over the epoch.

    Args:
        column: The column that holds each row's class.
        rows_per_class: An epoch has this many rows of each class. The default is the size of the largest class, so that
            every row comes. Smaller classes repeat their rows in turn, and larger ones give another random choice in
            each epoch.
    """

    _: KW_ONLY
    rows_per_class: int | None = None

    def __post_init__(self) -> None:
        if self.rows_per_class is not None:
            object.__setattr__(self, "rows_per_class", require_count("rows_per_class", self.rows_per_class))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order."""
        classes = self._shuffled_classes(df, rng).values()
        count = self.rows_per_class or max(len(rows) for rows in classes)
        rounds = np.stack([np.resize(rows, count) for rows in classes], axis=1)
        return rng.permuted(rounds, axis=1).ravel()


@dataclass(frozen=True)
class ClassRuns(ByClass):
    """A sampler that gives runs of consecutive rows of one class, with the runs in random order.

    Args:
        column: The column that holds each row's class.
        length: A run has this many rows.
        remainder: What happens to a class whose rows do not divide by `length`. "repeat" fills its last run with
            repeats, and "drop" leaves a few rows out, other ones in each epoch. Either way there is one warning.
    """

    length: int
    _: KW_ONLY
    remainder: str = "repeat"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", require_count("length", self.length))
        require_choice("remainder", self.remainder, ("repeat", "drop"))

    @property
    def _unit_length(self) -> int:
        return self.length

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order."""
        classes = self._shuffled_classes(df, rng)
        if self.remainder == "repeat":
            rounding, effect = self.length - 1, "are repeated"
        else:
            rounding, effect = 0, "are left out"
        runs = np.concatenate(
            [np.resize(rows, ((len(rows) + rounding) // self.length, self.length)) for rows in classes.values()]
        )
        if uneven := [name for name, rows in classes.items() if len(rows) % self.length]:
            self._warn_once(
                tuple(uneven),
                f"The classes {listed(uneven)} do not divide into runs of {self.length}, so "
                f"{abs(runs.size - len(df))} rows {effect} each epoch (remainder={self.remainder!r}).",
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
            object.__setattr__(self, "rows", require_count("rows", self.rows))

    def __call__(self, df: pd.DataFrame, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """The positions in `df` of one epoch's rows, in their order."""
        weights = self.weights(df)
        weights = weights / weights.max()  # Their sum must not overflow.
        return rng.choice(len(df), self.rows or len(df), p=weights / weights.sum())

    def weights(self, df: pd.DataFrame) -> np.ndarray:
        """The weight of each row of `df`, in proportion to which it is drawn."""
        if self.shares is None:
            return _column_weights(df, self.column)
        codes, values = class_codes(df, self.column)
        if unnamed := [value for value in values if value not in self.shares]:
            raise ConfigError(
                f"Column {self.column!r} holds {listed(unnamed)}, but Weighted has shares only for "
                f"{listed(self.shares)}. Give every value a share; 0 leaves it out."
            )
        if absent := [value for value, share in self.shares.items() if share and value not in values]:
            raise ConfigError(
                f"Weighted has a share for {listed(absent)}, but column {self.column!r} holds only "
                f"{listed(values)}. Drop that share."
            )
        shares = np.array([self.shares[value] for value in values])
        return (shares / np.bincount(codes))[codes]


def _checked_shares(shares: Any) -> dict[Any, float]:
    """In one order however they were written, since a saved state compares their text."""
    if not isinstance(shares, Mapping | pd.Series):
        raise ConfigError(f'Weighted takes shares such as {{"real": 0.7, "synthetic": 0.3}}, but got {shares!r:.60}.')
    checked = {}
    for value, share in shares.items():
        if not isinstance(share, Real) or not 0 <= float(share) < math.inf:
            raise ConfigError(f"The share of {value!r} is {share!r}. Give a finite number from 0 up.")
        if isinstance(value, np.generic):
            value = value.item()
        checked[value] = float(share)
    if not any(checked.values()):
        raise ConfigError("Weighted got no share above 0, so no row could come. Give some value a share.")
    return {value: checked[value] for value in sorted(checked, key=repr)}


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


def substitute_classes(sampler: Sampler | None, df: pd.DataFrame) -> np.ndarray:
    """A number for each row. Only a row with the same number may stand in for a bad one."""
    if isinstance(sampler, ByClass) or (isinstance(sampler, Weighted) and sampler.shares):
        return class_codes(df, sampler.column)[0]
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


def keeps_rows_together(sampler: Sampler) -> bool:
    """Whether neighbouring rows of its order belong together, so that nothing may reorder them."""
    return isinstance(sampler, ByClass) and sampler._unit_length is not None


def unit_length(sampler: Sampler) -> int:
    """How many consecutive rows belong together."""
    if isinstance(sampler, ByClass):
        return sampler._unit_length or 1
    return 1
