"""Reading and listing at URLs, through fsspec."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import ManifestError, StorageError
from .archives import possible_archives
from .clients import filesystem
from .descriptors import check_size
from .retry import retrying

T = TypeVar("T")

_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"),
    *("Last-Modified", "Content-MD5", "Digest"),
)


def _request(action: Callable[[Any, str], T], verb: str, url: str) -> T:
    try:
        return retrying(lambda: action(*filesystem(url)), verb, url)
    except FileNotFoundError:
        for archive in possible_archives(url):
            if archive != url and kind(archive) == "file":
                raise archive_at_url(archive) from None
        raise


def archive_at_url(url: str) -> ManifestError:
    """The error for a path that leads into the archive at `url`."""
    return ManifestError(
        f"{url} is an archive at a URL, but archives are read only from a disk. Download it, and use the local path."
    )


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
