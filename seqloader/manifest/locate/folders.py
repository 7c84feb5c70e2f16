"""Finding where a stored manifest's files are now.

One rule serves all the like cells of a column: drop some of the leading folders that they share, and put
another folder in front. It is chosen on a sample, so a million rows cost no million look-ups.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ... import storage
from ...errors import ManifestError, StorageError, listed, warn
from ..names import has_image_suffix
from .lookup import Lookup

_PARENTS_SEARCHED = 3
_SUBFOLDERS_SEARCHED = 100
_LOCAL_SAMPLES, _REMOTE_SAMPLES = 16, 3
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
        self._root, self._home = root, root or folder
        self._lookup = Lookup()
        self._sample_size = _REMOTE_SAMPLES if storage.is_url(self._home) else _LOCAL_SAMPLES
        self._nearby = [] if root else _parents(folder)
        self._subfolders = _subfolders(self._home)

    def count_files(self, cells: list[str]) -> int:
        """How many of a sample of cells lead to a file."""
        return sum(self._best_rule(anchor, alike)[1] for anchor, _, alike in self._groups(cells))

    def finds_most(self, cells: list[str]) -> bool:
        return 2 * self.count_files(cells) > len(_spread(cells, self._sample_size))

    def locate(self, cells: list[str]) -> tuple[list[str], str | None]:
        """Cells as absolute paths or URLs, and an example if files were not found. Empty cells stay empty."""
        paths, lost = list(cells), None
        for anchor, rows, alike in self._groups(cells):
            rule, hits = self._best_rule(anchor, alike)
            located = list(map(rule.apply, alike))
            if hits:
                self._warn_of_guess(rule)
                located = self._settled(located)
            elif self._root or not storage.is_url(anchor):
                lost = lost or located[0]
            for row, path in zip(rows, located, strict=True):
                paths[row] = path
        return paths, lost

    def _groups(self, cells: list[str]) -> Iterator[tuple[str, list[int], list[str]]]:
        """Cells with `/` between folders, grouped by how they start: relative, `/`, a drive or a scheme."""
        slanted = next((cell for cell in cells if "\\" in cell), None)
        literal = slanted is None or (os.sep == "/" and os.path.isfile(os.path.join(self._home, slanted)))
        groups: dict[str, tuple[list[int], list[str]]] = {}
        for row, cell in enumerate(cells):
            if not cell:
                continue
            cell = cell if literal else cell.replace("\\", "/")
            if cell.startswith(("~/", "file://")):
                cell = storage.absolute(cell)
            anchor = "/" if cell[0] == "/" else _ANCHOR.findall(cell[:40])[0] if ":" in cell else ""
            rows, alike = groups.get(anchor) or groups.setdefault(anchor, ([], []))
            rows.append(row)
            alike.append(cell)
        return ((anchor, rows, alike) for anchor, (rows, alike) in groups.items())

    def _best_rule(self, anchor: str, cells: list[str]) -> tuple[_Rule, int]:
        plain = _Rule("", "" if anchor else self._home)
        sample = _spread(cells, self._sample_size)
        if storage.is_url(anchor) and not self._root:
            return plain, 0
        if not (anchor and self._root) and (hits := self._hits(plain, sample)):
            return plain, hits
        best, best_hits = plain, 0
        for rivals in self._other_rules(anchor, cells):
            with suppress(StorageError):  # a folder that was only a guess may be closed to us
                scores = {rule: self._hits(rule, sample) for rule in rivals}
                winners = [rule for rule, hits in scores.items() if hits > best_hits and hits == max(scores.values())]
                if len(winners) > 1:
                    raise ManifestError(
                        f"{sample[0]} could be under any of {listed(rule.folder for rule in winners)}. "
                        "Pass the right one as root=."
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
        telling = [prefix for prefix in prefixes if "/" in cells[0][len(prefix) :]]
        for prefix in prefixes:
            for folder in [self._home, *(self._nearby if prefix in telling else [])]:
                yield [_Rule(prefix, folder)]
            if not prefix and not self._root:
                yield [_Rule("", os.getcwd())]
        for prefix in telling or [prefix for prefix in prefixes if not prefix]:
            yield [_Rule(prefix, folder) for folder in self._subfolders]

    def _hits(self, rule: _Rule, sample: list[str]) -> int:
        return sum(bool(self._lookup.matches(rule.apply(cell))) for cell in sample)

    def _warn_of_guess(self, rule: _Rule) -> None:
        if rule.dropped and rule.folder in self._subfolders:
            warn(f"The files under {rule.dropped} were taken from {rule.folder}. Confirm it with root=.")

    def _settled(self, paths: list[str]) -> list[str]:
        """Look up, one by one, only the paths that are likely to be spelled another way on disk."""
        settle = self._lookup.settle
        if storage.is_url(paths[0]):
            return [path if has_image_suffix(path) else settle(path) for path in paths]
        if any(settle(path) != path for path in _spread(paths, _LOCAL_SAMPLES)):
            return list(map(settle, paths))
        return [path if path.isascii() and has_image_suffix(path) else settle(path) for path in paths]


def _spread(cells: list[str], count: int) -> list[str]:
    return cells[:: -(-len(cells) // count)]


def _join_url(folder: str, tail: str) -> str:
    if "./" not in tail:
        return storage.join(folder, tail)
    for name in tail.split("/"):
        if name == "..":
            folder = folder if _URL_TOP.fullmatch(folder) else storage.dirname(folder)
        elif name != ".":
            folder = storage.join(folder, name)
    return folder


def _parents(folder: str) -> list[str]:
    parents: list[str] = []
    while len(parents) < _PARENTS_SEARCHED and not _URL_TOP.fullmatch(folder) and storage.dirname(folder) != folder:
        folder = storage.dirname(folder)
        parents.append(folder)
    return parents


def _subfolders(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        visible = (entry.path for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__")))
        return sorted(islice(visible, _SUBFOLDERS_SEARCHED))
    return []
