"""What a path is, how it is reached, and how a failed access is tried again."""

import errno
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar
from urllib.parse import unquote

from ..concurrency import PerProcess
from ..errors import ConfigError, SeqloaderError, StorageError, without_credentials

PathLike = str | os.PathLike[str]

REQUESTS = 32  # How many requests to a server are in flight at once, unless the user says otherwise.

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
T = TypeVar("T")

# Non-blocking, so that opening a named pipe by mistake does not hang.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)

_seeking = threading.Lock()
_connecting = PerProcess(threading.Lock)
_clients: PerProcess[dict[tuple[str, str], Any]] = PerProcess(dict)

_LOCAL_PAUSES = (0.05, 0.2, 0.8)
_REMOTE_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0)
_TRANSIENT_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN}
_NOT_FOUND = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_GONE_STATUSES = (404, 410)
_REFUSAL_STATUSES = (401, 403)
_PASSING_STATUSES = (408, 425, 429)
_LONGEST_PATH_SHOWN = 100

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCAL_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys(_NO_SPACE, "Free some space, or write elsewhere"),
    errno.EROFS: "Write to a folder that is not read-only",
    **dict.fromkeys(
        (errno.EEXIST, errno.ENOTDIR), "A file or an archive stands where a folder is needed. Write elsewhere"
    ),
    **dict.fromkeys((errno.EISDIR, errno.ENOENT), "Name a file in a folder that exists"),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "Check the permissions"),
    errno.ENAMETOOLONG: "Check that this text is a path and not data, or shorten it",
    errno.ELOOP: "Mend the link, which leads back to itself",
}


def is_url(path: str) -> bool:
    """Whether `path` starts with a scheme, such as `s3://`."""
    return "://" in path and _URL.match(path) is not None


def absolute(path: PathLike) -> str:
    """`path` as an absolute local path, or as a URL without a closing slash."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"Expected a path or a URL, but got a {type(path).__name__}.")
    text = os.fspath(path)
    if text.startswith("file://"):
        text = _path_of_file_uri(text)
    if re.match(r"\w+::.*://", text):
        raise ConfigError(f"{text} is a chain of URLs. Pass the last one alone, and cache= to keep a local copy.")
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text))


def _path_of_file_uri(uri: str) -> str:
    path = unquote(re.sub(r"^file://(localhost(?=/))?", "", uri), errors="surrogateescape")
    if os.name != "nt" or re.match(r"[A-Za-z]:", path):
        return path
    if path.startswith("/"):  # before a drive
        return path[1:]
    return f"//{path}"  # a server's share


def join(folder: str, *names: str) -> str:
    if is_url(folder):
        return "/".join([folder.rstrip("/"), *names])
    return os.path.join(folder, *names)


def dirname(path: str) -> str:
    if is_url(path):
        return path.rpartition("/")[0]
    return os.path.dirname(path)


def basename(path: str) -> str:
    if is_url(path):
        return path.rpartition("/")[2]
    return os.path.basename(path)


def refuse_credentials(path: str) -> None:
    """Stop a URL with a login or a signed query from being written into a manifest or a shard."""
    if "://" in path and without_credentials(path) != path:
        raise ConfigError(
            f"{path} holds a login or a query, which would be stored with the data. Remove it from the URL, "
            "and give credentials through the environment or fsspec's configuration."
        )


def user_cache_folder() -> str:
    """Where to keep what can be made again, such as the index of a read-only shard."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("SEQLOADER_CACHE_DIR") or os.path.join(home, "seqloader")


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


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path inside it."""
    scheme = url.partition("://")[0]
    try:
        import fsspec

        if scheme in ("s3", "s3a", "gs", "gcs"):
            return _shared_client(scheme, url)
        if scheme == "file":
            url = absolute(url)  # fsspec leaves its percent signs as they are.
        return fsspec.core.url_to_fs(url)
    except ImportError as error:
        remedy = "Install the 's3' extra for S3, or else the 'remote' extra and that package."
        raise ConfigError(f"{url} needs a package that is missing ({error}). {remedy}") from None
    except ValueError as error:
        raise ConfigError(f"{url} is not a URL that fsspec knows: {error}.") from None


def _shared_client(scheme: str, url: str) -> tuple[Any, str]:
    """One client serves all threads. Some versions of fsspec would make one for each, at 14 MB apiece."""
    import fsspec

    # Another process may write to the bucket at any time, so listings must not be remembered.
    options = {"use_listings_cache": False, **fsspec.get_filesystem_class(scheme)._get_kwargs_from_urls(url)}
    if scheme.startswith("s3"):
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": 8 * REQUESTS, "signature_version": "s3v4", **configured}
    key = scheme, repr((options, fsspec.config.conf))
    with _connecting.get():
        files = _clients.get().get(key)
        # fsspec's `clear_instance_cache` is how a program asks for a client with new credentials.
        if files is None or files._fs_token not in type(files)._cache:
            files = _clients.get()[key] = fsspec.filesystem(scheme, **options)
            if scheme.startswith("s3"):
                with suppress(Exception):  # The first request meets the same fault, and reports it.
                    files.connect()  # Otherwise each of the first concurrent requests may connect.
    return files, files._strip_protocol(url)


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


def _pauses(error: BaseException, path: str) -> tuple[float, ...]:
    """Each fsspec back end has its own exception types, so all that is not known to last counts as transient."""
    if not is_url(path):
        return _LOCAL_PAUSES if getattr(error, "errno", None) in _TRANSIENT_ERRORS else ()
    status = _status(error) or 0
    if 400 <= status < 500 and status not in _PASSING_STATUSES:
        return ()
    if _is_refusal(error) or type(error).__name__ in ("ParamValidationError", "InvalidURL", "InvalidUrlClientError"):
        return ()
    return _REMOTE_PAUSES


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
    if number in (errno.EMFILE, errno.ENFILE):
        return "Close some files, or raise the limit with `ulimit -n`"
    if not is_url(path):
        return _LOCAL_REMEDIES.get(number, "Check the path, and the disk or mount")
    if _is_refusal(error):
        remedy = "Check the permissions and credentials, and that the file exists"
        if path.startswith("s3"):
            remedy += ". For a public bucket, set FSSPEC_S3_ANON=true"
        elif path.startswith(("gs", "gcs")):
            remedy += ". For a public bucket, set FSSPEC_GCS_TOKEN=anon"
        return remedy
    if number in _NO_SPACE:
        return "Free some space in the folder for temporary files, or set TMPDIR to another"
    return "Check the URL, the server and the network"
