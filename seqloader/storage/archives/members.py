"""Finding the archive in a path, and reading the file or folder that the rest of the path names."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from ...errors import ManifestError, SampleError
from ..descriptors import READ_FLAGS, check_size, read_descriptor
from . import zips
from .contents import COPY_AGAIN, UNPACK, Contents, Member
from .opening import Version, contents_of, version_of

_SUFFIX = re.compile(r"\.(?i:zip|tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2|txz|7z|rar)(?![^/\\])")
_MAX_INFLATED_FOR_A_RANGE = 16 << 20

could_be_archive = _SUFFIX.search


def possible_archives(path: str) -> Iterator[str]:
    """Each start of `path` that is named like an archive, shortest first."""
    for suffix in _SUFFIX.finditer(path):
        yield path[: suffix.end()]


def find_inside(path: str) -> Inside | None:
    """The archive that the local `path` is or leads into, if any. A folder that is named like one is a folder."""
    position = 0
    while suffix := _SUFFIX.search(path, position):
        position = suffix.end()
        status = os.stat(path[:position])
        if stat.S_ISREG(status.st_mode):
            return Inside(path[:position], path[position + 1 :], version_of(status))
    return None


class LastArchive:
    """Keeps one archive open for a few reads in a row, by one thread. Opening and closing each give up the GIL."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def open(self, archive: str) -> int:
        if archive not in self._descriptors:
            self.close()
            self._descriptors[archive] = os.open(archive, READ_FLAGS)
        return self._descriptors[archive]

    def close(self) -> None:
        if self._descriptors:
            os.close(self._descriptors.popitem()[1])


def read_inside(path: str, limit: int, last: LastArchive | None = None) -> bytes | None:
    """The member that the local `path` names, or None if it leads into no archive.

    This runs for every picture, and each system call gives up the GIL, so the archive is not looked up first.
    """
    if last is None:
        with closing(LastArchive()) as last:
            return read_inside(path, limit, last)
    for archive in possible_archives(path):
        name = path[len(archive) + 1 :]
        if not name:
            return None
        try:
            descriptor = last.open(archive)
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                return Inside(archive, name, version_of(status)).read(descriptor, limit)
        except OSError:
            last.close()  # A retry then opens whatever the path names by now.
            if not os.path.isdir(archive):  # Windows opens no folder.
                raise
    return None


class Inside(NamedTuple):
    """A place in an archive, which need not exist."""

    archive: str
    name: str  # "" for the top folder
    version: Version

    def size(self) -> int:
        return self._member(self.version).size

    def is_file(self) -> bool:
        contents = contents_of(self.archive, self.version)
        return contents.resolve(self.name) in contents.files

    def is_folder(self) -> bool:
        if not self.name:
            return True
        contents = contents_of(self.archive, self.version)
        return contents.resolve(self.name) in contents.folders

    def list_files(self, recursive: bool) -> list[str]:
        contents, folder = self._folder()
        return contents.files_in(folder, recursive)

    def list_names(self) -> list[str]:
        contents, folder = self._folder()
        return list(contents.folders[folder])

    def read(self, descriptor: int, limit: int) -> bytes:
        """`descriptor` is the open archive, of this place's version."""
        try:
            member = self._readable_member(self.version)
            check_size(max(member.size, member.stored_size), limit)
            if member.crc is not None:
                return zips.read_member(descriptor, member)
            data = read_descriptor(descriptor, member.offset, member.size)
            if len(data) < member.size:
                raise self._cut_off()
            return data
        except SampleError as error:
            raise error.at(path=self._path) from None

    def read_range(self, start: int, length: int) -> bytes:
        descriptor = os.open(self.archive, READ_FLAGS)
        try:
            # By the open file's own version: the path may have come to name another archive since it was looked up.
            member = self._readable_member(version_of(os.fstat(descriptor)))
            if member.method:
                if max(member.size, member.stored_size) > _MAX_INFLATED_FOR_A_RANGE:
                    raise ManifestError(f"{self._path} is compressed, so its records have no random access. {UNPACK}")
                return zips.read_member(descriptor, member)[start : start + length]
            offset = member.offset
            if member.crc is not None:
                offset = zips.content_offset(descriptor, member)
            return read_descriptor(descriptor, offset + start, max(min(length, member.size - start), 0))
        except SampleError as error:
            raise error.at(path=self._path) from None
        finally:
            os.close(descriptor)

    @property
    def _path(self) -> str:
        return os.path.join(self.archive, self.name)

    def _member(self, version: Version) -> Member:
        contents = contents_of(self.archive, version)
        member = contents.files.get(contents.resolve(self.name) or "")
        if member is not None:
            return member
        if not contents.is_whole:
            raise self._cut_off()
        raise FileNotFoundError(self._path)

    def _readable_member(self, version: Version) -> Member:
        member = self._member(version)
        if member.obstacle:
            raise SampleError(member.obstacle, UNPACK)
        return member

    def _folder(self) -> tuple[Contents, str]:
        contents = contents_of(self.archive, self.version)
        if not contents.is_whole:
            raise ManifestError(
                f"{self.archive} is cut off or damaged after {len(contents.files):,} files. {COPY_AGAIN}"
            )
        folder = contents.resolve(self.name)
        if folder is None or folder not in contents.folders:
            raise FileNotFoundError(self._path)
        return contents, folder

    def _cut_off(self) -> SampleError:
        cause = "is not in the part of its archive that can be read, as the rest is cut off or damaged"
        return SampleError(cause, COPY_AGAIN, kind="truncated", path=self._path)
