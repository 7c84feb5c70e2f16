"""Manifests as CSV files and as plain lists of paths, the way that people and spreadsheets save them.

Rows are parsed by the `csv` module in strict mode, because pandas joins rows at a stray quote without a word.
"""

import csv
import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from statistics import mode

import chardet
import numpy as np
import pandas as pd

from ..errors import listed, warn
from .columns import mostly, text_column
from .formats import MAX_BYTES, FormatError, check_limit, check_shape
from .names import IMAGE_SUFFIXES, PATH_WORDS, SLASH, composed, has_image_suffix, is_array_file, layout_cells

FindsFiles = Callable[[list[str]], bool]  # whether any of a sample of these cells leads to a file

_SPACES = " \t\r\n\xa0\u200b\u3000\ufeff\x1a"
_MAX_LINE = 1 << 24
_HEAD_CHARACTERS = 1 << 20
_SAMPLED_ROWS = 200
_STANDARD_NAMES = {"model", "wireframe", "class", "angle", "name", "label"}
_HEADER_WORDS = {*_STANDARD_NAMES, *PATH_WORDS, "id"}
_PATH_END = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?:\s+|$)", re.IGNORECASE)
_TOTAL = re.compile(r"(?:.* )?(?:sub-?)?totals?(?: .*|:)?|(?:sum|average|mean|count):?", re.IGNORECASE)

# Narrower than Python's own parsers, so that names such as 007, 1e5, 1_0 and NA stay text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_FLOAT = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|(?:0|[1-9][0-9]{0,14})(?:\.|[eE][-+][0-9]+)?)"
)
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_BOOLEANS = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}
_BARE_VALUE = re.compile(r"[-+.e0-9]+|-?inf|True|False")
_FORMULA = re.compile(r"[' \n]*[-=+@\t\r＝＋－＠]")


class _Row:
    """One of the file's first rows that is not blank. It may be a title or the header."""

    def __init__(self, line: int, cells: list[str], outline: Sequence[str] = ()) -> None:
        """`line` counts from 0. `outline` has the cells as written, with a lone quote for each that is in quotes."""
        self.line, self.cells = line, cells
        self.quoted = {column for column, cell in enumerate(outline) if cell == '"'}
        self.bare = {column: cell for column, cell in enumerate(outline) if cell not in ("", '"')}
        self.width = max(column for column, cell in enumerate(cells) if cell) + 1
        self.pictures = {column for column, cell in enumerate(cells) if has_image_suffix(cell)}
        self.header_words = sum(cell.lower() in _HEADER_WORDS for cell in cells)
        self.is_spaced = self.width == 1 and any(map(has_image_suffix, self.bare.get(0, "").split()[:-1]))


def read_csv(data: bytes, encoding: str | None, finds_files: FindsFiles) -> tuple[pd.DataFrame, str, bool]:
    """The DataFrame, the encoding that was given or else detected, and whether `write_csv` seems to have written it."""
    check_shape(max(data.count(b"\n"), data.count(b"\r")) - 1)
    if not encoding:
        detected = chardet.detect(data, max_bytes=MAX_BYTES, encoding_era=chardet.EncodingEra.MODERN_WEB)
        encoding = detected["encoding"] or "utf-8"  # To chardet, a short text with a control code is no text.
    if re.search(r"[\x00-\x08]", data[:4096].decode(encoding, "replace")):
        raise FormatError("is not a pickle, a Parquet file or CSV text: it has NUL or control bytes. Save it again.")
    text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    head = [text.readline().removeprefix("\ufeff"), *text.readlines(_HEAD_CHARACTERS)]
    lines = head + text.readlines()
    check_limit(max(map(len, lines)), _MAX_LINE, "characters in a line")
    usual_limit = csv.field_size_limit(_MAX_LINE)  # one for the whole process, and too low for run-length masks
    try:
        delimiter = max(",;\t|", key=lambda delimiter: _table_score(_first_rows(head, delimiter)))
        rows = _first_rows(head, delimiter)
        is_list = mostly([row.width == 1 and 0 in row.bare for row in rows])
        mixes_tabs_and_spaces = delimiter == "\t" and any(row.is_spaced for row in rows)
        if (is_list or mixes_tabs_and_spaces) and (tabbed := _with_tabs(lines, finds_files)):
            lines, delimiter = tabbed, "\t"
            rows = _first_rows(lines[: len(head)], delimiter)
        header, *rows = _from_header(rows, finds_files)
        check_shape(len(lines) - 1, len(header.cells))
        columns = _read_columns(lines, delimiter, header.cells, rows)
    finally:
        csv.field_size_limit(usual_limit)
    quoted, is_own = _quoting(header, rows)
    df = _typed(_clean_header(header.cells, is_own), columns, quoted, is_own, decimal_comma=delimiter != ",")
    if not is_own:
        _refuse_doubtful_header(df, finds_files)
    return df, encoding, is_own


def _first_rows(lines: list[str], delimiter: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[_Row] = []
    line = 0
    with suppress(csv.Error):  # `_read_columns` reports it, with the line
        for cells in map(_stripped, reader):
            if any(cells):
                outline = re.sub(r'(?:"[^"]*")+', '"', "".join(lines[line : reader.line_num]))
                rows.append(_Row(line, cells, _stripped(outline.split(delimiter))))
            if len(rows) == _SAMPLED_ROWS:
                break
            line = reader.line_num
    return rows


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip(_SPACES) for cell in cells]


def _table_score(rows: list[_Row]) -> tuple[float, ...]:
    """Higher for the delimiter that makes a table of the rows."""
    if not rows:
        return ()
    lengths = [len(row.cells) for row in rows]
    usual = mode(lengths)
    share_of_usual_length = lengths.count(usual) / len(rows) if usual > 1 else 0
    return max(row.header_words for row in rows), share_of_usual_length, sum(len(row.pictures) for row in rows)


def _with_tabs(lines: list[str], finds_files: FindsFiles) -> list[str] | None:
    """`lines` with tabs between their columns, or None unless cutting them at spaces gives existing files."""
    sample = [line for line in lines[:_SAMPLED_ROWS] if not line.startswith("# ")]
    for split in (_after_paths, _at_spaces):
        rows = [cells for cells in map(split, sample) if any(map(has_image_suffix, cells))]
        pictures = _picture_columns(rows)
        if pictures and all(map(finds_files, pictures.values())):
            break
    else:
        return None
    width, tabbed, has_begun = mode(map(len, rows)), [], False
    for line in lines:
        cells = split(line.removeprefix("\ufeff").removeprefix("# "))
        has_path, is_comment = any(map(has_image_suffix, cells)), line.startswith("# ")
        has_begun |= has_path and not is_comment
        is_kept = not is_comment if has_begun else len(cells) == width and not has_path
        # Titles and comments become blank lines, so that errors still name the right line.
        tabbed.append("\t".join(cells) if is_kept else "")
    return tabbed if width > 1 else None


def _at_spaces(line: str) -> list[str]:
    return next(csv.reader([line.strip().replace("\t", " ")], delimiter=" ", skipinitialspace=True))


def _after_paths(line: str) -> list[str]:
    """A path ends with its suffix, so it may have spaces of its own."""
    *pieces, rest = _PATH_END.split(line.strip())
    return [stem + suffix for stem, suffix in zip(pieces[::2], pieces[1::2], strict=True)] + _at_spaces(rest)


def _picture_columns(rows: list[list[str]]) -> dict[int, list[str]]:
    columns = enumerate(list(filter(None, cells)) for cells in zip_longest(*rows))
    return {
        position: cells
        for position, cells in columns
        if mostly([has_image_suffix(cell) or is_array_file(cell) for cell in cells])
    }


def _from_header(rows: list[_Row], finds_files: FindsFiles) -> list[_Row]:
    """The rows from the header on: the likeliest row above the first path, or else one that is made up."""
    if not rows:
        raise FormatError("is empty, or its first line is not CSV. Expected a header and at least one row.")
    if mostly([row.is_spaced for row in rows]):
        raise _separated_by_spaces(rows[-1].cells[0])
    first = next((position for position, row in enumerate(rows) if row.pictures), None)
    width = mode(row.width for row in rows[first:])

    def likeness(position: int) -> tuple[int, ...]:
        row = rows[position]
        # A row whose path was left out is no header, even if its class is "mask".
        names_paths = all(row.cells[column] for column in rows[first or 0].pictures if column < len(row.cells))
        named = sum(map(bool, row.cells[1:width]))  # an index column has no name
        follows_blank_line = position + 1 == first and row.line > rows[position - 1].line + 1
        return width == 1 or row.width > 1, names_paths, row.header_words, named, follows_blank_line

    best = max(range(first or len(rows)), key=likeness)
    if first is None and rows[0].width >= rows[best].width:
        best = 0
    elif first == 0 or (width > 1 and rows[best].width == 1 and not rows[best].header_words):
        rows = [row for row in rows if row.pictures]
        return [_Row(0, _default_header([row.cells[: row.width] for row in rows], finds_files)), *rows]
    header, *rows = rows[best:]
    if rows and all(row.width == len(header.cells) + 1 and row.cells[0].isdigit() for row in rows):
        header.cells.insert(0, "")  # R leaves out the name of its index column
    return [header, *rows]


def _default_header(rows: list[list[str]], finds_files: FindsFiles) -> list[str]:
    """The names of the default layout if it explains every cell, or else plain ones if the pictures exist."""
    meanings = []
    for row in rows:
        cells = [re.sub(r"[\\/]+", "/", composed(cell)) for cell in row]
        known = [item for cell in cells for item in layout_cells(cell).items()]
        meanings.append({(column, name) for column, cell in enumerate(cells) for name, text in known if text == cell})
    agreed = sorted(set.intersection(*meanings))
    header = [name for _, name in agreed]
    if [column for column, _ in agreed] == list(range(len(rows[0]))) and len(set(header)) == len(header):
        return header
    pictures, width = _picture_columns(rows), mode(map(len, rows))
    if not pictures or not finds_files(pictures[min(pictures)]):
        raise _no_header(rows[0])
    names = dict(zip(pictures, ("Image", "Target"), strict=False))
    if width == len(pictures) + 1 and width - 1 not in pictures:
        names[width - 1] = "Label"
    return [names.get(position, f"Column {position + 1}") for position in range(width)]


def _refuse_doubtful_header(df: pd.DataFrame, finds_files: FindsFiles) -> None:
    """Raise if the header may be a row, or the only column several."""
    sample = [(name, cells.dropna().astype(str).tolist()) for name, cells in df.head(_SAMPLED_ROWS).items()]
    # A header that was found above the first path, or by its words, is certain.
    is_certain = any(name.lower() in _HEADER_WORDS or any(map(has_image_suffix, cells)) for name, cells in sample)
    for name, cells in sample[:2]:
        is_list = len(sample) == 1 and bool(cells)
        if (
            is_list
            and " " in name
            and {len(cell.split()) for cell in cells} == {len(name.split())}
            and not finds_files(cells)
        ):
            raise _separated_by_spaces(cells[0])
        if cells and not is_certain and _may_be_row(name, cells, is_list, finds_files):
            raise _no_header(list(df))


def _may_be_row(name: str, cells: list[str], is_list: bool, finds_files: FindsFiles) -> bool:
    shape = re.sub("[0-9]+", "0", name)
    if name in cells or ("0" in shape and mostly([re.sub("[0-9]+", "0", cell) == shape for cell in cells])):
        return True
    if finds_files(cells):
        return finds_files([name])
    if is_list and _HEADER_WORDS.isdisjoint(re.findall("[a-z]+", name.lower())):
        return True
    # With no files to go by, text with digits or folders is an id, if the cells below it are such text too.
    return all(
        re.search(r"[0-9/\\]", text) and pd.isna(pd.to_numeric(text, errors="coerce")) for text in (name, *cells)
    )


def _no_header(first_row: list[str]) -> FormatError:
    return FormatError(
        f"seems to have no header: its first row is {listed(first_row)}. Add a line that names the columns or, if that "
        "row does, call one of them 'id'. If these are paths of pictures, pass their folder as root=."
    )


def _separated_by_spaces(line: str) -> FormatError:
    return FormatError(
        f"seems to have spaces between its columns, as in {line[:100]!r}, but no pictures were found by those names. "
        "Pass their folder as root=, or put commas between the columns, under a header that names each."
    )


def _read_columns(lines: list[str], delimiter: str, header: list[str], sample: list[_Row]) -> list[list[str]]:
    """The cells from the `sample`'s first line on."""
    start, width = sample[0].line if sample else len(lines), len(header)
    pictures = sorted({column for row in sample for column in row.pictures if column < width})
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    flat: list[str] = []
    try:
        for row in reader:
            if "".join(row[width:]).strip(_SPACES):
                raise FormatError(
                    f"has {len(row)} cells in line {start + reader.line_num}, but {width} in its header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            row = row[:width] + [""] * (width - len(row))
            has_picture = pictures and has_image_suffix(row[pictures[0]])
            if has_picture or _is_sample(_stripped(row), header, pictures, start + reader.line_num):
                flat += row
    except csv.Error as error:
        raise FormatError(
            f"is not valid CSV in line {start + reader.line_num} ({error}). "
            "Look for a stray quote, or a file that was cut off."
        ) from None
    return [flat[column::width] for column in range(width)]


def _is_sample(cells: list[str], header: list[str], pictures: list[int], line: int) -> bool:
    """False for a blank row, for the header again, and for a spreadsheet's totals, which name no picture."""
    # Files that were joined end to end repeat their header, each with its own BOM before any quote.
    names = [cells[0].strip('"'), *cells[1:]]
    if not any(cells) or names == header:
        return False
    if names[0] in header and sorted(names) == sorted(header):
        raise FormatError(
            f"repeats its header in another order in line {line}. Load the joined files one by one, and use pd.concat."
        )
    if not pictures or any(map(has_image_suffix, cells)) or not any(map(_TOTAL.fullmatch, cells)):
        return True
    paths = [cells[column] for column in pictures]
    return any(path and not path.isdigit() and not _TOTAL.fullmatch(path) for path in paths)


def _quoting(header: _Row, rows: list[_Row]) -> tuple[set[int], bool]:
    """The columns that quotes mark as text, and whether all else is bare numbers and names, as in `write_csv`."""
    bare = [item for row in rows for item in row.bare.items()]
    if not bare and not header.bare:  # Where everything has quotes, they say nothing.
        return set(), False
    quoted = {column for row in rows for column in row.quoted} - {column for column, _ in bare}
    return quoted, bool(quoted and header.bare) and all(_BARE_VALUE.fullmatch(cell) for _, cell in bare)


def _clean_header(header: list[str], is_own: bool) -> list[str]:
    """Names without outer spaces and, in the default layout, in their usual letter case."""
    names = list(map(_unescaped, _stripped(header)))
    folded = [name.lower() for name in names]
    if not {"model", "wireframe"} <= set(folded) or (is_own and {"Model", "Wireframe"} <= set(names)):
        return names
    for position, key in enumerate(folded):
        if key in _STANDARD_NAMES and folded.count(key) == 1:
            names[position] = key.capitalize()
    return names


def _typed(
    header: list[str], columns: list[list[str]], quoted: set[int], is_own: bool, decimal_comma: bool
) -> pd.DataFrame:
    """A quoted column is text. Any other is numbers or booleans if every cell plainly is one."""
    pictures = [cells for cells in columns if any(map(has_image_suffix, cells[:_SAMPLED_ROWS]))]
    names: list[str] = []
    typed = {}
    for position, (name, cells) in enumerate(zip(header, columns, strict=True)):
        values = None
        if position not in quoted:
            cells = _stripped(cells)
            values = _as_values(cells, decimal_comma)
        if re.fullmatch(r"|Unnamed: [0-9.]+", name):
            is_saved_index = not names and all(re.fullmatch(r"0|[1-9][0-9]*", cell) for cell in cells)
            if is_saved_index or not any(cells):
                continue
        if name.lower() in ("class", "angle", "name"):
            if values is not None and not is_own and (texts := _as_names(name.lower(), cells, pictures)):
                cells, values = texts, None
        elif values is None and position not in quoted:
            _warn_if_meant_as_numbers(name, cells)
        names.append(name or f"Unnamed: {position}")
        typed[position] = text_column([_unescaped(cell) or None for cell in cells]) if values is None else values
    return pd.DataFrame(typed).set_axis(names, axis="columns")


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
    finite = distinct - {"nan", "NaN", "inf", "-inf"}
    if (finite or distinct <= {"inf", "-inf"}) and all(map(_FLOAT.fullmatch, finite)):
        return pd.Series([float(cell or "nan") for cell in cells], dtype=float)
    return None


def _nullable_if_needed(values: list[int | None], nullable: str) -> pd.Series:
    column = pd.Series(values, dtype=nullable)
    return column if column.hasnans else column.astype(column.dtype.numpy_dtype)


def _as_names(column: str, cells: list[str], pictures: list[list[str]]) -> list[str] | None:
    """The names of parts or classes that cells which look like numbers stand for, or None if they are numbers."""

    def name_in(row: int) -> str:
        # pandas and spreadsheets save the name 2 as 2.0 once they have taken it for a number.
        cell, whole = cells[row], re.sub(r"[.,]0+$", "", cells[row])
        if whole != cell:
            steps = [step for paths in pictures for step in SLASH.split(os.path.splitext(paths[row])[0])]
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


def _is_number(cell: str) -> bool:
    return _FLOAT.fullmatch(cell.replace(",", ".")) is not None


def _warn_if_meant_as_numbers(name: str, cells: list[str]) -> None:
    """In a column that is mostly numbers, name the first cell that is not: `n/a`, `1,234.5` or `(3)`."""
    sample = list(filter(None, cells[:_SAMPLED_ROWS]))
    others = [cell for cell in sample if not _is_number(cell)]
    # Digits that are no number, such as 007, show that the whole column is names.
    if 2 * len(others) >= len(sample) or any(map(str.isdigit, others)):
        return
    for row, cell in enumerate(cells):
        if cell and not _is_number(cell):
            warn(
                f"Column {name!r} was read as text, because row {row} holds {cell[:40]!r}. If it should be "
                "numbers, write that cell as a plain number or leave it empty."
            )
            return


def write_csv(df: pd.DataFrame) -> tuple[bytes, list[str]]:
    """The file's bytes, and the columns that will load otherwise. Only text is quoted, which is how types survive."""
    names = list(df.columns)
    header = [_quoted(name) if re.search(r'[,;|"\t\r\n]', name) else _escaped(name) for name in names]
    loaded_names = _clean_header(list(map(_escaped, names)), is_own=True)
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
    if text[:2] == '="' and (literal := re.fullmatch(r'="([^"]*)"', text)):  # how exporters protect leading zeros
        return literal[1]
    return text
