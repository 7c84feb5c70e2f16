"""Reading and listing files."""

from __future__ import annotations

import glob as local_glob
import os
import stat
from typing import NamedTuple

from ..errors import SeqloaderError
from .paths import filesystem, is_url
from .retry import retrying

# Non-blocking, so that opening a named pipe by mistake does not hang.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_REMOTE_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")


class FileInfo(NamedTuple):
    """A file's size and version, which together differ whenever its content may differ."""

    size: int
    version: object


class TooLargeError(SeqloaderError):
    """The file is past the caller's limit. The message says by how much, and reads on from the path."""


def read_bytes(path: str, limit: int) -> bytes:
    """A whole file.

    Args:
        path: A local path or a URL.
        limit: The most bytes to accept. A larger file raises `TooLargeError` unread.
    """
    if is_url(path):
        return retrying(lambda: _read_remote(path, limit), "read", path)
    return retrying(lambda: _read_local(path, limit), "read", path)


def _read_local(path: str, limit: int) -> bytes:
    descriptor = os.open(path, _READ_FLAGS)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(path)
        _check_size(status.st_size, limit)
        data = os.read(descriptor, status.st_size)
        while len(data) < status.st_size:
            more = os.read(descriptor, status.st_size - len(data))
            if not more:
                break
            data += more
        return data
    finally:
        os.close(descriptor)


def _read_remote(url: str, limit: int) -> bytes:
    files, path = filesystem(url)
    _check_size(files.size(path) or 0, limit)
    return bytes(files.cat_file(path))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(f"has {size:,} bytes, past the limit of {limit:,}")


def read_range(path: str, start: int, length: int) -> bytes:
    """A range of a file, or less where the file ends.

    Args:
        path: A local path or a URL.
        start: The offset of the first byte.
        length: How many bytes to read.
    """

    def read() -> bytes:
        if is_url(path):
            files, inner = filesystem(path)
            return bytes(files.cat_file(inner, start=start, end=start + length))
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    if length == 0:
        return b""
    return retrying(read, "read", path)


def info(path: str) -> FileInfo:
    """The size and version of the file at `path`."""
    if path[0] == "/":  # A cache asks for every sample, so the usual case skips the set-up for retries.
        try:
            return _local_info(path)
        except OSError:
            pass
    if is_url(path):
        return retrying(lambda: _remote_info(path), "look up", path)
    return retrying(lambda: _local_info(path), "look up", path)


def _local_info(path: str) -> FileInfo:
    status = os.stat(path)
    return FileInfo(status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def _remote_info(url: str) -> FileInfo:
    files, path = filesystem(url)
    details = files.info(path)
    for key in _REMOTE_VERSION_KEYS:
        if details.get(key):
            return FileInfo(details["size"], str(details[key]))
    return FileInfo(details["size"], "")


def is_file(path: str) -> bool:
    """Whether `path` is a file. A server that is down raises `StorageError`."""
    if is_url(path):
        return _remote_type(path) == "file"
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder. A server that is down raises `StorageError`."""
    if is_url(path):
        return _remote_type(path) == "directory"
    return os.path.isdir(path)


def _remote_type(url: str) -> str | None:
    # fsspec's own `isfile` answers False when the server is down.
    files, path = filesystem(url)
    try:
        return str(retrying(lambda: files.info(path)["type"], "look up", url))
    except FileNotFoundError:
        return None


def list_files(folder: str, *, recursive: bool = False) -> list[str]:
    """The files in a folder, as sorted paths relative to it with `/`. Links are followed, and loops end.

    Args:
        folder: A local path or a URL.
        recursive: Whether to list the folders inside it too.
    """

    def list_remote() -> list[str]:
        files, inner = filesystem(folder)
        if recursive:
            found = files.find(inner)
        else:
            found = [entry["name"] for entry in files.ls(inner, detail=True) if entry["type"] == "file"]
        return [name[len(inner) :].lstrip("/") for name in found if not name.endswith("/")]

    if is_url(folder):
        return sorted(retrying(list_remote, "list", folder))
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
    if not is_url(pattern):
        return sorted(path for path in local_glob.glob(pattern, recursive=True) if not os.path.isdir(path))
    files, inner = filesystem(pattern)
    try:
        found = retrying(lambda: files.glob(inner, detail=True), "list", pattern)
    except FileNotFoundError:
        return []
    return sorted(files.unstrip_protocol(path) for path, entry in found.items() if entry["type"] == "file")
