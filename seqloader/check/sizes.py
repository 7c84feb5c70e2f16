"""Pictures whose size differs from their partner's or from the rest of their column."""

from __future__ import annotations

import numpy as np

from .findings import Findings, Problem
from .table import Table

MIN_ROWS_BY_DESIGN = 3
_HEIGHT_STEP = 2**32


def find_odd_sizes(table: Table, files: np.ndarray, findings: Findings) -> None:
    """What most rows do is the set's design: it gets a note, and only the exceptions are problems."""
    # Height and width in one number, so that sizes can be compared and counted as plain arrays.
    sizes = files["height"].astype(np.int64) * _HEIGHT_STEP + files["width"]
    read = sizes > 0
    odd = np.zeros_like(read)

    def report(rows: np.ndarray, column: int, others: np.ndarray, whose: str) -> None:
        odd[:, column] |= rows
        for row in np.flatnonzero(rows).tolist():
            message = (
                f"It is {_text(sizes[row, column])} pixels (height×width), but {whose} {_text(others[row])}. "
                "Export it again at that size."
            )
            findings.problems.append(Problem(row, column, "size", message))

    for column, name in enumerate(table.columns):
        distinct, counts = np.unique(sizes[read[:, column], column], return_counts=True)
        if len(distinct) < 2:
            continue
        if 2 * counts.max() > counts.sum():
            usual = np.full(len(table), distinct[counts.argmax()])
            report(read[:, column] & (sizes[:, column] != usual), column, usual, "most in its column are")
        else:
            findings.notes.append(f"Column {name!r} has {len(distinct):,} sizes. Pass size= when loading.")

    for column, name in enumerate(table.columns[1:], 1):
        comparable = read[:, 0] & read[:, column] & ~odd[:, 0] & ~odd[:, column]
        differing = comparable & (sizes[:, 0] != sizes[:, column])
        if differing.sum() >= MIN_ROWS_BY_DESIGN and 2 * differing.sum() > comparable.sum():
            findings.notes.append(
                f"Columns {table.columns[0]!r} and {name!r} differ in size in {differing.sum():,} of "
                f"{comparable.sum():,} rows. Pass size= when loading if they should be equal."
            )
        else:
            report(differing, column, sizes[:, 0], f"its partner in {table.columns[0]!r} is")


def _text(size: int) -> str:
    height, width = divmod(size, _HEIGHT_STEP)
    return f"{height}×{width}"
