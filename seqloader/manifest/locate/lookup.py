"""Finding the file that a path means, when it lacks its suffix or differs in letter case or Unicode form."""

from __future__ import annotations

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
            if storage.is_file(path):
                return [path]
            return []
        if not storage.is_url(path) and storage.is_file(path):
            return [path]
        return [match for match in self._other_spellings(path) if storage.is_url(match) or storage.is_file(match)]

    def settle(self, path: str) -> str:
        """The one file that `path` means, or `path` itself if there is none."""
        matches = self.matches(path)
        if len(matches) > 1:
            raise ManifestError(f"{path} could be any of {listed(matches)}. Write the whole file name in its cell.")
        if not matches:
            return path
        return matches[0]

    def _other_spellings(self, path: str) -> list[str]:
        parent = storage.dirname(path)
        if parent == path:
            return []
        if storage.is_url(parent) or storage.is_folder(parent):
            folders = [parent]
        else:
            folders = self._other_spellings(parent)
        key = _folded(storage.basename(path))
        return [storage.join(folder, name) for folder in folders for name in self._listing(folder).get(key, [])]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(ValueError, FileNotFoundError, NotADirectoryError, PermissionError):
                for name in _names_in(folder):
                    listing.setdefault(_folded(name), []).append(name)
                    if has_image_suffix(name):
                        listing.setdefault(_folded(without_suffix(name)), []).append(name)
        return self._listings[folder]


def _names_in(folder: str) -> list[str]:
    if storage.is_url(folder):
        return storage.list_files(folder)
    return storage.list_names(folder)


def _folded(name: str) -> str:
    return composed(name).casefold()
