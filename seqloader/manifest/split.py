"""Splitting a manifest so that no part is on two sides."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, require_count, warn
from .columns import (
    as_text,
    column_like,
    path_columns,
    require_rows,
    with_columns,
    with_index_columns,
    with_layout_columns,
)
from .groups import Columns, SharedFiles, column_list, group_codes
from .keep import kept_sides, with_new_parts
from .names import SLASH, without_suffix
from .parts import named_parts, part_codes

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
    keep: Sequence[pd.DataFrame] | None = None,
) -> tuple[pd.DataFrame, ...]:
    """Split a manifest so that no part is on two sides, and return one DataFrame for each fraction.

    Every row is in exactly one of them, in its order and with its index.

    Args:
        df: The manifest to split. It is not changed.
        fractions: The splits' shares of the rows, such as `(0.8, 0.2)`. They add up to 1.
        group: Rows that agree in these columns are one part, and stay together. A pattern for the end of the paths,
            such as "{Part}/*", may stand for a column. By default they are `Class` and `Name`, and where the paths
            suggest other parts, an error offers the choices. With None, each row is its own part. Rows that share a
            file always stay together.
        stratify: The classes in these columns are spread in proportion, with a warning for a class that misses a
            split. By default it is `Class`, and None turns this off.
        seed: The same seed gives the same splits.
        keep: An earlier split of this data, with a DataFrame for each fraction. Its parts stay on their sides, even
            if the files have moved, and new parts bring the sides as near to the fractions as they can.
    """
    require_rows(df)
    shares = _shares(fractions)
    seed = require_count("seed", seed, least=0)
    table = with_layout_columns(df)
    if stratify is ... and group is ...:
        stratify = column_like(table, "Class")
    elif stratify is ...:  # One who chooses the groups gets no classes that the manifest does not show.
        stratify = column_like(with_index_columns(df), "Class")
    _refuse_published_split(table)
    stratify_by = column_list(stratify)
    labels = with_columns(table, stratify_by)[stratify_by]
    class_of_row = np.zeros(len(df), np.int64)
    if stratify_by:
        class_of_row = group_codes(labels)

    parts = part_codes([df], group, stratify_by)
    if parts is None:
        parts = np.arange(len(df))
    if parts.max() + 1 < len(shares):
        raise ManifestError(
            f"{len(shares)} splits need at least {len(shares)} parts, but the manifest has {parts.max() + 1}. Rows are "
            f"one part if they agree in the group, or share a file in the columns {listed(SharedFiles(table).columns)}."
            " Add data, ask for fewer splits, or pass another group=."
        )
    if keep is None:
        # A seed's split is drawn without regard to shared files, and is given up only if it separates them.
        named = named_parts(table, group)
        sides = _sides(np.arange(len(df)) if named is None else named, class_of_row, shares, seed)
        if len(np.unique(parts * len(shares) + sides)) > parts.max() + 1:
            sides = _sides(parts, class_of_row, shares, seed)
    else:
        sides = kept_sides(df, parts, keep, len(shares), group)
        sides = with_new_parts(sides, parts, _main_classes(parts, class_of_row), shares, seed)
    _warn_of_absent_classes(labels, class_of_row, sides, len(shares))
    return tuple(df.take(np.flatnonzero(sides == side)) for side in range(len(shares)))


def _refuse_published_split(df: pd.DataFrame) -> None:
    column = column_like(df, "Split")
    if column is None or df[column].nunique(dropna=False) < 2:
        return
    values = df[column].value_counts().loc[lambda counts: counts > 0].index.tolist()
    training = next((value for value in values if str(value).lower().startswith("train")), values[0])
    raise ManifestError(
        f"Column {column!r} already divides the rows into {listed(values)}, which a new split would mix. Split only "
        f"the training rows, df[df[{column!r}] == {training!r}], or drop that column to deal all rows anew."
    )


def _sides(parts: np.ndarray, class_of_row: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    random = np.random.RandomState(np.random.MT19937(seed))
    return _assign(np.bincount(parts), _main_classes(parts, class_of_row), shares, random)[parts]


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
