"""Reading and listing at URLs, through fsspec."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..concurrency import PerProcess
from ..errors import ConfigError, ManifestError, StorageError
from .access import REQUESTS, absolute, check_size, dirname, is_url, retrying
from .archives import possible_archives

T = TypeVar("T")

_OBJECT_STORES = ("s3", "s3a", "gs", "gcs")
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"),
    *("Last-Modified", "Content-MD5", "Digest"),
)

_clients: PerProcess[dict[tuple[str, str], Any]] = PerProcess(dict)
_connecting = PerProcess(threading.Lock)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path inside it."""
    scheme = url.partition("://")[0]
    try:
        import fsspec

        if scheme in _OBJECT_STORES:
            return _shared_client(scheme, url)
        if scheme == "file":
            url = absolute(url)  # fsspec leaves its percent signs as they are.
        return fsspec.core.url_to_fs(url)
    except ImportError as error:
        remedy = "Install the 'remote' extra, and the package that fsspec names for this store."
        if scheme.startswith("s3"):
            remedy = "Install the 's3' extra."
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


def _request(action: Callable[[Any, str], T], verb: str, url: str) -> T:
    try:
        return retrying(lambda: action(*filesystem(url)), verb, url)
    except FileNotFoundError:
        for archive in possible_archives(dirname(url)):
            refuse_remote_archive(archive)
        raise


def refuse_remote_archive(path: str) -> None:
    """Raise an error that names the remedy if `path` is an archive at a URL."""
    if is_url(path) and path in possible_archives(path) and kind(path) == "file":
        cause = "is an archive at a URL, but archives are read only from a disk"
        raise ManifestError(f"{path} {cause}. Download it, and use the local path.") from None


def read_bytes(url: str, limit: int) -> bytes:
    def read(files: Any, path: str) -> bytes:
        check_size(files.size(path) or 0, limit)
        data = bytes(files.cat_file(path))
        check_size(len(data), limit)  # A web server need not state the size.
        return data

    return _request(read, "read", url)


def read_range(url: str, start: int, length: int) -> bytes:
    data = _request(lambda files, path: bytes(files.cat_file(path, start=start, end=start + length)), "read", url)
    if len(data) > length and start > 0:
        raise StorageError(
            f"The server of {url} ignores range requests, and sends the whole file for each record. "
            "Download the shards, or serve them from a server that honours ranges."
        )
    return data[:length]


def size_and_version(url: str) -> tuple[int, str]:
    def look_up(files: Any, path: str) -> tuple[int, str]:
        details = files.info(path)
        size = details["size"]
        if size is None:
            size = len(files.cat_file(path))
        return size, next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), "")

    return _request(look_up, "look up", url)


def kind(url: str) -> str | None:
    """Either "file", "directory" or None. fsspec's own `isfile` answers False when the server is down."""
    try:
        return _request(lambda files, path: str(files.info(path)["type"]), "look up", url)
    except FileNotFoundError:
        return None


def list_files(folder: str, recursive: bool) -> list[str]:
    def list_names(files: Any, path: str) -> list[str]:
        if recursive:
            found = files.find(path)
        else:
            found = [entry["name"] for entry in files.ls(path, detail=True) if entry["type"] == "file"]
        return [name[len(path) :].lstrip("/") for name in found if not name.endswith("/")]

    return _request(list_names, "list", folder)


def glob(pattern: str) -> list[str]:
    def match(files: Any, path: str) -> list[str]:
        found = files.glob(path, detail=True)
        return [files.unstrip_protocol(name) for name, entry in found.items() if entry["type"] == "file"]

    try:
        return _request(match, "list", pattern)
    except FileNotFoundError:
        return []
