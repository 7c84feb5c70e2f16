"""An HTTP proxy on loopback that slows down or breaks the requests to a local server."""

import asyncio
import re
import threading
from contextlib import suppress


async def _read_message(reader, has_body=True, on_head=None):
    head = await reader.readuntil(b"\r\n\r\n")
    if on_head:
        head = on_head(head)
    if not has_body:
        return head
    if length := re.search(rb"(?i)\r\ncontent-length: *(\d+)", head):
        return head + await reader.readexactly(int(length[1]))
    return head + (await reader.readuntil(b"0\r\n\r\n") if b"chunked" in head.lower() else b"")


class FaultyProxy:
    """Each request takes the first of `faults`: None, "drop", "cut" (the reply lacks its end) or a status code."""

    def __init__(self, server_port):
        self.faults, self.delay = [], 0
        self.request_lines = []
        self.allows_listing = True  # Without that right, S3 answers 403 to listings and for absent keys.
        self.port = self.requests = self.most_at_once = self._at_once = 0
        self._server_port, self._connections = server_port, set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start(self):
        listening = asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self._listener = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._listener.sockets[0].getsockname()[1]

    def stop(self):
        async def close_everything():
            self._listener.close()
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close_everything(), self._loop).result()

    async def _serve(self, reader, writer):
        def accept_body(head):
            if b"100-continue" in head:
                writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            return re.sub(rb"(?i)expect: 100-continue\r\n", b"", head)

        self._connections.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            fault = None
            while fault not in ("drop", "cut"):
                request = await _read_message(reader, on_head=accept_body)
                fault = self.faults.pop(0) if self.faults else None
                writer.write(await self._reply(request, fault))
        writer.close()
        self._connections.discard(asyncio.current_task())

    async def _reply(self, request, fault):
        self.request_lines.append(request.partition(b"\r\n")[0].decode())
        self.requests, self._at_once = self.requests + 1, self._at_once + 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        await asyncio.sleep(self.delay)
        self._at_once -= 1
        if fault not in (None, "cut"):
            return b"" if fault == "drop" else f"HTTP/1.1 {fault} Fault\r\nContent-Length: 0\r\n\r\n".encode()
        reader, writer = await asyncio.open_connection("127.0.0.1", self._server_port)
        writer.write(request)
        reply = await _read_message(reader, has_body=not request.startswith(b"HEAD"))
        writer.close()
        if not self.allows_listing and (reply[9:12] == b"404" or "list-type" in request[:500].decode("latin-1")):
            return b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"
        return reply[:-9] if fault else reply.replace(b"Connection: close\r\n", b"", 1)
