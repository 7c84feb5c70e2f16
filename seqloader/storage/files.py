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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from ..concurrency import PerProcess
from ..errors import ManifestError, StorageError
from .access import (
    READ_FLAGS,
    T,
    absolute,
    blaming_storage,
    check_size,
    dirname,
    filesystem,
    is_url,
    read_at,
    replace_patiently,
    retrying,
)
from .archives import (
    Children,
    Inside,
    LastArchive,
    could_be_archive,
    find_inside,
    holds_several_files,
    possible_archives,
    read_inside,
)

if TYPE_CHECKING:
    from .s3 import SignedRanges

_MAX_OPEN_FILES = 256
_MAX_INFLATED_FOR_A_RANGE = 16 << 20
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"),
    *("Last-Modified", "Content-MD5", "Digest"),
)


class FileInfo(NamedTuple):
    """A file's size and version, which together differ whenever its content may differ."""

    size: int
    version: object


def _request(action: Callable[[Any, str], T], verb: str, url: str) -> T:
    """The result of `action` on the fsspec file system of a URL and the path inside it."""
    try:
        return retrying(lambda: action(*filesystem(url)), verb, url)
    except FileNotFoundError:
        for archive in possible_archives(dirname(url)):
            refuse_remote_archive(archive)
        raise


def refuse_remote_archive(path: str) -> None:
    """Raise an error that names the remedy if `path` is an archive at a URL."""
    if is_url(path) and path in possible_archives(path) and is_file(path):
        cause = "is an archive at a URL, but archives are read only from a disk"
        raise ManifestError(f"{path} {cause}. Download it, and use the local path.") from None


def read_bytes(path: str, limit: int, last_archive: LastArchive | None = None) -> bytes:
    """A whole file, or a `TooLargeError` if it has over `limit` bytes. `last_archive` keeps its archive open."""
    if is_url(path):
        if not path.startswith("file://"):
            return _request(lambda files, inner: _download(files, inner, limit), "read", path)
        path = absolute(path)
    return retrying(lambda: _read_local(path, limit, last_archive), "read", path)


def _download(files: Any, path: str, limit: int) -> bytes:
    check_size(files.size(path) or 0, limit)
    data = bytes(files.cat_file(path))
    check_size(len(data), limit)  # A web server need not state the size.
    return data


def _read_local(path: str, limit: int, last_archive: LastArchive | None) -> bytes:
    if could_be_archive(path) and (member := read_inside(path, limit, last_archive)) is not None:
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
        if (data := read_inside(path, _MAX_INFLATED_FOR_A_RANGE, span=range(start, start + length))) is not None:
            return data
        with open(path, "rb", buffering=0) as file:
            return read_at(file, start, length)

    if length == 0:
        return b""
    if not is_url(path):
        return retrying(read, "read", path)
    data = _request(lambda files, inner: bytes(files.cat_file(inner, start=start, end=start + length)), "read", path)
    if len(data) > length and start > 0:
        raise StorageError(
            f"The server of {path} ignores range requests, and sends the whole file for each record. "
            "Download the shards, or serve them from a server that honours ranges."
        )
    return data[:length]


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
            return _request(_remote_info, "look up", path)
        path = absolute(path)
    return retrying(lambda: _local_info(path), "look up", path)


def _remote_info(files: Any, path: str) -> FileInfo:
    details = files.info(path)
    size = len(files.cat_file(path)) if details["size"] is None else details["size"]
    return FileInfo(size, next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), ""))


def _local_info(path: str) -> FileInfo:
    if (inside := find_inside(path)) and inside.name:
        return FileInfo(inside.archive().member(inside.name).size, inside.version)
    status = os.stat(path)
    return FileInfo(status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def _inside(path: str) -> Inside | None:
    """The place in a local archive that `path` names, or None if no archive can be seen there."""
    if not is_url(path):
        with suppress(OSError, ValueError):
            return find_inside(path)
    return None


def _remote_type(url: str) -> str | None:
    """fsspec's own `isfile` and `isdir` answer False when the server is down."""
    with suppress(FileNotFoundError):
        return _request(lambda files, path: str(files.info(path)["type"]), "look up", url)
    return None


def is_file(path: str) -> bool:
    """Whether `path` is a file. A server that is down raises `StorageError`."""
    if is_url(path):
        return _remote_type(path) == "file"
    if (inside := _inside(path)) and inside.name:
        archive = retrying(inside.archive, "look up", path)
        return archive.resolve(inside.name) in archive.files
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder, as a local archive also is. A server that is down raises `StorageError`."""
    if is_url(path):
        return _remote_type(path) == "directory"
    if (inside := _inside(path)) and inside.name:
        archive = retrying(inside.archive, "look up", path)
        return archive.resolve(inside.name) in archive.folders
    return inside is not None or os.path.isdir(path)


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
    inside = _inside(path)
    return inside is not None and not inside.name and retrying(lambda: holds_several_files(inside), "read", path)


def list_names(folder: str) -> list[str]:
    """The sorted names of the files in `folder` and, unless it is at a URL, of its folders."""
    if is_url(folder):
        return list_files(folder)
    if inside := _inside(folder):
        return sorted(retrying(inside.archive, "list", folder).children(inside.name))
    return sorted(os.listdir(folder))


def list_files(folder: str, *, recursive: bool = False) -> list[str]:
    """The files in a folder, as sorted paths relative to it with `/`. Links are followed, and loops end."""
    if is_url(folder):
        return sorted(_request(lambda files, path: _list_remote(files, path, recursive), "list", folder))
    if inside := _inside(folder):
        archive = retrying(inside.archive, "list", folder)
        return _walk(folder, archive.resolve(inside.name) or inside.name, cache(archive.children), recursive)
    return _walk(folder, os.path.realpath(folder), cache(_local_children), recursive)


def _walk(folder: str, top: str, children: Callable[[str], Children], recursive: bool) -> list[str]:
    """`top` is where `folder` really lies."""
    names, pending = [], [(top, "", frozenset([top]))]
    visited, allowance = set(), 100_000
    while pending:
        place, prefix, ancestors = pending.pop()
        if place in visited:
            allowance -= len(children(place))
        else:
            allowance += 100 * len(children(place))
        visited.add(place)
        if allowance < 0:
            cause = "has links to folders that repeat its files over a hundred times"
            raise ManifestError(f"{folder} {cause}. Use a copy without those links.")
        for name, target in children(place).items():
            if target is None:
                names.append(prefix + name)
            elif recursive and target not in ancestors:
                pending.append((target, f"{prefix}{name}/", ancestors | {target}))
    return sorted(names)


def _list_remote(files: Any, path: str, recursive: bool) -> list[str]:
    if recursive:
        found = files.find(path)
    else:
        found = [entry["name"] for entry in files.ls(path, detail=True) if entry["type"] == "file"]
    return [name[len(path) :].lstrip("/") for name in found if not name.endswith("/")]


def _local_children(folder: str) -> Children:
    """`DirEntry.is_dir` would raise on a loop of links."""
    children: Children = {}
    for entry in retrying(lambda: list(os.scandir(folder)), "list", folder):
        is_subfolder = not entry.is_file(follow_symlinks=False) and os.path.isdir(entry)
        children[entry.name] = os.path.realpath(entry) if is_subfolder else None
    return children


def glob(pattern: str) -> list[str]:
    """The files that match `pattern`, sorted. `**` stands for any depth of folders."""

    def match(files: Any, path: str) -> list[str]:
        found = files.glob(path, detail=True)
        return [files.unstrip_protocol(name) for name, entry in found.items() if entry["type"] == "file"]

    if not is_url(pattern):
        return sorted(path for path in local_glob.glob(pattern, recursive=True) if not os.path.isdir(path))
    with suppress(FileNotFoundError):
        return sorted(_request(match, "list", pattern))
    return []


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
