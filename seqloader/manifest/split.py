"""Which rows are views of one part, and splitting a manifest so that no part is on two sides."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, require_count, warn
from .columns import (
    as_text,
    column_like,
    mostly,
    path_columns,
    require_columns,
    require_rows,
    sampled_text,
    text_column,
)
from .names import SLASH, layout_cells, without_suffix

Columns = str | Sequence[str] | None

_LAYOUT_COLUMNS = ("Class", "Angle", "Name")
_SUM_TOLERANCE = 0.011  # lets (0.33, 0.33, 0.33) pass
_ROW_TOLERANCE = 0.01  # of a split's rows
_MIN_DRAWS = 4
_MAX_DRAWS = 100
_PARTS_OVER_ALL_DRAWS = 1_000_000


def split_manifest(
    df: pd.DataFrame,
    fractions: Sequence[float],
    *,
    group: Columns | EllipsisType = ...,
    stratify: Columns | EllipsisType = ...,
    seed: int = 0,
) -> tuple[pd.DataFrame, ...]:
    """Split a manifest so that no part is on two sides, and return one DataFrame for each fraction.

    Every row is in exactly one of them, in its order and with its index.

    Args:
        df: The manifest to split. It is not changed.
        fractions: The splits' shares of the rows, such as `(0.8, 0.2)`. They add up to 1.
        group: Rows that agree in these columns are one part, and stay together. By default they are `Class` and
            `Name`. Without a `Name` column, both are read from paths in the default layout. With None, or in other
            layouts, each row is its own part.
        stratify: The classes in these columns are spread in proportion, with a warning for a class that misses a
            split. By default it is `Class`, and None turns this off.
        seed: The same seed gives the same splits.
    """
    require_rows(df)
    shares = _shares(fractions)
    seed = require_count("seed", seed, least=0)
    table = with_layout_columns(df)
    if stratify is ... and group is ...:
        stratify = column_like(table, "Class")
    elif stratify is ...:  # One who chooses the groups gets no classes that the manifest does not show.
        stratify = column_like(with_index_columns(df), "Class")
    if group is ...:
        group = part_columns(table)
        if group:
            _warn_of_doubtful_layout(df, table)
        else:
            warn_of_repeated_names(table)
    group_by, stratify_by = column_list(group), column_list(stratify)
    require_columns(table, [*group_by, *stratify_by])

    part_of_row = np.arange(len(df))
    if group_by:
        part_of_row = group_codes(table[group_by])
    class_of_row = np.zeros(len(df), np.int64)
    if stratify_by:
        class_of_row = group_codes(table[stratify_by])
    sizes = np.bincount(part_of_row)
    if len(sizes) < len(shares):
        raise ManifestError(
            f"{len(shares)} splits need at least {len(shares)} parts, but the manifest has {len(sizes)} "
            f"(grouped by {listed(group_by)}). Add data, ask for fewer splits, or pass another group=."
        )
    random = np.random.RandomState(np.random.MT19937(seed))
    split_of_row = _assign(sizes, _main_classes(part_of_row, class_of_row), shares, random)[part_of_row]
    _warn_of_absent_classes(table[stratify_by], class_of_row, split_of_row, len(shares))
    return tuple(df.take(np.flatnonzero(split_of_row == side)) for side in range(len(shares)))


def _shares(fractions: Sequence[float]) -> np.ndarray:
    try:
        shares = np.array(fractions, float)
    except (TypeError, ValueError):
        shares = np.array([])
    if shares.ndim != 1 or not (shares > 0).all() or abs(shares.sum() - 1) > _SUM_TOLERANCE:
        raise ConfigError(f"fractions must be positive and add up to 1, as in (0.8, 0.2), but is {fractions!r}.")
    return shares / shares.sum()


def _main_classes(part_of_row: np.ndarray, class_of_row: np.ndarray) -> np.ndarray:
    """The class that most of each part's rows have."""
    class_count = class_of_row.max() + 1
    pairs, rows = np.unique(part_of_row * class_count + class_of_row, return_counts=True)
    parts, classes = np.divmod(pairs[np.argsort(-rows, kind="stable")], class_count)
    return classes[np.unique(parts, return_index=True)[1]]


def _assign(sizes: np.ndarray, classes: np.ndarray, shares: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """The split of each part. The smaller splits are drawn in turn, and the largest keeps the rest."""
    largest, *smaller = np.argsort(-shares, kind="stable")
    sides = np.full(len(sizes), largest)
    while smaller:
        side = smaller.pop()
        free = np.flatnonzero(sides == largest)
        share = shares[side] / shares[[largest, side, *smaller]].sum()
        max_count = len(free) - len(smaller) - 1
        sides[free[_closest_draw(sizes[free], classes[free], share, max_count, random)]] = side
    return sides


def _closest_draw(
    sizes: np.ndarray, classes: np.ndarray, share: float, max_count: int, random: np.random.RandomState
) -> np.ndarray:
    """scikit-learn counts parts, not rows. Where parts differ in size, draw until the rows come close."""
    wanted = share * sizes.sum()
    tolerance = max(sizes.min() / 2, _ROW_TOLERANCE * wanted)
    count = share * len(sizes)
    best, best_error = np.array([], int), np.inf
    for _ in range(np.clip(_PARTS_OVER_ALL_DRAWS // len(sizes), _MIN_DRAWS, _MAX_DRAWS)):
        count = min(max(count, 1), max_count)
        drawn = _draw(classes, round(count), random)
        rows = sizes[drawn].sum()
        if abs(rows - wanted) < best_error:
            best, best_error = drawn, abs(rows - wanted)
        if best_error <= tolerance:
            break
        count *= np.sqrt(wanted / rows)
    return best


def _draw(classes: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """`count` parts, with the classes in proportion."""
    from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

    # StratifiedShuffleSplit refuses classes too rare to be on both sides, so those share one stratum.
    rare = (np.bincount(classes) * min(count, len(classes) - count) < len(classes))[classes]
    candidates = _without_last_parts(classes, rare, count, random)
    strata = np.where(rare, -1, classes)[candidates]
    names, members = np.unique(strata, return_counts=True)
    room = min(count, len(candidates) - count)
    if len(names) > 1 and (members[0] < 2 or len(names) > room):
        strata[strata == names[0]] = names[1 + members[1:].argmin()]
        names, members = np.unique(strata, return_counts=True)
    splitter = ShuffleSplit
    if 1 < len(names) <= room and members.min() > 1:
        splitter = StratifiedShuffleSplit
    _, drawn = next(splitter(1, test_size=count, random_state=random).split(candidates, strata))
    return candidates[drawn]


def _without_last_parts(classes: np.ndarray, rare: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """The parts to draw from. Given enough, each rare class keeps one back for the largest split."""
    shuffled = random.permutation(np.flatnonzero(rare))
    kept_back = shuffled[np.unique(classes[shuffled], return_index=True)[1]]
    everything = np.arange(len(classes))
    if 1.5 * count < len(classes) - len(kept_back):
        return np.delete(everything, kept_back)
    return everything


def _warn_of_absent_classes(labels: pd.DataFrame, classes: np.ndarray, sides: np.ndarray, splits: int) -> None:
    present = np.zeros((classes.max() + 1, splits), bool)
    present[classes, sides] = True
    absent = ~present.all(axis=1)
    if absent.any():
        first_rows = np.unique(classes, return_index=True)[1][absent]
        names = ("/".join(map(str, row)) for row in labels.iloc[first_rows].itertuples(index=False))
        warn(
            f"{absent.sum():,} of {len(present):,} classes have too few parts to be in every split: "
            f"{listed(names)}. Add parts, or give the smaller splits a larger fraction."
        )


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
    columns = [name for name in df.columns if mostly([bool(layout_cells(cell)) for cell in sampled_text(df[name])])]
    if not columns:
        return df
    added: dict[str, list[str]] = {name: [] for name in _LAYOUT_COLUMNS if column_like(df, name) is None}
    for paths in zip(*(map(as_text, df[column].tolist()) for column in columns), strict=True):
        row = next(filter(None, map(layout_cells, paths)), {"Name": max(paths)})
        for name, cells in added.items():
            cells.append(row.get(name, ""))
    return df.assign(**{name: text_column(cells).array for name, cells in added.items()})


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


def _warn_of_doubtful_layout(df: pd.DataFrame, described: pd.DataFrame) -> None:
    """Warn if the parts that `with_layout_columns` has `described` rest on paths that may fit by chance.

    Any `model/train/1.png` fits the default layout, with the folder above it as the only class.
    """
    added = described.columns.difference(with_index_columns(df).columns, sort=False)
    if not set(_LAYOUT_COLUMNS) <= set(added) or len(set(described["Class"])) > 1:
        return
    angles = sorted(set(described["Angle"]))
    if described["Name"].duplicated().any() and not any("angle" in angle.lower() for angle in angles):
        warn(
            f"Files of the same name in the folders {listed(angles, 4)} are kept together, as views of one part. "
            'To confirm that, pass group="Name". If they are unrelated, pass group=None.'
        )
