"""One request for a range of bytes, as a stream where the protocol's client allows it.

fsspec's `cat_file` hides the reply's headers, which say whether the range was honoured and which
version of the file it is from. It also discards what had arrived when a connection drops.
"""

from __future__ import annotations

import concurrent.futures
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from .clients import HTTP_PROTOCOLS, S3_PROTOCOLS

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_CHUNK = 1 << 20
_POLL_SECONDS = 0.1


class Receiver(Protocol):
    """Its methods may run on fsspec's own thread, so they must not make requests."""

    def begin(self, start: int | None, described: Mapping[str, Any]) -> None:
        """The body starts at `start`; None if it is the whole file. `described` is like `info`."""

    def take(self, chunk: bytes) -> bool:
        """Whether more is wanted."""

    def is_cancelled(self) -> bool: ...


def transfer(client: Any, url: str, start: int, end: int, receiver: Receiver) -> None:
    import asyncio  # It is slow to import, and local files have no use for it.

    protocol = url.partition("://")[0]
    if protocol not in HTTP_PROTOCOLS + S3_PROTOCOLS:
        receiver.begin(start, {})
        receiver.take(client.cat_file(url, start=start, end=end))
        return
    request = _from_http if protocol in HTTP_PROTOCOLS else _from_s3
    running = asyncio.run_coroutine_threadsafe(
        request(client, url, f"bytes={start}-{end - 1}", receiver), client.loop
    )
    try:
        # A stalled server must not hold up an iterator that is being closed.
        while not running.done() and not receiver.is_cancelled():
            concurrent.futures.wait([running], _POLL_SECONDS)
    finally:
        running.cancel()
    running.result()


async def _from_http(client: Any, url: str, span: str, receiver: Receiver) -> None:
    headers = {**client.kwargs.get("headers", {}), "Range": span, "Accept-Encoding": "identity"}
    session = await client.set_session()
    async with session.get(client.encode_url(url), **{**client.kwargs, "headers": headers}) as got:
        got.raise_for_status()
        described = {name: got.headers.get(name) for name in ("ETag", "Last-Modified")}
        _begin(receiver, got.headers.get("Content-Range"), got.content_length, described)
        await _drain(got.content.read, receiver)


async def _from_s3(client: Any, url: str, span: str, receiver: Receiver) -> None:
    bucket, key, version = client.split_path(url)
    more = {**client.req_kw, **({"VersionId": version} if version else {})}
    got = await client._call_s3("get_object", Bucket=bucket, Key=key, Range=span, **more)
    try:
        _begin(receiver, got.get("ContentRange"), got.get("ContentLength"), got)
        await _drain(got["Body"].read, receiver)
    finally:
        got["Body"].close()


def _begin(
    receiver: Receiver, content_range: str | None, length: int | None, described: Mapping[str, Any]
) -> None:
    if found := _CONTENT_RANGE.match(content_range or ""):
        size = None if found[2] == "*" else int(found[2])
        receiver.begin(int(found[1]), {**described, "size": size})
    else:
        receiver.begin(None, {**described, "size": length})


async def _drain(read: Callable[[int], Awaitable[bytes]], receiver: Receiver) -> None:
    while (chunk := await read(_CHUNK)) and receiver.take(chunk):
        pass
