"""Pairing the files of a folder into a manifest."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import progress_bar
from ..errors import ConfigError, ManifestError, listed, warn
from .columns import text_column
from .names import DEFAULT_PATTERNS, Pattern, composed, has_image_suffix, is_array_file, natural_key, without_suffix

Key = tuple[str, ...]  # the values of a pattern's placeholders
Files = dict[Pattern, dict[Key, str]]

_HIDDEN = re.compile(r"(?:^|/)(?:\.|(?:__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")
_INPUT_NAMES = ("model", "image", "img", "input", "photo")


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
        files = _match(folder, paths, parsed)
        self._folder, self._patterns, self._cells = folder, dict(patterns), _join(files)
        self._note = f" The layout was taken to be patterns={self._patterns}." if inferred else ""
        self.row_count = len(self._cells[parsed[0].column])
        if not self.row_count:
            raise _no_rows(folder, paths, files)
        used = {path for column in patterns for path in self._cells[column]}
        unused = [path for path in paths if path not in used and has_image_suffix(path)]
        unpaired = {path for by_key in files.values() for path in by_key.values()} - used
        self.lost = _lost_pairs(parsed, unused, used) if unused else set()  # the files without which a pair is lost
        if unpaired:
            self.lost |= _targets_without_input(files) & unpaired
        misplaced = [path for path in unused if inferred or _is_in_folders_of(parsed, path)]
        self._left_out = self.lost.union(unpaired, misplaced)

    def manifest(self, strict: bool | None, shuffle: bool, seed: int | None) -> pd.DataFrame:
        refused = self._left_out if strict else self.lost
        if refused and (strict or strict is None):
            remedy = "Rename, complete or remove them, or pass strict=False to leave them out."
            raise ManifestError(self._describe(refused, remedy))
        if self._left_out:
            warn(self._describe(self._left_out, "They are left out; strict=True makes this an error."))
        cells = dict(self._cells)
        placeholders = [column for column in cells if column not in self._patterns]
        order = _natural_order([cells[column] for column in placeholders or self._patterns])
        if shuffle:
            order = (np.random if seed is None else np.random.default_rng(seed)).permutation(order)
        prefix = storage.join(self._folder, "")
        cells.update({column: [prefix + path for path in cells[column]] for column in self._patterns})
        df = pd.DataFrame({column: text_column(np.array(cells[column], object)[order]) for column in cells})
        df.attrs["patterns"] = self._patterns
        return df

    def _describe(self, paths: set[str], remedy: str) -> str:
        return (
            f"Found {len(paths):,} file{'s' * (len(paths) > 1)} in {self._folder} with no partner, or that no pattern "
            f"fits: {listed(sorted(paths, key=natural_key))}. {remedy}{self._note}"
        )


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

    def count_fitting(names: list[str]) -> int:
        return sum(any(pattern.match(name) is not None for pattern in patterns) for name in map(composed, names))

    tops = {path.partition("/")[0] for path in paths if "/" in path}
    below = [path.partition("/")[2] for path in paths if "/" in path]
    if len(tops) == 1 and count_fitting(below) > count_fitting(paths):
        return storage.join(archive, tops.pop()), below
    return archive, paths


def _match(folder: str, paths: list[str], patterns: list[Pattern]) -> Files:
    files: Files = {pattern: {} for pattern in patterns}
    if any(map(is_array_file, paths)):
        pictures = list(map(composed, filter(has_image_suffix, paths)))
        for pattern in patterns:
            pattern.takes_arrays = all(pattern.match(path) is None for path in pictures)
    ranked = sorted(patterns, key=lambda pattern: pattern.specificity, reverse=True)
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
                earlier = files[pattern].setdefault(key, path)
                if earlier is not path:
                    raise ManifestError(
                        f"{storage.join(folder, earlier)} and {storage.join(folder, path)} are both the "
                        f"{pattern.column!r} of one row. Remove one, or tell them apart in {pattern.text!r}."
                    )
    return files


def _values(pattern: Pattern, key: Key, placeholders: list[str]) -> Key:
    """The part of a `key` of the `pattern` that stands for these placeholders."""
    if placeholders == pattern.placeholders:
        return key
    return tuple(key[pattern.placeholders.index(name)] for name in placeholders)


def _join(files: Files) -> dict[str, list[str]]:
    """The complete rows, by column. A file whose pattern has fewer placeholders can serve several rows."""
    widest = max(files, key=lambda pattern: len(pattern.placeholders))
    keys = list(files[widest])
    partners = {
        pattern.column: [by_key.get(_values(widest, key, pattern.placeholders), "") for key in keys]
        for pattern, by_key in files.items()
    }
    rows = [row for row, paths in enumerate(zip(*partners.values(), strict=True)) if all(paths)]
    cells = {column: [paths[row] for row in rows] for column, paths in partners.items()}
    for position, name in enumerate(widest.placeholders):
        cells[name] = [keys[row][position] for row in rows]
    return cells


def _natural_order(columns: list[list[str]]) -> np.ndarray:
    ranks = []
    for cells in reversed(columns):
        rank_of = {text: rank for rank, text in enumerate(sorted(dict.fromkeys(cells), key=natural_key))}
        ranks.append([rank_of[text] for text in cells])
    return np.lexsort(ranks)


def _no_rows(folder: str, paths: list[str], files: Files) -> ManifestError:
    fits = " and ".join(f"{pattern.text!r} fits {len(by_key):,} files" for pattern, by_key in files.items())
    shown = list(filter(has_image_suffix, paths)) or paths
    examples = listed(shown[:: math.ceil(len(shown) / 4)]) if shown else "no files"
    return ManifestError(
        f"No rows were found in {folder}: {fits}. It holds {examples}. Mend the patterns, or leave them out to have "
        "them worked out."
    )


def _folders(path: str) -> tuple[str, ...]:
    return tuple(composed(path).lower().split("/")[:-1])


def _is_in_folders_of(patterns: list[Pattern], path: str) -> bool:
    return any(pattern.fixed_folders and pattern.fixed_folders.issubset(_folders(path)) for pattern in patterns)


def _targets_without_input(files: Files) -> set[str]:
    """The input is the first column, unless a column's name says otherwise."""
    first, *others = sorted(files, key=lambda pattern: pattern.column.lower() not in _INPUT_NAMES)
    lost = set()
    for pattern in others:
        shared = [name for name in first.placeholders if name in pattern.placeholders]
        inputs = {_values(first, key, shared) for key in files[first]}
        lost |= {path for key, path in files[pattern].items() if _values(pattern, key, shared) not in inputs}
    return lost


def _lost_pairs(patterns: list[Pattern], unused: list[str], used: set[str]) -> set[str]:
    """The unused pictures that would make rows if their folders were named and nested as the patterns say.

    Other splits and other kinds of picture, which the patterns leave out on purpose, are not among them.
    """
    used_folders = {_folders(path) for path in {path.rpartition("/")[0] + "/" for path in used}}
    with_rows = {folders[:depth] for folders in used_folders for depth in range(len(folders) + 1)}
    common = set.intersection(*(pattern.fixed_folders for pattern in patterns)) if len(patterns) > 1 else set()
    file_names = [Pattern(pattern.column, pattern.file_name) for pattern in patterns]
    shared = [name for name in file_names[0].placeholders if all(name in other.placeholders for other in file_names)]
    rows: dict[object, set[tuple[str, str]]] = defaultdict(set)
    for pattern, file_name in zip(patterns, file_names, strict=True):
        steps, own = list(map(str.lower, pattern.folders)), pattern.fixed_folders - common
        if not own:
            continue
        level = min(map(steps.index, own))
        for path in unused:
            folders, key = _folders(path), file_name.match(composed(path.rpartition("/")[2]))
            if key is None or folders in used_folders or not common <= set(folders):
                continue
            # A class without a single row, unless it holds the other classes, as a folder of results does.
            if len(folders) == len(steps) and with_rows.isdisjoint([folders[:level], (folders[level],)]):
                rest = folders[:level] + folders[level + 1 :]
            elif len(patterns) > 1 and own <= set(folders) and (level > 0 or folders[0] == steps[0]):
                rest = tuple(folder for folder in folders if folder not in own)
            else:
                continue
            rows[rest, _values(file_name, key, shared)].add((pattern.column, path))
    lost = set()
    for cells in rows.values():
        columns, paths = map(set, zip(*cells, strict=True))
        if len(patterns) == 1 or (len(columns) > 1 and len(set(map(_folders, paths))) > 1):
            lost |= paths
    return lost
