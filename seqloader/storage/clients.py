"""The fsspec file system that serves a URL."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

from ..concurrency import PerProcess
from ..errors import ConfigError
from .paths import REQUESTS

_OBJECT_STORES = ("s3", "s3a", "gs", "gcs")

_clients: PerProcess[dict[tuple[str, str], Any]] = PerProcess(dict)
_connecting = PerProcess(threading.Lock)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path inside it."""
    scheme = url.partition("://")[0]
    try:
        import fsspec

        if scheme in _OBJECT_STORES:
            return _shared_client(scheme, url)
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
    options: dict[str, Any] = {
        "use_listings_cache": False,
        **fsspec.get_filesystem_class(scheme)._get_kwargs_from_urls(url),
    }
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
