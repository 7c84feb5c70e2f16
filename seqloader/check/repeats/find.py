"""Pictures that occur twice, and parts or pictures on both sides of a split."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ... import storage
from ...manifest import column_like
from ..findings import Findings, Problem, counted
from ..subject import MAX_MASK_ENTROPY, subject_column, usual_entropy
from ..table import Table
from .copies import find_copies
from .signatures import look_the_same


def find_repeats(
    table: Table,
    files: np.ndarray,
    input_column: int,
    drawings: list[int],
    parts: np.ndarray,
    findings: Findings,
    *,
    guess_parts: bool,
) -> None:
    """With `guess_parts`, equal pictures under one file name count as views of one part."""
    column = subject_column(table.columns, files, drawings)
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
    leaked[find_copies(table, files[:, column], column, rows, parts, findings)] = True

    if _both_hold_photos(files, column, input_column):
        # One photo may be the target of several others, such as darker or blurred ones, and that is no conflict.
        column = input_column
    rows = order[files["usable"][order, column] & ~leaked[order]]
    rows = rows[pd.Series(files["digest"][rows, column]).duplicated(keep=False).to_numpy()]
    if guess_parts:
        parts = _parts_by_file_name(table, column, parts)
    _find_duplicates(table, files, column, drawings, rows, parts, findings)


def _both_hold_photos(files: np.ndarray, subject: int, other: int) -> bool:
    """A dark photo has few gray levels, but far more than a mask."""
    entropy = usual_entropy(files, subject)
    return entropy > MAX_MASK_ENTROPY and usual_entropy(files, other) > entropy / 2


def _find_duplicates(
    table: Table,
    files: np.ndarray,
    column: int,
    drawings: list[int],
    rows: np.ndarray,
    parts: np.ndarray,
    findings: Findings,
) -> None:
    """A symmetric part looks the same from several angles, so equal pictures of one part are no fault."""
    angle_column = column_like(table.first, "Angle")
    angles = None
    if angle_column and table.has_column(angle_column):
        angles = table.codes([angle_column])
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
        target = _differing_target(files, row, original, drawings, another_view)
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


def _parts_by_file_name(table: Table, column: int, parts: np.ndarray) -> np.ndarray:
    names: dict[object, int] = {}
    guessed = np.empty_like(parts)
    for row in range(len(table)):
        name: object = parts[row]
        if path := table.path(row, column):
            name = storage.basename(path)
        guessed[row] = names.setdefault(name, len(names))
    return guessed


def _firsts(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of them with the same key."""
    _, first, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
    return rows[first[inverse]]
