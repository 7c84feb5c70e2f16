"""Which rows show one part: what the manifest says of that, which files they share, and what is left in doubt."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed
from .columns import (
    LAYOUT_COLUMNS,
    absolute_cell,
    as_text,
    column_like,
    columns_where,
    embedded_columns,
    evenly_spaced_rows,
    is_description,
    is_picture_dict,
    mostly,
    path_columns,
    with_columns,
    with_index_columns,
    with_layout_columns,
)
from .locate import split_in
from .names import composed, layout_cells, without_suffix

Columns = str | Sequence[str] | None

_PLACEHOLDER = re.compile(r"\{[^{}/]+\}")
_PATTERN_TOKEN = re.compile(rf"({_PLACEHOLDER.pattern}|\.\*$|[*#?])")
_WILDCARDS = {"{Name}": "([^/]+)", ".*": r"\.[^./]+", "*": "[^/]*?", "#": "[0-9]+", "?": "[^/]"}
_OTHER_FILE = re.compile(r"[\\/].*\.[a-z][a-z0-9]{1,5}$|\.(?:np[yz]|dcm|nii|nii\.gz)$", re.IGNORECASE)
_CLASS_COLUMN = re.compile(r"(class|label|category)([ _]?(id|name))?", re.IGNORECASE)
_SUBJECT_COLUMN = re.compile(
    r"(part|object|subject|person|patient|case|study|series|scan|volume|lesion|scene|clip|video|sequence|group)"
    r"[ _-]?(id|name|no|number|(instance)?uid)?",
    re.IGNORECASE,
)
_HASH = re.compile(r"[0-9a-f]{6,}", re.IGNORECASE)
_NUMBERED_WORD = re.compile(r"[^\W\d_]{2,}[ _-]?\d+")
_WHOLE_NAME = "{Name}.*"
# Each way to cut a name, with the number of separators that it needs.
_CUTS = {"{Name}_*": 1, "{Part}_*": 2, "{Start}_{Part}_*": 3, "*_{Name}": 1, "*_{Part}_*": 2}
_SAMPLED_ROWS = 64
_LEAST_IN_RUNS = 0.1  # of the rows; fewer share a stem by chance
_MOST_CHOICES = 6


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


def named_parts(df: pd.DataFrame, group: Columns | EllipsisType = ...) -> np.ndarray | None:
    """A number for the part of each row, as `group` or else the manifest names it. None if nothing does."""
    if group is ...:
        df = with_layout_columns(df)
        group = part_columns(df)
    names = column_list(group)
    return group_codes(part_names(df, names)) if names else None


def part_names(df: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """What each row has in these columns, or in these patterns for the end of its path."""
    patterns = [name for name in names if name not in df.columns and _PLACEHOLDER.search(str(name))]
    df = df.assign(**{pattern: _pattern_column(df, pattern) for pattern in patterns})
    return with_columns(df, names)[names]


def part_codes(
    dfs: Sequence[pd.DataFrame], group: Columns | EllipsisType = ..., classes: Sequence[str] = ()
) -> np.ndarray | None:
    """A number for the part of each row of these splits, or None if every row stands alone.

    Rows that share a file are always one part. Without a `group`, parts that are in doubt are an error. `classes` are
    columns that are known to hold no subjects.
    """
    table = pd.concat([with_layout_columns(df) for df in dfs], join="inner", ignore_index=True)
    files, named = SharedFiles(table), named_parts(table, group)
    parts = files.join(np.arange(len(table)) if named is None else named)
    if group is ...:
        _Doubts(dfs, table, files, parts, classes).refuse()
    if named is None and parts.max() + 1 == len(table):
        return None
    return parts


def group_codes(keys: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row. They follow the values' order, so the rows' order changes nothing."""
    if keys.columns.empty:
        return np.zeros(len(keys), np.int64)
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
    return cell.encode("utf-8", "surrogatepass").decode("latin-1") if isinstance(cell, str) else cell


def _codes_of(cells: Iterable[Any]) -> np.ndarray:
    """A number for each distinct cell, in the order in which they first come."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells], np.int64)


def file_columns(df: pd.DataFrame) -> list[str]:
    """The columns that name files: those of pictures, and then others, such as volumes that rows take slices of."""
    embedded = embedded_columns(df)
    names = dict.fromkeys(path_columns(df) + columns_where(df, _OTHER_FILE.search))
    return [name for name in names if not is_description(df[name], embedded)]


def _slashed_paths(cells: pd.Series) -> list[str]:
    return [composed(as_text(cell)).replace("\\", "/") for cell in cells.tolist()]


def _pieces(paths: list[str], pattern: str) -> list[str | None]:
    """What the pattern's placeholders take from the end of each path, or None where it does not fit."""
    texts = _PATTERN_TOKEN.split(composed(pattern))
    texts[::2] = map(re.escape, texts[::2])
    texts[1::2] = [_WILDCARDS.get(token, "([^/]+?)") for token in texts[1::2]]
    regex, depth = re.compile("".join(texts), re.IGNORECASE), pattern.count("/") + 1
    matches = (regex.fullmatch("/".join(path.rsplit("/", depth)[-depth:])) for path in paths)
    return [match and "/".join(match.groups()) for match in matches]


def _name_at(path: str, level: int) -> str:
    """The file's name without its suffix at level 0, and its folders at the levels above."""
    return without_suffix(path).rsplit("/", level + 1)[-level - 1 :][0]


def _pattern_keys(paths: list[str], pattern: str) -> list[str]:
    """Where the pattern does not fit, the whole name stands in, so that `bolt.png` goes with `bolt_2.png`."""
    found = zip(_pieces(paths, pattern), paths, strict=True)
    return [piece or _name_at(path, pattern.count("/")) for piece, path in found]


def _pattern_column(df: pd.DataFrame, pattern: str) -> pd.Series:
    """The keys of the first column of files that the pattern fits."""
    for column in file_columns(df):
        paths = _slashed_paths(df[column])
        if any(_pieces(paths, pattern)):
            return pd.Series(_pattern_keys(paths, pattern), df.index, dtype=object)
    raise ManifestError(
        f"group={pattern!r} fits the end of no path in the columns {listed(file_columns(df))}. "
        'Name a column, or write a pattern such as "{Part}/*" for a file\'s folder.'
    )


class SharedKeys:
    """Which rows have a key in common. The keys run through the rows once for each column, and empty ones link none."""

    def __init__(self, keys: Sequence[Any], row_count: int) -> None:
        codes = _codes_of(keys)
        shared = np.flatnonzero((np.bincount(codes)[codes] > 1) & np.array(list(map(bool, keys)), bool))
        self._rows, self._keys = shared % row_count, codes[shared]

    def join(self, parts: np.ndarray) -> np.ndarray:
        """The parts of the rows, numbered from 0, after those that share a key have become one."""
        if not len(self._rows):
            return parts
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends = np.int32(parts[self._rows]), np.int32(parts.max() + 1 + self._keys)
        links = coo_array((np.ones(len(self._rows)), ends), shape=(ends[1].max() + 1,) * 2)
        return np.unique(connected_components(links, directed=False)[1][parts], return_inverse=True)[1]


class SharedFiles(SharedKeys):
    """Which rows of a manifest have a file in common, in whichever of the `columns`."""

    def __init__(self, df: pd.DataFrame) -> None:
        folder = os.getcwd()
        cells: dict[str, list[Any]] = {
            name: [path and absolute_cell(path, folder) for path in map(as_text, df[name].tolist())]
            for name in file_columns(df)
        }
        for name in embedded_columns(df)[:1]:  # Inputs only: equal targets, such as empty masks, prove nothing.
            cells[name] = list(map(_identity, df[name].tolist()))
        # One file for all rows, such as a style picture beside the photos, is no sample.
        self.columns = [name for name in cells if len(set(cells[name])) > 1] or path_columns(df)
        super().__init__([file for name in self.columns for file in cells.get(name, ())], len(df))


def _identity(picture: Any) -> object:
    if is_picture_dict(picture):
        return picture["bytes"] or picture["path"]
    return picture if isinstance(picture, bytes | str | None) else id(picture)


def _count(codes: np.ndarray) -> int:
    return len(pd.unique(codes))


def _pairs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one * (other.max() + 1) + other


def _determines(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether all rows that agree in `one` agree in `other` too."""
    return _count(one) == _count(_pairs(one, other))


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return _determines(one, other) and _determines(other, one)


class _Doubts:
    """Looks for subjects that the known parts would scatter: in columns, in folder levels and in the files' names.

    A `group` is here one value of `group=`, which is a column or a pattern.
    """

    def __init__(
        self,
        dfs: Sequence[pd.DataFrame],
        df: pd.DataFrame,
        files: SharedFiles,
        parts: np.ndarray,
        classes: Sequence[str],
    ) -> None:
        self.df, self.files, self.parts = df, files, parts
        self.sides = np.repeat(np.arange(len(dfs)), list(map(len, dfs)))
        self.name = column_like(df, "Name")
        self.sample = evenly_spaced_rows(len(df), _SAMPLED_ROWS)
        with_files = file_columns(df)
        self.paths = _slashed_paths(df[with_files[0]]) if with_files else []
        self.words = df.columns.difference(with_files + embedded_columns(df), sort=False)
        by_chance = set(LAYOUT_COLUMNS) <= set(df) - set(with_index_columns(dfs[0])) and self._may_fit_by_chance()
        self.in_layout = self.name is not None and bool(columns_where(df, layout_cells)) and not by_chance
        self.classes = self._codes(name for name in self.words if name in classes or _CLASS_COLUMN.fullmatch(str(name)))
        self.views = self._codes(
            name for name in self.words if str(name).lower() in ("angle", "view") and not by_chance
        )

    def _may_fit_by_chance(self) -> bool:
        """Any `model/patient1/1.png` fits the default layout, with the folder above it as the only class."""
        says_angle = any("angle" in angle.lower() for angle in set(self.df["Angle"]))
        return len(set(self.df["Class"])) == 1 and not says_angle and _count(self.parts) < len(self.parts)

    def _codes(self, columns: Iterable[str]) -> np.ndarray:
        """Columns of lists or arrays count as constant."""
        keys = self.df[list(columns)]
        is_plain = [cells.dtype != object or all(map(pd.api.types.is_scalar, cells)) for _, cells in keys.items()]
        return group_codes(keys.loc[:, is_plain])

    def _grouping(self, group: str) -> np.ndarray:
        return self._codes([group]) if group in self.df else _codes_of(_pattern_keys(self.paths, group))

    def _subjects(self, group: str) -> np.ndarray:
        """Classes may reuse whole names, as when each counts its files from 1."""
        if group in (self.name, _WHOLE_NAME):
            return pd.factorize(_pairs(self.classes, self._grouping(group)))[0]
        return self._grouping(group)

    def refuse(self) -> None:
        doubts = [group for group in self._suspects() if self._is_scattered(group)]
        if not doubts:
            return
        _, firsts, subjects = np.unique(self._subjects(doubts[0]), return_index=True, return_inverse=True)
        second = np.flatnonzero(self.parts != self.parts[firsts[subjects]])[0]
        rows = [repr(self.paths[row]) if self.paths else f"Row {row}" for row in (firsts[subjects[second]], second)]
        raise ManifestError(
            f"{' and '.join(rows)} may show one subject, which must not be in two splits. Say what a subject is, by a "
            f"column or by a pattern for the end of the paths: {', '.join(self._choices(doubts))}, or group=None if "
            "rows are unrelated."
        )

    def _is_scattered(self, group: str) -> bool:
        """Whether these would be subjects that are now torn apart, and are not just the classes, views or sources."""
        subjects = self._subjects(group)
        if _determines(subjects, self.parts) or _same(subjects, self.views):
            return False
        if _determines(self.classes, subjects) and _count(self.classes) <= len(subjects) / 2:
            return False
        if self.sides.any() and _determines(subjects, self.sides):
            return False
        if _determines(self.sides, subjects) and self._names_splits(group):  # as `train/` feeds training and validation
            return False
        return _count(self.files.join(subjects)) > 1

    def _names_splits(self, group: str) -> bool:
        names = self.df[group] if group in self.df else _pattern_keys(self.paths, group)
        return all(split_in(str(name)) for name in set(names))

    def _suspects(self) -> Iterator[str]:
        """The groups that may name the subjects."""
        if self.in_layout:
            yield from self._names_without_angle()
            return
        yield from (column for column in self.df if _SUBJECT_COLUMN.fullmatch(str(column)))
        if not self.paths:
            return
        for level in self._varying_levels:
            pattern = "{Part}" + "/*" * level
            if self.name is not None and _same(self._grouping(pattern), self._grouping(self.name)):
                break  # Deeper levels lie within a part.
            yield pattern
        if not self._name_is_a_part():
            yield from [*self._columns_in_paths(), _WHOLE_NAME, *filter(self._are_runs, self._all_stem_patterns())]

    def _name_is_a_part(self) -> bool:
        """Whether `Name` joins views. At the end of a path, it may as well number the frames of each clip."""
        if self.name is None:
            return False
        names, cells = self._codes(part_columns(self.df)), zip(self.paths, self.df[self.name].tolist(), strict=True)
        endings = (without_suffix(path).rpartition(str(name))[2] for path, name in cells)
        return not _determines(names, self.views) or not _determines(names, _codes_of(endings))

    @cached_property
    def _varying_levels(self) -> list[int]:
        """The levels, from the top, at which the paths have several folders. A file's own folder is at level 1.

        Of levels that divide the paths alike, as all those of two roots do, only the nearest counts.
        """
        folders = [folder.split("/")[::-1] for folder in {path.rpartition("/")[0] for path in self.paths}]
        divisions: dict[int, np.ndarray] = {}
        for level in range(1, max(map(len, folders)) + 1):
            codes = _codes_of("".join(names[level - 1 : level]) for names in folders)
            if codes.any() and not any(_same(codes, nearer) for nearer in divisions.values()):
                divisions[level] = codes
        return sorted(divisions, reverse=True)

    def _columns_in_paths(self) -> Iterator[str]:
        for column in self.words if self.paths else ():
            cells = zip(self.df[column].iloc[self.sample], self.sample, strict=True)
            if all(isinstance(cell, str) and cell in self.paths[row] for cell, row in cells):
                yield column

    def _all_stem_patterns(self) -> list[str]:
        """The names of files may have stems, and so may those of their nearest folders."""
        return [pattern for level in (0, *self._varying_levels[-1:]) for pattern in self._stem_patterns(level)]

    def _stem_patterns(self, level: int) -> list[str]:
        """The ways to cut the names at one level of the paths into a stem and a rest."""
        names, cuts = [_name_at(self.paths[row], level) for row in self.sample], []
        for separator in "_- .":
            count = max(name.count(separator) for name in names)
            cuts += [cut.replace("_", separator) for cut, least in _CUTS.items() if count >= least]
        if not all(map(_HASH.fullmatch, names)):
            if mostly([bool(re.search(r"[^\W\d_]\d+$", name)) for name in names]):
                cuts.append("{Part}#")
            if all(re.search(r"\d[^\W\d_]$", name) for name in names):
                cuts.append("{Part}?")
        return [cut + ("/*" * level or ".*") for cut in cuts]

    def _rests(self, keys: list[str], pattern: str) -> list[str]:
        level = pattern.count("/")
        return [_name_at(path, level).replace(key, "", 1) for path, key in zip(self.paths, keys, strict=True)]

    def _are_runs(self, pattern: str) -> bool:
        """Whether the stems begin several runs of names, whose rests are numbers or words that recur."""
        keys = _pattern_keys(self.paths, pattern)
        if pattern.startswith("*") and not all(_NUMBERED_WORD.fullmatch(keys[row]) for row in self.sample):
            return False
        stems = _codes_of(keys)
        in_run = np.bincount(stems)[stems] > 1
        if _count(stems[in_run]) < 2:
            return False
        rests = self._rests(keys, pattern)
        codes = _codes_of(rests)
        in_run &= (np.bincount(codes)[codes] > 1) | np.array([any(map(str.isdigit, rest)) for rest in rests])
        return bool(in_run.mean() >= _LEAST_IN_RUNS)

    def _names_without_angle(self) -> Iterator[str]:
        """In the default layout, a part seems to have one view if its files' names tell the angle too."""
        alone = np.bincount(self.parts)[self.parts] == 1
        if not alone.any():
            return
        angles = group_codes(part_names(self.df, [column_like(self.df, "Angle") or "Angle"]))[alone]
        if 1 < _count(angles) <= len(angles) / 2:
            for pattern in self._stem_patterns(0):
                if _determines(angles, _codes_of(self._rests(_pattern_keys(self.paths, pattern), pattern))[alone]):
                    yield pattern

    def _choices(self, doubts: list[str]) -> list[str]:
        """Each grouping once, by a column if one gives it. Mere numbers and few subjects suggest views."""
        groups = list(doubts)
        if self.paths and not self.in_layout:
            groups += [pattern for pattern in self._all_stem_patterns() if pattern.startswith("*")]
        if self.name is not None:
            groups.append(self.name)
        columns = {column: self._grouping(column) for column in self._columns_in_paths()}
        most = _count(self.files.join(np.arange(len(self.df))))
        seen: list[np.ndarray] = []
        choices = []
        for group in groups:
            codes = self._grouping(group)
            count = _count(self.files.join(codes))
            if (group in doubts or 1 < count < most) and not any(_same(codes, other) for other in seen):
                seen.append(codes)
                if group not in self.df:
                    group = next((column for column in columns if _same(codes, columns[column])), group)
                example = str(self.df[group].iloc[0]) if group in self.df else _pattern_keys(self.paths[:1], group)[0]
                text = f"group={json.dumps(group, ensure_ascii=False)} ({count:,} subjects such as {example!r})"
                choices.append((group not in columns and group not in doubts, example.isdigit(), -count, text))
        return [choice[-1] for choice in sorted(choices[:_MOST_CHOICES])]
