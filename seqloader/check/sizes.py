"""Pictures whose size does not agree with their partner's."""

from __future__ import annotations

import numpy as np

from .findings import Findings, Problem
from .table import Table

MIN_ROWS_BY_DESIGN = 3
_USUAL_FACTOR_SHARE = 0.2


def find_odd_sizes(table: Table, files: np.ndarray, findings: Findings) -> None:
    """Sizes may vary from row to row. Only a pair that breaks the set's own rule for partners is a problem."""
    sizes = np.stack([files["height"], files["width"]], axis=-1)  # by row, column and axis
    read = files["height"] > 0
    rows_of_that_size = np.zeros(read.shape, int)
    for column in range(len(table.columns)):
        rows = np.flatnonzero(read[:, column])
        _, inverse, counts = np.unique(sizes[rows, column], axis=0, return_inverse=True, return_counts=True)
        rows_of_that_size[rows, column] = counts[inverse.ravel()]

    odd = np.zeros_like(read)
    for column in range(1, len(table.columns)):
        rows = np.flatnonzero(read[:, 0] & read[:, column])
        first, second = sizes[rows, 0], sizes[rows, column]
        disagreeing = _disagreeing(first, second)
        differing = np.count_nonzero((first != second).any(axis=1) & ~disagreeing)
        if differing:
            findings.notes.append(
                f"Columns {table.columns[0]!r} and {table.columns[column]!r} differ in size in {differing:,} of "
                f"{len(rows):,} rows. Pass size= when loading if they should be equal."
            )
        for row in rows[disagreeing].tolist():
            blamed, partner = column, 0
            if rows_of_that_size[row, column] >= max(MIN_ROWS_BY_DESIGN, rows_of_that_size[row, 0] + 1):
                blamed, partner = 0, column
            if odd[row, blamed]:
                continue
            odd[row, blamed] = True
            message = (
                f"It is {_text(sizes[row, blamed])} pixels (height×width), but its partner in "
                f"{table.columns[partner]!r} is {_text(sizes[row, partner])}. Export it again to match."
            )
            findings.problems.append(Problem(row, blamed, "size", message))

    for column, name in enumerate(table.columns):
        distinct = len(np.unique(sizes[read[:, column] & ~odd[:, column], column], axis=0))
        if distinct > 1:
            findings.notes.append(f"Column {name!r} has {distinct:,} sizes. Pass size= when loading.")


def _disagreeing(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The pairs of sizes that are related by none of the usual factors, if the set has such a rule at all."""
    equal = (first == second).all(axis=1)
    needed = max(MIN_ROWS_BY_DESIGN, _USUAL_FACTOR_SHARE * len(first))
    if len(first) < MIN_ROWS_BY_DESIGN and not equal.any():  # Too few rows to show a rule.
        return np.zeros_like(equal)
    if np.count_nonzero(~equal) < MIN_ROWS_BY_DESIGN:
        return np.asarray(~equal)
    agreeing = np.zeros(len(first), bool)
    if equal.sum() >= needed:
        agreeing |= equal
    factors = second.max(axis=1) / first.max(axis=1)
    # A factor that a fifth of the rows share is at one of these quantiles.
    for factor in np.unique(np.quantile(factors, np.linspace(0.05, 0.95, 10), method="nearest")):
        rounding = 1.5 * max(1, factor)
        scaled = (np.abs(first * factor - second) <= rounding).all(axis=1) & ~equal
        if scaled.sum() >= needed:
            agreeing |= scaled
    if 2 * agreeing.sum() <= len(first):
        return np.zeros_like(agreeing)
    # A column that was brought to one size has no factor to the other, though most rows may seem to have one.
    one_size = any((sizes == sizes[0]).all() for sizes in (first, second))
    if one_size and not equal.any() and np.count_nonzero(~agreeing) >= max(MIN_ROWS_BY_DESIGN, len(first) / 20):
        return np.zeros_like(agreeing)
    return ~agreeing


def _text(size: np.ndarray) -> str:
    return f"{size[0]}×{size[1]}"
