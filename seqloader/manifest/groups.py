"""Which rows belong together, as splitting and checking both see it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, warn
from .build import DEFAULT_PATTERNS, Pattern
from .columns import column_like, text_column
from .names import SLASH, composed, without_suffix
from .paths import as_text, mostly, path_columns, sampled_text

Columns = str | Sequence[str] | None

_LAYOUT = [Pattern(column, text) for column, text in DEFAULT_PATTERNS.items()]
_LAYOUT_DEPTH = 4  # class, side, angle and file name


def column_list(columns: Columns) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, pd.Series | np.ndarray):
        raise ConfigError("Expected column names, not values. Add the values as a column, and pass its name.")
    if pd.api.types.is_list_like(columns):
        return list(dict.fromkeys(columns))
    return [columns]  # type: ignore[list-item]


def with_index_columns(df: pd.DataFrame) -> pd.DataFrame:
    """A named index counts as columns, or `set_index("Name")` would scatter a part's views."""
    levels = [name for name in df.index.names if name is not None and name not in df.columns]
    if not levels:
        return df
    return df.reset_index(levels)


def with_layout_columns(df: pd.DataFrame) -> pd.DataFrame:
    """`df` with its index as columns and, if it has no `Name`, with what paths in the default layout say.

    Those of `Class`, `Angle` and `Name` that it lacks are added. A row outside the layout is named by its path.
    """
    df = with_index_columns(df)
    if column_like(df, "Name") is not None:
        return df
    columns = [name for name in df.columns if mostly([bool(_layout_key(cell)) for cell in sampled_text(df[name])])]
    if not columns:
        return df
    keys = []
    for cells in zip(*(map(as_text, df[column].tolist()) for column in columns), strict=True):
        keys.append(next(filter(None, map(_layout_key, cells)), ("", "", max(cells))))
    read = dict(zip(_LAYOUT[0].placeholders, zip(*keys, strict=True), strict=True))
    return df.assign(**{name: text_column(read[name]).array for name in read if column_like(df, name) is None})


def _layout_key(path: str) -> tuple[str, ...] | None:
    """The class, angle and name in a path, or None if it is not in the default layout."""
    tail = composed("/".join(SLASH.split(path)[-_LAYOUT_DEPTH:]))
    return next(filter(None, (pattern.match(tail) for pattern in _LAYOUT)), None)


def warn_of_repeated_names(df: pd.DataFrame, sides: np.ndarray | None = None) -> None:
    """For rows that have no parts: warn if one file name is in two folders, since those may be views of a part.

    Args:
        df: the manifest.
        sides: the split of each row. With it, only a name that is in two splits counts.
    """
    columns = path_columns(df)
    if not columns:
        return
    firsts: dict[str, tuple[int, str]] = {}
    for row, path in enumerate(map(as_text, df[columns[0]].tolist())):
        *folders, name = SLASH.split(path)
        first_row, first_path = firsts.setdefault(without_suffix(name), (row, path))
        if SLASH.split(first_path)[:-1] != folders and (sides is None or sides[row] != sides[first_row]):
            warn(
                f"File names repeat across folders, as in {first_path} and {path}, but each row counts as a part of "
                "its own. If these are views of one part, add a column that names the part and pass it as group=. "
                "If not, pass group=None."
            )
            return


def warn_of_doubtful_layout(df: pd.DataFrame, described: pd.DataFrame) -> None:
    """Warn if the parts that `with_layout_columns` has `described` rest on paths that may fit by chance.

    Any `model/train/1.png` fits the default layout, with the folder above it as the only class.
    """
    added = described.columns.difference(with_index_columns(df).columns, sort=False)
    if not {"Class", "Angle", "Name"} <= set(added) or len(set(described["Class"])) > 1:
        return
    angles = sorted(set(described["Angle"]))
    if described["Name"].duplicated().any() and not any("angle" in angle.lower() for angle in angles):
        warn(
            f"Files of the same name in the folders {listed(angles, 4)} are kept together, as views of one part. "
            'To confirm that, pass group="Name". If they are unrelated, pass group=None.'
        )


def part_columns(df: pd.DataFrame) -> list[str]:
    """The columns that together name a part: `Class` and `Name`, only `Name`, or none without a `Name`."""
    class_column, name_column = column_like(df, "Class"), column_like(df, "Name")
    if name_column is None:
        return []
    if class_column is None:
        return [name_column]
    return [class_column, name_column]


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
