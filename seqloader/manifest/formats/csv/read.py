"""Reading a manifest from CSV, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

import pandas as pd

from ....errors import warn
from ..errors import FormatError
from ..limits import check_shape, past_limit
from .cells import as_text_column, as_value_column, first_non_number
from .layout import HEAD_CHARACTERS, SPACES, Layout, clean_header, find_layout
from .name_columns import NAME_COLUMNS, as_names

_MAX_LINE = 1 << 22
_NO_NAME = re.compile(r"|Unnamed: [0-9.]+")
_ROW_NUMBER = re.compile(r"0|[1-9][0-9]*")


def read_csv(data: bytes, encoding: str) -> pd.DataFrame:
    lines = max(data.count(b"\n"), data.count(b"\r")) - 1
    check_shape(lines)
    layout = find_layout(_text(data, encoding).read(HEAD_CHARACTERS))
    check_shape(lines, len(layout.header))
    cells = _read_columns(_text(data, encoding), layout)
    quoted = layout.quoted_columns & set(range(len(cells)))
    values: list[pd.Series | None] = [None] * len(cells)
    for position, column in enumerate(cells):
        if position not in quoted:
            cells[position] = [cell.strip(SPACES) for cell in column]
            values[position] = as_value_column(cells[position], decimal_comma=layout.delimiter != ",")
    # A writer that quotes all text and nothing else has stated each column's type.
    types_stated = bool(quoted) and all(
        position in quoted or values[position] is not None for position in range(len(cells))
    )
    names = clean_header(layout.header, types_stated)
    kept: list[str] = []
    columns = []
    for position, name in enumerate(names):
        if _NO_NAME.fullmatch(name) and _is_index_or_blank(cells[position], leading=not kept):
            continue
        column = cells[position]
        if values[position] is None:
            if position not in quoted and name.lower() not in NAME_COLUMNS:
                _warn_if_meant_as_numbers(name, column)
            columns.append(as_text_column(column))
        elif not types_stated and (texts := as_names(name, column, cells)) is not None:
            columns.append(as_text_column(texts))
        else:
            columns.append(values[position])
        kept.append(name or f"Unnamed: {position}")
    return pd.DataFrame(dict(enumerate(columns))).set_axis(kept, axis="columns")


def _text(data: bytes, encoding: str) -> io.TextIOWrapper:
    text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise past_limit("characters in a line", _MAX_LINE)
        yield line


def _read_columns(text: io.TextIOWrapper, layout: Layout) -> list[list[str]]:
    lines = _lines(text)
    for _ in range(layout.lines_above_rows):
        next(lines)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    width = len(layout.header)
    names = set(filter(None, layout.header))
    flat: list[str] = []
    try:
        for row in reader:
            if not "".join(row).strip(SPACES):
                continue
            # Files that were joined end to end repeat their header, each with its own BOM before any quote.
            if (row[-1] or row[0]).strip(SPACES) in names or row == layout.header:
                repeated = [cell.strip('"' + SPACES) for cell in row]
                if row == layout.header or repeated == layout.header:
                    continue
                if sorted(repeated) == sorted(layout.header):
                    raise FormatError(
                        f"repeats its header in another order in line {layout.lines_above_rows + reader.line_num}. "
                        "Load the joined files one by one, and use pd.concat."
                    )
            if len(row) != width:
                if "".join(row[width:]).strip(SPACES):
                    raise FormatError(
                        f"has {len(row)} cells in line {layout.lines_above_rows + reader.line_num}, but "
                        f"{width} in its header. Put quotes around a cell that holds {layout.delimiter!r}."
                    )
                row = row[:width] + [""] * (width - len(row))
            flat += row
    except csv.Error as error:
        raise FormatError(
            f"is not valid CSV in line {layout.lines_above_rows + reader.line_num} ({error}). "
            "Look for a stray quote, or a file that was cut off."
        ) from None
    return [flat[position::width] for position in range(width)]


def _warn_if_meant_as_numbers(name: str, cells: list[str]) -> None:
    if (row := first_non_number(cells)) is not None:
        warn(
            f"Column {name!r} was read as text, because row {row} holds {cells[row][:40]!r}. If it should be "
            "numbers, write that cell as a plain number or leave it empty."
        )


def _is_index_or_blank(cells: list[str], leading: bool) -> bool:
    return not any(cells) or (leading and all(map(_ROW_NUMBER.fullmatch, cells)))
