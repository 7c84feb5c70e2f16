"""Pictures that occur twice, and parts or pictures on both sides of a split."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .. import storage
from ..manifest import column_like
from .findings import Findings, Problem, counted
from .table import Table


def find_repeats(
    table: Table,
    files: np.ndarray,
    drawings: list[int],
    parts: np.ndarray,
    findings: Findings,
    *,
    guess_parts: bool,
) -> None:
    """With `guess_parts`, equal pictures under one file name count as views of one part."""
    column = _subject_column(files, drawings)
    faulty = np.zeros(len(table), bool)
    faulty[[problem.row for problem in findings.problems]] = True
    # The first in this order is the one to keep, so a row that is dropped anyway comes after a good one.
    order = np.lexsort((faulty, table.split_of_row))
    pictured = order[files["usable"][order, column]]
    digests = files["digest"][:, column]

    leaked = np.zeros(len(table), bool)
    for what, rows, keys in (("part", order, parts), ("picture", pictured, digests)):
        firsts = _firsts(rows, keys)
        crossing = (table.split_of_row[rows] != table.split_of_row[firsts]) & ~leaked[rows]
        leaked[rows[crossing]] = True
        for row, first in zip(rows[crossing].tolist(), firsts[crossing].tolist(), strict=True):
            message = f"The same {what} is in {table.name_row(first)}. Keep it on one side."
            findings.problems.append(Problem(row, column, "leak", message, first))

    rows = pictured[~leaked[pictured]]
    rows = rows[pd.Series(digests[rows]).duplicated(keep=False).to_numpy()]
    _find_duplicates(table, files, column, rows, parts, findings, guess_parts)


def _find_duplicates(
    table: Table,
    files: np.ndarray,
    column: int,
    rows: np.ndarray,
    parts: np.ndarray,
    findings: Findings,
    guess_parts: bool,
) -> None:
    """A symmetric part looks the same from several angles, so equal pictures of one part are no fault."""
    angle_column = column_like(table.first, "Angle")
    angles = None
    if angle_column and table.has_column(angle_column):
        angles = table.codes([angle_column])
    owners: dict[int, tuple[int, object]] = {}
    views: dict[tuple[object, ...], int] = {}
    look_alikes = 0
    for row in rows.tolist():
        path = table.path(row, column)
        part = parts[row]
        if guess_parts and path:
            part = storage.basename(path)
        original, owner = owners.setdefault(files["digest"][row, column], (row, part))
        if part == owner:
            pixels = files["digest"][row].tobytes()
            view: list[object] = [path or (row,)]
            if angles is not None:
                view.append(angles[row])
            earlier = {views.setdefault((name, pixels), row) for name in view} - {row}
            if original != row and not earlier:
                look_alikes += 1
            original = min(earlier, default=row)
        if original != row:
            message = f"It is the same picture as in {table.name_row(original)}. Keep one of them."
            findings.problems.append(Problem(row, column, "duplicate", message, original))
    if look_alikes:
        findings.notes.append(
            f"Column {table.columns[column]!r} has {counted(look_alikes, 'picture')} equal to another "
            "view of the same part. That is normal for symmetric parts, and not counted as a duplicate."
        )


def _subject_column(files: np.ndarray, drawings: list[int]) -> int:
    """The column of renders or photos. Masks and drawings, which hold less, may repeat with good reason."""

    def rank(column: int) -> tuple[bool, float]:
        entropies = files["entropy"][files["usable"][:, column], column]
        entropy = 0.0
        if len(entropies):
            entropy = float(np.median(entropies))
        return column not in drawings, entropy

    return max(range(files.shape[1]), key=rank)


def _firsts(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of them with the same key."""
    _, first, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
    return rows[first[inverse]]
