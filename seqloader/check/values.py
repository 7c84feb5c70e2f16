"""Pictures that are blank, or have values that are not finite."""

from __future__ import annotations

import numpy as np

from ..errors import listed, without_credentials
from .findings import Findings, Problem, counted
from .sizes import MIN_ROWS_BY_DESIGN
from .table import Table

_NOT_FINITE_REMEDY = "They make a loss NaN, so replace them in a transform, or leave them out of the loss."


def find_blanks(table: Table, files: np.ndarray, findings: Findings) -> None:
    for row, column in np.argwhere(files["blank"]).tolist():
        message = "Every pixel is the same. Export it again, or drop the row."
        findings.problems.append(Problem(row, column, "blank", message))


def find_not_finite(table: Table, files: np.ndarray, findings: Findings) -> None:
    """Gaps in most pictures of a column are the set's design, as in depth maps, and get a note."""
    for column, name in enumerate(table.columns):
        counts = files["not_finite"][:, column]
        rows = np.flatnonzero(counts).tolist()
        if len(rows) >= MIN_ROWS_BY_DESIGN and 2 * len(rows) > len(table):
            examples = listed(table.path(row, column) or table.name_row(row) for row in rows)
            findings.notes.append(
                f"Column {name!r} has NaN or infinity in {len(rows):,} of {len(table):,} pictures: "
                f"{without_credentials(examples)}. {_NOT_FINITE_REMEDY}"
            )
            continue
        for row in rows:
            message = f"It has NaN or infinity in {counted(counts[row], 'value')}. {_NOT_FINITE_REMEDY}"
            findings.problems.append(Problem(row, column, "not_finite", message))
