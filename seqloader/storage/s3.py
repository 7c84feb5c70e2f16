"""A short cut for range requests to S3.

The S3 client spends milliseconds of Python on each request, which caps a process at a few hundred records a
second. Here it signs one URL for each shard, and urllib3 fetches the ranges. Whatever goes wrong is left to the
ordinary client, with its retries and messages.

urllib3 is given only a URL's path, and the signed query joins it as the request is sent. So urllib3 cannot put the
query in a log or an error. Nor does it encode it again byte by byte, which with temporary credentials would take
longer than the rest of the request.
"""

import os
import time
import urllib.request
import weakref
from contextvars import ContextVar
from typing import Any
from urllib.parse import SplitResult, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from .access import filesystem

_VALID_SECONDS = 900
_FAILURES_BEFORE_GIVING_UP = 64
_TIMEOUT_SECONDS = 30

_managers_by_process: weakref.WeakValueDictionary[int, urllib3.PoolManager] = weakref.WeakValueDictionary()
_signed_query: ContextVar[str] = ContextVar("signed_query")


class _Connection(HTTPConnection):
    def putrequest(self, method: str, url: str, *arguments: Any, **keywords: Any) -> None:
        super().putrequest(method, f"{url}?{_signed_query.get()}", *arguments, **keywords)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class SignedRanges:
    """Reads ranges of S3 objects through signed URLs. Threads may share it, but forks may not.

    All of a process share one pool of at most `connections`, which close when the last of them is collected.
    """

    def __init__(self, connections: int) -> None:
        manager = urllib3.PoolManager(maxsize=connections, block=True, timeout=_TIMEOUT_SECONDS, retries=False)
        manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
        self._manager = _managers_by_process.setdefault(os.getpid(), manager)
        self._signed: dict[str, tuple[SplitResult, float]] = {}  # each with the time to renew it
        self._failures = 0
        self._has_worked = False

    def read(self, url: str, start: int, length: int) -> bytes | None:
        """The whole range, or None if the ordinary client has to read it."""
        if self._failures >= _FAILURES_BEFORE_GIVING_UP and not self._has_worked:
            return None
        try:
            data = self._fetch(self._sign(url), start, length)
        except Exception:
            self._signed.pop(url, None)  # Temporary credentials may have run out.
            self._failures += 1
            return None
        self._has_worked = True
        return data

    def _sign(self, url: str) -> SplitResult:
        address, renew_at = self._signed.get(url, (None, 0.0))
        if address is not None and time.monotonic() < renew_at:
            return address
        files, path = filesystem(url)
        address = urlsplit(files.sign(path, _VALID_SECONDS))
        proxies = files.config_kwargs.get("proxies") or urllib.request.getproxies().get(address.scheme)
        if proxies and not urllib.request.proxy_bypass(address.netloc):
            raise ConnectionError("Only the ordinary client goes through a proxy.")
        self._signed[url] = address, time.monotonic() + _VALID_SECONDS / 2
        return address

    def _fetch(self, address: SplitResult, start: int, length: int) -> bytes:
        pool = self._manager.connection_from_host(address.hostname, address.port, address.scheme)
        headers = {"Range": f"bytes={start}-{start + length - 1}"}
        token = _signed_query.set(address.query)
        try:
            # Not preloaded, because a server that ignores the range sends the whole shard.
            reply = pool.urlopen(
                "GET",
                address.path,
                headers=headers,
                redirect=False,
                preload_content=False,
                pool_timeout=_TIMEOUT_SECONDS,
            )
        finally:
            _signed_query.reset(token)
        if reply.status != 206 or reply.length_remaining != length:
            reply.close()
            reply.release_conn()
            raise ConnectionError("The reply is not that range.")
        return reply.read(decode_content=False)
