"""A folder on a web server on loopback, which can be told to fail."""

import re
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        path = server.folder / self.path[1:].replace("%20", " ")
        if server.faults:
            return self.send_error(server.faults.pop())
        if path.name == server.failing and self.command == "GET":
            return self.send_error(503)
        if not path.is_file():
            return self.send_error(server.status_if_absent)
        data, status = path.read_bytes(), 200
        if server.honours_ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            if int(span[1]) >= len(data):
                return self.send_error(416)
            data, status = data[int(span[1]) : int(span[2]) + 1], 206
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Last-Modified", formatdate(path.stat().st_mtime, usegmt=True))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    short_pauses = mock.patch("seqloader.storage.access._REMOTE_PAUSES", (0.01, 0.02))
    with short_pauses, ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        server.faults, server.failing, server.requests = [], None, 0
        server.honours_ranges, server.status_if_absent = True, 404
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
