"""What each protocol's adapter must get right."""

import email.utils
import gzip
import hashlib
import json
import logging
import os
import threading
import time
from urllib.parse import unquote, urlsplit

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import tfrecord_stream as tfs
from tests.cli.running import refusal
from tests.data import frame, write
from tests.processes import python
from tests.storage.helpers import PAYLOADS
from tests.storage.servers import Reply, Server, WebServer
from tfrecord_stream._storage.io.filesystem import FileSystem
from tfrecord_stream._storage.io.remote import retries

DATA = b"".join(map(frame, PAYLOADS))


def raw(files, store=None, **options):
    return list(
        tfs.TFRecordStream(files, "raw", storage_options=store and store.options, **options)
    )


def test_gcs_works_in_forked_workers_and_opens_no_grpc_channel(google_bucket):
    source = f"""
        import multiprocessing, sys, grpc, tfrecord_stream as tfs
        multiprocessing.set_start_method("fork")
        grpc.aio.secure_channel = grpc.aio.insecure_channel = lambda *_, **__: sys.exit("gRPC")
        stream = tfs.TFRecordStream(sys.argv[1], "raw", storage_options={google_bucket.options})
        print(len(list(stream)), len(list(tfs.StreamLoader(stream, num_workers=2))))
    """
    assert python(source, google_bucket.put("d/a", DATA)).stdout.split() == [str(len(PAYLOADS))] * 2


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("header", ["Content-Encoding", "X-Goog-Stored-Content-Encoding"])
def test_an_object_with_a_content_encoding_is_refused_by_name(google_bucket, on_error, header):
    url = google_bucket.put("a", stored := gzip.compress(DATA))
    body = stored if header == "Content-Encoding" else DATA
    google_bucket.fault = lambda got: (
        None if got.start is None else Reply(200, {header: "gzip"}, body)
    )
    with pytest.raises(
        tfs.TFRecordError, match=r"Content-Encoding: gzip.*--clear-content-encoding"
    ):
        raw(url, google_bucket, on_error=on_error)


def test_gcs_requests_carry_the_token_and_the_payer(google_bucket, monkeypatch):
    from google.oauth2.credentials import Credentials

    seen, answer = [], google_bucket.answer
    monkeypatch.setattr(
        google_bucket,
        "answer",
        lambda got: seen.append(got.headers["Authorization"]) or answer(got),
    )
    google_bucket.put("d/a b+c", DATA)
    options = {**google_bucket.options, "token": Credentials("secret"), "requester_pays": "payer"}
    assert (
        list(tfs.TFRecordStream(f"{google_bucket.root}/d", "raw", storage_options=options))
        == PAYLOADS
    )
    assert set(seen) == {"Bearer secret"}
    assert all("userProject=payer" in each.path for each in google_bucket.requests)


@pytest.mark.parametrize("signed", ["/a?type=x%2Fy&s=%7e%3D+", "/%61?s=a%2Cb"])
@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_signed_url_is_sent_as_it_is(web, signed, is_redirected):
    web.put("a", DATA)
    replies = {signed: None, "/go": Reply(302, {"Location": signed})}
    web.fault = lambda got: replies.get(got.path, 403)
    assert raw(web.root + ("/go" if is_redirected else signed)) == PAYLOADS


def test_a_partial_reply_that_does_not_name_its_range_is_the_one_asked_for(web):
    dataset = tfs.IndexedDataset(web.put("a", DATA), "raw")
    last = frame(PAYLOADS[-1])
    web.fail_reads(Reply(206, {}, last))
    assert dataset[-1] == PAYLOADS[-1] and web.reads()[-1].start == len(DATA) - len(last)


def test_a_url_may_hold_what_needs_quoting(web):
    web.put("é d/100% a", DATA)
    assert raw(f"{web.root}/é d/100% a") == raw(f"{web.root}/é d/") == PAYLOADS


def test_the_proxy_variables_are_followed(store, monkeypatch, tune):
    class Proxy(Server):
        def answer(self, handler):
            handler.path = urlsplit(handler.path)._replace(scheme="", netloc="").geturl()
            return store.answer(handler)

    url, proxy = store.put("a", DATA), Proxy()
    tune(stall_seconds=20 + proxy.server_port / 1e6)  # This asks for a new client.
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.endpoint)
    try:
        assert raw(url, store) == PAYLOADS
    finally:
        proxy.stop()
    assert proxy.reads() and not store.requests


def test_a_proxy_that_is_set_after_the_first_stream_serves_the_next(web, monkeypatch):
    class Proxy(Server):
        def answer(self, handler):
            handler.path = urlsplit(handler.path).path
            return web.answer(handler)

    url, proxy = web.put("a", DATA), Proxy()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    try:
        assert raw(url, web) == PAYLOADS and not proxy.requests
        monkeypatch.setenv("http_proxy", proxy.endpoint)
        web.forget()
        assert raw(url, web) == PAYLOADS
    finally:
        proxy.stop()
    assert proxy.reads() and not web.requests


def test_a_login_in_a_netrc_file_is_sent(web, tmp_path, monkeypatch):
    url, logins, answer = web.put("a", DATA), set(), web.answer
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.answer = lambda handler: logins.add(handler.headers["Authorization"]) or answer(handler)
    assert raw(url, web) == PAYLOADS
    assert logins == {"Basic YTpi"}


@pytest.fixture
def pauses(monkeypatch):
    """The length of each pause that a retry makes, which then takes no time."""
    taken, clock = [], [0.0]

    class Time:
        monotonic = staticmethod(lambda: clock[0])

        @staticmethod
        def sleep(seconds):
            clock[0] += seconds + 1e-9
            taken[-1] += seconds

    monkeypatch.setattr(retries, "time", Time)
    monkeypatch.setattr(
        retries, "retry_after", lambda *a, ask=retries.retry_after: taken.append(0) or ask(*a)
    )
    return taken


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retries_wait_at_random_and_as_long_as_the_server_asks(store, tune, pauses, form):
    tune(retry_pauses=(1, 1, 1, 1))
    stream = tfs.TFRecordStream(
        store.put("a", DATA), "raw", storage_options=store.options, threads=0
    )
    asked = "30" if form == "seconds" else email.utils.formatdate(time.time() + 31, usegmt=True)
    pauses.clear()
    store.fail_reads(503, 503, 503, Reply(429, {"Retry-After": asked}))
    assert list(stream) == PAYLOADS
    assert all(0.5 <= each <= 1.51 for each in pauses[:3]) and len(set(pauses[:3])) == 3
    assert 25 < pauses[3] < 33


def test_a_throttled_page_of_an_s3_listing_is_all_that_is_repeated(bucket):
    def fault(got):
        if "prefix=d%2F&" not in f"{got.path}&" or "max-keys" in got.path:
            return None
        page = int(got.path.partition("continuation-token=")[2].split("&")[0] or 0)
        pages.append(page)
        if pages.count(page) == 1 and page % 2:
            return Reply(503, {}, b"<Error><Code>SlowDown</Code></Error>")
        more = "<IsTruncated>true</IsTruncated>"
        more += f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        entry = f"<Contents><Key>d/t-{page}</Key><Size>0</Size><ETag>e</ETag></Contents>"
        return Reply(
            200, {}, f"<ListBucketResult>{more * (page < 11)}{entry}</ListBucketResult>".encode()
        )

    pages, bucket.fault = [], fault
    assert len(FileSystem(bucket.options).children(f"{bucket.root}/d")) == 12
    assert pages == [n for n in range(12) for _ in range(1 + n % 2)]


def test_a_throttled_page_of_a_gcs_listing_is_all_that_is_repeated(google_bucket):
    for number in range(6):
        google_bucket.put(f"d/{number}", DATA)
    google_bucket.page_size, failed = 1, set()

    def fault(got):
        is_new = "pageToken" in got.path and got.path not in failed
        failed.add(got.path)
        return 429 if is_new else None

    google_bucket.fault = fault
    assert raw(f"{google_bucket.root}/d", google_bucket) == PAYLOADS * 6
    assert sum("pageToken" in path for path in failed) == 5


@pytest.mark.parametrize(
    "name", ["t-00000-of-00001", "t.schema.json", "manifest.json", "00001.idx", ".tfrecord-index"]
)
def test_a_denied_file_is_never_absent_and_never_retried(any_bucket, tmp_path, name):
    with tfs.ShardWriter(tmp_path / "d/t") as writer:
        writer.write({"id": 1})
    for path in filter(lambda each: each.is_file(), tmp_path.rglob("*")):
        any_bucket.put(str(path.relative_to(tmp_path)), path.read_bytes())

    def is_denied(got):
        path = unquote(got.path)
        return name in path if name[0] == "." else path.partition("?")[0].endswith(name)

    any_bucket.fault = lambda got: 403 if is_denied(got) else None
    with pytest.raises(PermissionError, match="access is denied"):
        list(tfs.TFRecordStream(f"{any_bucket.root}/d", storage_options=any_bucket.options))
    refused = [
        got[:3] for got in any_bucket.requests if is_denied(got) and "prefix" not in got.path
    ]
    assert len(refused) == len(set(refused))


def test_those_who_may_not_list_can_still_read_by_name(any_bucket):
    url = any_bucket.put("d/a", DATA)
    any_bucket.fault = lambda got: (
        None if unquote(got.path).partition("?")[0].endswith("d/a") else 403
    )
    assert raw(url, any_bucket) == PAYLOADS


@pytest.fixture
def ftp(tmp_path):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    handler = type(
        "Handler", (FTPHandler,), {"authorizer": DummyAuthorizer(), "auth_failed_timeout": 0}
    )
    handler.authorizer.add_user("me", "secret", str(tmp_path), perm="elradfmw")
    server, is_done = FTPServer(("127.0.0.1", 0), handler), threading.Event()

    def serve():
        while not is_done.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://me:secret@127.0.0.1:{server.address[1]}"
    is_done.set()
    thread.join()


def test_ftp_takes_its_host_port_and_login_from_the_url(ftp, tmp_path, short_pauses):
    for number in range(5):
        write(tmp_path / f"d/{number}", PAYLOADS)
    assert sorted(raw(f"{ftp}/d", shuffle=True)) == sorted(PAYLOADS * 5)
    with pytest.raises(PermissionError) as caught:
        raw(ftp.replace("secret", "wrong") + "/d")
    assert "wrong" not in str(caught.value) and "me@127.0.0.1" in str(caught.value)


def test_a_schema_on_ftp_is_used(ftp, short_pauses):
    with tfs.ShardWriter(f"{ftp}/d/t") as writer:
        writer.write({"x": [[1, 2], [3, 4]]})
    assert [each["x"].tolist() for each in tfs.TFRecordStream(f"{ftp}/d")] == [[[1, 2], [3, 4]]]


class Cluster(LocalFileSystem):
    """Each host is a folder."""

    protocol = "cluster"
    _strip_protocol = classmethod(lambda cls, path: urlsplit(path).path)
    _get_kwargs_from_urls = staticmethod(lambda path: {"host": urlsplit(path).netloc})

    def __init__(self, host, root, hangs=None, **options):
        super().__init__()
        self.folder, self.hangs = f"{root}/{host}", hangs

    def info(self, path):
        if self.hangs:
            self.hangs.wait()
        return {**super().info(self.folder + self._strip_protocol(path)), "name": path}

    def ls(self, path, detail):
        return []

    def cat_file(self, path, start=0, end=None):
        with open(self.folder + self._strip_protocol(path), "rb") as file:
            return file.read()[start:end]


def test_each_host_of_another_protocol_gets_its_own_client(tmp_path):
    fsspec.register_implementation("cluster", Cluster, clobber=True)
    for host in ("one:1", "one:2", "two:1"):
        write(tmp_path / host / "a", [host.encode()])
    urls = [f"cluster://{host}/a" for host in ("two:1", "one:1", "one:2")]
    found = tfs.TFRecordStream(urls, "raw", storage_options={"root": tmp_path})
    assert list(found) == [b"two:1", b"one:1", b"one:2"]


def test_a_client_without_a_time_limit_gets_one(tmp_path, tune, short_pauses):
    fsspec.register_implementation("cluster", Cluster, clobber=True)
    tune(call_seconds=0.1)
    options = {"root": tmp_path, "hangs": threading.Event()}
    with pytest.raises(ConnectionError, match=r"no answer within 0\.1 s"):
        tfs.TFRecordStream("cluster://one/a", storage_options=options)
    options["hangs"].set()


@pytest.mark.parametrize(
    "url",
    ["simplecache::memory://b/a", "zip://a::memory://b/z", "filecache::blockcache::memory://b/a"],
)
def test_a_chained_url_is_refused_and_makes_no_folder(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for kind in tfs.TFRecordStream, tfs.IndexedDataset, tfs.ShardWriter, tfs.TFRecordWriter:
        with pytest.raises(tfs.ConfigError, match=r"chain of fsspec protocols.*cache=FOLDER"):
            kind(url)
    assert "chain" in refusal("index", url) and not list(tmp_path.iterdir())
    assert raw(write(tmp_path / "a::b", PAYLOADS)) == PAYLOADS


class Hub(WebServer):
    """The dataset me/set. A file named big lies in large-file storage, behind a redirect."""

    def answer(self, handler):
        path = unquote(urlsplit(handler.path).path)
        api, name = "/api/datasets/me/set", path.rpartition("/")[2]
        if path in (api, f"{api}/revision/main"):
            return self._json({"id": "me/set", "sha": "0" * 40})
        if path.startswith(f"{api}/tree/main") and name not in ("main", ""):
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        if path.startswith(api):
            asked = unquote(handler.body.decode())
            files = [each for each in self.folder.iterdir() if not asked or each.name in asked]
            return self._json(list(map(self._entry, files)))
        if not (file := self.folder / name).is_file():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        if name == "big" and "/resolve/" in path:
            return 302, {"Location": "/big?s=a%2Fb", "X-Linked-Etag": f'"{self._tag(file)}"'}, b""
        handler.path = f"/{name}"
        status, headers, body = super().answer(handler)
        return status, headers | ({} if name == "big" else {"ETag": f'"{self._tag(file)}"'}), body

    def _entry(self, file):
        entry = {
            "type": "file",
            "path": file.name,
            "size": file.stat().st_size,
            "oid": self._tag(file),
        }
        large = {"oid": self._tag(file), "size": entry["size"], "pointerSize": 130}
        return entry | ({"oid": "pointer", "lfs": large} if file.name == "big" else {})

    def _tag(self, file):
        return hashlib.sha256(file.read_bytes()).hexdigest()

    def _json(self, value):
        return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


@pytest.mark.parametrize("name", ["big", "small"])
def test_the_hub_is_read_without_extra_bytes_and_a_change_is_noticed(tmp_path, name):
    (tmp_path / "files").mkdir()
    hub, payloads = Hub(tmp_path / "files"), [bytes([n]) * 100_000 for n in range(80)]
    hub.put(name, data := b"".join(map(frame, payloads)))
    hub.put(f"{name}.idx", "".join(f"{n * 100_016} 100016\n" for n in range(80)).encode())
    # The client reads its variables when it is imported.
    source = f"""
        import pathlib, pytest, sys, tfrecord_stream as tfs
        options = {{"endpoint": {hub.endpoint!r}, "token": "secret"}}
        dataset = tfs.IndexedDataset("hf://datasets/me/set/{name}", "raw", storage_options=options)
        assert [dataset[n][0] for n in (3, 40)] == [3, 40]
        path = pathlib.Path(sys.argv[1])
        path.write_bytes(path.read_bytes()[::-1])
        with pytest.raises(tfs.StaleIndexError, match="changed"):
            dataset[5]
    """
    try:
        python(
            source,
            tmp_path / "files" / name,
            HF_HUB_OFFLINE="0",
            HF_ENDPOINT=hub.endpoint,
            HF_HOME=str(tmp_path),
        )
    finally:
        hub.stop()
    assert hub.sent < len(data) / 10
