"""What the text of a CSV cell means: a number, a truth value or text, which a spreadsheet must not run."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from ...columns import text_column

JUDGED_ROWS = 200

# Narrower than Python's own parsers, so that names such as 007, 1e5, 1_0 and NA stay text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_FLOAT = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|(?:0|[1-9][0-9]{0,14})(?:\.|[eE][-+][0-9]+)?)"
)
_NOT_FINITE = {"nan", "NaN", "inf", "-inf"}
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_TRUTH = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}

_FORMULA = re.compile(r"[' \n]*[-=+@\t\r＝＋－＠]")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')


def guarded(text: str) -> str:
    """Text that a spreadsheet will not take for a formula. `unguarded` undoes it exactly."""
    return f"'{text}" if _FORMULA.match(text) and not _FLOAT.fullmatch(text) else text


def unguarded(text: str) -> str:
    if text[:1] == "'" and _FORMULA.match(text):
        return text[1:]
    if text[:2] == '="' and (literal := _TEXT_FORMULA.fullmatch(text)):  # how exporters protect leading zeros
        return literal[1]
    return text


def as_text_column(cells: list[str]) -> pd.Series:
    return text_column([(unguarded(cell) if cell[0] in "'=" else cell) if cell else None for cell in cells])


def as_value_column(cells: list[str], decimal_comma: bool) -> pd.Series | None:
    """Numbers or truth values, or None unless every filled cell plainly is one."""
    first = next(filter(None, cells), "")
    if first.strip("+-.,eE0123456789") and first not in _TRUTH and first not in _NOT_FINITE:
        return None
    distinct = set(cells)
    gaps = "" in distinct
    distinct.discard("")
    if distinct and all(cell in _TRUTH for cell in distinct):
        return pd.Series([_TRUTH.get(cell) for cell in cells], dtype="boolean" if gaps else bool)
    if distinct and all(map(_INTEGER.fullmatch, distinct)):
        return _integers([int(cell) if cell else None for cell in cells], set(map(int, distinct)), gaps)
    if decimal_comma and any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in distinct):
        if any("." in cell for cell in distinct):
            return None
        return as_value_column([cell.replace(",", ".") for cell in cells], decimal_comma=False)
    finite = distinct - _NOT_FINITE
    if (finite or distinct <= {"inf", "-inf"}) and all(map(_FLOAT.fullmatch, finite)):
        return pd.Series([float(cell) if cell else np.nan for cell in cells], dtype=float)
    return None


def odd_one_among_numbers(cells: list[str]) -> int | None:
    """In a column that is mostly numbers, the first row that is not: `n/a`, `1,234.5` or `(3)`."""

    def is_number(cell: str) -> bool:
        return _FLOAT.fullmatch(cell.replace(",", ".")) is not None

    sample = [cell for cell in cells[:JUDGED_ROWS] if cell]
    if 2 * sum(map(is_number, sample)) <= len(sample):
        return None
    # Digits that are no number, such as 007, show that the whole column is names.
    if any(cell.isdigit() and not is_number(cell) for cell in sample):
        return None
    return next((row for row, cell in enumerate(cells) if cell and not is_number(cell)), None)


def _integers(numbers: list[int | None], distinct: set[int], gaps: bool) -> pd.Series | None:
    for dtype in ("Int64", "UInt64"):
        bounds = np.iinfo(dtype.lower())
        if bounds.min <= min(distinct) and max(distinct) <= bounds.max:
            return pd.Series(numbers, dtype=dtype if gaps else dtype.lower())
    return None
