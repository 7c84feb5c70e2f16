"""Working out a CSV file's delimiter, header and quoting from its first records."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from ....errors import listed
from ...build import DEFAULT_PATTERNS, Pattern
from ...names import PATH_WORDS, composed, has_image_suffix
from ...paths import mostly
from ..errors import FormatError
from .cells import unescape_formula

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 1 << 20
SPACES = " \t\r\n\xa0\u200b\u3000\ufeff\x1a"

_HEAD_RECORDS = 200
_STANDARD_NAMES = {name.lower(): name for name in ("Model", "Wireframe", "Class", "Angle", "Name", "Label")}
HEADER_WORDS = {*_STANDARD_NAMES, *PATH_WORDS, "id"}
_QUOTED_SPAN = re.compile(r'(?:"[^"]*")+')


@dataclass
class Record:
    cells: list[str]
    raw: str
    last_line: int
    after_blank: bool


@dataclass
class Layout:
    delimiter: str
    header: list[str]  # as in the file; "" where a column has no name
    lines_above_rows: int
    quoted_columns: set[int]  # empty where quotes say nothing, because everything has them


def find_layout(head: str) -> Layout:
    by_delimiter = {delimiter: _records(head, delimiter) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda delimiter: _delimiter_score(by_delimiter[delimiter]))
    records = by_delimiter[delimiter]
    if not records:
        raise FormatError("is empty, or its first line is not CSV. Expected a header and at least one row.")
    if mostly([_has_space_after_path(record) for record in records]):
        raise separated_by_spaces(records[-1].cells[0])
    position = _header_position(records)
    if position is None:
        rows = [record for record in records if _count_images(record)]
        header, lines_above = _default_header(rows), rows[0].last_line - len(rows[0].raw.splitlines())
        header_quotes = [True]
    else:
        rows = records[position + 1 :]
        header, lines_above = records[position].cells, records[position].last_line
        header_quotes = list(_quoting(records[position], delimiter).values())
        if rows and all(_width(row) == len(header) + 1 and row.cells[0].isdigit() for row in rows):
            header = ["", *header]  # R leaves out the name of its index column
    quoting = [item for row in rows for item in _quoting(row, delimiter).items()]
    unquoted = {column for column, quoted in quoting if not quoted}
    quoted_columns = {column for column, _ in quoting} - unquoted
    if not unquoted and all(header_quotes):
        quoted_columns = set()
    return Layout(delimiter, header, lines_above, quoted_columns)


def no_header(first_row: list[str]) -> FormatError:
    return FormatError(f"has no header: its first row is {listed(first_row)}. Add a first line that names the columns.")


def separated_by_spaces(line: str) -> FormatError:
    return FormatError(
        f"seems to have spaces between its columns, as in {line[:100]!r}. Put commas between them, under a header "
        "that names each column."
    )


def _has_space_after_path(record: Record) -> bool:
    if _width(record) > 1 or record.raw.startswith('"'):
        return False
    return any(map(has_image_suffix, record.cells[0].split()[:-1]))


def _records(head: str, delimiter: str) -> list[Record]:
    lines = io.StringIO(head, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records: list[Record] = []
    line, after_blank = 0, False
    with suppress(csv.Error):  # reading the rows reports it, with the line
        for cells in reader:
            cells = [cell.strip(SPACES) for cell in cells]
            if any(cells):
                records.append(Record(cells, "".join(lines[line : reader.line_num]), reader.line_num, after_blank))
            line, after_blank = reader.line_num, not any(cells)
            if len(records) == _HEAD_RECORDS:
                break
    return records


def _width(record: Record) -> int:
    return max(column for column, cell in enumerate(record.cells) if cell) + 1


def _count_images(record: Record) -> int:
    return sum(map(has_image_suffix, record.cells))


def _count_header_words(record: Record) -> int:
    return sum(cell.lower() in HEADER_WORDS for cell in record.cells)


def _delimiter_score(records: list[Record]) -> tuple[int, float, int]:
    """Higher for the delimiter that makes a table of the records."""
    if not records:
        return (-1, 0, 0)
    length, count = Counter(len(record.cells) for record in records).most_common(1)[0]
    share_of_usual_length = 0.0
    if length > 1:
        share_of_usual_length = count / len(records)
    return max(map(_count_header_words, records)), share_of_usual_length, sum(map(_count_images, records))


def _header_position(records: list[Record]) -> int | None:
    """The record above the first path that looks most like a header. What precedes it is a title."""
    first_row = next((position for position, record in enumerate(records) if _count_images(record)), None)
    width = Counter(map(_width, records[first_row:])).most_common(1)[0][0]

    path_row: list[str] = []
    candidates = range(len(records))
    if first_row is not None:
        path_row = records[first_row].cells
        candidates = range(first_row)

    def is_wide_enough(record: Record) -> bool:
        return width == 1 or _width(record) > 1

    def header_score(position: int) -> tuple[bool, bool, int, int, bool]:
        record = records[position]
        named = sum(map(bool, record.cells[1:width]))  # an index column has no name
        blank_below_title = record.after_blank and first_row is not None and position == first_row - 1
        # A row whose path was left out is no header, even if its class is "mask".
        names_paths = all(cell for cell, path in zip(record.cells, path_row, strict=False) if has_image_suffix(path))
        return is_wide_enough(record), names_paths, _count_header_words(record), named, blank_below_title

    if not candidates:
        return None
    best = max(candidates, key=header_score)
    if first_row is None:
        if _width(records[0]) < _width(records[best]):
            return best
        return 0
    if is_wide_enough(records[best]) or _count_header_words(records[best]):
        return best
    return None


def _default_header(rows: list[Record]) -> list[str]:
    """Names for a file without a header, where its paths are in the default layout and explain every cell."""
    patterns = [Pattern(column, "**/" + text) for column, text in DEFAULT_PATTERNS.items()]
    meanings = []
    for row in rows:
        known: dict[str, str] = {}
        for pattern in patterns:
            for cell in map(composed, row.cells):
                if key := pattern.match(re.sub(r"[\\/]+", "/", cell).lstrip("/")):
                    known |= {pattern.column: cell, **dict(zip(pattern.placeholders, key, strict=True))}
        meanings.append(
            {(column, name) for column, cell in enumerate(row.cells) for name in known if known[name] == composed(cell)}
        )
    agreed = sorted(set.intersection(*meanings))
    header = [name for _, name in agreed]
    if [column for column, _ in agreed] != list(range(_width(rows[0]))) or len(set(header)) < len(header):
        raise no_header(rows[0].cells)
    return header


def _quoting(record: Record, delimiter: str) -> dict[int, bool]:
    """For each cell that is not left out, whether it is in quotes."""
    cells = (cell.strip(SPACES) for cell in _QUOTED_SPAN.sub('"', record.raw).split(delimiter))
    return {column: cell == '"' for column, cell in enumerate(cells) if cell}


def clean_header(header: list[str], from_quoting_writer: bool) -> list[str]:
    """Names without outer spaces and, in the default layout, in their usual letter case."""
    names = [unescape_formula(name.strip(SPACES)) for name in header]
    folded = [name.lower() for name in names]
    if not {"model", "wireframe"} <= set(folded) or (from_quoting_writer and {"Model", "Wireframe"} <= set(names)):
        return names
    for position, key in enumerate(folded):
        if key in _STANDARD_NAMES and folded.count(key) == 1:
            names[position] = _STANDARD_NAMES[key]
    return names
