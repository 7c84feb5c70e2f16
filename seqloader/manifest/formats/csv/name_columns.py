"""Telling the names of parts and classes from numbers, which a CSV file writes alike."""

from __future__ import annotations

import re

from ...names import SLASH, has_image_suffix, without_suffix
from .cells import SAMPLED_ROWS

NAME_COLUMNS = ("class", "angle", "name")
_ZERO_DECIMALS = re.compile(r"[.,]0+$")
_FRACTION = re.compile(r"[0-9]+\.0*[1-9][0-9]*")


def as_names(column: str, cells: list[str], table: list[list[str]]) -> list[str] | None:
    """The names that cells which look like numbers stand for, or None if they are numbers."""
    column = column.lower()
    if column not in NAME_COLUMNS:
        return None
    pictures = [paths for paths in table if any(map(has_image_suffix, paths[:SAMPLED_ROWS]))]

    def name_in(row: int) -> str:
        # pandas and spreadsheets save the name 2 as 2.0 once they have taken it for a number.
        cell = cells[row]
        whole = _ZERO_DECIMALS.sub("", cell)
        if whole == cell:
            return cell
        steps = [step for paths in pictures for step in SLASH.split(without_suffix(paths[row]))]
        if whole in steps and cell not in steps:
            return whole
        return cell

    in_folders = []
    for row, cell in enumerate(cells[:SAMPLED_ROWS]):
        folders = [step for paths in pictures for step in SLASH.split(paths[row])[:-1]]
        if cell and folders:
            in_folders.append(name_in(row) in folders)
    if column == "name" or (in_folders and all(in_folders)):
        return list(map(name_in, range(len(cells))))
    if column == "class" and _merge_as_numbers(cells):
        return cells
    return None


def _merge_as_numbers(cells: list[str]) -> bool:
    """Whether two classes, such as 1.1 and 1.10, would become one."""
    fractions = list(filter(_FRACTION.fullmatch, set(cells)))
    return len(set(map(float, fractions))) < len(fractions)
