"""Reads that fall short and calls that fail: which are worth another try, and what to say when a failure lasts."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeVar

from ..errors import SeqloaderError, StorageError
from .paths import is_url

T = TypeVar("T")

# Non-blocking, so that opening a named pipe by mistake does not hang.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)

_seeking = threading.Lock()

_LOCAL_PAUSES = (0.05, 0.2, 0.8)
_REMOTE_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0)
_TRANSIENT_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN}
_NOT_FOUND = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_GONE_STATUSES = (404, 410)
_REFUSAL_STATUSES = (401, 403)
_PASSING_STATUSES = (408, 425, 429)
_LONGEST_PATH_SHOWN = 100

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FILE_IN_THE_WAY = "A file or an archive stands where a folder is needed, so choose another path"
_LOCAL_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys(_NO_SPACE, "Free some space, or write elsewhere"),
    errno.EROFS: "Write to a folder that is not read-only",
    errno.EEXIST: _FILE_IN_THE_WAY,
    errno.ENOTDIR: _FILE_IN_THE_WAY,
    errno.EISDIR: "A folder has that name, so name a file",
    errno.ENOENT: "Choose a path in a folder that exists",
    errno.ENAMETOOLONG: "Check that this text is a path and not data, or shorten it",
    errno.ELOOP: "Mend the link, which leads back to itself",
    errno.EMFILE: "Close some files, or raise the limit with `ulimit -n`",
    errno.ENFILE: "Close some programs, or raise the system's limit on open files",
}


class RefusedError(StorageError):
    """A server refused the request. A bucket that forbids listing also answers so for a file that is absent."""


class NameTooLongError(StorageError):
    """No file can have that name. For a path in a manifest, that is the row's fault and not the storage's."""


class TooLargeError(SeqloaderError):
    """The file is past the caller's limit. The message says by how much, and reads on from the path."""


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(f"has {size:,} bytes, past the limit of {limit:,}")


def _seek_and_read(descriptor: int, length: int, start: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, length)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none.


def read_at(file: int | IO[bytes], start: int, length: int) -> bytes:
    """A range of an open file or descriptor, which threads and forks may share, or less where the file ends."""
    descriptor = file if isinstance(file, int) else file.fileno()
    data = _pread(descriptor, length, start)
    while len(data) < length and (more := _pread(descriptor, length - len(data), start + len(data))):
        data += more
    return data


def retrying(action: Callable[[], T], verb: str, path: str) -> T:
    """The result of `action`, which is repeated after pauses while it fails in a way that may be transient.

    A failure's message says that the storage failed to `verb` the `path`.
    """
    tries = 0
    while True:
        tries += 1
        try:
            return action()
        except SeqloaderError:
            raise
        except Exception as caught:
            error: BaseException = caught
            if isinstance(error, FileNotFoundError) and path.startswith("http"):
                error = error.__cause__ or error  # fsspec reports every failed look-up so, with the true cause behind.
            if isinstance(error, _NOT_FOUND) or _status(error) in _GONE_STATUSES:
                raise FileNotFoundError(errno.ENOENT, "No such file", path) from None
            pauses = _pauses(error, path)
            if tries > len(pauses):
                # Not chained: a client library's own message may hold a signed URL.
                raise _failure(error, verb, path, tries) from None
        time.sleep(pauses[tries - 1])


def replace_patiently(source: str, destination: str) -> None:
    """`os.replace`, which Windows refuses for as long as a reader or a virus scanner has either file open."""
    for pause in _LOCAL_PAUSES:
        with suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(pause)
    return os.replace(source, destination)


@contextmanager
def blaming_storage(verb: str, path: str) -> Iterator[None]:
    """Turns the operating system's errors in the block into a `StorageError`, worded as by `retrying`."""
    try:
        yield
    except SeqloaderError:
        raise
    except OSError as error:
        raise _failure(error, verb, path) from None


def _status(error: BaseException) -> int | None:
    """The HTTP status, which aiohttp keeps as `status` and gcsfs as `code`."""
    statuses = (getattr(error, name, None) for name in ("status", "code"))
    return next((status for status in statuses if isinstance(status, int)), None)


def _is_refusal(error: BaseException) -> bool:
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:  # s3fs and botocore
        return True
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs
        return True
    return _status(error) in _REFUSAL_STATUSES


def _is_bad_request(error: BaseException) -> bool:
    status = _status(error)
    if status is not None:
        return 400 <= status < 500 and status not in _PASSING_STATUSES
    return type(error).__name__ in ("ParamValidationError", "InvalidURL", "InvalidUrlClientError")


def _failure(error: BaseException, verb: str, path: str, tries: int = 1) -> StorageError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    kind, remedy = StorageError, _remedy(error, path)
    if getattr(error, "errno", None) == errno.ENAMETOOLONG:
        kind, path = NameTooLongError, f"{path[:_LONGEST_PATH_SHOWN]}... ({len(path):,} characters)"
    elif is_url(path) and _is_refusal(error):
        kind = RefusedError
    if tries > 1:
        path += f" in {tries} tries"
    return kind(f"The storage failed to {verb} {path}: {cause.rstrip('.')}. {remedy}.")


def _remedy(error: BaseException, path: str) -> str:
    number = getattr(error, "errno", None)
    if isinstance(error, MemoryError):
        return "Free some memory, or use smaller batches"
    if not is_url(path):
        if isinstance(error, PermissionError):
            return "Check the permissions"
        if isinstance(error, ValueError):
            return "Check the path, which holds a character that no file name can"
        return _LOCAL_REMEDIES.get(number, "Check the disk or mount")
    if _is_refusal(error):
        remedy = "Check the permissions and credentials, and that the file exists"
        if path.startswith("s3"):
            remedy += ". For a public bucket, set FSSPEC_S3_ANON=true"
        elif path.startswith(("gs", "gcs")):
            remedy += ". For a public bucket, set FSSPEC_GCS_TOKEN=anon"
        return remedy
    if _is_bad_request(error):
        return "Check the URL"
    if number in _NO_SPACE:
        return "Free some space in the folder for temporary files, or set TMPDIR to another"
    if number in (errno.EMFILE, errno.ENFILE):
        return _LOCAL_REMEDIES[number]
    return "Check the server and the network"


def _pauses(error: BaseException, path: str) -> tuple[float, ...]:
    # Each fsspec back end has its own exception types, so all that is not known to last counts as transient.
    if is_url(path) and not _is_refusal(error) and not _is_bad_request(error):
        return _REMOTE_PAUSES
    if getattr(error, "errno", None) in _TRANSIENT_ERRORS:
        return _LOCAL_PAUSES
    return ()
