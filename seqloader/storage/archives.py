"""Paths that lead into zip and tar files, such as `cad.zip/Nut/a.png`.

An archive is opened for each read, or for a few in a row. So threads and forks share no handle, none stays open, and
a changed archive is noticed at once. Nothing is ever unpacked to disk.
"""

from __future__ import annotations

import errno
import os
import re
import stat
import threading
from contextlib import closing
from typing import NamedTuple

from ..concurrency import PerProcess
from ..errors import ManifestError, SampleError
from .access import READ_FLAGS, check_size
from .archive_formats import COMPRESSED, COPY_AGAIN, UNPACK, Contents, Member, read_contents, read_stored, unzip

Version = tuple[int, int, int]

_SUFFIX = re.compile(r"\.(?i:zip|tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2|txz|7z|rar)(?![^/\\])")
_MAX_INFLATED_FOR_A_RANGE = 16 << 20

_known: dict[str, tuple[set[Version], Contents]] = {}
_opening = PerProcess(threading.Lock)

could_be_archive = _SUFFIX.search


def possible_archives(path: str) -> list[str]:
    """Each start of `path` that is named like an archive, shortest first."""
    return [path[: suffix.end()] for suffix in _SUFFIX.finditer(path)]


def find_inside(path: str) -> Inside | None:
    """The archive that the local `path` is or leads into, if any. A folder that is named like one is a folder."""
    for archive in possible_archives(path):
        status = os.stat(archive)
        if stat.S_ISREG(status.st_mode):
            return Inside(archive, path[len(archive) + 1 :], _version(status))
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
                return Inside(archive, name, _version(status)).read(descriptor, limit)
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

    @property
    def path(self) -> str:
        return os.path.join(self.archive, self.name)

    def kind(self) -> str | None:
        """Either "file", "directory" or None."""
        contents = _contents(self.archive, self.version)
        name = contents.resolve(self.name)
        if name in contents.folders:
            return "directory"
        if name in contents.files:
            return "file"
        return None

    def list_files(self, recursive: bool) -> list[str]:
        contents, folder = self._folder()
        return contents.files_in(folder, recursive, self.archive)

    def list_names(self) -> set[str]:
        contents, folder = self._folder()
        return contents.folders[folder]

    def member(self) -> Member:
        contents = _contents(self.archive, self.version)
        if member := contents.files.get(contents.resolve(self.name) or ""):
            return member
        if not contents.is_whole:
            raise self._cut_off()
        raise FileNotFoundError(self.path)

    def read(self, descriptor: int, limit: int) -> bytes:
        """`descriptor` is the open archive, of this place's version."""
        member = self.member()
        check_size(max(member.size, member.stored_size), limit)
        data = self._read(descriptor, member)
        if len(data) < member.size:
            raise self._cut_off()
        return data

    def read_range(self, start: int, length: int) -> bytes:
        with open(self.archive, "rb", buffering=0) as file:
            # By the open file's own version: the path may have come to name another archive since it was looked up.
            place = self._replace(version=_version(os.fstat(file.fileno())))
            member = place.member()
            if not member.method:
                return place._read(file.fileno(), member, (start, max(min(length, member.size - start), 0)))
            if max(member.size, member.stored_size) > _MAX_INFLATED_FOR_A_RANGE:
                raise ManifestError(f"{self.path} is compressed, so its records have no random access. {UNPACK}")
            return place._read(file.fileno(), member)[start : start + length]

    def _read(self, descriptor: int, member: Member, span: tuple[int, int] | None = None) -> bytes:
        """The whole member, or the start and length in `span` of one that is not compressed."""
        if member.obstacle:
            raise SampleError(member.obstacle, UNPACK, path=self.path)
        try:
            if span is None and member.crc is not None:
                return unzip(descriptor, member)
            data = read_stored(descriptor, member, *(span or (0, member.size)))
        except SampleError as error:
            raise error.at(path=self.path) from None
        if _version(os.fstat(descriptor)) != self.version:  # No checksum says that the bytes are still this member's.
            raise _being_changed()
        return data

    def _folder(self) -> tuple[Contents, str]:
        contents = _contents(self.archive, self.version)
        if not contents.is_whole:
            cause = f"is cut off or damaged after {len(contents.files):,} files"
            raise ManifestError(f"{self.archive} {cause}. {COPY_AGAIN}")
        folder = contents.resolve(self.name)
        if folder is None or folder not in contents.folders:
            raise FileNotFoundError(self.path)
        return contents, folder

    def _cut_off(self) -> SampleError:
        cause = "is not in the part of its archive that can be read, as the rest is cut off or damaged"
        return SampleError(cause, COPY_AGAIN, kind="truncated", path=self.path)


def _version(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _being_changed() -> OSError:
    return OSError(errno.ESTALE, "The archive is being changed")


def _contents(archive: str, version: Version) -> Contents:
    """What the file `archive` holds. It is read once in a process, and again when its `version` has changed."""
    known = _known.get(archive)
    if known is None or version not in known[0]:
        with _opening.get(), open(archive, "rb") as file:
            known = _known.get(archive)
            if known is None or version not in known[0]:
                # One file has two versions on Windows, where these two calls mean different things by ctime.
                opened, named = os.fstat(file.fileno()), os.stat(archive)
                versions = {_version(opened), _version(named)}
                if version not in versions or not os.path.samestat(opened, named):
                    raise _being_changed()
                known = _known[archive] = versions, read_contents(archive, file)
    return known[1]


def holds_several_files(archive: str) -> bool:
    """Whether the local file `archive` is more than one packed file, as a compressed manifest is."""
    with open(archive, "rb") as file:
        is_compressed = COMPRESSED.match(file.read(16))
        version = _version(os.fstat(file.fileno()))
    if is_compressed:  # Looking inside could take minutes, and pandas names its files rows.csv.tar.gz.
        return not re.search(r"\.(csv|tsv|txt|pkl|pickle|parquet)\.", os.path.basename(archive), re.IGNORECASE)
    try:
        names = _contents(archive, version).files
    except ManifestError:
        return False
    return sum(not os.path.basename(name).startswith("._") for name in names) > 1
