"""Servers on the loopback interface that fail on request."""

import contextlib
import hashlib
import http.client
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit


class Request(NamedTuple):
    method: str
    # With its query.
    path: str
    # The first byte asked for, or None without a range.
    start: int | None
    # The client's port, which tells connections apart.
    port: int


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class Server(ThreadingHTTPServer):
    """`fault(request)` may give a status, a Reply, "drop" or "stall".

    With ("cut", n) or ("stall", n), the reply ends so after n bytes.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent, self.fault = [], 0, lambda request: None
        self.lock, self.is_stopped = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.is_stopped.set()
        self.shutdown()
        self.server_close()

    def forget(self):
        self.requests, self.sent = [], 0

    def reads(self):
        return [request for request in self.requests if request.start is not None]

    def fail_reads(self, *faults):
        """The next requests for ranges meet these faults, one each."""
        left = list(faults)
        self.fault = lambda request: left.pop(0) if request.start is not None and left else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, span = self.server, re.match(r"bytes=(\d+)", self.headers.get("Range", ""))
        request = Request(self.command, self.path, span and int(span[1]), self.client_address[1])
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            server.requests.append(request)
            fault = server.fault(request)
        if fault not in ("drop", "stall"):
            fault = Reply(fault, {}) if isinstance(fault, int) else fault
            if isinstance(fault, Reply):
                (status, headers, body), fault = fault, None
            else:
                status, headers, body = server.answer(self)
            self.send_response_only(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            fault, size = fault if isinstance(fault, tuple) else (None, None)
            if self.command != "HEAD":
                with server.lock:
                    server.sent += len(body[:size])
                self.wfile.write(body[:size])
        if fault == "stall":
            server.is_stopped.wait()
        self.close_connection = self.close_connection or fault is not None

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class WebServer(Server):
    """Serves a folder, with index pages."""

    has_ranges = has_tags = has_lengths = has_listings = True

    def __init__(self, folder):
        super().__init__()
        self.folder, self.root, self.options = Path(folder), self.endpoint, {}

    def put(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)
        return f"{self.root}/{quote(name)}"

    def remove(self, name):
        (self.folder / name).unlink()

    def answer(self, handler):
        asked = handler.path.partition("?")[0]
        path = self.folder / unquote(asked).lstrip("/")
        if path.is_dir() and self.has_listings:
            if not asked.endswith("/"):
                return 301, {"Location": asked + "/"}, b""
            links = ["?C=N;O=D", "../", "/", "mailto:me", "#top"]
            links += [quote(each.name) + "/" * each.is_dir() for each in path.iterdir()]
            page = "".join(f'<a href="{link}">x</a>\n' for link in links)
            return 200, {"Content-Type": "text/html"}, f"<html>{page}</html>".encode()
        if not path.is_file():
            return 404, {}, b""
        data = path.read_bytes()
        headers = {"ETag": hashlib.md5(data[:4096]).hexdigest()} if self.has_tags else {}
        if not self.has_lengths:
            headers |= {"Content-Length": None, "Connection": "close"}
        span = re.match(r"bytes=(\d+)-(\d+)", handler.headers.get("Range", ""))
        if not span or not self.has_ranges:
            return 200, headers, data
        start, end = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= len(data):
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        return 206, headers, data[start:end]


class BucketProxy(Server):
    """Stands between a client and one bucket of an S3 server."""

    def __init__(self, port, client):
        super().__init__()
        self._port, self._client = port, client
        self.options = {"endpoint_url": self.endpoint, "key": "dummy", "secret": "dummy"}

    def start_afresh(self, bucket):
        self._client.create_bucket(Bucket=bucket)
        # If it is set, requests that are signed with another key are denied.
        self.only_key = None
        self._bucket, self.root, self.fault = bucket, f"s3://{bucket}", lambda request: None
        self.forget()

    def put(self, name, data):
        self._client.put_object(Bucket=self._bucket, Key=name, Body=data)
        return f"{self.root}/{name}"

    def put_version(self, name, data):
        """Gives the URL of this version."""
        enabled = {"Status": "Enabled"}
        self._client.put_bucket_versioning(Bucket=self._bucket, VersioningConfiguration=enabled)
        stored = self._client.put_object(Bucket=self._bucket, Key=name, Body=data)
        return f"{self.root}/{name}?versionId={stored['VersionId']}"

    def remove(self, name):
        self._client.delete_object(Bucket=self._bucket, Key=name)

    def answer(self, handler):
        if self.only_key and f"={self.only_key}/" not in handler.headers.get("Authorization", ""):
            return Reply(403, {}, b"<Error><Code>AccessDenied</Code></Error>")
        return _forwarded(self._port, handler.command, handler.path, handler.headers, handler.body)


class GcsProxy(Server):
    """Stands before gcp-storage-emulator, and adds what that lacks of the real service.

    That is the generation in a download's headers, older generations, and listings in pages.
    """

    page_size = 1000

    def __init__(self, port):
        super().__init__()
        self._port = port
        self.options = {"endpoint_url": self.endpoint, "token": "anon", "project": "test"}

    def start_afresh(self, bucket):
        self._call(
            "POST", "/storage/v1/b?project=test", json.dumps({"name": bucket}), "application/json"
        )
        self._bucket, self.root, self.fault = bucket, f"gs://{bucket}", lambda request: None
        self.page_size, self._archive = GcsProxy.page_size, {}
        self.forget()

    def put(self, name, data):
        address = f"/upload/storage/v1/b/{self._bucket}/o?"
        if data:
            query = urlencode({"uploadType": "media", "name": name})
            self._call("POST", address + query, data, "application/octet-stream")
        else:  # The emulator takes an empty object only in this form.
            start = "--x\nContent-Type: application/json\n\n"
            body = f"{start}{json.dumps({'name': name})}\n--x\nContent-Type: text/plain\n\n\n--x--"
            self._call(
                "POST", f"{address}uploadType=multipart", body, "multipart/related; boundary=x"
            )
        return f"{self.root}/{name}"

    def remove(self, name):
        self._call("DELETE", f"/storage/v1/b/{self._bucket}/o/{quote(name, safe='')}")

    def put_version(self, name, data):
        """Gives the URL of this version."""
        url, generation = self.put(name, data), str(1_700_000_000_000_000 + len(self._archive))
        self._archive[name, generation] = data
        return f"{url}?generation={generation}"

    def _archived(self, path, generation, span):
        name = unquote(path.rpartition("/o/")[2])
        if (data := self._archive.get((name, generation))) is None:
            return Reply(404, {})
        if not path.startswith("/download/"):
            described = {"name": name, "size": str(len(data)), "generation": generation}
            return Reply(200, {"Content-Type": "application/json"}, json.dumps(described).encode())
        first, last = map(int, re.findall(r"\d+", span or f"0-{len(data) - 1}"))
        headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        return Reply(206, {**headers, "X-Goog-Generation": generation}, data[first : last + 1])

    def answer(self, handler):
        path, query = urlsplit(handler.path)[2:4]
        query = dict(parse_qsl(query))
        if "generation" in query:
            return self._archived(path, query["generation"], handler.headers["Range"])
        if handler.command == "GET" and path.endswith("/o"):
            return self._page(path, query)
        reply = _forwarded(self._port, handler.command, handler.path, handler.headers, handler.body)
        if path.startswith("/download/") and reply.status < 300:
            described = json.loads(self._call("GET", path.removeprefix("/download")))
            reply.headers["X-Goog-Generation"] = described["generation"]
        return reply

    def _page(self, path, query):
        first, size = int(query.pop("pageToken", 0)), int(query.pop("maxResults", self.page_size))
        reply = _forwarded(self._port, "GET", f"{path}?{urlencode(query)}", {}, b"")
        if reply.status != 200:
            return reply
        page = json.loads(reply.body)
        if len(items := page.get("items", [])) > first + size:
            page["nextPageToken"] = str(first + size)
        page["items"] = items[first : first + size]
        return Reply(200, {"Content-Type": "application/json"}, json.dumps(page).encode())

    def _call(self, method, path, body=b"", kind=None):
        headers = {"Content-Type": kind} if kind else {}
        reply = _forwarded(self._port, method, path, headers, body)
        assert reply.status < 300, reply
        return reply.body


def _forwarded(port, method, path, headers, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
        sent = {name: value for name, value in headers.items() if name != "Expect"}
        upstream.request(method, path, body or None, sent)
        reply = upstream.getresponse()
        headers = {name: value for name, value in reply.getheaders() if name != "Connection"}
        return Reply(reply.status, headers, reply.read())
