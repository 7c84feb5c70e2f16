"""Finding the file that a path means, when it lacks its suffix or differs in letter case or Unicode form."""

from __future__ import annotations

import os
from contextlib import suppress

from ... import storage
from ...errors import ManifestError, listed
from ..names import composed, has_image_suffix, without_suffix


class Lookup:
    """Lists each folder at most once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def matches(self, path: str) -> list[str]:
        """The path itself if it is a file, else the files that it may stand for."""
        if storage.is_url(path) and has_image_suffix(path):
            return [path] if storage.is_file(path) else []
        if not storage.is_url(path) and os.path.isfile(path):
            return [path]
        return [match for match in self._alike(path) if storage.is_url(match) or os.path.isfile(match)]

    def settle(self, path: str) -> str:
        """The one file that `path` means, or `path` itself if there is none."""
        matches = self.matches(path)
        if len(matches) > 1:
            raise ManifestError(f"{path} could be any of {listed(matches)}. Write the whole file name in its cell.")
        return matches[0] if matches else path

    def _alike(self, path: str) -> list[str]:
        parent = storage.dirname(path)
        if parent == path:
            return []
        folders = [parent] if storage.is_url(parent) or os.path.isdir(parent) else self._alike(parent)
        key = _folded(storage.basename(path))
        return [storage.join(folder, name) for folder in folders for name in self._listing(folder).get(key, [])]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(ValueError, FileNotFoundError, NotADirectoryError, PermissionError):
                for name in storage.list_files(folder) if storage.is_url(folder) else sorted(os.listdir(folder)):
                    listing.setdefault(_folded(name), []).append(name)
                    if has_image_suffix(name):
                        listing.setdefault(_folded(without_suffix(name)), []).append(name)
        return self._listings[folder]


def _folded(name: str) -> str:
    return composed(name).casefold()
