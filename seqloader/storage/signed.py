"""A short cut for range requests to S3.

The S3 client spends milliseconds of Python on each request, which caps a process at a few hundred records a
second. Here it signs one URL for each shard, and plain kept-alive connections fetch the ranges. Whatever goes wrong
is left to the ordinary client, with its retries and messages. Signed URLs stay in this object's memory.
"""

from __future__ import annotations

import threading
import time
import urllib.request
import weakref
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult, urlsplit

from .paths import filesystem

_VALID_SECONDS = 900
_TIMEOUT_SECONDS = 30
_FAILURES_BEFORE_GIVING_UP = 64


class _Connection:
    def __init__(self, address: SplitResult) -> None:
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        self.host, self.http = address.netloc, kind(address.netloc, timeout=_TIMEOUT_SECONDS)
        weakref.finalize(self, self.http.close)


class SignedRanges:
    def __init__(self) -> None:
        self._signed: dict[str, tuple[float, SplitResult]] = {}
        self._thread = threading.local()
        self._failures, self._has_worked = 0, False

    def read(self, url: str, start: int, length: int) -> bytes | None:
        """All `length` bytes from `start`, or None."""
        if not url.startswith("s3") or (self._failures >= _FAILURES_BEFORE_GIVING_UP and not self._has_worked):
            return None
        try:
            data = self._request(self._address(url), start, length)
        except Exception:
            self._signed.pop(url, None)  # Temporary credentials may have run out.
            self._thread.connection = None
            self._failures += 1
            return None
        self._has_worked = True
        return data

    def _address(self, url: str) -> SplitResult:
        renew_at, address = self._signed.get(url, (0, None))
        if address is None or time.monotonic() > renew_at:
            files, path = filesystem(url)
            address = urlsplit(files.sign(path, _VALID_SECONDS))
            proxies = files.config_kwargs.get("proxies") or urllib.request.getproxies().get(address.scheme)
            if proxies and not urllib.request.proxy_bypass(address.netloc):
                raise ConnectionError("Only the ordinary client goes through a proxy.")
            self._signed[url] = time.monotonic() + _VALID_SECONDS / 2, address
        return address

    def _request(self, address: SplitResult, start: int, length: int) -> bytes:
        connection = getattr(self._thread, "connection", None)
        if connection is None or connection.host != address.netloc:
            connection = self._thread.connection = _Connection(address)
        headers = {"Range": f"bytes={start}-{start + length - 1}"}
        connection.http.request("GET", f"{address.path}?{address.query}", headers=headers)
        reply = connection.http.getresponse()
        if reply.status != 206 or reply.length != length:
            raise ConnectionError("The reply is not that range.")
        return bytes(reply.read())
