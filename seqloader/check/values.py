"""Pictures that are blank, or have values that are not finite."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from ..errors import listed, without_credentials
from ..fields import Mask
from ..manifest import column_like
from .findings import Findings, Problem, counted
from .sizes import MIN_ROWS_BY_DESIGN
from .subject import MAX_MASK_ENTROPY, subject_column, usual_entropy
from .table import Table

_MASK_WORD = re.compile(r"mask|label|annotation|segmentation", re.IGNORECASE)
_COMMON_COUNTS_AND_SHARES = ((MIN_ROWS_BY_DESIGN, 0.05), (10, 0.01))
_NOT_FINITE_REMEDY = "They make a loss NaN, so replace them in a transform, or leave them out of the loss."


def find_blanks(table: Table, files: np.ndarray, findings: Findings) -> None:
    """A mask with no object is a negative example where that is common, and gets a note."""
    for column, name in enumerate(table.columns):
        blank = files["blank"][:, column]
        if blank.any() and _holds_masks(table, files, column):
            common = _where_common(table, files, column)
            if common.any():
                findings.notes.append(
                    f"Column {name!r} has {counted(common.sum(), 'empty mask')} in {len(table):,} rows. "
                    "They are common enough to be meant, as for pictures with no object or defect, and are kept."
                )
            blank = blank & ~common
        for row in np.flatnonzero(blank).tolist():
            message = "Every pixel is the same. Export it again, or drop the row."
            findings.problems.append(Problem(row, column, "blank", message))


def _holds_masks(table: Table, files: np.ndarray, column: int) -> bool:
    reader = table.readers[column]
    if isinstance(reader.field, Mask):
        return True
    named_so = bool(_MASK_WORD.search(str(reader.name)))
    usable = files["usable"][:, column]
    if not usable.any():
        return named_so or (column > 0 and not files["signature"][:, column].any())
    if usual_entropy(files, column) > MAX_MASK_ENTROPY:
        return False
    if named_so:
        return True
    corners = files["signature"][:, column, 0, 0]
    lines_on_paper = np.median(files["thickness"][usable, column]) <= 1 and np.median(corners[usable]) > 127
    return column != subject_column(table.columns, files, []) and not lines_on_paper


def _where_common(table: Table, files: np.ndarray, column: int) -> np.ndarray:
    """The empty masks that are common in their column, or else the rule in their split, class or folder."""
    blank = files["blank"][:, column]
    if any(blank.sum() >= max(count, share * len(blank)) for count, share in _COMMON_COUNTS_AND_SHARES):
        return np.array(blank)
    paths = (table.path(row, column) or "" for row in range(len(table)))
    folders = pd.Series([path.replace("\\", "/").rpartition("/")[0] for path in paths], dtype=object)
    groupings = [table.split_of_row, pd.factorize(folders)[0]]
    class_column = column_like(table.first, "Class")
    if class_column and table.has_column(class_column):
        groupings.append(table.codes([class_column]))
    common = np.zeros_like(blank)
    for groups in groupings:
        counts = np.bincount(groups, blank)
        is_rule = (counts >= MIN_ROWS_BY_DESIGN) & (2 * counts > np.bincount(groups))
        common |= blank & is_rule[groups]
    return common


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
