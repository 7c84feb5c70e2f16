"""Range requests to signed URLs, over one urllib3 pool for the process.

urllib3 is given only a URL's path, and the signed query joins it as the request is sent. So urllib3 cannot put the
query in a log or an error. Nor does it encode it again byte by byte, which with temporary credentials would take
longer than the rest of the request.
"""

from __future__ import annotations

import os
import weakref
from contextvars import ContextVar
from typing import Any
from urllib.parse import SplitResult

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from .open_files import descriptor_budget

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


class Connections:
    """A share in the process's connections, which close when the last share is collected."""

    def __init__(self) -> None:
        manager = urllib3.PoolManager(maxsize=descriptor_budget(), block=True, timeout=_TIMEOUT_SECONDS, retries=False)
        manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
        self._manager = _managers_by_process.setdefault(os.getpid(), manager)

    def read(self, address: SplitResult, start: int, length: int) -> bytes:
        """The whole range. Any other reply raises an error.

        Args:
            address: The signed URL.
            start: The offset of the first byte.
            length: How many bytes to read.
        """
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
