"""Pairing the files of a folder into a manifest."""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import progress_bar
from ..errors import ConfigError, ManifestError, listed, warn
from .columns import text_column
from .leftovers import Files, lost_pairs, lost_targets
from .names import DEFAULT_PATTERNS, Pattern, composed, has_image_suffix, is_array_file, natural_key, without_suffix

_EXAMPLES_SHOWN = 4
_HIDDEN = re.compile(r"(?:^|/)(?:\.|(?:__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")


def list_folder(root: storage.PathLike) -> tuple[str, list[str]]:
    """The folder's absolute path, and the relative paths of its files that are not hidden."""
    folder = storage.absolute(root)
    storage.refuse_credentials(folder)
    if not storage.is_folder(folder):
        storage.refuse_remote_archive(folder)
        raise ManifestError(f"{folder} is not a folder. Pass the folder, .zip or .tar that holds the images.")
    return folder, [path for path in storage.list_files(folder, recursive=True) if not _HIDDEN.search(path)]


class Paired:
    """The rows that patterns make of a folder's files, and the files that they leave out.

    Patterns that were `inferred` leave nothing out on purpose, so every picture that is in no row is reported.
    """

    def __init__(self, folder: str, paths: list[str], patterns: Mapping[str, str], inferred: bool = False) -> None:
        parsed = parse_patterns(patterns)
        if storage.is_archive(folder):
            folder, paths = _where_patterns_start(folder, paths, parsed)
        files, unfit = _match(folder, paths, parsed)
        self._folder, self._patterns, self._cells = folder, dict(patterns), _join(parsed, files)
        self._remedy = f" The layout was taken to be patterns={self._patterns}." if inferred else ""
        self.row_count = len(self._cells[parsed[0].column])
        if not self.row_count:
            raise ManifestError(_describe_no_rows(folder, paths, parsed, files))
        used = {path for column in files for path in self._cells[column]}
        unused = [path for path in paths if path not in used and has_image_suffix(path)]
        self.lost = lost_pairs(parsed, unused, used)  # the files without which a pair is lost
        self._unpaired = {path for column in files for path in files[column].values()} - used
        self._misplaced = self.lost.union(unused if inferred else unfit) - self._unpaired
        if self._unpaired:
            self.lost |= lost_targets(parsed, files) & self._unpaired

    def manifest(self, strict: bool | None, shuffle: bool, seed: int | None) -> pd.DataFrame:
        self._report_left_out(strict)
        cells = dict(self._cells)
        placeholders = [column for column in cells if column not in self._patterns]
        order = _natural_order([cells[column] for column in placeholders or self._patterns])
        if shuffle and seed is None:
            order = np.random.permutation(order)
        elif shuffle:
            order = np.random.default_rng(seed).permutation(order)
        prefix = storage.join(self._folder, "")
        cells.update({column: [prefix + path for path in cells[column]] for column in self._patterns})
        df = pd.DataFrame({column: text_column(np.array(cells[column], object)[order]) for column in cells})
        df.attrs["patterns"] = self._patterns
        return df

    def _report_left_out(self, strict: bool | None) -> None:
        left_out = self._unpaired | self._misplaced
        refused = left_out if strict else self.lost
        if refused and (strict or strict is None):
            remedy = "Rename, complete or remove them, or pass strict=False to leave them out."
            raise ManifestError(self._describe(refused) + remedy + self._remedy)
        if left_out:
            warn(f"{self._describe(left_out)}They are left out; strict=True makes this an error.{self._remedy}")

    def _describe(self, paths: set[str]) -> str:
        unpaired = _sentence(self._folder, paths & self._unpaired, "has no partner", "have no partner")
        misplaced = paths & self._misplaced
        return unpaired + _sentence(self._folder, misplaced, "does not fit its pattern", "do not fit their pattern")


def parse_patterns(patterns: Mapping[str, str]) -> list[Pattern]:
    is_filled_dict = isinstance(patterns, Mapping) and len(patterns) > 0
    if not is_filled_dict or not all(isinstance(text, str) for text in (*patterns, *patterns.values())):
        raise ConfigError(f"patterns must map columns to text, as in {DEFAULT_PATTERNS}, but is {patterns!r}.")
    parsed = [Pattern(column, text) for column, text in patterns.items()]
    placeholders = dict.fromkeys(name for pattern in parsed for name in pattern.placeholders)
    if clashes := [name for name in placeholders if name in patterns]:
        raise ConfigError(f"{listed(clashes)} names both a path column and a placeholder. Rename one of them.")
    if len(parsed) > 1 and not placeholders:
        raise ConfigError(f"The patterns {patterns} have nothing to pair files by. Put {{Name}} in each.")
    if all(len(pattern.placeholders) < len(placeholders) for pattern in parsed):
        raise ConfigError(
            f"One pattern must hold all of the placeholders {listed(placeholders)}, but none of {patterns} "
            "does. Spell them alike, and write * for text that is not part of the key."
        )
    return parsed


def _where_patterns_start(archive: str, paths: list[str], patterns: list[Pattern]) -> tuple[str, list[str]]:
    """The archive and its paths, or its one top folder and the paths in that if more of those fit."""
    tops = {path.partition("/")[0] for path in paths if "/" in path}
    if len(tops) != 1:
        return archive, paths

    def count_fitting(names: list[str]) -> int:
        return sum(any(pattern.match(name) is not None for pattern in patterns) for name in map(composed, names))

    below = [path.partition("/")[2] for path in paths if "/" in path]
    if count_fitting(below) > count_fitting(paths):
        return storage.join(archive, tops.pop()), below
    return archive, paths


def _match(folder: str, paths: list[str], patterns: list[Pattern]) -> tuple[dict[str, Files], list[str]]:
    """Each column's files by key, and the images that are in a pattern's folders but do not fit it."""
    files: dict[str, Files] = {pattern.column: {} for pattern in patterns}
    if any(map(is_array_file, paths)):
        for pattern in patterns:
            pattern.takes_arrays = all(
                pattern.match(composed(path)) is None for path in paths if has_image_suffix(path)
            )
    ranked = sorted(patterns, key=lambda pattern: pattern.specificity, reverse=True)
    misplaced = []
    with progress_bar("Pairing", len(paths), "files") as bar:
        for path in paths:
            bar.update()
            name, owner = composed(path), None
            for pattern in ranked:
                if owner and pattern.specificity < owner.specificity:
                    break
                if (key := pattern.match(name)) is None:
                    continue
                if owner and owner.text != pattern.text:
                    raise ManifestError(
                        f"{storage.join(folder, path)} fits both {owner.text!r} and {pattern.text!r} equally "
                        "well. Make one of the patterns more specific."
                    )
                owner = pattern
                if len(patterns) == 1:  # nothing to pair, so files may share their placeholders
                    key = (*key, without_suffix(name))
                earlier = files[pattern.column].setdefault(key, path)
                if earlier is not path:
                    raise ManifestError(
                        f"{storage.join(folder, earlier)} and {storage.join(folder, path)} are both the "
                        f"{pattern.column!r} of one row. Remove one, or tell them apart in {pattern.text!r}."
                    )
            if owner is None and _is_in_pattern_folders(name, patterns):
                misplaced.append(path)
    return files, misplaced


def _is_in_pattern_folders(path: str, patterns: list[Pattern]) -> bool:
    folders = set(path.lower().split("/")[:-1])
    named = [pattern.fixed_folders for pattern in patterns if pattern.fixed_folders]
    return has_image_suffix(path) and any(fixed <= folders for fixed in named)


def _join(patterns: list[Pattern], files: dict[str, Files]) -> dict[str, list[str]]:
    """The complete rows, by column. A file whose pattern has fewer placeholders can serve several rows."""
    widest = max(patterns, key=lambda pattern: len(pattern.placeholders))
    keys = list(files[widest.column])
    partners = {}
    for pattern in patterns:
        own_keys = keys
        if pattern.placeholders != widest.placeholders:
            positions = [widest.placeholders.index(name) for name in pattern.placeholders]
            own_keys = [tuple(key[position] for position in positions) for key in keys]
        partners[pattern.column] = [files[pattern.column].get(key, "") for key in own_keys]
    rows = [row for row, paths in enumerate(zip(*partners.values(), strict=True)) if all(paths)]
    cells = {column: [paths[row] for row in rows] for column, paths in partners.items()}
    for position, name in enumerate(widest.placeholders):
        cells[name] = [keys[row][position] for row in rows]
    return cells


def _natural_order(columns: list[list[str]]) -> np.ndarray:
    ranks = []
    for cells in reversed(columns):
        rank_of = {text: rank for rank, text in enumerate(sorted(dict.fromkeys(cells), key=natural_key))}
        ranks.append(np.fromiter(map(rank_of.__getitem__, cells), np.int64, len(cells)))
    return np.lexsort(ranks)


def _sentence(folder: str, paths: Collection[str], singular: str, plural: str) -> str:
    if not paths:
        return ""
    names = listed(sorted(paths, key=natural_key))
    if len(paths) == 1:
        return f"1 file in {folder} {singular}: {names}. "
    return f"{len(paths):,} files in {folder} {plural}: {names}. "


def _describe_no_rows(folder: str, paths: list[str], patterns: list[Pattern], files: dict[str, Files]) -> str:
    fits = " and ".join(f"{pattern.text!r} fits {len(files[pattern.column]):,} files" for pattern in patterns)
    images = [path for path in paths if has_image_suffix(path)]
    shown = images or paths
    found = "It holds no files."
    if shown:
        step = math.ceil(len(shown) / _EXAMPLES_SHOWN)
        found = f"It holds {listed(shown[::step])}."
    return (
        f"No rows were found in {folder}: {fits}. {found} Mend the patterns, or leave them out to have them worked out."
    )
