"""Reading and listing files."""

from __future__ import annotations

import glob as local_glob
import os
import stat
from typing import NamedTuple

from . import archives, remote
from .archives import LastArchive, could_be_archive
from .descriptors import READ_FLAGS, check_size
from .paths import is_url
from .retry import retrying


class FileInfo(NamedTuple):
    """A file's size and version, which together differ whenever its content may differ."""

    size: int
    version: object


def read_bytes(path: str, limit: int, last_archive: LastArchive | None = None) -> bytes:
    """A whole file.

    Args:
        path: A local path or a URL.
        limit: The most bytes to accept. A larger file raises `TooLargeError` unread.
        last_archive: Keeps the file's archive open for the next read, if it lies in one.
    """
    if is_url(path):
        return remote.read_bytes(path, limit)
    return retrying(lambda: _read_local(path, limit, last_archive), "read", path)


def _read_local(path: str, limit: int, last_archive: LastArchive | None) -> bytes:
    if could_be_archive(path) and (member := archives.read_inside(path, limit, last_archive)) is not None:
        return member
    descriptor = os.open(path, READ_FLAGS)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(path)
        check_size(status.st_size, limit)
        data = os.read(descriptor, status.st_size)
        while len(data) < status.st_size:
            more = os.read(descriptor, status.st_size - len(data))
            if not more:
                break
            data += more
        return data
    finally:
        os.close(descriptor)


def _member_at(path: str) -> archives.Inside | None:
    """Where the local `path` leads in an archive, unless it is the archive itself."""
    inside = archives.find_inside(path)
    if inside is None or not inside.name:
        return None
    return inside


def _inside(path: str) -> archives.Inside | None:
    """The place in an archive that the local `path` names, or None if no archive can be seen there."""
    try:
        return archives.find_inside(path)
    except (OSError, ValueError):
        return None


def read_range(path: str, start: int, length: int) -> bytes:
    """A range of a file, or less where the file ends.

    Args:
        path: A local path or a URL.
        start: The offset of the first byte.
        length: How many bytes to read.
    """

    def read() -> bytes:
        if member := _member_at(path):
            return member.read_range(start, length)
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    if length == 0:
        return b""
    if is_url(path):
        return remote.read_range(path, start, length)
    return retrying(read, "read", path)


def info(path: str) -> FileInfo:
    """The size and version of the file at `path`."""
    if path[0] == "/":  # A cache asks for every sample, so the usual case skips the set-up for retries.
        try:
            return _local_info(path)
        except OSError:
            pass
    if is_url(path):
        return FileInfo(*remote.size_and_version(path))
    return retrying(lambda: _local_info(path), "look up", path)


def _local_info(path: str) -> FileInfo:
    if could_be_archive(path) and (member := _member_at(path)):
        return FileInfo(member.size(), member.version)
    status = os.stat(path)
    return FileInfo(status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def is_file(path: str) -> bool:
    """Whether `path` is a file. A server that is down raises `StorageError`."""
    if is_url(path):
        return remote.kind(path) == "file"
    if (inside := _inside(path)) and inside.name:
        return retrying(inside.is_file, "look up", path)
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder, as a local archive also is. A server that is down raises `StorageError`."""
    if is_url(path):
        return remote.kind(path) == "directory"
    if inside := _inside(path):
        return retrying(inside.is_folder, "look up", path)
    return os.path.isdir(path)


def is_archive(path: str) -> bool:
    """Whether `path` is a local file that is named like an archive."""
    if is_url(path):
        return False
    inside = _inside(path)
    return inside is not None and not inside.name


def in_archive(path: str) -> bool:
    """Whether `path` leads into a local archive."""
    if is_url(path):
        return False
    inside = _inside(path)
    return inside is not None and bool(inside.name)


def is_packed_folder(path: str) -> bool:
    """Whether `path` is a local archive of several files, unlike a compressed manifest."""
    return is_archive(path) and retrying(lambda: archives.holds_several_files(path), "read", path)


def refuse_remote_archive(path: str) -> None:
    """Raise an error that names the remedy if `path` is an archive at a URL."""
    if is_url(path) and path in archives.possible_archives(path) and is_file(path):
        raise remote.archive_at_url(path)


def list_names(folder: str) -> list[str]:
    """The sorted names of the files and folders in a local `folder`."""
    if inside := _inside(folder):
        return sorted(retrying(inside.list_names, "list", folder))
    return sorted(os.listdir(folder))


def list_files(folder: str, *, recursive: bool = False) -> list[str]:
    """The files in a folder, as sorted paths relative to it with `/`. Links are followed, and loops end.

    Args:
        folder: A local path or a URL.
        recursive: Whether to list the folders inside it too.
    """
    if is_url(folder):
        return sorted(remote.list_files(folder, recursive))
    if inside := _inside(folder):
        return sorted(retrying(lambda: inside.list_files(recursive), "list", folder))
    return sorted(_list_local(folder, "", recursive, frozenset()))


def _list_local(folder: str, prefix: str, recursive: bool, ancestors: frozenset[str]) -> list[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return []
    names = []
    for entry in retrying(lambda: list(os.scandir(folder)), "list", folder):
        if not _leads_to_folder(entry):
            names.append(prefix + entry.name)
        elif recursive:
            names += _list_local(entry.path, f"{prefix}{entry.name}/", True, ancestors | {real})
    return names


def _leads_to_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return os.path.isdir(entry)  # Unlike `is_dir`, it does not raise on a loop of links.
    return entry.is_dir()


def glob(pattern: str) -> list[str]:
    """The files that match `pattern`, sorted. `**` stands for any depth of folders."""
    if is_url(pattern):
        return sorted(remote.glob(pattern))
    return sorted(path for path in local_glob.glob(pattern, recursive=True) if not os.path.isdir(path))
