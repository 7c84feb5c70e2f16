"""Numbers for the rows that agree in some columns, in a piece of their paths, or in a file."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed
from .columns import (
    absolute_cell,
    as_text,
    column_like,
    embedded_columns,
    is_description,
    is_picture_dict,
    mostly,
    path_columns,
    sampled_text,
)
from .names import composed, without_suffix

Columns = str | Sequence[str] | None

PLACEHOLDER = re.compile(r"\{[^{}/]+\}")
_PATTERN_TOKEN = re.compile(rf"({PLACEHOLDER.pattern}|\.\*$|[*#?])")
_WILDCARDS = {"{Name}": "([^/]+)", ".*": r"\.[^./]+", "*": "[^/]*?", "#": "[0-9]+", "?": "[^/]"}
_OTHER_FILE = re.compile(r"[\\/].*\.[a-z][a-z0-9]{1,5}$|\.(?:np[yz]|dcm|nii|nii\.gz)$", re.IGNORECASE)


def column_list(columns: Columns) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, pd.Series | np.ndarray):
        raise ConfigError("Expected column names, not values. Add the values as a column, and pass its name.")
    if pd.api.types.is_list_like(columns):
        return list(dict.fromkeys(columns))
    return [columns]  # type: ignore[list-item]


def part_columns(df: pd.DataFrame) -> list[str]:
    """The columns that together name a part: `Class` and `Name`, only `Name`, or none without a `Name`."""
    if column_like(df, "Name") is None:
        return []
    return [column for name in ("Class", "Name") if (column := column_like(df, name))]


def group_codes(keys: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row. They follow the values' order, so the rows' order changes nothing."""
    keys = keys.reset_index(drop=True)
    for name, cells in keys.items():
        if cells.dtype == object:
            keys[name] = pd.Series(map(_as_valid_text, cells), dtype=object)
    try:
        return keys.groupby(list(keys), sort=True, dropna=False, observed=True).ngroup().to_numpy()
    except (TypeError, NotImplementedError):
        raise ManifestError(f"Cannot group by {listed(keys)}: expected text or numbers in each cell.") from None


def _as_valid_text(cell: object) -> object:
    """pandas cannot group a file name that is not valid UTF-8. This keeps texts distinct, and in their order."""
    if not isinstance(cell, str):
        return cell
    return cell.encode("utf-8", "surrogatepass").decode("latin-1")


def codes_of(cells: Sequence[Any]) -> np.ndarray:
    """A number for each distinct cell, in the order in which they first come."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells], np.int64)


def file_columns(df: pd.DataFrame) -> list[str]:
    """The columns that name files: those of pictures, and then others, such as volumes that rows take slices of."""
    embedded = embedded_columns(df)
    others = [name for name in df if mostly([bool(_OTHER_FILE.search(cell)) for cell in sampled_text(df[name])])]
    return [name for name in dict.fromkeys(path_columns(df) + others) if not is_description(df[name], embedded)]


def slashed_paths(cells: pd.Series) -> list[str]:
    return [composed(as_text(cell)).replace("\\", "/") for cell in cells.tolist()]


def pieces(paths: Sequence[str], pattern: str) -> list[str | None]:
    """What the pattern's placeholders take from the end of each path, or None where it does not fit."""
    texts = _PATTERN_TOKEN.split(composed(pattern))
    texts[::2] = map(re.escape, texts[::2])
    texts[1::2] = [_WILDCARDS.get(token, "([^/]+?)") for token in texts[1::2]]
    regex, depth = re.compile("".join(texts), re.IGNORECASE), pattern.count("/") + 1
    matches = (regex.fullmatch("/".join(path.rsplit("/", depth)[-depth:])) for path in paths)
    return [match and "/".join(match.groups()) for match in matches]


def name_at(path: str, level: int) -> str:
    """The file's name without its suffix at level 0, and its folders at the levels above."""
    return without_suffix(path).rsplit("/", level + 1)[-level - 1 :][0]


def pattern_keys(paths: Sequence[str], pattern: str) -> list[str]:
    """Where the pattern does not fit, the whole name stands in, so that `bolt.png` goes with `bolt_2.png`."""
    found = zip(pieces(paths, pattern), paths, strict=True)
    return [piece or name_at(path, pattern.count("/")) for piece, path in found]


def pattern_column(df: pd.DataFrame, pattern: str) -> pd.Series:
    """The keys of the first column of files that the pattern fits."""
    for column in file_columns(df):
        paths = slashed_paths(df[column])
        if any(pieces(paths, pattern)):
            return pd.Series(pattern_keys(paths, pattern), df.index, dtype=object)
    raise ManifestError(
        f"group={pattern!r} fits the end of no path in the columns {listed(file_columns(df))}. "
        'Name a column, or write a pattern such as "{Part}/*" for a file\'s folder.'
    )


class SharedFiles:
    """Which rows of a manifest have a file in common, in whichever columns."""

    def __init__(self, df: pd.DataFrame) -> None:
        folder = os.getcwd()
        cells: dict[str, list[Any]] = {
            name: [path and absolute_cell(path, folder) for path in map(as_text, df[name].tolist())]
            for name in file_columns(df)
        }
        for name in embedded_columns(df)[:1]:  # Inputs only: equal targets, such as empty masks, prove nothing.
            cells[name] = list(map(_picture_key, df[name].tolist()))
        # One file for all rows, such as a style picture beside the photos, is no sample.
        self.columns = [name for name in cells if len(set(cells[name])) > 1] or path_columns(df)
        files = [file for name in self.columns for file in cells.get(name, ())]
        codes = codes_of(files)
        shared = np.flatnonzero((np.bincount(codes)[codes] > 1) & np.array(list(map(bool, files)), bool))
        self._rows, self._files = shared % len(df), codes[shared]

    def join(self, parts: np.ndarray) -> np.ndarray:
        """The parts of the rows, numbered from 0, after those that share a file have become one."""
        return connected(parts, self._rows, self._files)


def connected(parts: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The `parts`, numbered from 0, after those whose `rows` have a number in `keys` in common have become one."""
    if not len(rows):
        return parts
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_key = parts.max() + 1
    nodes = first_key + keys.max() + 1
    links = coo_array((np.ones(len(rows)), (np.int32(parts[rows]), np.int32(first_key + keys))), shape=(nodes, nodes))
    return np.unique(connected_components(links, directed=False)[1][parts], return_inverse=True)[1]


def _picture_key(cell: Any) -> object:
    if is_picture_dict(cell):
        return cell["bytes"] or cell["path"]
    if cell is None or isinstance(cell, bytes | str):
        return cell
    return id(cell)
