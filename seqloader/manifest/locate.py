"""Finding which columns of a stored manifest hold paths, and where their files are now.

One rule serves all the cells of a column that start the same way: drop some of the leading folders that they
share, and put another folder in front. It is chosen on a sample, so a million rows cost no million look-ups.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import pandas as pd

from .. import storage
from ..errors import ConfigError, ManifestError, StorageError, listed
from .columns import (
    column_like,
    embedded_columns,
    is_description,
    mostly,
    paths_in,
    require_columns,
    sampled_text,
    with_paths,
)
from .names import PATH_WORDS, SLASH, composed, has_image_suffix, is_array_file, without_suffix

Root: TypeAlias = storage.PathLike | Mapping[str, storage.PathLike] | None

ROOT_REMEDY = "Pass their folder as root=, or a folder for each column as root={column: folder}."
WEB_SCHEMES = ("http://", "https://")

_PARENTS_SEARCHED = 3
_SUBFOLDERS_SEARCHED = 100
_LOCAL_SAMPLES = 16
_REMOTE_SAMPLES = 3
_SAMPLED_NUMBERS = 1000
_ANCHOR = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|[A-Za-z]:/|/")
_URL_TOP = re.compile(r"[^/]+:/+[^/]*")
_URL_ESCAPES = str.maketrans({"%": "%25", "#": "%23", "?": "%3F"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SPLIT_WORD = re.compile(r"(train|test|val)(?:ing|id|idation|set)?")


class Lookup:
    """Finds the file that a path means, when it lacks its suffix or differs in letter case or Unicode form.

    It lists each folder at most once.
    """

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def matches(self, path: str) -> list[str]:
        """The path itself if it is a file, else the files that it may stand for."""
        if storage.is_url(path) and has_image_suffix(path):
            return [path] if storage.is_file(path) else []
        if not storage.is_url(path) and storage.is_file(path):
            return [path]
        return [match for match in self._other_spellings(path) if storage.is_url(match) or storage.is_file(match)]

    def settle(self, path: str) -> str:
        """The one file that `path` means, or `path` itself if there is none."""
        matches = self.matches(path) or [path]
        if len(matches) > 1:
            raise ManifestError(f"{path} could be any of {listed(matches)}. Write the whole file name in its cell.")
        return matches[0]

    def _other_spellings(self, path: str) -> list[str]:
        parent = storage.dirname(path)
        if parent == path:
            return []
        if storage.is_url(parent) or storage.is_folder(parent):
            folders = [parent]
        else:
            folders = self._other_spellings(parent)
        key = composed(storage.basename(path)).casefold()
        return [storage.join(folder, name) for folder in folders for name in self._listing(folder).get(key, [])]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(ValueError, FileNotFoundError, NotADirectoryError, PermissionError):
                for name in storage.list_names(folder):
                    key = composed(name).casefold()
                    listing.setdefault(key, []).append(name)
                    if has_image_suffix(name):
                        listing.setdefault(without_suffix(key), []).append(name)
        return self._listings[folder]


class _Rule(NamedTuple):
    dropped: str  # the text that goes from the start of each cell
    folder: str  # what takes its place; "" leaves the cell as it is

    def apply(self, cell: str) -> str:
        if not self.folder:
            return cell
        tail = cell[len(self.dropped) :]
        from_web, to_web = self.dropped.startswith(WEB_SCHEMES), self.folder.startswith(WEB_SCHEMES)
        if from_web != to_web:
            tail = unquote(tail) if from_web else tail.translate(_URL_ESCAPES)
        if storage.is_url(self.folder):
            return _join_url(self.folder, tail)
        return os.path.normpath(f"{self.folder.rstrip(os.sep)}{os.sep}{tail}")


class _Locator:
    """Looks under `root` if there is one, else around the manifest at `source`.

    It never contacts a server that only a cell names.
    """

    def __init__(self, source: str, root: str | None) -> None:
        folder, self._manifest_name = storage.dirname(source), storage.basename(source)
        self._root, self._base_folder = root, root or folder
        self._lookup = Lookup()
        self._sample_size = _REMOTE_SAMPLES if storage.is_url(self._base_folder) else _LOCAL_SAMPLES
        self._parents: list[str] = []
        while not root and len(self._parents) < _PARENTS_SEARCHED and not _is_top(folder):
            folder = storage.dirname(folder)
            self._parents.append(folder)

    @cached_property
    def subfolders(self) -> list[str]:
        if not storage.is_url(self._base_folder):
            with suppress(OSError):
                names = (name for name in storage.list_names(self._base_folder) if not name.startswith((".", "__")))
                paths = (os.path.join(self._base_folder, name) for name in names if not has_image_suffix(name))
                folders = (path for path in paths if not storage.is_archive(path) and storage.is_folder(path))
                return list(islice(folders, _SUBFOLDERS_SEARCHED))
        return []

    def share_found(self, cells: list[str]) -> float:
        """The share of a sample of the cells that leads to files."""
        hits = sum(self._best_rule(list(group.values()))[1] for group in self._groups(cells))
        return hits / len(_even_sample(cells, self._sample_size))

    def locate(self, cells: list[str]) -> tuple[list[str], str | None]:
        """Cells as absolute paths or URLs, and an example if files were not found. Empty cells stay empty."""
        paths, not_found = list(cells), None
        for by_row in self._groups(cells):
            group = list(by_row.values())
            rule, hits = self._best_rule(group)
            located = list(map(rule.apply, group))
            if hits:
                self._refuse_doubtful(rule, group[0])
                located = self._as_spelled_on_disk(located)
            elif self._root or not storage.is_url(group[0]):
                not_found = not_found or located[0]
            for row, path in zip(by_row, located, strict=True):
                paths[row] = path
        return paths, not_found

    def _groups(self, cells: list[str]) -> list[dict[int, str]]:
        """Cells by row, with `/` between folders, grouped by how they start: relative, `/`, a drive or a scheme."""
        with_backslash = next((cell for cell in cells if "\\" in cell), None)
        if with_backslash and not (os.sep == "/" and os.path.isfile(os.path.join(self._base_folder, with_backslash))):
            cells = [cell.replace("\\", "/") for cell in cells]
        if self._are_escaped(cells):
            cells = [cell if storage.is_url(cell) else unquote(cell) for cell in cells]
        groups: dict[str, dict[int, str]] = defaultdict(dict)
        for row, cell in enumerate(cells):
            if cell.startswith(("~/", "file://")):
                cell = storage.absolute(cell)
            if cell:
                groups[_anchor(cell)][row] = cell
        return list(groups.values())

    def _are_escaped(self, cells: list[str]) -> bool:
        """Below a web root, `a%20b.png` is a file's own name or else the way to write `a b.png`."""
        if not self._base_folder.startswith(WEB_SCHEMES):
            return False
        sample = [cell for cell in cells if unquote(cell) != cell and not storage.is_url(cell)][:1]
        rule = _Rule("", self._base_folder)
        return self._hits(rule, list(map(unquote, sample))) > self._hits(rule, sample)

    def _best_rule(self, cells: list[str]) -> tuple[_Rule, int]:
        """The rule for one group of cells, and for how many of a sample it finds a file."""
        anchor, sample = _anchor(cells[0]), _even_sample(cells, self._sample_size)
        best, best_hits = _Rule("", "" if anchor else self._base_folder), 0
        if storage.is_url(anchor) and not self._root:
            return best, 0
        if not (anchor and self._root) and (hits := self._hits(best, sample)):
            return best, hits
        for rules in self._other_rules(anchor, cells):
            with suppress(StorageError):  # a folder that was only a guess may be closed to us
                scores = {rule: self._hits(rule, sample) for rule in rules}
                winners = [rule for rule, hits in scores.items() if hits > best_hits and hits == max(scores.values())]
                if len(winners) > 1:
                    folders = listed(rule.folder for rule in winners)
                    raise ManifestError(f"Files such as {sample[0]} could be under any of {folders}. {ROOT_REMEDY}")
                if winners:
                    best, best_hits = winners[0], scores[winners[0]]
            if 2 * best_hits > len(sample):
                break
        return best, best_hits

    def _other_rules(self, anchor: str, cells: list[str]) -> Iterator[list[_Rule]]:
        """Sets of equally likely rules. The more of a cell a rule keeps, the sooner it comes."""
        shared = os.path.commonprefix([min(cells), max(cells)])  # noqa: RUF071 - cut at a slash below
        ends = [0, *(slash.end() for slash in re.finditer("/+", shared))]
        prefixes = [shared[:end] for end in ends if end >= len(anchor)]
        # A bare file name is too little to go on above the folder, or below it once its folders are gone.
        leaving_a_folder = [prefix for prefix in prefixes if "/" in cells[0][len(prefix) :]]
        for prefix in prefixes:
            yield [_Rule(prefix, self._base_folder)]
            if prefix in leaving_a_folder:
                for folder in self._parents:
                    yield [_Rule(prefix, folder)]
            if not prefix and not self._root:
                yield [_Rule("", os.getcwd())]
        for prefix in leaving_a_folder or [prefix for prefix in prefixes if not prefix]:
            yield [_Rule(prefix, folder) for folder in self.subfolders]

    def _hits(self, rule: _Rule, sample: list[str]) -> int:
        return len([cell for cell in sample if self._lookup.matches(rule.apply(cell))])

    def _refuse_doubtful(self, rule: _Rule, cell: str) -> None:
        """File names repeat from one split to the next, so finding them does not show that a folder is the one."""
        if not rule.folder or rule.folder == self._root or (rule.folder == self._base_folder and not rule.dropped):
            return
        found, written = storage.basename(rule.folder), rule.dropped.rstrip("/").rpartition("/")[2]
        if written in ("", ".", ".."):
            # Validation rows are often taken from the training folder.
            splits = (split_in(self._manifest_name), split_in(found))
            is_doubtful = all(splits) and splits[0] != splits[1] and splits != ("val", "train")
        elif written.casefold() == found.casefold():
            is_doubtful = False
        else:  # The folder has been renamed, or it is another one.
            is_doubtful = (
                rule.folder in self.subfolders
                or re.sub("[0-9]+", "0", written) == re.sub("[0-9]+", "0", found)
                or (split_in(written) not in ("", split_in(found)) and bool(split_in(found) or not _anchor(cell)))
            )
        if is_doubtful:
            raise ManifestError(
                f"{cell} is not where its cell says, and {rule.apply(cell)} may be another picture of that name. "
                f"If it is the same, pass root={rule.folder!r}. Otherwise restore the files, or pass their folder."
            )

    def _as_spelled_on_disk(self, paths: list[str]) -> list[str]:
        """Look up, one by one, only the paths that are likely to be spelled another way on disk."""
        settle = self._lookup.settle
        if storage.is_url(paths[0]):
            return [path if has_image_suffix(path) else settle(path) for path in paths]
        if any(settle(path) != path for path in _even_sample(paths, _LOCAL_SAMPLES)):
            return list(map(settle, paths))
        return [path if path.isascii() and has_image_suffix(path) else settle(path) for path in paths]


def split_in(name: str) -> str:
    """Which of "train", "val" and "test" a file's or folder's name says, or "" unless it says just one."""
    splits = {found[1] for word in _WORD.findall(name) if (found := _SPLIT_WORD.fullmatch(word.lower()))}
    return splits.pop() if len(splits) == 1 else ""


def _anchor(cell: str) -> str:
    """What an absolute cell starts with: `/`, a drive or a scheme. It is empty for a relative one."""
    found = _ANCHOR.match(cell)
    return found[0] if found else ""


def _even_sample(cells: list[str], count: int) -> list[str]:
    """At most `count` cells, at even steps."""
    return cells[:: math.ceil(len(cells) / count)]


def _is_top(folder: str) -> bool:
    return _URL_TOP.fullmatch(folder) is not None or storage.dirname(folder) == folder


def _join_url(folder: str, tail: str) -> str:
    if "./" not in tail:
        return storage.join(folder, tail)
    for name in tail.split("/"):
        if name not in (".", ".."):
            folder = storage.join(folder, name)
        elif name == ".." and not _is_top(folder):
            folder = storage.dirname(folder)
    return folder


class PathFinder:
    """Makes the paths of the manifest at `source` absolute."""

    def __init__(self, source: str, root: Root) -> None:
        self._source = source
        self._by_column = {}
        if isinstance(root, Mapping):
            self._by_column = {column: _Locator(source, _checked_root(folder)) for column, folder in root.items()}
            root = None
        self._default = _Locator(source, None if root is None else _checked_root(root))

    def finds_files(self, cells: list[str]) -> bool:
        return any(locator.share_found(cells) for locator in self._by_column.values() or [self._default])

    def make_absolute(self, df: pd.DataFrame, recorded: list[str] | None, is_own_csv: bool) -> dict[str, str]:
        """Change `df` in place, and return an example for each column whose files were not found."""
        named = {column_like(df, str(name)) or name: locator for name, locator in self._by_column.items()}
        require_columns(df, named)
        embedded = embedded_columns(df)
        not_found = {}
        first_users: dict[str, tuple[str, str]] = {}  # the column and cell that first led to a path
        for column in dict.fromkeys([*embedded, *named, *self._path_columns(df, recorded or [], [*named], embedded)]):
            stored = _numbers_as_text(df[column])
            cells = paths_in(stored)
            paths, example = named.get(column, self._default).locate(cells)
            if example:
                not_found[column] = example
            # The manifest's own URL may have brought a login along.
            storage.refuse_credentials(next((new for new, old in zip(paths, cells, strict=True) if new != old), ""))
            df[column] = with_paths(stored, cells, paths)
            if column in embedded or not any(cells):
                continue
            cell, path = next(filter(None, cells)), next(filter(None, paths))
            other_column, other_cell = first_users.setdefault(path, (column, cell))
            if other_column != column and column not in named:
                if other_cell != cell:
                    raise ManifestError(f"The files {other_cell} and {cell} both lead to {path}. {ROOT_REMEDY}")
                if recorded is None and not example:
                    self._refuse_shared_file((other_column, column), cell, path, is_own_csv)
        return not_found

    def _refuse_shared_file(self, columns: tuple[str, str], cell: str, path: str, is_own_csv: bool) -> None:
        """Two `columns` have one `cell`, found at `path`. A relative one may be meant to start at two folders."""
        tail, folder = cell.replace("\\", "/").removeprefix("./"), path
        if cell.startswith("~/") or _anchor(tail):
            return
        for _ in tail.split("/"):
            folder = storage.dirname(folder)
        # `save_manifest` writes whole paths, even if they are bare file names.
        is_whole_path = folder == storage.dirname(self._source) and ("/" in tail or is_own_csv)
        if not is_whole_path or any(Lookup().matches(os.path.join(other, tail)) for other in self._default.subfolders):
            raise ManifestError(
                f"Columns {listed(columns)} both lead to {path}. Put each column's own folder into "
                f"root={dict.fromkeys(columns, folder)}, or pass it as it is if they are the same pictures."
            )

    def _path_columns(self, df: pd.DataFrame, recorded: list[str], named: list[str], embedded: list[str]) -> list[str]:
        """The path columns besides those that the user has `named`."""
        found = self._default.share_found
        samples = {
            name: sampled_text(df[name]) or sampled_text(_numbers_as_text(df[name].head(_SAMPLED_NUMBERS)))
            for name in df.columns
            if name not in named and name not in embedded
        }
        images = [name for name, cells in samples.items() if mostly([has_image_suffix(cell) for cell in cells])]
        images = [name for name in images if not is_description(df[name], embedded) or found(samples[name])]
        with_folders = [name for name in images if any(map(SLASH.search, samples[name]))]
        if recorded := [name for name in samples if name in recorded]:
            # pandas carries the record along when a user adds or renames a column and saves again.
            return recorded + with_folders
        certain = named + [name for name in images if name in with_folders or _says_path(name)]
        columns = list(certain)
        for name in images:
            # Beside real paths, a column of bare file names may be only a description.
            if name not in certain and not _repeats_names(df, name, certain) and (not certain or found(samples[name])):
                columns.append(name)
        for name, cells in samples.items():
            # Without an image suffix, only the files themselves can show that a column holds paths.
            if cells and name not in images and _may_hold_paths(df, name, cells, columns) and found(cells) > 0.5:
                columns.append(name)
        return columns


def _checked_root(root: object) -> str:
    if not isinstance(root, str | os.PathLike):
        raise ConfigError(f"root must be a folder, or a dict with a folder for each column, but holds {root!r}.")
    folder = storage.absolute(root)
    storage.refuse_credentials(folder)
    if not folder.startswith(WEB_SCHEMES) and not storage.is_folder(folder):  # A web server need not show folders.
        raise ManifestError(f"root={folder!r} is not a folder. Pass the folder that holds the images.")
    return folder


def _numbers_as_text(cells: pd.Series) -> pd.Series:
    """`17` may stand for `17.jpg`."""
    return cells.astype("string") if cells.dtype.kind in "iu" else cells


def _may_hold_paths(df: pd.DataFrame, name: str, cells: list[str], known: list[str]) -> bool:
    if str(name).lower() in ("class", "angle", "label"):
        return False
    if str(name).lower() in PATH_WORDS or all(map(SLASH.search, cells)) or is_array_file(cells[0]):
        return True
    if _says_path(name):
        return not _repeats_names(df, name, known)
    return not known and not any(map(_says_path, df.columns)) and df[name].astype(str).is_unique


def _says_path(name: object) -> bool:
    return not PATH_WORDS.isdisjoint(re.findall("[a-z]+", str(name).lower()))


def _repeats_names(df: pd.DataFrame, name: str, path_columns: list[str]) -> bool:
    file_names = [SLASH.split(str(df[column].iloc[0]))[-1] for column in path_columns]
    return str(df[name].iloc[0]) in [*file_names, *map(without_suffix, file_names)]
