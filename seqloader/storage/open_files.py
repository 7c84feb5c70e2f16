"""The local files that readers keep open, with one limit for the whole process."""

from __future__ import annotations

import sys
import weakref

_MAX_FOR_A_READER = 64
_MAX_FOR_THE_PROCESS = 256


def descriptor_budget() -> int:
    """How many files may stay open: a quarter of the process's limit, which leaves the rest to the program."""
    if sys.platform == "win32":
        return _MAX_FOR_THE_PROCESS
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return _MAX_FOR_THE_PROCESS
    return min(limit // 4, _MAX_FOR_THE_PROCESS)


class OpenFile:
    """A file that closes with its last reference, so one thread can evict it while another still reads.

    Args:
        path: The local file to open for reading.
    """

    def __init__(self, path: str) -> None:
        self.file = open(path, "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


# By owner and path, oldest first. It has no lock, which a fork could inherit held and a finalizer could deadlock on:
# every step below is one atomic operation on the dict. A fork uses its parent's files, as reads do not seek.
_open_files: dict[tuple[object, str], OpenFile] = {}


def _keys_of(owner: object) -> list[tuple[object, str]]:
    return [key for key in list(_open_files) if key[0] is owner]


def _evict(keys: list[tuple[object, str]], keep: int) -> None:
    surplus = max(len(keys) - keep, 0)
    for key in keys[:surplus]:
        _open_files.pop(key, None)


def _close_files_of(owner: object) -> None:
    _evict(_keys_of(owner), keep=0)


class OpenFiles:
    """One reader's open files. The oldest are evicted first, and all close when this object is collected.

    Readers share no file, so a new reader never sees a file that was replaced since another reader opened it.
    A copy or a pickle starts with none.
    """

    def __init__(self) -> None:
        self._owner = object()
        weakref.finalize(self, _close_files_of, self._owner)

    def get(self, path: str) -> OpenFile | None:
        """The file at `path`, if it is open."""
        return _open_files.get((self._owner, path))

    def open(self, path: str) -> OpenFile:
        """Open the file at `path`, in place of any earlier handle to it."""
        _open_files.pop((self._owner, path), None)
        opened = OpenFile(path)
        _open_files[self._owner, path] = opened
        _evict(_keys_of(self._owner), keep=_MAX_FOR_A_READER)
        _evict(list(_open_files), keep=descriptor_budget())
        return opened

    def close(self) -> None:
        """Close this reader's files. It can open them again."""
        _close_files_of(self._owner)

    def __reduce__(self) -> tuple[type[OpenFiles], tuple[()]]:
        return type(self), ()
