"""A short cut for range requests to S3.

The S3 client spends milliseconds of Python on each request, which caps a process at a few hundred records a
second. Here it signs one URL for each shard, and urllib3 fetches the ranges. Whatever goes wrong is left to the
ordinary client, with its retries and messages. Signed URLs stay in this object's memory.
"""

from __future__ import annotations

import time
import urllib.request
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from .clients import filesystem

if TYPE_CHECKING:
    from .connections import Connections

_VALID_SECONDS = 900
_FAILURES_BEFORE_GIVING_UP = 64


class SignedRanges:
    """Reads ranges of S3 objects through signed URLs. Threads may share it, but forks may not."""

    def __init__(self) -> None:
        self._signed: dict[str, tuple[SplitResult, float]] = {}  # each with the time to renew it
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
            data = self._connections.read(self._sign(url), start, length)
        except Exception:
            self._signed.pop(url, None)  # Temporary credentials may have run out.
            self._failures += 1
            return None
        self._has_worked = True
        return data

    @cached_property
    def _connections(self) -> Connections:
        from .connections import Connections  # urllib3 comes with the "s3" extra.

        return Connections()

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
