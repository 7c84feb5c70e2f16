"""Which rows show one part: what the manifest says of that, and what its paths leave in doubt."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ManifestError
from .columns import (
    LAYOUT_COLUMNS,
    column_like,
    columns_in_layout,
    embedded_columns,
    evenly_spaced_rows,
    mostly,
    with_columns,
    with_index_columns,
    with_layout_columns,
)
from .groups import (
    PLACEHOLDER,
    Columns,
    SharedFiles,
    codes_of,
    column_list,
    file_columns,
    group_codes,
    name_at,
    part_columns,
    pattern_column,
    pattern_keys,
    slashed_paths,
)
from .names import without_suffix

_CLASS_COLUMN = re.compile(r"(class|label|category)([ _]?(id|name))?", re.IGNORECASE)
_VIEW_COLUMN = re.compile(r"angle|view", re.IGNORECASE)
_SUBJECT_COLUMN = re.compile(
    r"(part|object|subject|person|patient|case|study|series|scan|volume|lesion|scene|clip|video|sequence|group)"
    r"[ _-]?(id|name|no|number|(instance)?uid)?",
    re.IGNORECASE,
)
_HASH = re.compile(r"[0-9a-f]{6,}", re.IGNORECASE)
_NUMBERED_WORD = re.compile(r"[^\W\d_]{2,}[ _-]?\d+")
_WHOLE_NAME = "{Name}.*"
_SEPARATORS = "_- ."
# Each way to cut a name, with the number of separators that it needs.
_CUTS = {"{Name}_*": 1, "{Part}_*": 2, "{Start}_{Part}_*": 3, "*_{Name}": 1, "*_{Part}_*": 2}
_SAMPLED_ROWS = 64
_LEAST_IN_RUNS = 0.1  # of the rows; fewer share a stem by chance
_MOST_CHOICES = 6


def named_parts(df: pd.DataFrame, group: Columns | EllipsisType = ...) -> np.ndarray | None:
    """A number for the part of each row, as `group` or else the manifest names it. None if nothing does."""
    if group is ...:
        df = with_layout_columns(df)
        group = part_columns(df)
    names = column_list(group)
    if not names:
        return None
    return group_codes(part_names(df, names))


def part_names(df: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """What each row has in these columns, or in these patterns for the end of its path."""
    patterns = [name for name in names if name not in df.columns and PLACEHOLDER.search(str(name))]
    df = df.assign(**{pattern: pattern_column(df, pattern).array for pattern in patterns})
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


def _count(*codes: np.ndarray) -> int:
    """How many combinations of these numbers there are."""
    return int(_combined(*codes).max(initial=-1)) + 1


def _combined(*codes: np.ndarray) -> np.ndarray:
    combined = np.zeros(len(codes[0]), np.int64)
    for more in codes:
        combined = pd.factorize(combined * (more.max(initial=0) + 1) + more)[0]
    return combined


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return _count(one) == _count(other) == _count(one, other)


class _Doubts:
    """Looks for subjects that the known parts would scatter: in columns, in folder levels and in the files' names."""

    def __init__(
        self,
        dfs: Sequence[pd.DataFrame],
        table: pd.DataFrame,
        files: SharedFiles,
        parts: np.ndarray,
        classes: Sequence[str],
    ) -> None:
        self.table, self.files, self.parts = table, files, parts
        self.sides = np.repeat(np.arange(len(dfs)), [len(df) for df in dfs])
        self.name = column_like(table, "Name")
        self.in_layout = self.name is not None and bool(columns_in_layout(table))
        implied = table.columns.difference(with_index_columns(dfs[0]).columns, sort=False)
        by_chance = self.in_layout and set(LAYOUT_COLUMNS) <= set(implied) and self._may_fit_by_chance()
        self.in_layout = self.in_layout and not by_chance
        self.file_columns = file_columns(table)
        words = table.columns.difference(self.file_columns + embedded_columns(table), sort=False)
        self.classes = self._codes([name for name in words if name in classes or _CLASS_COLUMN.fullmatch(str(name))])
        self.views = self._codes([name for name in words if _VIEW_COLUMN.fullmatch(str(name)) and not by_chance])
        self.paths = slashed_paths(table[self.file_columns[0]]) if self.file_columns else []
        self.sample = evenly_spaced_rows(len(table), _SAMPLED_ROWS)

    def _may_fit_by_chance(self) -> bool:
        """Any `model/patient1/1.png` fits the default layout, with the folder above it as the only class."""
        says_angle = any("angle" in angle.lower() for angle in set(self.table["Angle"]))
        return len(set(self.table["Class"])) == 1 and not says_angle and _count(self.parts) < len(self.parts)

    def _codes(self, columns: list[str]) -> np.ndarray:
        """Columns of lists or arrays count as constant."""
        columns = [name for name in columns if self.table[name].dtype != object or self._holds_scalars(name)]
        if not columns:
            return np.zeros(len(self.table), np.int64)
        return group_codes(self.table[columns])

    def _holds_scalars(self, column: str) -> bool:
        return all(map(pd.api.types.is_scalar, self.table[column].tolist()))

    def _grouping(self, group: Any) -> np.ndarray:
        """The rows' numbers for a value of `group=`, which is a column or a pattern."""
        if group in self.table.columns:
            return self._codes([group])
        return codes_of(pattern_keys(self.paths, group))

    def refuse(self) -> None:
        doubts = [group for group in self._suspects() if self._is_scattered(self._subjects(group))]
        if not doubts:
            return
        together = pd.DataFrame({"subject": self._subjects(doubts[0]), "part": self.parts}).drop_duplicates()
        second = together.index[together["subject"].duplicated()][0]
        first = together.index[together["subject"] == together["subject"][second]][0]
        rows = f"Rows {first} and {second}"
        if self.paths:
            rows = f"{self.paths[first]!r} and {self.paths[second]!r}"
        raise ManifestError(
            f"{rows} may show one subject, which must not be in two splits. Say what a subject is, by a column or by "
            f"a pattern for the end of the paths: {', '.join(self._choices(doubts))}, or group=None if rows are "
            "unrelated."
        )

    def _subjects(self, group: Any) -> np.ndarray:
        """Classes may reuse whole names, as when each counts its files from 1."""
        if group in (self.name, _WHOLE_NAME):
            return _combined(self.classes, self._grouping(group))
        return self._grouping(group)

    def _is_scattered(self, codes: np.ndarray) -> bool:
        """Whether these would be subjects that are now torn apart, and are not just the classes or the views."""
        if _count(codes) == _count(codes, self.parts) or _same(codes, self.views):
            return False
        if _count(self.classes, codes) == _count(self.classes) <= len(codes) / 2:
            return False
        if self.sides.any() and _count(codes) == _count(codes, self.sides):
            return False
        return _count(self.files.join(codes)) > 1

    def _suspects(self) -> Iterator[Any]:
        """Values of `group=` that may name the subjects."""
        if self.in_layout:
            yield from self._names_without_angle()
            return
        yield from (column for column in self.table if _SUBJECT_COLUMN.fullmatch(str(column)))
        if not self.paths:
            return
        for level in self._varying_levels:
            pattern = "{Part}" + "/*" * level
            if self.name is not None and _same(self._grouping(pattern), self._grouping(self.name)):
                break  # Deeper levels lie within a part.
            yield pattern
        if not self._name_is_a_part():
            yield from self._placeholders()
            yield _WHOLE_NAME
            yield from filter(self._are_runs, self._all_stem_patterns())

    def _name_is_a_part(self) -> bool:
        """Whether `Name` joins views. At the end of a path, it may as well number the frames of each clip."""
        if self.name is None:
            return False
        names = self._codes(part_columns(self.table))
        if _count(names, self.views) > _count(names):
            return True
        cells = zip(self.paths, self.table[self.name].tolist(), strict=True)
        endings = codes_of([without_suffix(path).rpartition(str(name))[2] for path, name in cells])
        return _count(names, endings) > _count(names)

    @cached_property
    def _varying_levels(self) -> list[int]:
        """The levels, from the top, at which the paths have several folders. A file's own folder is at level 1."""
        folders = [folder.split("/")[::-1] for folder in {path.rpartition("/")[0] for path in self.paths}]
        levels = range(max(map(len, folders)), 0, -1)
        return [level for level in levels if len({tuple(names[level - 1 : level]) for names in folders}) > 1]

    def _placeholders(self) -> Iterator[str]:
        """The columns whose text is in the paths."""
        for column in self.table.columns.difference(self.file_columns, sort=False):
            cells = zip(self.table[column].iloc[self.sample].tolist(), self.sample, strict=True)
            if all(isinstance(cell, str) and cell in self.paths[row] for cell, row in cells):
                yield column

    def _all_stem_patterns(self) -> list[str]:
        """The names of files may have stems, and so may those of their nearest folders."""
        return [pattern for level in (0, *self._varying_levels[-1:]) for pattern in self._stem_patterns(level)]

    def _stem_patterns(self, level: int) -> list[str]:
        """The ways to cut the names at one level of the paths into a stem and a rest."""
        names, cuts = [name_at(self.paths[row], level) for row in self.sample], []
        for separator in _SEPARATORS:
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
        return [name_at(path, level).replace(key, "", 1) for path, key in zip(self.paths, keys, strict=True)]

    def _are_runs(self, pattern: str) -> bool:
        """Whether the stems begin several runs of names, whose rests are numbers or words that recur."""
        keys = pattern_keys(self.paths, pattern)
        if pattern.startswith("*") and not all(_NUMBERED_WORD.fullmatch(keys[row]) for row in self.sample):
            return False
        stems = codes_of(keys)
        in_run = np.bincount(stems)[stems] > 1
        if _count(stems[in_run]) < 2:
            return False
        rests = self._rests(keys, pattern)
        codes = codes_of(rests)
        in_run &= (np.bincount(codes)[codes] > 1) | np.array([any(map(str.isdigit, rest)) for rest in rests])
        return bool(in_run.mean() >= _LEAST_IN_RUNS)

    def _names_without_angle(self) -> Iterator[str]:
        """In the default layout, a part seems to have one view if its files' names tell the angle too."""
        alone = np.bincount(self.parts)[self.parts] == 1
        if not alone.any():
            return
        column = column_like(self.table, "Angle") or "Angle"
        angles = group_codes(with_columns(self.table, [column])[[column]])[alone]
        if not 1 < _count(angles) <= len(angles) / 2:
            return
        for pattern in self._stem_patterns(0):
            keys = pattern_keys(self.paths, pattern)
            if _count(angles, codes_of(self._rests(keys, pattern))[alone]) == _count(angles):
                yield pattern

    def _choices(self, doubts: list[Any]) -> list[str]:
        """Each grouping once, by a column if one gives it. Mere numbers and few subjects suggest views."""
        groups = list(doubts)
        if self.paths and not self.in_layout:
            groups += [pattern for pattern in self._all_stem_patterns() if pattern.startswith("*")]
        if self.name is not None:
            groups.append(self.name)
        columns = {column: self._grouping(column) for column in self._placeholders()} if self.paths else {}
        chosen: dict[Any, np.ndarray] = {}
        most = _count(self.files.join(np.arange(len(self.table))))
        for group in groups:
            codes = self._grouping(group)
            is_useful = group in doubts or 1 < _count(self.files.join(codes)) < most
            if is_useful and not any(_same(codes, other) for other in chosen.values()):
                chosen[next((column for column, other in columns.items() if _same(codes, other)), group)] = codes
        choices = []
        for group, codes in list(chosen.items())[:_MOST_CHOICES]:
            count, example = _count(self.files.join(codes)), self._first_key(group)
            text = f"group={json.dumps(group, ensure_ascii=False)} ({count:,} subjects such as {example!r})"
            choices.append((group not in columns and group not in doubts, example.isdigit(), -count, text))
        return [choice[-1] for choice in sorted(choices)]

    def _first_key(self, group: Any) -> str:
        if group in self.table.columns:
            return str(self.table[group].iloc[0])
        return pattern_keys(self.paths[:1], group)[0]
