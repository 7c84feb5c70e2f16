"""Splitting a manifest that has grown, so that the parts of an earlier split stay on their sides."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed
from .columns import as_picture, embedded_columns, with_layout_columns
from .files import storable
from .groups import Columns, SharedFiles, codes_of, column_list, connected, file_columns, part_columns
from .names import composed
from .parts import part_names

_MAX_DRAWS = 50
_PARTS_OVER_ALL_DRAWS = 5000


def kept_sides(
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
    for keys in _keys(tables, group):
        rows = np.flatnonzero([key is not None for key in keys])
        codes = connected(codes, rows, codes_of([key for key in keys if key is not None]))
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


def _keys(tables: list[pd.DataFrame], group: Columns | EllipsisType) -> Iterator[Sequence[Hashable]]:
    """For each thing that identifies a part, a key for all rows of the new table and then of the old ones."""
    new, folder = tables[0], os.getcwd()
    shared = [name for name in new if all(name in table for table in tables)]
    pictures = [name for name in SharedFiles(new).columns if name in shared]
    names = part_columns(new) if group is ... else column_list(group)
    if not names and not pictures:  # Then only its values tell one row from another.
        names = [name for name in shared if name not in file_columns(new) + embedded_columns(new)]
    # An old table that lacks a column of the group is recognised by its files alone.
    if names and all(name in shared or name not in new for name in names):
        cells = [part_names(table, names).astype(object).to_numpy().tolist() for table in tables]
        yield [tuple(map(_as_saved, row)) for rows in cells for row in rows]
    for name in pictures:
        keys = [_picture_key(storable(cell, name), folder) for table in tables for cell in table[name].tolist()]
        now, before = ({key for key in side if isinstance(key, str)} for side in (keys[: len(new)], keys[len(new) :]))
        moves = _moves(before, now)
        yield [moves.get(key, key) for key in keys]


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


def with_new_parts(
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
    draws = [
        _evened(_dealt(sizes, classes[new], held.copy(), room.copy(), shares, random), sizes, lacking)
        for _ in range(np.clip(_PARTS_OVER_ALL_DRAWS // len(new), 1, _MAX_DRAWS))
    ]
    sides = sides.copy()
    sides[is_new] = min(draws, key=lambda draw: np.square(_excess(draw, sizes, lacking)).sum().round(6))[part_of_row]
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
