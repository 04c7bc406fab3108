"""Inflates a gzip or zlib file, of any number of members, in steps of bounded size."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

from ..._core.tuning import Tuning
from .sniff import WINDOW_BITS, Compression

try:
    from isal import isal_zlib as _fast
except ImportError:  # It has no wheels for some processors.
    _fast = zlib  # type: ignore[misc]


class Inflater:
    """Not thread-safe. `fetch(offset, size)` gives the compressed bytes."""

    def __init__(
        self,
        fetch: Callable[[int, int], bytes],
        compression: Compression,
        smallest_read: int,
        neighbours: int,
        tuning: Tuning,
    ) -> None:
        self._fetch, self._compression, self._smallest_read = fetch, compression, smallest_read
        self._library: Any = zlib if neighbours > tuning.fast_inflaters else _fast
        self._largest_feed = tuning.inflate_bytes
        self._is_salvaging = False
        self.damage: str | None = None
        self._member: Any = None
        self._input = memoryview(b"")
        self._fetched = self._produced = 0

    def read(self, size: int) -> bytes:
        """Between 1 and `size` bytes, or none at the end. `damage` then says if it came early."""
        while self.damage is None:
            if not self._input:
                self._input = memoryview(
                    self._fetch(self._fetched, max(size // 2, self._smallest_read))
                )
                self._fetched += len(self._input)
            if self._member is None:
                if not self._input:
                    break
                self._member = self._library.decompressobj(WINDOW_BITS[self._compression])
            feed = self._input[: min(max(size, 4096), self._largest_feed)]
            checkpoint = self._member.copy() if self._is_salvaging else None
            try:
                output: bytes = self._member.decompress(feed, size)
            except self._library.error as error:
                return (
                    self._last_output(checkpoint, feed, error)
                    if checkpoint
                    else self._salvage(size)
                )
            unused = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            self._input = self._input[len(feed) - len(unused) :]
            if self._member.eof:
                self._member = None
            elif not feed and not output:
                if not self._is_salvaging:
                    return self._salvage(size)
                self.damage = f"the file ends before its {self._compression} stream does"
            if output:
                self._produced += len(output)
                return output
        return b""

    def _salvage(self, size: int) -> bytes:
        """Starts again with zlib, which can stop right at the damage.

        A failing call loses its output. Without this, the number of records before the damage would
        depend on the sizes of the reads, and a scan would disagree with a pass.
        """
        delivered = self._produced
        self._library, self._is_salvaging = zlib, True
        self._member, self._input, self._fetched, self._produced = None, memoryview(b""), 0, 0
        while self._produced < delivered:
            if not self.read(min(delivered - self._produced, 1 << 20)):
                return b""
        return self.read(size)

    def _last_output(self, member: Any, feed: memoryview, error: Exception) -> bytes:
        self.damage = f"the {self._compression} stream is damaged ({error})"
        parts = []
        try:
            for index in range(len(feed)):
                parts.append(member.decompress(feed[index : index + 1]))
        except zlib.error:
            pass
        return b"".join(parts)
