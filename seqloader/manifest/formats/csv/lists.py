"""Refusing plain lists that parse as CSV, but would lose their first row or run their columns together."""

from __future__ import annotations

import re
from collections.abc import Callable

import pandas as pd

from ....errors import warn
from ...names import has_image_suffix
from ...paths import mostly
from .cells import SAMPLED_ROWS
from .layout import HEADER_WORDS, no_header, separated_by_spaces

_DIGITS = re.compile(r"[0-9]+")
_DIGIT_OR_SLASH = re.compile(r"[0-9/\\]")


def refuse_plain_list(df: pd.DataFrame, count_files: Callable[[list[str]], int]) -> None:
    """Raise if the header of a CSV file is really a row, or if its one column is really several.

    Where the header only may be a row, warn.

    Args:
        df: the file as it was read.
        count_files: counts the cells that lead to a file.
    """
    sample = {name: cells.dropna().astype(str).tolist() for name, cells in df.head(SAMPLED_ROWS).items()}
    if len(sample) == 1:
        [(name, cells)] = sample.items()
        word_counts = {len(text.split()) for text in (name, *cells)}
        if cells and len(word_counts) == 1 and " " in name and not count_files(cells):
            raise separated_by_spaces(cells[0])
    if any(has_image_suffix(cell) for cells in sample.values() for cell in cells):
        return  # The header was found as the line above the first path.
    if any(name.lower() in HEADER_WORDS for name in sample):
        return
    if any(_is_like_its_cells(name, cells, count_files) for name, cells in list(sample.items())[:2]):
        raise no_header(list(sample))
    if len(sample) == 1:
        [(name, cells)] = sample.items()
        if cells and not any(map(_DIGIT_OR_SLASH.search, (name, *cells))) and not count_files(cells):
            warn(
                f"The first line, {name[:40]!r}, was taken as the header, but looks like the words below it. If it is "
                "a row, add a line above it that names the column, such as 'id'."
            )


def _is_like_its_cells(name: str, cells: list[str], count_files: Callable[[list[str]], int]) -> bool:
    if not cells:
        return False
    if _DIGITS.search(name) and mostly([_DIGITS.sub("0", cell) == _DIGITS.sub("0", name) for cell in cells]):
        return True
    if count_files(cells):
        return count_files([name]) > 0
    # With no files to go by, text with digits or folders is an id, if the cells below it are such text too.
    return all(_DIGIT_OR_SLASH.search(text) and not _is_number(text) for text in (name, *cells))


def _is_number(text: str) -> bool:
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))
