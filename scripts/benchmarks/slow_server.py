"""A web server on loopback that is as slow as a distant bucket. It prints its port.

Its arguments are the folder to serve, and the megabytes a second that each connection gets.
"""

from __future__ import annotations

import os
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_LATENCY, _CHUNK = 0.030, 256 << 10


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(_LATENCY)
        if not os.path.isfile(path := sys.argv[1] + self.path):
            self._begin(404, {"Content-Length": 0})
            return
        size, span = os.path.getsize(path), re.findall(r"\d+", self.headers.get("Range", ""))
        start, end = (int(span[0]), min(size, int(span[1]) + 1)) if span else (0, size)
        headers = {"Content-Length": end - start, "ETag": os.stat(path).st_mtime_ns}
        named = {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if span else {}
        self._begin(206 if span else 200, headers | named)
        with open(path, "rb") as file:
            began = time.monotonic()
            for at in range(start, end, _CHUNK) if self.command == "GET" else ():
                count = min(_CHUNK, end - at)
                due = began + (at + count - start) / (1e6 * int(sys.argv[2]))
                time.sleep(max(0, due - time.monotonic()))
                self.connection.sendfile(file, at, count)

    do_HEAD = do_GET

    def _begin(self, status: int, headers: dict[str, object]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
