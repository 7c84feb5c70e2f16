"""Splitting a manifest so that no part is on two sides, also when it has grown since an earlier split."""

import hashlib
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, require_count, warn
from .columns import (
    as_picture,
    column_like,
    embedded_columns,
    require_rows,
    with_columns,
    with_index_columns,
    with_layout_columns,
)
from .files import storable
from .names import composed
from .parts import (
    Columns,
    SharedFiles,
    SharedKeys,
    column_list,
    file_columns,
    group_codes,
    named_parts,
    part_codes,
    part_columns,
    part_names,
)

_SUM_TOLERANCE = 0.011  # lets (0.33, 0.33, 0.33) pass
_ROW_TOLERANCE = 0.01  # of a split's rows
_MIN_DRAWS = 4
_MAX_DRAWS = 100
_PARTS_OVER_ALL_DRAWS = 1_000_000
_MAX_DEALS = 50
_PARTS_OVER_ALL_DEALS = 5000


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
    if stratify is ...:  # One who chooses the groups gets no classes that the manifest does not show.
        stratify = column_like(table if group is ... else with_index_columns(df), "Class")
    _refuse_published_split(table)
    stratify_by = column_list(stratify)
    labels = with_columns(table, stratify_by)[stratify_by]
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
        sides = _kept_sides(df, parts, keep, len(shares), group)
        sides = _with_new_parts(sides, parts, _main_classes(parts, class_of_row), shares, seed)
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


def _sides(parts: np.ndarray, class_of_row: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """The split of each row. The smaller splits are drawn in turn, and the largest keeps the rest."""
    random = np.random.RandomState(np.random.MT19937(seed))
    sizes, classes = np.bincount(parts), _main_classes(parts, class_of_row)
    largest, *smaller = np.argsort(-shares, kind="stable")
    sides = np.full(len(sizes), largest)
    while smaller:
        side = smaller.pop()
        free = np.flatnonzero(sides == largest)
        share = shares[side] / shares[[largest, side, *smaller]].sum()
        max_count = len(free) - len(smaller) - 1
        sides[free[_closest_draw(sizes[free], classes[free], share, max_count, random)]] = side
    return sides[parts]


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
    splitter = StratifiedShuffleSplit if 1 < len(names) <= room and members.min() > 1 else ShuffleSplit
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


def _kept_sides(
    df: pd.DataFrame, parts: np.ndarray, keep: Sequence[pd.DataFrame], splits: int, group: Columns | EllipsisType
) -> np.ndarray:
    """The old side of each row's part, or -1 for a new part."""
    if not isinstance(keep, Sequence) or [isinstance(old, pd.DataFrame) for old in keep] != [True] * splits:
        raise ConfigError(f"keep takes {splits} DataFrames, one for each fraction, as in keep=(old_train, old_val).")
    tables = [with_layout_columns(table) for table in (df, *keep) if len(table)]
    sides = np.repeat(np.arange(-1, splits), [len(table) for table in (df, *keep)])
    if len(tables) == 1:
        return sides
    codes = np.concatenate([parts, parts.max() + 1 + np.arange(len(sides) - len(df))])
    codes = SharedKeys(list(_keys(tables, group)), len(sides)).join(codes)
    side_of_part = np.full(codes.max() + 1, -1)
    side_of_part[codes[len(df) :]] = sides[len(df) :]

    def described(row: int) -> str:
        old, position = keep[sides[row]], row - int(np.searchsorted(sides, sides[row]))
        cells = [cell for cell in old.iloc[position] if isinstance(cell, str)]
        return f"row {position} of keep[{sides[row]}] ({listed(cells[:2])})"

    torn = np.flatnonzero((sides >= 0) & (side_of_part[codes] != sides))
    if len(torn):
        other = np.flatnonzero((codes == codes[torn[0]]) & (sides > sides[torn[0]]))[0]
        raise ManifestError(
            f"One part is on two old sides: {described(torn[0])} and {described(other)} agree in the group, or are "
            "linked by a file. Drop that part from one of them, or pass the group= of the old split."
        )
    kept = side_of_part[codes[: len(df)]]
    for side in np.setdiff1d(sides[len(df) :], kept):
        raise ManifestError(
            f"The manifest has no part of keep[{side}], such as {described(int(np.searchsorted(sides, side)))}. "
            "Give both the same columns and file names or, if those parts are gone, pass it without rows, as old[:0]."
        )
    return kept


def _keys(tables: list[pd.DataFrame], group: Columns | EllipsisType) -> Iterator[Hashable]:
    """For each thing that identifies a part, a key for each row of the new table and then of the old ones."""
    new, folder = tables[0], os.getcwd()
    shared = [name for name in new if all(name in table for table in tables)]
    pictures = [name for name in SharedFiles(new).columns if name in shared]
    names = part_columns(new) if group is ... else column_list(group)
    if not names and not pictures:  # Then only its values tell one row from another.
        names = [name for name in shared if name not in file_columns(new) + embedded_columns(new)]
    # An old table that lacks a column of the group is recognised by its files alone.
    if names and all(name in shared or name not in new for name in names):
        cells = [part_names(table, names).astype(object).to_numpy().tolist() for table in tables]
        yield from (tuple(map(_as_saved, row)) for rows in cells for row in rows)
    for name in pictures:
        keys = [_picture_key(storable(cell, name), folder) for table in tables for cell in table[name].tolist()]
        now, before = ({key for key in side if isinstance(key, str)} for side in (keys[: len(new)], keys[len(new) :]))
        moves = _moves(before, now)
        yield from (moves.get(key, key) for key in keys)


def _as_saved(cell: Any) -> str:
    """2, 2.0 and "2" are one name, since a CSV file may turn one into another."""
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return composed(str(cell))


def _picture_key(cell: Any, folder: str) -> str | bytes | None:
    """A path, or a digest of the picture in the cell."""
    picture = as_picture(cell, folder)
    if picture is None:
        return None
    if isinstance(picture, str):
        return composed(picture).replace("\\", "/")
    if isinstance(picture, np.ndarray):
        picture = picture.astype(float).tobytes()  # Parquet's lists come back in another dtype.
    return hashlib.sha256(picture).digest()


def _moves(before: set[str], now: set[str]) -> dict[Any, str]:
    """For each path that has appeared, the vanished one that ends most like it.

    An ending counts only if it was one file's alone, so a new `b/1.png` is not taken for a deleted `a/1.png` in a set
    whose folders all count from 1.
    """
    vanished, appeared = before - now, now - before
    moves: dict[Any, str] = {}
    for depth in range(max((path.count("/") + 1 for path in vanished), default=0), 0, -1):
        if not vanished or not appeared:
            break
        endings = {path: tuple(path.split("/")[-depth:]) for path in before | appeared}
        counts = Counter(endings[path] for path in before)
        owners = {endings[path]: path for path in vanished if counts[endings[path]] == 1}
        found = {path: owners[endings[path]] for path in appeared if endings[path] in owners}
        moves |= found
        vanished -= set(found.values())
        appeared -= set(found)
    return moves


def _with_new_parts(
    sides: np.ndarray, parts: np.ndarray, classes: np.ndarray, shares: np.ndarray, seed: int
) -> np.ndarray:
    """`sides` with a side in place of each -1. `classes` has a number for the class of each part."""
    is_new = sides < 0
    new, part_of_row, sizes = np.unique(parts[is_new], return_inverse=True, return_counts=True)
    if not len(new):
        return sides
    held = np.zeros((classes.max() + 1, len(shares)))
    np.add.at(held, (classes[parts[~is_new]], sides[~is_new]), 1)
    # A side that already has too many rows gets none, and the others fall short by equal numbers.
    lacking = shares * len(sides) - held.sum(axis=0)
    shortfall = max((np.cumsum(np.sort(lacking)[::-1]) - sizes.sum()) / np.arange(1, len(shares) + 1))
    room = np.maximum(lacking - shortfall, 0)

    random = np.random.RandomState(np.random.MT19937(seed))
    deals = [
        _evened(_dealt(sizes, classes[new], held.copy(), room.copy(), shares, random), sizes, lacking)
        for _ in range(np.clip(_PARTS_OVER_ALL_DEALS // len(new), 1, _MAX_DEALS))
    ]
    sides = sides.copy()
    sides[is_new] = min(deals, key=lambda deal: np.square(_excess(deal, sizes, lacking)).sum().round(6))[part_of_row]
    return sides


def _dealt(
    sizes: np.ndarray,
    classes: np.ndarray,
    held: np.ndarray,
    room: np.ndarray,
    shares: np.ndarray,
    random: np.random.RandomState,
) -> np.ndarray:
    """Each part in turn goes to the side that has least of its class, among those that have room for it."""
    sides = np.zeros(len(sizes), int)
    for part in random.permutation(len(sizes)):
        size, of_class = sizes[part], held[classes[part]]
        has_room = room >= min(size / 2, room.max())
        sides[part] = side = np.where(has_room, (of_class + size / 2) / shares, np.inf).argmin()
        of_class[side] += size
        room[side] -= size
    return sides


def _excess(sides: np.ndarray, sizes: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    return np.bincount(sides, sizes, len(lacking)) - lacking


def _evened(sides: np.ndarray, sizes: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    """Move or swap parts for as long as that brings two sides nearer to their fractions."""
    is_even = False
    while not is_even:
        is_even = True
        for giver, taker in permutations(range(len(lacking)), 2):
            excess = _excess(sides, sizes, lacking)
            ideal = (excess[giver] - excess[taker]) / 2
            given, returned = np.unique(sizes[sides == giver]), np.append(0, np.unique(sizes[sides == taker]))
            misses = np.abs(given[:, None] - returned - ideal)
            if misses.min(initial=np.inf) < ideal - 1e-6:
                out, back = np.unravel_index(misses.argmin(), misses.shape)
                leaving = np.flatnonzero((sides == giver) & (sizes == given[out]))[:1]
                coming = np.flatnonzero((sides == taker) & (sizes == returned[back]))[:1]
                sides[leaving], sides[coming], is_even = taker, giver, False
    return sides
