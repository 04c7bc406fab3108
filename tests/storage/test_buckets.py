"""Answers of S3 and GCS that their stand-ins do not give by themselves."""

import collections
import json
import random
from urllib.parse import parse_qsl, urlsplit

import pytest

import tfrecord_stream as tfs
from tests.data import frame
from tests.storage.helpers import PAYLOADS, raw
from tests.storage.servers import Reply, Server
from tfrecord_stream._storage.io.filesystem import FileSystem

DATA = b"".join(map(frame, PAYLOADS))
JSON = {"Content-Type": "application/json"}
SLOW_DOWN = Reply(503, {}, b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>")


def query_of(request):
    return dict(parse_qsl(urlsplit(request.path).query, keep_blank_values=True))


def test_a_throttled_part_of_an_upload_is_all_that_is_sent_again(bucket, monkeypatch):
    def fault(got):
        sent.update(filter(None, [query_of(got).get("partNumber")]))
        return SLOW_DOWN if query_of(got).get("partNumber") == "2" and sent["2"] == 1 else None

    monkeypatch.setattr("s3fs.core.calculate_chunksize", lambda *_, **__: 5 << 20)
    sent, bucket.fault, payload = collections.Counter(), fault, random.randbytes(11 << 20)
    with tfs.TFRecordWriter(f"{bucket.root}/a", storage_options=bucket.options) as writer:
        writer.write(payload)
    assert sent == {"1": 1, "2": 2, "3": 1}
    assert raw(f"{bucket.root}/a", storage_options=bucket.options) == [payload]


def test_an_upload_that_the_client_has_given_up_is_not_begun_again(any_bucket, monkeypatch):
    async def no_pause(_):
        pass

    monkeypatch.setattr("asyncio.sleep", no_pause)
    any_bucket.fault = lambda got: 500
    with pytest.raises(ConnectionError, match="cannot be written after the client's retries"):
        FileSystem(any_bucket.options).source(any_bucket.root).write(f"{any_bucket.root}/a", b"x")
    assert len(any_bucket.requests) == (4 if any_bucket.root.startswith("s3") else 6)


class LargeObject(Server):
    """An S3 whose objects all have 160 MiB, which it only pretends to copy."""

    def answer(self, handler):
        if handler.command == "HEAD":
            return 200, {"Content-Length": 160 << 20}, b""
        self.spans += filter(None, [handler.headers["x-amz-copy-source-range"]])
        return 200, {}, b'<R><UploadId>u</UploadId><ETag>"e"</ETag></R>'


@pytest.mark.parametrize("fault", [SLOW_DOWN, 403], ids=["throttled", "denied"])
def test_a_large_copy_repeats_only_a_failed_part_and_leaves_none_behind(dummy_login, fault):
    server, faults = LargeObject(), [fault]
    server.fault = lambda got: faults.pop() if faults and "partNumber=3" in got.path else None
    server.spans, source = [], FileSystem({"endpoint_url": server.endpoint}).source("s3://b")
    try:
        if fault == 403:
            with pytest.raises(PermissionError):
                source.move("s3://b/old", "s3://b/new")
        else:
            source.move("s3://b/old", "s3://b/new")
    finally:
        server.stop()
    edges = [n << 20 for n in (0, 50, 100, 150, 160)]
    spans = [f"bytes={edges[n]}-{edges[n + 1] - 1}" for n in range(4)]
    assert server.spans == (spans[:2] if fault == 403 else spans)
    removed = [got.path for got in server.requests if got.method == "DELETE"]
    assert removed == ["/b/new?uploadId=u" if fault == 403 else "/b/old"]


@pytest.mark.parametrize("files", ["", "/d", "/d/*", "/d/a@1"])
def test_an_access_point_is_listed_and_read(bucket, files):
    class AccessPoint(Server):
        """A proxy, since the point's name becomes a part of the host's."""

        def answer(self, handler):
            url = urlsplit(handler.path)
            assert url.netloc == "point-123456789012.s3.invalid"
            handler.path = f"{bucket.root.removeprefix('s3:/')}{url.path}?{url.query}"
            handler.headers.replace_header("Host", "127.0.0.1")
            return bucket.answer(handler)

    bucket.put("d/a-00000-of-00001", DATA)
    proxy, root = AccessPoint(), "s3://arn:aws:s3:us-east-1:123456789012:accesspoint/point"
    config = {"proxies": {"http": proxy.endpoint}}
    options = {**bucket.options, "endpoint_url": "http://s3.invalid", "config_kwargs": config}
    try:
        assert raw(root + files, storage_options=options) == PAYLOADS
    finally:
        proxy.stop()


def test_a_folder_whose_first_page_is_empty_is_not_missing(any_bucket, monkeypatch):
    def fault(got):
        query = query_of(got)
        if "prefix" not in query or "pageToken" in query or "continuation-token" in query:
            return None
        if any_bucket.root.startswith("gs"):
            return Reply(200, JSON, b'{"nextPageToken": "0"}')
        return Reply(200, {}, f"<R><IsTruncated>true</IsTruncated>{token}</R>".encode())

    any_bucket.put("d/a", DATA)
    any_bucket.fault, answer = fault, any_bucket.answer
    token = "<NextContinuationToken>start</NextContinuationToken>"

    def from_start(handler):
        handler.path = handler.path.replace("&continuation-token=start", "")
        return answer(handler)

    monkeypatch.setattr(any_bucket, "answer", from_start)
    assert raw(f"{any_bucket.root}/d", storage_options=any_bucket.options) == PAYLOADS
    with pytest.raises(FileNotFoundError):
        raw(f"{any_bucket.root}/e", storage_options=any_bucket.options)


def test_a_request_that_s3_has_waited_for_too_long_is_retried(bucket):
    stream = tfs.TFRecordStream(bucket.put("a", DATA), "raw", storage_options=bucket.options)
    bucket.fail_reads(Reply(400, {}, b"<Error><Code>RequestTimeout</Code></Error>"))
    assert list(stream) == PAYLOADS


def test_a_refusal_of_gcs_comes_with_its_reason(google_bucket):
    url, options = google_bucket.put("a", DATA), google_bucket.options
    stream = tfs.TFRecordStream(url, "raw", storage_options=options)
    reason = "Bucket is a requester pays bucket but no user project provided."
    refusal = Reply(400, JSON, json.dumps({"error": {"code": 400, "message": reason}}).encode())
    google_bucket.fault = lambda got: None if "userProject=mine" in got.path else refusal
    with pytest.raises(OSError, match=rf'{reason}.*"requester_pays": PROJECT'):
        raw(url, storage_options=options)
    assert raw(url, storage_options={**options, "requester_pays": "mine"}) == PAYLOADS
    page = Reply(403, {"Content-Type": "text/html"}, b"me does not have storage.objects.get access")
    google_bucket.fault = lambda got: page
    with pytest.raises(PermissionError, match=r"me does not have storage\.objects\.get"):
        list(stream)
