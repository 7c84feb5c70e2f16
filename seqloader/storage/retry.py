"""Which storage failures are worth another try, and what to say when they last."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from ..errors import SeqloaderError, StorageError
from .paths import is_url

T = TypeVar("T")

_LOCAL_PAUSES = (0.05, 0.2, 0.8)
_REMOTE_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0)
_TRANSIENT_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN}
_NOT_FOUND = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_GONE_STATUSES = (404, 410)
_REFUSAL_STATUSES = (401, 403)
_PASSING_STATUSES = (408, 425, 429)
_LONGEST_PATH_SHOWN = 100

_FREE_SPACE = "Free some space, or write elsewhere"
_FILE_IN_THE_WAY = "A file or an archive stands where a folder is needed, so choose another path"
_LOCAL_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: _FREE_SPACE,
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
            error = _real_error(caught, path)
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


def _real_error(error: Exception, path: str) -> BaseException:
    """For HTTP, fsspec reports every failed look-up as a missing file, with what happened as the cause."""
    if isinstance(error, FileNotFoundError) and is_url(path) and path.startswith("http"):
        return error.__cause__ or error
    return error


def _status(error: BaseException) -> int | None:
    """The HTTP status, which aiohttp keeps as `status` and gcsfs as `code`."""
    for name in ("status", "code"):
        status = getattr(error, name, None)
        if isinstance(status, int):
            return status
    return None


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
    remedy = _remedy(error, path)
    too_long = getattr(error, "errno", None) == errno.ENAMETOOLONG
    if too_long and len(path) > _LONGEST_PATH_SHOWN:
        path = f"{path[:_LONGEST_PATH_SHOWN]}... ({len(path):,} characters)"
    how_often = ""
    if tries > 1:
        how_often = f" in {tries} tries"
    message = f"The storage failed to {verb} {path}{how_often}: {cause.rstrip('.')}. {remedy}."
    if too_long:
        return NameTooLongError(message)
    if is_url(path) and _is_refusal(error):
        return RefusedError(message)
    return StorageError(message)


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
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space in the folder for temporary files, or set TMPDIR to another"
    if number in (errno.EMFILE, errno.ENFILE):
        return _LOCAL_REMEDIES[number]
    return "Check the server and the network"


def _pauses(error: BaseException, path: str) -> tuple[float, ...]:
    if not is_url(path):
        if getattr(error, "errno", None) in _TRANSIENT_ERRORS:
            return _LOCAL_PAUSES
        return ()
    # Each fsspec back end has its own exception types, so all that is not known to last counts as transient.
    if _is_refusal(error) or _is_bad_request(error):
        return ()
    return _REMOTE_PAUSES
