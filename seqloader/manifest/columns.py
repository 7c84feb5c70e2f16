"""What the columns of a manifest hold: classes, paths, or pictures as bytes, dicts, Pillow images or arrays."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from .. import storage
from ..errors import ManifestError, listed
from .names import SLASH, has_image_suffix, layout_cells, natural_key, without_suffix

LAYOUT_COLUMNS = ("Class", "Angle", "Name")

_SAMPLED_ROWS = 16
_ROWS_AT_ONCE = 4096
_MAX_LISTED_PATHS = 50_000  # A list is several times quicker to index, which a cache does for every sample.
_RUN_LENGTHS = re.compile(r"\[?\s*[0-9]+(?:[\s,]+[0-9]+)+\s*\]?")
_LONGEST_NAME = 255  # that a file system takes


def require_rows(df: pd.DataFrame) -> None:
    """Insist on a DataFrame with at least one row and no repeated column name."""
    if not isinstance(df, pd.DataFrame):
        raise ManifestError(
            f"Expected a manifest as a pandas DataFrame, but got a {type(df).__name__}. "
            "Make one with build_manifest(folder) or load_manifest(file)."
        )
    if df.columns.has_duplicates:
        repeated = df.columns[df.columns.duplicated()].unique()
        raise ManifestError(f"The manifest has several columns named {listed(repeated)}. Rename or drop them.")
    if len(df) == 0:
        raise ManifestError(
            f"The manifest has no rows. Its columns are {listed(df.columns)}. Check how it was made or filtered."
        )


def require_columns(df: pd.DataFrame, names: Iterable[Hashable], where: str = "") -> None:
    if missing := [name for name in names if name not in df.columns]:
        raise ManifestError(
            f"The manifest has no column {listed(missing)}. Its columns are {listed(df.columns, 40)}. "
            f"Name one of those{where}, or rename the column."
        )


def column_like(df: pd.DataFrame, name: str) -> str | None:
    """The column of that name, or else of that name in another letter case."""
    if name in df.columns:
        return name
    return next((column for column in df.columns if str(column).strip().lower() == name.lower()), None)


def with_columns(df: pd.DataFrame, names: Iterable[Hashable], where: str = "") -> pd.DataFrame:
    """`df` with all of these columns. Those that it lacks must come from its index or from the default layout."""
    names = list(names)
    if missing := [name for name in names if name not in df.columns]:
        implied = with_index_columns(df)
        if set(missing).difference(implied.columns) & set(LAYOUT_COLUMNS):
            implied = _with_cells_of_paths(implied, outside=None)
        df = df.copy(deep=False)
        for name in implied.columns.intersection(missing):
            df[name] = implied[name].array
    require_columns(df, names, where)
    return df


def with_index_columns(df: pd.DataFrame) -> pd.DataFrame:
    """A named index counts as columns, or `set_index("Name")` would scatter a part's views."""
    levels = [name for name in df.index.names if name is not None and name not in df.columns]
    return df.reset_index(levels) if levels else df


def with_layout_columns(df: pd.DataFrame) -> pd.DataFrame:
    """`df` with its index as columns and, if it has no `Name`, with what paths in the default layout say."""
    df = with_index_columns(df)
    if column_like(df, "Name") is not None:
        return df
    return _with_cells_of_paths(df, outside="")


def _with_cells_of_paths(df: pd.DataFrame, outside: str | None) -> pd.DataFrame:
    """A row that is not in the default layout is named by its path, and has `outside` as its class and angle."""
    columns = columns_where(df, layout_cells)
    if not columns:
        return df
    added: dict[str, list[str | None]] = {name: [] for name in LAYOUT_COLUMNS if column_like(df, name) is None}
    for paths in zip(*(map(as_text, df[column].tolist()) for column in columns), strict=True):
        row = next(filter(None, map(layout_cells, paths)), {"Name": max(paths)})
        for name, cells in added.items():
            cells.append(row.get(name, outside))
    return df.assign(**{name: text_column(cells).array for name, cells in added.items()})


def text_column(cells: Sequence[str | None] | np.ndarray) -> pd.Series:
    """Text in the dtype that this pandas gives to text by default."""
    try:
        return pd.Series(cells)
    except UnicodeEncodeError:  # Arrow cannot hold a file name that is not valid UTF-8
        return pd.Series(cells, dtype=object)


def class_names(df: pd.DataFrame, column: str = "Class") -> list[Any]:
    """Return the distinct values of a column in natural order, for `Label(classes=)`.

    Natural order puts "class2" before "class10", unlike Keras's own utilities, which sort as text. Take the names
    from the whole manifest before a split, so that a class has the same id on every side.

    Args:
        df: The manifest whose classes are listed.
        column: A column with one class for each row. An empty cell is an error.
    """
    require_rows(df)
    df = with_columns(df, [column])
    empty = np.flatnonzero(df[column].isna())
    if len(empty):
        raise ManifestError(f"Row {empty[0]}, column {column!r}: the class is empty. Fill it in, or drop the row.")
    try:
        return sorted(set(df[column].tolist()), key=numbers_then_text)
    except TypeError:
        raise ManifestError(f"Column {column!r} holds lists or arrays. Expected one class a row.") from None


def numbers_then_text(value: object) -> tuple[Any, ...]:
    """A key that sorts cells in natural order."""
    if isinstance(value, Real) and pd.notna(value):
        return 0, value
    return 1, natural_key(str(value))


def evenly_spaced_rows(row_count: int, most: int) -> list[int]:
    """At most that many row positions from the first to the last, by which to judge all rows."""
    return np.unique(np.linspace(0, row_count - 1, most).astype(int)).tolist()


def sampled_cells(cells: pd.Series, count: int = _SAMPLED_ROWS) -> list[Any]:
    """At most `count` filled cells, spread evenly over a column of text or objects."""
    if cells.dtype.kind not in "OUS":
        return []
    present = np.flatnonzero(cells.notna())
    return list(cells.iloc[present[evenly_spaced_rows(len(present), min(len(present), count))]])


def sampled_text(cells: pd.Series) -> list[str]:
    """A few distinct text or path cells, spread evenly over the column."""
    return list(dict.fromkeys(filter(None, map(as_text, sampled_cells(cells)))))


def mostly(answers: Sequence[bool]) -> bool:
    """Whether at least half of the answers, and at least one, are true."""
    return any(answers) and 2 * sum(answers) >= len(answers)


def columns_where(df: pd.DataFrame, test: Callable[[str], object]) -> list[str]:
    """The columns in which a sample of the text mostly passes the test."""
    return [name for name, cells in df.items() if mostly([bool(test(cell)) for cell in sampled_text(cells)])]


def path_columns(df: pd.DataFrame) -> list[str]:
    """The columns that hold image paths, judged by a sample of their cells."""
    found = columns_where(df, _names_image)
    with_folders = any(SLASH.search(cell) for column in found for cell in sampled_text(df[column]))
    # Beside whole paths, a column of bare file names that lead nowhere is a description.
    return [column for column in found if not with_folders or _has_files(df[column])]


def _names_image(cell: str) -> bool:
    if has_image_suffix(cell.rstrip()):
        return True
    return os.path.isabs(cell) and without_suffix(cell) == cell and os.path.isfile(cell)


def _has_files(cells: pd.Series) -> bool:
    """Whether a sample of the cells has a whole path, or the name of a file in the working directory."""
    return any(SLASH.search(cell) or os.path.isfile(cell) for cell in sampled_text(cells))


def embedded_columns(df: pd.DataFrame) -> list[str]:
    """The columns with bytes, Hugging Face's dicts, Pillow images or matrices among a sample of their cells."""
    return [name for name in df.columns if any(map(_is_embedded, sampled_cells(df[name])))]


def _is_embedded(cell: object) -> bool:
    if isinstance(cell, Mapping):
        return is_picture_dict(cell)
    return isinstance(cell, bytes | bytearray | memoryview | Image.Image) or len(getattr(cell, "shape", ())) > 1


def is_picture_dict(cell: object) -> bool:
    return isinstance(cell, Mapping) and "bytes" in cell and "path" in cell


def is_description(cells: pd.Series, embedded: Sequence[str]) -> bool:
    """Whether a column of file names only says what the pictures in the `embedded` columns were once called."""
    return bool(embedded) and not _has_files(cells)


def paths_in(cells: pd.Series) -> list[str]:
    """The path of each cell that points to a file, and "" for each that is empty or a picture."""
    return [as_text(cell) or _path_in_dict(cell) for cell in cells.tolist()]


def _path_in_dict(cell: Any) -> str:
    return as_text(cell["path"]) if is_picture_dict(cell) and not cell["bytes"] else ""


def with_paths(cells: pd.Series, old: list[str], new: list[str]) -> pd.Series:
    """`cells` with `new` paths in place of the `old` ones that `paths_in` found."""
    if pd.api.types.infer_dtype(cells) in ("string", "categorical"):
        return cells if new == old else text_column([path or None for path in new]).set_axis(cells.index)
    column = cells.to_numpy(object, copy=True)
    for row, path in enumerate(new):
        if path:
            column[row] = {**column[row], "path": path} if isinstance(column[row], dict) else path
    return text_column(column).set_axis(cells.index)


def picture_cells(df: pd.DataFrame, column: str) -> Sequence[Any]:
    """A column by position, with each cell as `as_picture` gives it. Later changes to `df` do not reach it.

    Relative paths start at the current working directory. The result pickles.
    """
    require_columns(df, [column])
    cells, folder = df[column], os.getcwd()
    if pd.api.types.infer_dtype(cells, skipna=True) == "string":
        refuse_encoded_text(cells, column)
        if cells.notna().all() and not ((cells == "") | cells.str.isspace()).any():
            if not isinstance(cells.array, pd.arrays.ArrowExtensionArray):
                return [absolute_cell(cell, folder) for cell in cells.tolist()]
            paths = _PathView(cells.array.__arrow_array__(), folder)
            return list(paths) if len(paths) <= _MAX_LISTED_PATHS else paths
    pictures = []
    for row, cell in enumerate(cells.tolist()):
        picture = as_picture(cell, folder)
        if picture is None:
            raise _no_picture(df, row, column, cell)
        pictures.append(picture)
    return pictures


class _PathView(Sequence[str]):
    """Makes each path when it is asked for, so that a million rows cost no million new strings."""

    def __init__(self, cells: pa.ChunkedArray, folder: str) -> None:
        self._cells, self._folder = cells, folder

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [absolute_cell(cell, self._folder) for cell in self._cells[row].to_pylist()]
        return absolute_cell(self._cells[row].as_py(), self._folder)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]


def refuse_encoded_text(cells: pd.Series, column: str) -> None:
    """Raise if a column's text is the data itself, such as run-length masks, and no path to it."""
    for text in sampled_text(cells):
        is_data = _RUN_LENGTHS.fullmatch(text.strip()) or (len(text) > _LONGEST_NAME and not SLASH.search(text))
        if is_data and not has_image_suffix(text) and not os.path.exists(text):
            raise ManifestError(
                f"Column {column!r} holds data as text, such as run lengths ({text[:24]!r}), where paths were "
                "expected. Give its Image or Mask a read= function that turns a cell into an array."
            )


def as_text(cell: object) -> str:
    """The text of a `str` or `Path` cell; empty for a blank cell and for any other type."""
    if not isinstance(cell, str) and isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    if isinstance(cell, str) and cell.strip():
        return cell
    return ""


def absolute_cell(cell: storage.PathLike, folder: str) -> str:
    path = os.fspath(cell)
    if path[0] == "/":
        return path
    if path.startswith("~/") or storage.is_url(path):
        return storage.absolute(path)
    return os.path.normpath(os.path.join(folder, path))


def as_picture(cell: Any, folder: str) -> Any:
    """An absolute path, bytes, a Pillow image or an array; None for any other cell. Paths start at `folder`."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if path := as_text(cell):
        return absolute_cell(path, folder)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, Image.Image):
        return cell
    if isinstance(cell, list | tuple) or (hasattr(cell, "__array__") and np.ndim(cell) > 0):
        return _as_array(cell)
    return None


def _as_array(cell: Any) -> np.ndarray | None:
    try:
        array = np.asarray(cell)
        if array.dtype == object:  # Parquet gives a matrix as a vector of vectors.
            return np.stack([_as_array(item) for item in array])  # type: ignore[misc]
    except (ValueError, TypeError):
        return None
    return array


def _no_picture(df: pd.DataFrame, row: int, column: str, cell: Any) -> ManifestError:
    other_columns = f"name another of the columns {listed(df.columns)}"
    if isinstance(cell, str) or pd.isna(cell) is True:
        found, remedy = "is empty", f"Fill it in, drop the row, or {other_columns}"
    else:
        found = f"holds the {type(cell).__name__} {str(cell)[:40]}"
        remedy = f"Give the field a function from such a cell to an array as read=, or {other_columns}"
    return ManifestError(
        f"Row {row}, column {column!r}: the cell {found}, where a path or a picture was expected. {remedy}."
    )
