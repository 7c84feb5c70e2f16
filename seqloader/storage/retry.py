"""Which storage failures are worth another try, and what to say when they last."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..errors import SeqloaderError, StorageError
from .paths import is_url

T = TypeVar("T")

_LOCAL_PAUSES = (0.05, 0.2, 0.8)
_REMOTE_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0)
_TRANSIENT_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN}
_NOT_FOUND = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def retrying(action: Callable[[], T], verb: str, path: str) -> T:
    """The result of `action`, which is retried after pauses while it fails in a way that may be transient.

    Args:
        action: Takes no arguments, and is safe to repeat.
        verb: What is being done, such as "read", for the message.
        path: What it is done to.
    """
    tries = 0
    while True:
        tries += 1
        try:
            return action()
        except SeqloaderError:
            raise
        except _NOT_FOUND as error:
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from error
        except Exception as error:
            pauses = _pauses(error, path)
            if tries > len(pauses):
                # Not chained: a client library's own message may hold a signed URL.
                raise _failure(error, verb, path, tries) from None
        time.sleep(pauses[tries - 1])


@contextmanager
def blaming_storage(verb: str, path: str) -> Iterator[None]:
    """Turns the operating system's errors in the block into a `StorageError`.

    Args:
        verb: What is being done, such as "read", for the message.
        path: What it is done to.
    """
    try:
        yield
    except SeqloaderError:
        raise
    except OSError as error:
        raise _failure(error, verb, path) from None


def _failure(error: Exception, verb: str, path: str, tries: int = 1) -> StorageError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, PermissionError):
        remedy = "Check the permissions"
        if is_url(path):
            remedy += " and credentials"
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some space, or write elsewhere"
    elif getattr(error, "errno", None) == errno.ENAMETOOLONG:
        remedy = "Check that this is a path, and shorten it"
    elif is_url(path):
        remedy = "Check the server and the network"
    else:
        remedy = "Check the disk or mount"
    how_often = ""
    if tries > 1:
        how_often = f" in {tries} tries"
    return StorageError(f"The storage failed to {verb} {path}{how_often}: {cause.rstrip('.')}. {remedy}.")


def _pauses(error: Exception, path: str) -> tuple[float, ...]:
    if not is_url(path):
        if getattr(error, "errno", None) in _TRANSIENT_ERRORS:
            return _LOCAL_PAUSES
        return ()
    # Each fsspec back end has its own exception types, so everything but a refusal counts as transient.
    refused = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
    if refused:
        return ()
    return _REMOTE_PAUSES
