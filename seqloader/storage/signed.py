"""A short cut for range requests to S3.

The S3 client spends milliseconds of Python on each request, which caps a process at a few hundred records a
second. Here it signs one URL for each shard, and urllib3 fetches the ranges. Whatever goes wrong is left to the
ordinary client, with its retries and messages. Signed URLs stay in this object's memory.
"""

from __future__ import annotations

import logging
import os
import time
import urllib.request
import weakref
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from .open_files import descriptor_budget
from .paths import filesystem

if TYPE_CHECKING:
    import urllib3

_VALID_SECONDS = 900
_TIMEOUT_SECONDS = 30
_FAILURES_BEFORE_GIVING_UP = 64
_LOGGERS_THAT_SHOW_URLS = ("urllib3.connectionpool", "urllib3.connection")

# All readers of a process share their connections, which close with the last reader.
_managers_by_process: weakref.WeakValueDictionary[int, urllib3.PoolManager] = weakref.WeakValueDictionary()
_in_signed_request = ContextVar("in_signed_request", default=False)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return not _in_signed_request.get()


class _SignedUrl(NamedTuple):
    pool: urllib3.HTTPConnectionPool
    target: str  # the path and the query
    renew_at: float


class SignedRanges:
    """Reads ranges of S3 objects through signed URLs. Threads may share it, but forks may not."""

    def __init__(self) -> None:
        self._signed: dict[str, _SignedUrl] = {}
        self._failures = 0
        self._has_worked = False

    def read(self, url: str, start: int, length: int) -> bytes | None:
        """The whole range, or None if the ordinary client has to read it.

        Args:
            url: The object's fsspec URL.
            start: The offset of the first byte.
            length: How many bytes to read.
        """
        gave_up = self._failures >= _FAILURES_BEFORE_GIVING_UP and not self._has_worked
        if gave_up or not url.startswith("s3"):
            return None
        try:
            data = _request(self._sign(url), start, length)
        except Exception:
            self._signed.pop(url, None)  # Temporary credentials may have run out.
            self._failures += 1
            return None
        self._has_worked = True
        return data

    @cached_property
    def _manager(self) -> urllib3.PoolManager:
        import urllib3

        for name in _LOGGERS_THAT_SHOW_URLS:
            logging.getLogger(name).addFilter(_may_be_logged)
        manager = urllib3.PoolManager(maxsize=descriptor_budget(), block=True, timeout=_TIMEOUT_SECONDS, retries=False)
        return _managers_by_process.setdefault(os.getpid(), manager)

    def _sign(self, url: str) -> _SignedUrl:
        signed = self._signed.get(url)
        if signed is not None and time.monotonic() < signed.renew_at:
            return signed
        files, path = filesystem(url)
        address = urlsplit(files.sign(path, _VALID_SECONDS))
        proxies = files.config_kwargs.get("proxies") or urllib.request.getproxies().get(address.scheme)
        if proxies and not urllib.request.proxy_bypass(address.netloc):
            raise ConnectionError("Only the ordinary client goes through a proxy.")
        pool = self._manager.connection_from_url(address.geturl())
        signed = _SignedUrl(pool, f"{address.path}?{address.query}", time.monotonic() + _VALID_SECONDS / 2)
        self._signed[url] = signed
        return signed


def _request(signed: _SignedUrl, start: int, length: int) -> bytes:
    headers = {"Range": f"bytes={start}-{start + length - 1}"}
    token = _in_signed_request.set(True)
    try:
        # Not preloaded, because a server that ignores the range sends the whole shard.
        reply = signed.pool.urlopen(
            "GET", signed.target, headers=headers, redirect=False, preload_content=False, pool_timeout=_TIMEOUT_SECONDS
        )
    finally:
        _in_signed_request.reset(token)
    if reply.status != 206 or reply.length_remaining != length:
        reply.close()
        reply.release_conn()
        raise ConnectionError("The reply is not that range.")
    return reply.read(decode_content=False)
