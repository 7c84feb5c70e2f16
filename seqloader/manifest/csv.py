"""Manifests as CSV files, as people and spreadsheets save them.

Rows are parsed by the `csv` module in strict mode, because pandas joins rows at a stray quote without a word.
"""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import mode
from typing import NamedTuple

import chardet
import numpy as np
import pandas as pd

from ..errors import listed, warn
from .columns import mostly, text_column
from .formats import MAX_BYTES, FormatError, check_limit, check_shape
from .lists import FindsFiles, header_for, with_tabs
from .names import PATH_WORDS, SLASH, composed, has_image_suffix, layout_cells, without_suffix

_DELIMITERS = ",;\t|"
_SPACES = " \t\r\n\xa0\u200b\u3000\ufeff\x1a"
_MAX_LINE = 1 << 24
_HEAD_CHARACTERS = 1 << 20
_SAMPLED_ROWS = 200
_STANDARD_NAMES = {name.lower(): name for name in ("Model", "Wireframe", "Class", "Angle", "Name", "Label")}
_HEADER_WORDS = {*_STANDARD_NAMES, *PATH_WORDS, "id"}
_NAME_COLUMNS = ("class", "angle", "name")
_DIGIT_OR_SLASH = re.compile(r"[0-9/\\]")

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
_BARE_VALUE = re.compile(r"[-+.e0-9]+|-?inf|True|False")
_TOTAL = re.compile(r"(?:.* )?(?:sub-?)?totals?(?: .*|:)?|(?:sum|average|mean|count):?", re.IGNORECASE)


class _Row:
    """One of the file's first rows that is not blank. It may be a title or the header."""

    def __init__(self, cells: list[str], text: str, delimiter: str, lines: range, after_blank: bool) -> None:
        self.cells, self.lines, self.after_blank = cells, lines, after_blank
        self.width = max(column for column, cell in enumerate(cells) if cell) + 1
        self.images = sum(map(has_image_suffix, cells))
        self.header_words = sum(cell.lower() in _HEADER_WORDS for cell in cells)
        outlines = (cell.strip(_SPACES) for cell in re.sub(r'(?:"[^"]*")+', '"', text).split(delimiter))
        self.is_quoted = {column: cell == '"' for column, cell in enumerate(outlines) if cell}

    def has_space_after_path(self) -> bool:
        return self.width == 1 and not self.is_quoted.get(0) and any(map(has_image_suffix, self.cells[0].split()[:-1]))


class _Table(NamedTuple):
    delimiter: str
    header: list[str]  # as in the file; "" where a column has no name
    lines_above_rows: int
    quoted_columns: set[int]  # empty where quotes say nothing, because everything has them
    is_own: bool = False  # whether it is written as by `write_csv`, with text in quotes below a bare header


def read_csv(data: bytes, encoding: str | None, finds_files: FindsFiles) -> tuple[pd.DataFrame, str, bool]:
    """The DataFrame, the encoding that was given or else detected, and whether `write_csv` seems to have written it."""
    line_count = max(data.count(b"\n"), data.count(b"\r")) - 1
    check_shape(line_count)
    if not encoding:
        detected = chardet.detect(data, max_bytes=MAX_BYTES, encoding_era=chardet.EncodingEra.MODERN_WEB)
        encoding = detected["encoding"] or "utf-8"  # To chardet, a short text with a control code is no text.
    if re.search(r"[\x00-\x08]", data[:4096].decode(encoding, "replace")):
        raise FormatError("is not a pickle, a Parquet file or CSV text: it has NUL or control bytes. Save it again.")
    text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    head = [text.readline().removeprefix("\ufeff"), *text.readlines(_HEAD_CHARACTERS)]
    lines = head + text.readlines()
    check_limit(max(map(len, lines)), _MAX_LINE, "characters in a line")
    with _long_cells():
        delimiter = max(_DELIMITERS, key=lambda delimiter: _delimiter_score(_first_rows(head, delimiter)))
        rows = _first_rows(head, delimiter)
        is_one_column = mostly([row.width == 1 and not row.is_quoted.get(0) for row in rows])
        mixes_tabs_and_spaces = delimiter == "\t" and any(row.has_space_after_path() for row in rows)
        if (is_one_column or mixes_tabs_and_spaces) and (tabbed := with_tabs(head[:_SAMPLED_ROWS], lines, finds_files)):
            lines, delimiter = tabbed, "\t"
            rows = _first_rows(lines[: len(head)], delimiter)
        table = _find_table(rows, delimiter, finds_files)
        check_shape(line_count, len(table.header))
        df = _typed(_without_totals(_read_columns(lines, table)), table)
    if not table.is_own:
        _refuse_plain_list(df, finds_files)
    return df, encoding, table.is_own


@contextmanager
def _long_cells() -> Iterator[None]:
    """The `csv` module has one limit for the whole process, which a run-length mask easily passes."""
    usual = csv.field_size_limit(_MAX_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _find_table(rows: list[_Row], delimiter: str, finds_files: FindsFiles) -> _Table:
    if not rows:
        raise FormatError("is empty, or its first line is not CSV. Expected a header and at least one row.")
    if mostly([row.has_space_after_path() for row in rows]):
        raise _separated_by_spaces(rows[-1].cells[0])
    position = _header_position(rows)
    if position is None:
        rows = [row for row in rows if row.images]
        header, lines_above, header_is_quoted = _default_header(rows, finds_files), rows[0].lines.start, True
    else:
        top, *rows = rows[position:]
        header, lines_above, header_is_quoted = top.cells, top.lines.stop, all(top.is_quoted.values())
        if rows and all(row.width == len(header) + 1 and row.cells[0].isdigit() for row in rows):
            header = ["", *header]  # R leaves out the name of its index column
    quoting = [item for row in rows for item in row.is_quoted.items()]
    unquoted = {column for column, quoted in quoting if not quoted}
    if header_is_quoted and not unquoted:
        return _Table(delimiter, header, lines_above, set())
    quoted_columns = {column for column, _ in quoting if column < len(header)} - unquoted
    bare = [cell for row in rows for column, cell in enumerate(row.cells) if cell and not row.is_quoted.get(column)]
    is_own = bool(quoted_columns) and not header_is_quoted and all(map(_BARE_VALUE.fullmatch, bare))
    return _Table(delimiter, header, lines_above, quoted_columns, is_own)


def _first_rows(lines: list[str], delimiter: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[_Row] = []
    line, after_blank = 0, False
    with suppress(csv.Error):  # `_read_columns` reports it, with the line
        for cells in reader:
            cells, end = [cell.strip(_SPACES) for cell in cells], reader.line_num
            if any(cells):
                rows.append(_Row(cells, "".join(lines[line:end]), delimiter, range(line, end), after_blank))
            line, after_blank = end, not any(cells)
            if len(rows) == _SAMPLED_ROWS:
                break
    return rows


def _delimiter_score(rows: list[_Row]) -> tuple[int, float, int]:
    """Higher for the delimiter that makes a table of the rows."""
    if not rows:
        return (-1, 0, 0)
    lengths = [len(row.cells) for row in rows]
    usual = mode(lengths)
    share_of_usual_length = lengths.count(usual) / len(rows) if usual > 1 else 0
    return max(row.header_words for row in rows), share_of_usual_length, sum(row.images for row in rows)


def _header_position(rows: list[_Row]) -> int | None:
    """The row above the first path that looks most like a header. What precedes it is a title."""
    first = next((position for position, row in enumerate(rows) if row.images), None)
    if first == 0:
        return None
    width = mode(row.width for row in rows[first:])
    path_columns = [column for column, cell in enumerate(rows[first or 0].cells) if has_image_suffix(cell)]

    def score(position: int) -> tuple[bool, bool, int, int, bool]:
        row = rows[position]
        # A row whose path was left out is no header, even if its class is "mask".
        names_paths = all(row.cells[column] for column in path_columns if column < len(row.cells))
        named = sum(map(bool, row.cells[1:width]))  # an index column has no name
        blank_below_title = row.after_blank and position + 1 == first
        return width == 1 or row.width > 1, names_paths, row.header_words, named, blank_below_title

    best = max(range(first or len(rows)), key=score)
    if first is None and rows[0].width >= rows[best].width:
        return 0
    if width == 1 or rows[best].width > 1 or rows[best].header_words:
        return best
    return None


def _default_header(rows: list[_Row], finds_files: FindsFiles) -> list[str]:
    """Names for a file without a header: those of the default layout if it explains every cell, or else plain ones."""
    meanings = []
    for row in rows:
        cells = [re.sub(r"[\\/]+", "/", composed(cell)) for cell in row.cells]
        known = {name: value for cell in cells for name, value in layout_cells(cell).items()}
        meanings.append({(column, name) for column, cell in enumerate(cells) for name in known if known[name] == cell})
    agreed = sorted(set.intersection(*meanings))
    header = [name for _, name in agreed]
    if [column for column, _ in agreed] == list(range(rows[0].width)) and len(set(header)) == len(header):
        return header
    if plain := header_for([row.cells[: row.width] for row in rows], finds_files):
        return plain
    raise _no_header(rows[0].cells)


def _read_columns(lines: list[str], table: _Table) -> list[list[str]]:
    delimiter, header, lines_above, *_ = table
    reader = csv.reader(lines[lines_above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    width, names = len(header), set(filter(None, header))
    flat: list[str] = []
    try:
        for row in reader:
            if row == header or not "".join(row).strip(_SPACES):
                continue
            # Files that were joined end to end repeat their header, each with its own BOM before any quote.
            if (row[-1] or row[0]).strip(_SPACES) in names:
                repeated = [cell.strip('"' + _SPACES) for cell in row]
                if repeated == header:
                    continue
                if sorted(repeated) == sorted(header):
                    raise FormatError(
                        f"repeats its header in another order in line {lines_above + reader.line_num}. "
                        "Load the joined files one by one, and use pd.concat."
                    )
            if "".join(row[width:]).strip(_SPACES):
                raise FormatError(
                    f"has {len(row)} cells in line {lines_above + reader.line_num}, but {width} in its header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            flat += row[:width] + [""] * (width - len(row))
    except csv.Error as error:
        raise FormatError(
            f"is not valid CSV in line {lines_above + reader.line_num} ({error}). "
            "Look for a stray quote, or a file that was cut off."
        ) from None
    return [flat[position::width] for position in range(width)]


def _with_pictures(columns: list[list[str]]) -> list[list[str]]:
    return [cells for cells in columns if any(map(has_image_suffix, cells[:_SAMPLED_ROWS]))]


def _without_totals(columns: list[list[str]]) -> list[list[str]]:
    """Without the rows that a spreadsheet adds, which name no picture and say "Total" or the like."""
    pictures = _with_pictures(columns)

    def is_total(row: int) -> bool:
        paths = [cells[row].strip(_SPACES) for cells in pictures]
        if any(has_image_suffix(path) or not (path.isdigit() or _TOTAL.fullmatch(path) or not path) for path in paths):
            return False
        return any(_TOTAL.fullmatch(cells[row].strip(_SPACES)) for cells in columns)

    if not pictures:
        return columns
    totals = {row for row, path in enumerate(pictures[0]) if not has_image_suffix(path) and is_total(row)}
    return [[cell for row, cell in enumerate(cells) if row not in totals] for cells in columns]


def _typed(columns: list[list[str]], table: _Table) -> pd.DataFrame:
    """A quoted column is text. Any other is numbers or booleans if every cell plainly is one."""
    values = {}
    for position, cells in enumerate(columns):
        if position not in table.quoted_columns:
            columns[position] = [cell.strip(_SPACES) for cell in cells]
            values[position] = _as_values(columns[position], decimal_comma=table.delimiter != ",")
    # A writer that quotes all text and nothing else has stated each column's type.
    types_stated = bool(table.quoted_columns) and all(column is not None for column in values.values())
    names: list[str] = []
    kept = {}
    for position, name in enumerate(_clean_header(table.header, types_stated)):
        cells, column = columns[position], values.get(position)
        if re.fullmatch(r"|Unnamed: [0-9.]+", name):
            is_saved_index = not names and all(re.fullmatch(r"0|[1-9][0-9]*", cell) for cell in cells)
            if is_saved_index or not any(cells):
                continue
        if name.lower() not in _NAME_COLUMNS:
            if column is None and position in values:
                _warn_if_meant_as_numbers(name, cells)
        elif column is not None and not types_stated and (texts := _as_names(name.lower(), cells, columns)):
            cells, column = texts, None
        if column is None:
            column = text_column([_unescaped(cell) or None for cell in cells])
        names.append(name or f"Unnamed: {position}")
        kept[position] = column
    return pd.DataFrame(kept).set_axis(names, axis="columns")


def _clean_header(header: list[str], from_quoting_writer: bool) -> list[str]:
    """Names without outer spaces and, in the default layout, in their usual letter case."""
    names = [_unescaped(name.strip(_SPACES)) for name in header]
    folded = [name.lower() for name in names]
    if not {"model", "wireframe"} <= set(folded) or (from_quoting_writer and {"Model", "Wireframe"} <= set(names)):
        return names
    for position, key in enumerate(folded):
        if key in _STANDARD_NAMES and folded.count(key) == 1:
            names[position] = _STANDARD_NAMES[key]
    return names


def _as_values(cells: list[str], decimal_comma: bool) -> pd.Series | None:
    """Numbers or booleans, or None unless every filled cell plainly is one."""
    distinct = set(cells) - {""}
    if distinct and distinct <= _BOOLEANS.keys():
        return _nullable_if_needed([_BOOLEANS.get(cell) for cell in cells], "boolean")
    if distinct and all(map(_INTEGER.fullmatch, distinct)):
        least, most = min(map(int, distinct)), max(map(int, distinct))
        for dtype in ("Int64", "UInt64"):
            if np.iinfo(dtype.lower()).min <= least and most <= np.iinfo(dtype.lower()).max:
                return _nullable_if_needed([int(cell) if cell else None for cell in cells], dtype)
        return None
    if decimal_comma and any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in distinct):
        if any("." in cell for cell in distinct):
            return None
        return _as_values([cell.replace(",", ".") for cell in cells], decimal_comma=False)
    finite = distinct - _NOT_FINITE
    if (finite or distinct <= {"inf", "-inf"}) and all(map(_FLOAT.fullmatch, finite)):
        return pd.Series([float(cell or "nan") for cell in cells], dtype=float)
    return None


def _nullable_if_needed(values: list[int | None], nullable: str) -> pd.Series:
    column = pd.Series(values, dtype=nullable)
    return column if column.hasnans else column.astype(column.dtype.numpy_dtype)


def _as_names(column: str, cells: list[str], columns: list[list[str]]) -> list[str] | None:
    """The names of parts or classes that cells which look like numbers stand for, or None if they are numbers."""
    pictures = _with_pictures(columns)

    def name_in(row: int) -> str:
        # pandas and spreadsheets save the name 2 as 2.0 once they have taken it for a number.
        cell, whole = cells[row], re.sub(r"[.,]0+$", "", cells[row])
        if whole != cell:
            steps = [step for paths in pictures for step in SLASH.split(without_suffix(paths[row]))]
            if whole in steps and cell not in steps:
                return whole
        return cell

    in_folders = []
    for row, cell in enumerate(cells[:_SAMPLED_ROWS]):
        folders = [step for paths in pictures for step in SLASH.split(paths[row])[:-1]]
        if cell and folders:
            in_folders.append(name_in(row) in folders)
    if column == "name" or (in_folders and all(in_folders)):
        return list(map(name_in, range(len(cells))))
    fractions = [cell for cell in set(cells) if re.fullmatch(r"[0-9]+\.0*[1-9][0-9]*", cell)]
    if column == "class" and len(set(map(float, fractions))) < len(fractions):  # 1.1 and 1.10 would become one
        return cells
    return None


def _warn_if_meant_as_numbers(name: str, cells: list[str]) -> None:
    """In a column that is mostly numbers, name the first cell that is not: `n/a`, `1,234.5` or `(3)`."""

    def is_number(cell: str) -> bool:
        return _FLOAT.fullmatch(cell.replace(",", ".")) is not None

    sample = [cell for cell in cells[:_SAMPLED_ROWS] if cell]
    # Digits that are no number, such as 007, show that the whole column is names.
    if 2 * sum(map(is_number, sample)) <= len(sample) or any(cell.isdigit() and not is_number(cell) for cell in sample):
        return
    for row, cell in enumerate(cells):
        if cell and not is_number(cell):
            warn(
                f"Column {name!r} was read as text, because row {row} holds {cell[:40]!r}. If it should be "
                "numbers, write that cell as a plain number or leave it empty."
            )
            return


def _refuse_plain_list(df: pd.DataFrame, finds_files: FindsFiles) -> None:
    """Raise if a CSV file's header may be a row, or its one column several."""
    sample = {name: cells.dropna().astype(str).tolist() for name, cells in df.head(_SAMPLED_ROWS).items()}
    name, cells = next(iter(sample.items()), ("", []))
    is_list = len(sample) == 1 and bool(cells)
    if is_list and " " in name and len({len(text.split()) for text in (name, *cells)}) == 1 and not finds_files(cells):
        raise _separated_by_spaces(cells[0])
    has_paths = any(has_image_suffix(cell) for column in sample.values() for cell in column)
    if has_paths or any(other.lower() in _HEADER_WORDS for other in sample):
        return  # The header was found above the first path, or by its words.
    if any(_is_like_its_cells(other, sample[other], finds_files) for other in list(sample)[:2] if sample[other]):
        raise _no_header(list(sample))
    if is_list and _HEADER_WORDS.isdisjoint(re.findall("[a-z]+", name.lower())) and not finds_files(cells):
        raise FormatError(
            f"may have no header: its first line, {name[:40]!r}, could be a row like those below it. Put the line "
            "'id' above it or, if it is the header, in its place."
        )


def _is_like_its_cells(name: str, cells: list[str], finds_files: FindsFiles) -> bool:
    shape = re.sub("[0-9]+", "0", name)
    if name in cells or ("0" in shape and mostly([re.sub("[0-9]+", "0", cell) == shape for cell in cells])):
        return True
    if finds_files(cells):
        return finds_files([name])
    # With no files to go by, text with digits or folders is an id, if the cells below it are such text too.
    texts = (name, *cells)
    return all(_DIGIT_OR_SLASH.search(text) and pd.isna(pd.to_numeric(text, errors="coerce")) for text in texts)


def _no_header(first_row: list[str]) -> FormatError:
    return FormatError(
        f"has no header: its first row is {listed(first_row)}. Add a first line that names the columns or, if these "
        "are paths of pictures, pass their folder as root=."
    )


def _separated_by_spaces(line: str) -> FormatError:
    return FormatError(
        f"seems to have spaces between its columns, as in {line[:100]!r}, but no pictures were found by those names. "
        "Pass their folder as root=, or put commas between the columns, under a header that names each."
    )


def write_csv(df: pd.DataFrame) -> tuple[bytes, list[str]]:
    """The file's bytes, and the columns that will load otherwise. Only text is quoted, which is how types survive."""
    names = list(df.columns)
    header = [_quoted(name) if re.search(r'[,;|"\t\r\n]', name) else _escaped(name) for name in names]
    loaded_names = _clean_header(list(map(_escaped, names)), from_quoting_writer=True)
    written = {name: _written(df[name], name) for name in names}
    changed = [name for name, (_, exact) in written.items() if not exact or name not in loaded_names]
    rows = zip(*(cells for cells, _ in written.values()), strict=True)
    lines = [",".join(header), *map(",".join, rows), ""]
    if max(map(len, lines)) >= _MAX_LINE:
        raise FormatError(f"cannot hold a row of {_MAX_LINE:,} characters or more. Save as .pkl or .parquet.")
    text = "\n".join(lines)
    try:
        return text.encode("ascii" if text.isascii() else "utf-8-sig"), changed  # Excel needs the mark to see UTF-8
    except UnicodeEncodeError as error:
        raise FormatError(
            f"cannot hold {text[error.start : error.end]!r}, which is not Unicode. Save as .pkl."
        ) from None


def _written(column: pd.Series, name: str) -> tuple[list[str], bool]:
    """A column's cells as written, and whether they will load as they are."""
    values = column.astype(object)
    filled, cells = values.dropna(), zip(values.tolist(), column.isna().tolist(), strict=True)
    kind = pd.api.types.infer_dtype(filled, skipna=False)
    exact = not isinstance(column.dtype, pd.CategoricalDtype)
    if plain := {"integer": int, "floating": float, "boolean": bool}.get(kind):
        return ["" if missing else repr(plain(value)) for value, missing in cells], exact
    if kind == "empty" and column.dtype.kind in "fiub":
        return [""] * len(values), exact
    if kind != "string" and any(pd.api.types.is_list_like(value) or isinstance(value, bytes) for value in values):
        raise FormatError(
            f"cannot hold column {name!r}, whose cells are arrays, lists or bytes. Save as .pkl or .parquet."
        )
    texts = ["" if missing else str(value) for value, missing in cells]
    all_text = kind == "string" or all(isinstance(value, str | os.PathLike) for value in filled)
    return list(map(_quoted, texts)), exact and all_text and texts.count("") == len(values) - len(filled)


def _quoted(text: str) -> str:
    return '"' + _escaped(text).replace('"', '""') + '"'


def _escaped(text: str) -> str:
    """Text that a spreadsheet will not take for a formula. `_unescaped` undoes it exactly."""
    if _FORMULA.match(text) and not _FLOAT.fullmatch(text):
        return f"'{text}"
    return text


def _unescaped(text: str) -> str:
    if text[:1] == "'" and _FORMULA.match(text):
        return text[1:]
    if text[:2] == '="' and (literal := _TEXT_FORMULA.fullmatch(text)):  # how exporters protect leading zeros
        return literal[1]
    return text
