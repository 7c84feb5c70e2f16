"""Finding which columns of a stored manifest hold paths, and where their files are now.

One rule serves all the cells of a column that start the same way: drop some of the leading folders that they
share, and put another folder in front. It is chosen on a sample, so a million rows cost no million look-ups.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

import pandas as pd

from .. import storage
from ..errors import ManifestError, StorageError, listed
from .columns import embedded_columns, is_description, mostly, sampled_text
from .names import PATH_WORDS, SLASH, composed, has_image_suffix, without_suffix

ROOT_REMEDY = "Pass their folder as root=, or a folder for each column as root={column: folder}."
WEB_SCHEMES = ("http://", "https://")

_PARENTS_SEARCHED = 3
_SUBFOLDERS_SEARCHED = 100
_LOCAL_SAMPLES = 16
_REMOTE_SAMPLES = 3
_SAMPLED_NUMBERS = 1000
_NEVER_PATHS = {"class", "angle", "label"}
_ANCHOR = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|[A-Za-z]:/|/")
_URL_TOP = re.compile(r"[^/]+:/+[^/]*")
_URL_ESCAPES = str.maketrans({"%": "%25", "#": "%23", "?": "%3F"})
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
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
    is_escaped: bool = False  # whether the cells are written as in a URL, with %20 for a space

    def apply(self, cell: str) -> str:
        if not self.folder:
            return cell
        tail = cell[len(self.dropped) :]
        if self.folder.startswith(WEB_SCHEMES) and not self.is_escaped:
            tail = tail.translate(_URL_ESCAPES)
        elif self.dropped.startswith(WEB_SCHEMES) and not self.folder.startswith(WEB_SCHEMES):
            tail = unquote(tail)
        if storage.is_url(self.folder):
            return _join_url(self.folder, tail)
        return os.path.normpath(f"{self.folder.rstrip(os.sep)}{os.sep}{tail}")


class Locator:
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
        self._subfolders = _subfolders(self._base_folder)

    def count_files(self, cells: list[str]) -> int:
        """How many of a sample of cells lead to a file."""
        return sum(self._best_rule(anchor, group)[1] for anchor, _, group in self._groups(cells))

    def finds_most(self, cells: list[str]) -> bool:
        return 2 * self.count_files(cells) > len(_even_sample(cells, self._sample_size))

    def locate(self, cells: list[str]) -> tuple[list[str], str | None]:
        """Cells as absolute paths or URLs, and an example if files were not found. Empty cells stay empty."""
        paths, not_found = list(cells), None
        for anchor, rows, group in self._groups(cells):
            rule, hits = self._best_rule(anchor, group)
            located = list(map(rule.apply, group))
            if hits:
                self._refuse_doubtful(rule, group[0])
                located = self._as_spelled_on_disk(located)
            elif not_found is None and (self._root or not storage.is_url(anchor)):
                not_found = located[0]
            for row, path in zip(rows, located, strict=True):
                paths[row] = path
        return paths, not_found

    def _groups(self, cells: list[str]) -> Iterator[tuple[str, list[int], list[str]]]:
        """Cells with `/` between folders, grouped by how they start: relative, `/`, a drive or a scheme."""
        with_backslash = next((cell for cell in cells if "\\" in cell), None)
        keep_backslashes = with_backslash is None or (
            os.sep == "/" and os.path.isfile(os.path.join(self._base_folder, with_backslash))
        )
        groups: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
        for row, cell in enumerate(cells):
            if not cell:
                continue
            if not keep_backslashes:
                cell = cell.replace("\\", "/")
            if cell.startswith(("~/", "file://")):
                cell = storage.absolute(cell)
            rows, group = groups[_anchor(cell)]
            rows.append(row)
            group.append(cell)
        return ((anchor, rows, group) for anchor, (rows, group) in groups.items())

    def _best_rule(self, anchor: str, cells: list[str]) -> tuple[_Rule, int]:
        is_escaped = anchor in WEB_SCHEMES or self._are_escaped(cells)
        plain = _Rule("", "" if anchor else self._base_folder, is_escaped)
        sample = _even_sample(cells, self._sample_size)
        if storage.is_url(anchor) and not self._root:
            return plain, 0
        if not (anchor and self._root) and (hits := self._hits(plain, sample)):
            return plain, hits
        best, best_hits = plain, 0
        for guesses in self._other_rules(anchor, cells):
            rules = [rule._replace(is_escaped=is_escaped) for rule in guesses]
            with suppress(StorageError):  # a folder that was only a guess may be closed to us
                scores = {rule: self._hits(rule, sample) for rule in rules}
                winners = [rule for rule, hits in scores.items() if hits > best_hits and hits == max(scores.values())]
                if len(winners) > 1:
                    raise ManifestError(
                        f"Files such as {sample[0]} could be under any of {listed(rule.folder for rule in winners)}. "
                        f"{ROOT_REMEDY}"
                    )
                if winners:
                    best, best_hits = winners[0], scores[winners[0]]
            if 2 * best_hits > len(sample):
                break
        return best, best_hits

    def _are_escaped(self, cells: list[str]) -> bool:
        """Below a web root, `a%20b.png` is a file's own name or else the way to write `a b.png`."""
        if not self._base_folder.startswith(WEB_SCHEMES):
            return False
        sample = list(islice(filter(_ESCAPE.search, cells), 1))
        as_name, as_url = (_Rule("", self._base_folder, is_escaped) for is_escaped in (False, True))
        return self._hits(as_url, sample) > self._hits(as_name, sample)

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
            yield [_Rule(prefix, folder) for folder in self._subfolders]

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
                rule.folder in self._subfolders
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


def refuse_shared_file(manifest_folder: str, columns: tuple[str, str], cell: str, path: str, is_own: bool) -> None:
    """Two `columns` have one `cell`, found at `path`. If it is relative, it may be meant to start at two folders.

    `is_own` says that `save_manifest` wrote the cell, so that even a bare file name is a whole path.
    """
    tail = cell.replace("\\", "/")
    if not cell or cell.startswith("~/") or _anchor(tail):
        return
    tail, folder = tail.removeprefix("./"), path
    for _ in tail.split("/"):
        folder = storage.dirname(folder)
    shared = f"Columns {columns[0]!r} and {columns[1]!r} both lead to {path}"
    remedy = f"Pass a folder for each column, as in root={dict.fromkeys(columns, 'FOLDER')}."
    nearby = _subfolders(folder)
    if folder != manifest_folder:
        nearby += [sibling for sibling in _subfolders(storage.dirname(folder)) if sibling != folder]
    for other in nearby:
        if twins := Lookup().matches(os.path.join(other, tail)):
            raise ManifestError(f"{shared}, but {twins[0]} exists too. {remedy}")
    if folder != manifest_folder or not ("/" in tail or is_own):
        raise ManifestError(
            f"{shared}. If they are the same pictures, pass root={dict.fromkeys(columns, folder)}. Otherwise put "
            "each column's own folder there."
        )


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


def _subfolders(folder: str) -> list[str]:
    if storage.is_archive(folder) or storage.in_archive(folder):
        paths = [storage.join(folder, name) for name in storage.list_names(folder) if not name.startswith(".")]
        return list(islice(filter(storage.is_folder, paths), _SUBFOLDERS_SEARCHED))
    with suppress(OSError), os.scandir(folder) as entries:
        visible = (entry.path for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__")))
        return sorted(islice(visible, _SUBFOLDERS_SEARCHED))
    return []


def guess_path_columns(df: pd.DataFrame, recorded: list[str] | None, locator: Locator, named: list[str]) -> list[str]:
    """The path columns besides those that the user has `named`."""
    embedded = embedded_columns(df)
    samples = {
        name: sampled_text(df[name]) or sampled_text(numbers_as_text(df[name].head(_SAMPLED_NUMBERS)))
        for name in df.columns
        if name not in named and name not in embedded
    }
    images = [name for name, cells in samples.items() if mostly([has_image_suffix(cell) for cell in cells])]
    images = [name for name in images if not is_description(df[name], embedded) or locator.count_files(samples[name])]
    if recorded := [name for name in samples if name in (recorded or [])]:
        # pandas carries the record along when a user adds or renames a column and saves again.
        return recorded + [name for name in images if name not in recorded and any(map(SLASH.search, samples[name]))]
    # Beside real paths, a column of bare file names may be only a description.
    columns = [name for name in images if _says_path(name) or any(map(SLASH.search, samples[name]))]
    certain = [*named, *columns]
    for name in images:
        if name in certain or _repeats_file_names(df, name, certain):
            continue
        if not certain or locator.count_files(samples[name]):
            columns.append(name)
    for name, cells in samples.items():
        # Without an image suffix, only the files themselves can show that a column holds paths.
        if name in images or not cells:
            continue
        if _may_hold_paths(df, name, cells, [*named, *columns]) and locator.finds_most(cells):
            columns.append(name)
    return columns


def numbers_as_text(cells: pd.Series) -> pd.Series:
    """`17` may stand for `17.jpg`."""
    if cells.dtype.kind in "iu":
        return cells.astype("string")
    return cells


def _may_hold_paths(df: pd.DataFrame, name: str, cells: list[str], known: list[str]) -> bool:
    if str(name).lower() in _NEVER_PATHS:
        return False
    if str(name).lower() in PATH_WORDS or all(map(SLASH.search, cells)) or cells[0].lower().endswith(".npy"):
        return True
    if _says_path(name):
        return not _repeats_file_names(df, name, known)
    return not known and not any(map(_says_path, df.columns)) and df[name].astype(str).is_unique


def _says_path(name: object) -> bool:
    return not PATH_WORDS.isdisjoint(re.findall("[a-z]+", str(name).lower()))


def _repeats_file_names(df: pd.DataFrame, name: str, path_columns: list[str]) -> bool:
    file_names = [SLASH.split(str(df[column].iloc[0]))[-1] for column in path_columns]
    return str(df[name].iloc[0]) in [*file_names, *map(without_suffix, file_names)]
