"""Inflates a gzip or zlib file, of any number of members, in steps of bounded size."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

from ..._core.tuning import Tuning
from .points import Point
from .sniff import WINDOW_BITS, Compression

try:
    from isal import igzip_lib
except ImportError:  # It has no wheels for some processors.
    igzip_lib = None  # type: ignore[assignment]

_ERRORS: Any = (zlib.error, igzip_lib.IsalError) if igzip_lib else zlib.error
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}


class Inflater:
    """Not thread-safe. `fetch(offset, size)` gives some of the compressed bytes from there on."""

    def __init__(
        self,
        fetch: Callable[[int, int], bytes | memoryview],
        compression: Compression,
        neighbours: int,
        tuning: Tuning,
        point: Point | None = None,
    ) -> None:
        """It starts with the record of the `point`, or else with the file."""
        self._point = point
        self._fetch, self._compression = fetch, compression
        self._is_fast = igzip_lib is not None and neighbours <= tuning.fast_inflaters
        self._smallest_read, self._largest_feed = tuning.local_gap_bytes, tuning.inflate_bytes
        self._is_salvaging = False
        self.damage: str | None = None
        self._rewind()

    def _rewind(self) -> None:
        self._member: Any = None
        self._input, self._is_full = memoryview(b""), False
        # Bytes of the file, of `_input`, and of the output.
        self._fetched = self._fed = self._produced = 0
        # A member that is entered at a point has no header, and its checksum cannot be checked.
        self._is_entered = self._point is not None
        if point := self._point:
            self._input, self._fetched = memoryview(point.lead), point.position
            self._member = self._new_member()

    def read(self, size: int) -> bytes:
        """About `size` bytes or fewer, and none at the end. `damage` then says if it came early."""
        while self._point and (unwanted := self._point.skip - self._produced) > 0:
            output = self._read(min(unwanted, self._largest_feed))
            if not 0 < len(output) <= unwanted:
                return output[unwanted:]
        return self._read(size)

    def _read(self, size: int) -> bytes:
        while self.damage is None:
            # A member keeps the input that it had no room to inflate, but zlib wants it back.
            is_hungry = not self._is_full
            feed = self._feed(size) if is_hungry else getattr(self._member, "unconsumed_tail", b"")
            if self._member is None:
                if not feed:
                    break
                self._member = self._new_member()
            checkpoint = self._member.copy() if self._is_salvaging else None
            try:
                output: bytes = self._member.decompress(feed, size)
            except _ERRORS as error:
                return (
                    self._last_output(checkpoint, feed, error)
                    if checkpoint
                    else self._salvage(size)
                )
            self._is_full = len(output) == size and not self._member.eof
            if self._member.eof:
                self._fed -= len(self._member.unused_data)
                self._fed += _TRAILER_BYTES[self._compression] * self._is_entered
                self._member, self._is_entered = None, False
            elif is_hungry and not feed and not output:
                if not self._is_salvaging:
                    return self._salvage(size)
                self.damage = f"the file ends before its {self._compression} stream does"
            if output:
                self._produced += len(output)
                return output
        return b""

    def _feed(self, size: int) -> memoryview:
        if self._fed >= len(self._input):
            self._fetched += self._fed - len(self._input)
            wanted = max(size // 2, self._smallest_read)
            self._input, self._fed = memoryview(self._fetch(self._fetched, wanted)), 0
            self._fetched += len(self._input)
        feed = self._input[self._fed : self._fed + min(max(size, 4096), self._largest_feed)]
        self._fed += len(feed)
        return feed

    def _new_member(self) -> Any:
        if not self._is_fast:
            bits = -zlib.MAX_WBITS if self._is_entered else WINDOW_BITS[self._compression]
            return zlib.decompressobj(bits)
        # Its decompressobj would grow each output step by step, which takes as long as inflating.
        wrapped = igzip_lib.DECOMP_GZIP if self._compression == "gzip" else igzip_lib.DECOMP_ZLIB
        return igzip_lib.IgzipDecompressor(
            igzip_lib.DECOMP_DEFLATE if self._is_entered else wrapped
        )

    def _salvage(self, size: int) -> bytes:
        """Starts again with zlib, which can stop right at the damage.

        A failing call loses its output. Without this, the number of records before the damage would
        depend on the sizes of the reads, and a scan would disagree with a pass.
        """
        delivered = self._produced
        self._is_fast, self._is_salvaging = False, True
        self._rewind()
        while self._produced < delivered:
            if not self._read(min(delivered - self._produced, 1 << 20)):
                return b""
        return self._read(size)

    def _last_output(self, member: Any, feed: bytes | memoryview, error: Exception) -> bytes:
        self.damage = f"the {self._compression} stream is damaged ({error})"
        parts = []
        try:
            for index in range(len(feed)):
                parts.append(member.decompress(feed[index : index + 1]))
        except zlib.error:
            pass
        return b"".join(parts)
