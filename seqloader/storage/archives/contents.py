"""What an archive holds, as a tree of folders, files and links."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

_MAX_LINKS = 40  # As on Linux.
_MAC_RESOURCES = "__MACOSX"

UNPACK = "Unpack the archive, and use its folder."
COPY_AGAIN = "Download or copy the archive again."


class Member(NamedTuple):
    """Where a file lies in its archive, and how it is stored."""

    offset: int  # of its header in a zip, and of its content in a tar
    size: int
    stored_size: int
    method: int = 0  # zip's number for the compression; 0 is none
    crc: int | None = None  # None in a tar
    obstacle: str = ""  # why it cannot be read in place, in words that follow the path


def plain_name(name: str) -> str:
    """`name` with `/` between folders and no `./`, as from the top of the archive. The top itself is ""."""
    name = posixpath.normpath(name.replace("\\", "/").lstrip("/"))
    if name == ".":
        return ""
    return name


class Contents:
    """The members of one archive by their plain names. Of two with one name the later counts, as in unpacking."""

    def __init__(self) -> None:
        self.files: dict[str, Member] = {}
        self.folders: dict[str, set[str]] = {"": set()}
        self.is_whole = True  # False for a tar that breaks off, whose first members can still be read
        self._links: dict[str, str] = {}

    def add_file(self, name: str, member: Member) -> None:
        if name := self._enter(name):
            self.files[name] = member

    def add_folder(self, name: str) -> None:
        if name := self._enter(name):
            self.folders.setdefault(name, set())

    def add_link(self, name: str, target: str) -> None:
        if name := self._enter(name):
            self.files.pop(name, None)
            self._links[name] = posixpath.join(posixpath.dirname(name), target)

    def _enter(self, name: str) -> str:
        """Put a name in its folder, and return it in plain form. A name that is passed over gives ""."""
        name = plain_name(name)
        if name.partition("/")[0] in ("..", _MAC_RESOURCES):
            return ""
        self._links.pop(name, None)
        path = name
        while path:
            path, _, child = path.rpartition("/")
            is_known = path in self.folders
            self.folders.setdefault(path, set()).add(child)
            if is_known:
                break
        return name

    def resolve(self, name: str) -> str | None:
        """The plain name that `name` leads to, or None if its links loop or leave the archive."""
        if name in self.files:
            return name
        steps, path, links = name.replace("\\", "/").split("/"), "", 0
        while steps:
            path = plain_name(posixpath.join(path, steps.pop(0)))
            if path == "..":
                return None
            if path in self._links:
                links += 1
                if links > _MAX_LINKS or self._links[path].startswith("/"):
                    return None
                steps, path = self._links[path].split("/") + steps, ""
        return path

    def files_in(self, folder: str, recursive: bool, ancestors: frozenset[str] = frozenset()) -> list[str]:
        """The files under a resolved `folder`, relative to it. Links are followed, and loops end."""
        if folder in ancestors:
            return []
        names = []
        for name in self.folders[folder]:
            target = self.resolve(posixpath.join(folder, name))
            if target is None or target not in self.folders:
                names.append(name)
            elif recursive:
                names += [f"{name}/{inner}" for inner in self.files_in(target, True, ancestors | {folder})]
        return names
