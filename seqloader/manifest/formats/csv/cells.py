"""What the text of a CSV cell means: a number, a boolean or text, which a spreadsheet must not run."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from ...columns import text_column

SAMPLED_ROWS = 200

# Narrower than Python's own parsers, so that names such as 007, 1e5, 1_0 and NA stay text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_FLOAT = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|(?:0|[1-9][0-9]{0,14})(?:\.|[eE][-+][0-9]+)?)"
)
_NOT_FINITE = {"nan", "NaN", "inf", "-inf"}
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_BOOLEANS = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}

_FORMULA = re.compile(r"[' \n]*[-=+@\t\r＝＋－＠]")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')


def escape_formula(text: str) -> str:
    """Text that a spreadsheet will not take for a formula. `unescape_formula` undoes it exactly."""
    if _FORMULA.match(text) and not _FLOAT.fullmatch(text):
        return f"'{text}"
    return text


def unescape_formula(text: str) -> str:
    if text[:1] == "'" and _FORMULA.match(text):
        return text[1:]
    if text[:2] == '="' and (literal := _TEXT_FORMULA.fullmatch(text)):  # how exporters protect leading zeros
        return literal[1]
    return text


def as_text_column(cells: list[str]) -> pd.Series:
    texts: list[str | None] = []
    for cell in cells:
        if not cell:
            texts.append(None)
        elif cell[0] in "'=":
            texts.append(unescape_formula(cell))
        else:
            texts.append(cell)
    return text_column(texts)


def as_value_column(cells: list[str], decimal_comma: bool) -> pd.Series | None:
    """Numbers or booleans, or None unless every filled cell plainly is one."""
    first = next(filter(None, cells), "")
    if first.strip("+-.,eE0123456789") and first not in _BOOLEANS and first not in _NOT_FINITE:
        return None
    distinct = set(cells)
    has_missing = "" in distinct
    distinct.discard("")
    if distinct and all(cell in _BOOLEANS for cell in distinct):
        booleans = pd.Series([_BOOLEANS.get(cell) for cell in cells], dtype="boolean")
        if has_missing:
            return booleans
        return booleans.astype(bool)
    if distinct and all(map(_INTEGER.fullmatch, distinct)):
        return _integers([int(cell) if cell else None for cell in cells], set(map(int, distinct)), has_missing)
    if decimal_comma and any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in distinct):
        if any("." in cell for cell in distinct):
            return None
        return as_value_column([cell.replace(",", ".") for cell in cells], decimal_comma=False)
    finite = distinct - _NOT_FINITE
    if (finite or distinct <= {"inf", "-inf"}) and all(map(_FLOAT.fullmatch, finite)):
        return pd.Series([float(cell or "nan") for cell in cells], dtype=float)
    return None


def first_non_number(cells: list[str]) -> int | None:
    """In a column that is mostly numbers, the first row that is not: `n/a`, `1,234.5` or `(3)`."""

    def is_number(cell: str) -> bool:
        return _FLOAT.fullmatch(cell.replace(",", ".")) is not None

    sample = [cell for cell in cells[:SAMPLED_ROWS] if cell]
    if 2 * sum(map(is_number, sample)) <= len(sample):
        return None
    # Digits that are no number, such as 007, show that the whole column is names.
    if any(cell.isdigit() and not is_number(cell) for cell in sample):
        return None
    return next((row for row, cell in enumerate(cells) if cell and not is_number(cell)), None)


def _integers(numbers: list[int | None], distinct: set[int], has_missing: bool) -> pd.Series | None:
    for plain, nullable in (("int64", "Int64"), ("uint64", "UInt64")):
        bounds = np.iinfo(plain)
        if min(distinct) < bounds.min or max(distinct) > bounds.max:
            continue
        if has_missing:
            return pd.Series(numbers, dtype=nullable)
        return pd.Series(numbers, dtype=plain)
    return None
