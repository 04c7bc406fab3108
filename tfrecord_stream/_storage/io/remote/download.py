"""Collects a range of bytes from as many replies as it takes.

fsspec's `cat_file` hides a reply's headers, which say whether the range was honoured and which
version of the file it is from. It also discards what had arrived when a connection drops. So
adapters that can do so pass each reply on as a stream.
"""

from __future__ import annotations

import concurrent.futures
import re
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ...._core.errors import TFRecordError
from ..info import FileInfo
from ..source import ByteSource
from .versions import NO_VERSION

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_POLL_SECONDS = 0.1


class Download:
    """`begin`, `take` and `drain` may run on fsspec's own thread, so they make no requests."""

    def __init__(self, source: ByteSource, info: FileInfo, offset: int, target: memoryview) -> None:
        self._source, self._known = source, info._replace(path=source.shown(info.path))
        self.path, self.version = self._known.path, info.version
        self.offset, self.end = offset, offset + len(target)
        # The part of the target that is still empty.
        self._room = target
        # The most bytes to ask for next.
        self.limit = source.tuning.largest_request_bytes
        # Whether every reply said which version it is from.
        self.is_checked = True
        self._unwanted = 0

    def begin(self, start: int | None, size: int | None = None, version: int = NO_VERSION) -> None:
        """A body follows from `start`, or None if it is the whole file, of `size` bytes in all."""
        known = self._known
        # A stored stream may be older than its server's versions.
        version = NO_VERSION if known.version == NO_VERSION else version
        if size is None or (version == NO_VERSION) != (known.version == NO_VERSION):
            self.is_checked = False
        else:
            known.require_unchanged(size, version)
        if start is None and known.size > self._source.tuning.largest_without_ranges_bytes:
            raise TFRecordError(
                f"{known.path}: the server ignores Range requests, so every read would fetch the "
                "whole file",
                remedy="Download it, or use a server that supports them",
                path=known.path,
            )
        self._unwanted = self.offset - (start or 0)
        if self._unwanted < 0:
            raise ConnectionError(f"asked for byte {self.offset:,} and got byte {start:,}")

    def begin_reply(self, content_range: str | None, length: int | None, version: int) -> None:
        """Like `begin`, from the headers of an HTTP reply."""
        if found := _CONTENT_RANGE.match(content_range or ""):
            self.begin(int(found[1]), None if found[2] == "*" else int(found[2]), version)
        else:
            self.begin(None, length, version)

    def take(self, chunk: bytes) -> bool:
        """Whether more is wanted."""
        part = memoryview(chunk)[self._unwanted : self._unwanted + len(self._room)]
        is_surplus = len(chunk) > self._unwanted + len(part)
        self._unwanted = max(0, self._unwanted - len(chunk))
        self._room[: len(part)] = part
        self._room = self._room[len(part) :]
        self.offset += len(part)
        return not is_surplus

    async def drain(self, read: Callable[[int], Awaitable[bytes]]) -> None:
        """Takes the body of a reply from aiohttp."""
        while True:
            try:
                chunk = await read(self._source.tuning.read_bytes)
            except RuntimeError as error:  # aiohttp's type for a connection that is closed.
                raise ConnectionError(*error.args) from None
            if not chunk or not self.take(chunk):
                return

    def wait_for(self, request: Coroutine[Any, Any, None], loop: Any) -> None:
        """Runs it on a client's event loop. A stalled server does not hold up a closed source."""
        import asyncio  # It is slow to import, and local files have no use for it.

        running = asyncio.run_coroutine_threadsafe(request, loop)
        try:
            while not running.done() and not self._source.is_closed:
                concurrent.futures.wait([running], _POLL_SECONDS)
        finally:
            running.cancel()
        running.result()
