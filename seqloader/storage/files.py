"""Reading, listing and writing files, wherever they are."""

from __future__ import annotations

import glob as local_glob
import os
import secrets
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple

from ..concurrency import PerProcess
from . import archives, remote
from .access import READ_FLAGS, absolute, blaming_storage, check_size, is_url, read_at, replace_patiently, retrying
from .archives import LastArchive, could_be_archive
from .remote import filesystem

if TYPE_CHECKING:
    from .s3 import SignedRanges

_MAX_OPEN_FILES = 256


class FileInfo(NamedTuple):
    """A file's size and version, which together differ whenever its content may differ."""

    size: int
    version: object


def read_bytes(path: str, limit: int, last_archive: LastArchive | None = None) -> bytes:
    """A whole file, or a `TooLargeError` if it has over `limit` bytes. `last_archive` keeps its archive open."""
    if is_url(path):
        if not path.startswith("file://"):
            return remote.read_bytes(path, limit)
        path = absolute(path)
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
        return read_at(descriptor, 0, status.st_size)
    finally:
        os.close(descriptor)


def read_range(path: str, start: int, length: int) -> bytes:
    """`length` bytes of a file from the offset `start`, or fewer where it ends."""

    def read() -> bytes:
        if (inside := archives.find_inside(path)) and inside.name:
            return inside.read_range(start, length)
        with open(path, "rb", buffering=0) as file:
            return read_at(file, start, length)

    if length == 0:
        return b""
    if is_url(path):
        return remote.read_range(path, start, length)
    return retrying(read, "read", path)


class _OpenFile:
    """It closes with its last reference, so one thread can evict it while another still reads."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, READ_FLAGS)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # A thread may still read at exit.


# By owner and path, oldest first. It has no lock, which a fork could inherit held and a finalizer could deadlock on:
# every step below is one atomic operation on the dict. A fork uses its parent's files, as reads do not seek.
_open_files: dict[tuple[object, str], _OpenFile] = {}


class RangeReader:
    """Like `read_range`, but keeps files and connections open until it is closed or collected.

    It is safe in threads and forks. Readers share no file, so a new one, a copy or a pickle sees a replaced file.
    """

    def __init__(self) -> None:
        self._owner = object()
        self._signed = PerProcess(_signed_ranges)
        weakref.finalize(self, _close_files, self._owner)

    def read(self, path: str, start: int, length: int) -> bytes:
        if opened := _open_files.get((self._owner, path)):
            try:
                return read_at(opened.descriptor, start, length)
            except OSError:  # A stale handle recovers only by being opened again, as it is below.
                _open_files.pop((self._owner, path), None)
        if not is_url(path) and not in_archive(path):
            return retrying(lambda: self._open_and_read(path, start, length), "read", path)
        if is_url(path) and path.startswith("s3") and (data := self._signed.get().read(path, start, length)):
            return data
        return read_range(path, start, length)

    def _open_and_read(self, path: str, start: int, length: int) -> bytes:
        opened = _open_files[self._owner, path] = _OpenFile(path)
        for oldest in list(_open_files)[: -_descriptor_budget()]:
            _open_files.pop(oldest, None)
        return read_at(opened.descriptor, start, length)

    def close(self) -> None:
        """Release the files and connections. A later read opens them again."""
        _close_files(self._owner)
        self._signed.take()

    def __reduce__(self) -> tuple[type[RangeReader], tuple[()]]:
        return type(self), ()


def _close_files(owner: object) -> None:
    for key in list(_open_files):
        if key[0] is owner:
            _open_files.pop(key, None)


def _descriptor_budget() -> int:
    """How many files may stay open: a quarter of the process's limit, which leaves the rest to the program."""
    if sys.platform != "win32" and (limit := os.sysconf("SC_OPEN_MAX")) > 0:
        return min(limit // 4, _MAX_OPEN_FILES)
    return _MAX_OPEN_FILES


def _signed_ranges() -> SignedRanges:
    from .s3 import SignedRanges  # urllib3 comes with the "s3" extra.

    return SignedRanges(_descriptor_budget())


def info(path: str) -> FileInfo:
    if is_url(path):
        if not path.startswith("file://"):
            return FileInfo(*remote.size_and_version(path))
        path = absolute(path)
    return retrying(lambda: _local_info(path), "look up", path)


def _local_info(path: str) -> FileInfo:
    if (inside := archives.find_inside(path)) and inside.name:
        return FileInfo(inside.member().size, inside.version)
    status = os.stat(path)
    return FileInfo(status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def _inside(path: str) -> archives.Inside | None:
    """The place in a local archive that `path` names, or None if no archive can be seen there."""
    if not is_url(path):
        with suppress(OSError, ValueError):
            return archives.find_inside(path)
    return None


def is_file(path: str) -> bool:
    """Whether `path` is a file. A server that is down raises `StorageError`."""
    if is_url(path):
        return remote.kind(path) == "file"
    if (inside := _inside(path)) and inside.name:
        return retrying(inside.kind, "look up", path) == "file"
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder, as a local archive also is. A server that is down raises `StorageError`."""
    if is_url(path):
        return remote.kind(path) == "directory"
    if inside := _inside(path):
        return not inside.name or retrying(inside.kind, "look up", path) == "directory"
    return os.path.isdir(path)


def is_archive(path: str) -> bool:
    """Whether `path` is a local file that is named like an archive."""
    inside = _inside(path)
    return inside is not None and not inside.name


def in_archive(path: str) -> bool:
    """Whether `path` leads into a local archive."""
    inside = _inside(path)
    return inside is not None and bool(inside.name)


def is_packed_folder(path: str) -> bool:
    """Whether `path` is a local archive of several files, unlike a compressed manifest."""
    return is_archive(path) and retrying(lambda: archives.holds_several_files(path), "read", path)


def list_names(folder: str) -> list[str]:
    """The sorted names of the files in `folder` and, unless it is at a URL, of its folders."""
    if is_url(folder):
        return list_files(folder)
    if inside := _inside(folder):
        return sorted(retrying(inside.list_names, "list", folder))
    return sorted(os.listdir(folder))


def list_files(folder: str, *, recursive: bool = False) -> list[str]:
    """The files in a folder, as sorted paths relative to it with `/`. Links are followed, and loops end."""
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
        if entry.is_file(follow_symlinks=False) or not os.path.isdir(entry):  # `is_dir` raises on a loop of links.
            names.append(prefix + entry.name)
        elif recursive:
            names += _list_local(entry.path, f"{prefix}{entry.name}/", True, ancestors | {real})
    return names


def glob(pattern: str) -> list[str]:
    """The files that match `pattern`, sorted. `**` stands for any depth of folders."""
    if is_url(pattern):
        return sorted(remote.glob(pattern))
    return sorted(path for path in local_glob.glob(pattern, recursive=True) if not os.path.isdir(path))


@contextmanager
def atomic_write(path: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that replaces `path` when the block ends without an error. Makes missing folders.

    `durable=False` skips the flush to disk: enough to survive a kill, though not a power cut.
    """
    with blaming_storage("write", path):
        if is_url(path):
            yield from _uploading(path)
        else:
            yield from _replacing(path, durable)


def _replacing(path: str, durable: bool) -> Iterator[IO[bytes]]:
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            _inherit_access(partial, path)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        replace_patiently(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def _inherit_access(new: str, replaced: str) -> None:
    """Give the file `new` the mode and group of the one that it replaces, so that a private file stays private."""
    if os.name == "posix":
        with suppress(OSError):  # There may be no such file, no modes on this file system, or no right to the group.
            status = os.stat(replaced)
            if stat.S_ISREG(status.st_mode):
                os.chmod(new, status.st_mode & 0o777)
                os.chown(new, -1, status.st_gid)


def _uploading(url: str) -> Iterator[IO[bytes]]:
    files, path = filesystem(url)
    # An object store shows an upload only once it is complete, and a local copy can be sent again.
    with tempfile.TemporaryDirectory(prefix="seqloader-") as folder:
        local = os.path.join(folder, "upload")
        with open(local, "wb") as file:
            yield file
        retrying(lambda: files.put_file(local, path), "write", url)


def write_bytes(path: str, data: bytes, *, durable: bool = True) -> None:
    """Write a file through `atomic_write`, so that it appears whole or not at all."""
    with atomic_write(path, durable=durable) as file:
        file.write(data)


def move(source: str, destination: str) -> None:
    """Rename the file `source` to `destination` within one file system, replacing any file of that name."""
    if not is_url(source):
        _inherit_access(source, destination)
        retrying(lambda: replace_patiently(source, destination), "write", destination)
        return
    files, old = filesystem(source)
    retrying(lambda: files.cp_file(old, filesystem(destination)[1]), "write", destination)
    remove(source)


def remove(path: str, *, recursive: bool = False) -> None:
    """Delete the file at `path`, or the folder if `recursive`. It need not exist."""

    def delete() -> None:
        if is_url(path):
            files, inner = filesystem(path)
            names = files.find(inner) if recursive else [inner]
            for name in names:
                files.rm_file(name)
        elif recursive:
            shutil.rmtree(path)
        else:
            os.remove(path)

    with suppress(FileNotFoundError):
        retrying(delete, "delete", path)
