"""Finding where a stored manifest's files are now.

One rule serves all the cells of a column that start the same way: drop some of the leading folders that they
share, and put another folder in front. It is chosen on a sample, so a million rows cost no million look-ups.
"""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ... import storage
from ...errors import ManifestError, StorageError, listed, warn
from ..names import has_image_suffix
from .lookup import Lookup

ROOT_REMEDY = "Pass their folder as root=, or a folder for each column as root={column: folder}."

_PARENTS_SEARCHED = 3
_SUBFOLDERS_SEARCHED = 100
_LOCAL_SAMPLES = 16
_REMOTE_SAMPLES = 3
_ANCHOR = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|[A-Za-z]:/|/|")
_URL_TOP = re.compile(r"[^/]+:/+[^/]*")


class _Rule(NamedTuple):
    dropped: str  # the text that goes from the start of each cell
    folder: str  # what takes its place; "" leaves the cell as it is

    def apply(self, cell: str) -> str:
        if not self.folder:
            return cell
        tail = cell[len(self.dropped) :]
        if storage.is_url(self.folder):
            return _join_url(self.folder, tail)
        return os.path.normpath(f"{self.folder.rstrip(os.sep)}{os.sep}{tail}")


class Locator:
    """Looks under `root` if there is one, else around `folder`, where the manifest is.

    It never contacts a server that only a cell names.
    """

    def __init__(self, folder: str, root: str | None) -> None:
        self._root, self._base_folder = root, root or folder
        self._lookup = Lookup()
        self._sample_size = _LOCAL_SAMPLES
        if storage.is_url(self._base_folder):
            self._sample_size = _REMOTE_SAMPLES
        self._parents: list[str] = []
        if not root:
            self._parents = _parents(folder)
        self._subfolders = subfolders(self._base_folder)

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
                self._warn_of_guess(rule)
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
        if anchor:
            plain = _Rule("", "")
        else:
            plain = _Rule("", self._base_folder)
        sample = _even_sample(cells, self._sample_size)
        if storage.is_url(anchor) and not self._root:
            return plain, 0
        if not (anchor and self._root) and (hits := self._hits(plain, sample)):
            return plain, hits
        best, best_hits = plain, 0
        for rules in self._other_rules(anchor, cells):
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

    def _warn_of_guess(self, rule: _Rule) -> None:
        if rule.dropped and rule.folder in self._subfolders:
            warn(f"The files under {rule.dropped} were taken from {rule.folder}. Confirm it with root=.")

    def _as_spelled_on_disk(self, paths: list[str]) -> list[str]:
        """Look up, one by one, only the paths that are likely to be spelled another way on disk."""
        settle = self._lookup.settle
        if storage.is_url(paths[0]):
            return [path if has_image_suffix(path) else settle(path) for path in paths]
        if any(settle(path) != path for path in _even_sample(paths, _LOCAL_SAMPLES)):
            return list(map(settle, paths))
        return [path if path.isascii() and has_image_suffix(path) else settle(path) for path in paths]


def is_relative(cell: str) -> bool:
    return bool(cell) and not cell.startswith("~/") and not _anchor(cell.replace("\\", "/"))


def _anchor(cell: str) -> str:
    """What an absolute cell starts with: `/`, a drive or a scheme. It is empty for a relative one."""
    if cell[0] == "/":
        return "/"
    if ":" in cell:
        return _ANCHOR.findall(cell[:40])[0]
    return ""


def _even_sample(cells: list[str], count: int) -> list[str]:
    """At most `count` cells, at even steps."""
    return cells[:: math.ceil(len(cells) / count)]


def _join_url(folder: str, tail: str) -> str:
    if "./" not in tail:
        return storage.join(folder, tail)
    for name in tail.split("/"):
        if name == "..":
            if not _URL_TOP.fullmatch(folder):
                folder = storage.dirname(folder)
        elif name != ".":
            folder = storage.join(folder, name)
    return folder


def _parents(folder: str) -> list[str]:
    parents: list[str] = []
    while len(parents) < _PARENTS_SEARCHED and not _URL_TOP.fullmatch(folder) and storage.dirname(folder) != folder:
        folder = storage.dirname(folder)
        parents.append(folder)
    return parents


def subfolders(folder: str) -> list[str]:
    if storage.is_archive(folder) or storage.in_archive(folder):
        paths = [storage.join(folder, name) for name in storage.list_names(folder) if not name.startswith(".")]
        return list(islice(filter(storage.is_folder, paths), _SUBFOLDERS_SEARCHED))
    with suppress(OSError), os.scandir(folder) as entries:
        visible = (entry.path for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__")))
        return sorted(islice(visible, _SUBFOLDERS_SEARCHED))
    return []
