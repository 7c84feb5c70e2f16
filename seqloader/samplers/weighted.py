"""Rows drawn with replacement, by weight."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, require_count
from ..manifest import require_columns
from .classes import class_codes


@dataclass(frozen=True)
class Weighted:
    """A sampler that draws rows with replacement, each in proportion to its weight.

    Args:
        column: This column holds each row's weight, a number from 0 up. With `shares`, it holds each row's kind
            instead.
        shares: This dict gives each value of the column its share of the draws, as in `{"real": 0.7, "synthetic":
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
        """Return the positions of the rows of one epoch, in their order.

        Args:
            df: This is the manifest whose row positions are returned.
            epoch: This is the number of the epoch, from 0.
            rng: All randomness comes from this generator, which the sequence makes from its seed and the epoch.
        """
        weights = self.weights(df)
        weights = weights / weights.max()  # Their sum must not overflow.
        return rng.choice(len(df), self.rows or len(df), p=weights / weights.sum())

    def weights(self, df: pd.DataFrame) -> np.ndarray:
        """Return the weight of each row, in proportion to which it is drawn.

        Args:
            df: This is the manifest, which must have the column.
        """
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
    require_columns(df, [column])
    cells = df[column]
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
