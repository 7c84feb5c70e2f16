"""Pictures that occur twice, and parts or pictures on both sides of a split."""

import numpy as np
import pandas as pd

from .. import storage
from .copies import find_copies
from .faults import MAX_MASK_ENTROPY, subject_column, usual_fact
from .likeness import look_the_same
from .survey import Measurements
from .table import Findings, Problem, SplitTable, counted, first_with_key


def find_repeats(
    table: SplitTable,
    measured: Measurements,
    parts: np.ndarray,
    together: np.ndarray | None,
    guess_parts: bool,
    findings: Findings,
) -> None:
    """Rows that agree in `parts` are views of one part, and those that agree in `together` belong in one split.

    With `guess_parts`, equal pictures under one file name count as views of one part.
    """
    files, input_column = measured.files, measured.pairing.input_column
    column = subject_column(table.columns, files, findings.drawings)
    faulty = np.isin(np.arange(len(table)), list(findings.bad_rows()))
    # The first in this order is the one to keep, so a row that is dropped anyway comes after a good one.
    order = np.lexsort((faulty, table.split_of_row))
    pictured = order[files["usable"][order, column]]
    digests = files["digest"][:, column]

    leaked = np.zeros(len(table), bool)
    for what, rows, keys in (("picture", pictured, digests), ("part", order, together)):
        if keys is None:
            continue
        firsts = first_with_key(rows, keys)
        crossing = (table.split_of_row[rows] != table.split_of_row[firsts]) & ~leaked[rows]
        leaked[rows[crossing]] = True
        for row, first in zip(rows[crossing].tolist(), firsts[crossing].tolist(), strict=True):
            message = f"The same {what} is in {table.name_row(first)}. Keep it on one side."
            findings.problems.append(Problem(row, column, "leak", message, first))

    rows = pictured[~leaked[pictured]]
    leaked[find_copies(table, files[:, column], column, rows, parts, findings)] = True

    entropy = usual_fact(files, "entropy", column)
    # Whether both hold photos. A dark photo has few gray levels, but far more than a mask.
    if entropy > MAX_MASK_ENTROPY and usual_fact(files, "entropy", input_column) > entropy / 2:
        # One photo may be the target of several others, such as darker or blurred ones, and that is no conflict.
        column = input_column
    rows = order[files["usable"][order, column] & ~leaked[order]]
    rows = rows[pd.Series(files["digest"][rows, column]).duplicated(keep=False).to_numpy()]
    if guess_parts:
        names = [storage.basename(table.path(row, column) or "") or part for row, part in enumerate(parts)]
        parts = np.array(names, object)
    _find_duplicates(table, files, column, rows, parts, findings)


def _find_duplicates(
    table: SplitTable, files: np.ndarray, column: int, rows: np.ndarray, parts: np.ndarray, findings: Findings
) -> None:
    """A symmetric part looks the same from several angles, so equal pictures of one part are no fault."""
    angles = table.codes_like("Angle")
    first_with_picture: dict[int, int] = {}
    first_with_pair: dict[bytes, int] = {}
    first_with_view: dict[tuple[object, ...], int] = {}
    look_alikes = 0
    for row in rows.tolist():
        digest = files["digest"][row, column]
        original = first_with_picture.setdefault(digest, row)
        original_pair = first_with_pair.setdefault(files["digest"][row].tobytes(), row)
        if original_pair != row:
            original = original_pair
        views: list[object] = [table.path(row, column) or (row,)]
        if angles is not None:
            views.append(angles[row])
        same_view = min(first_with_view.setdefault((digest, parts[row], view), row) for view in views)
        if original == row:
            continue
        another_view = parts[row] == parts[original] and same_view == row
        target = _differing_target(files, row, original, findings.drawings, another_view)
        if target is not None:
            message = (
                f"Its picture in {table.columns[column]!r} is also in {table.name_row(original)}, "
                f"with a different {table.columns[target]!r}. Decide which is right."
            )
            findings.problems.append(Problem(row, target, "conflict", message, original, column))
        elif another_view:
            look_alikes += 1
        else:
            message = f"It is the same picture as in {table.name_row(original)}. Keep one of them."
            findings.problems.append(Problem(row, column, "duplicate", message, original))
    if look_alikes:
        findings.notes.append(
            f"Column {table.columns[column]!r} has {counted(look_alikes, 'picture')} equal to another "
            "view of the same part. That is normal for symmetric parts, and not counted as a duplicate."
        )


def _differing_target(files: np.ndarray, row: int, other: int, drawings: list[int], another_view: bool) -> int | None:
    """The first column in which both rows have a picture, and not the same one."""
    for column, (own, theirs) in enumerate(zip(files[row], files[other], strict=True)):
        if not own["height"] or not theirs["height"] or own["digest"] == theirs["digest"]:
            continue
        # A turned mesh gives the same render, but its lines fall on slightly different pixels.
        if column in drawings and another_view:
            continue
        if (column in drawings or another_view) and look_the_same(own["signature"], theirs["signature"]):
            continue
        return column
    return None
