"""Deflates on several threads, into one ordinary gzip or zlib stream.

`isal.igzip_threaded` writes no zlib, and hangs if the thread that opened the file has ended.
"""

from __future__ import annotations

import struct
import threading
import zlib

from .._codec.skimmer import HISTORY_BYTES, Spot
from .._core.machine import core_share
from .._core.threads import map_parallel
from .._core.tuning import current_tuning
from .._storage.framing.point_maker import PointMaker
from .._storage.framing.sniff import Compression

# The input is cut at multiples of this, so the output does not depend on the number of threads.
_BLOCK_BYTES = 1 << 17
_BLOCKS_PER_THREAD = 4
# The most that seek points add to the file's size.
_POINTS_SHARE = 0.015
# What it costs to begin another deflate block, at most.
_SPLIT_BYTES = 100
_MOST_THREADS = 16


def writing_threads() -> int:
    """A writer may be closed at exit, when no thread can be started."""
    return min(core_share(), _MOST_THREADS) if threading.main_thread().is_alive() else 1


class Deflater:
    """Like zlib's `compressobj`. No thread outlives a call.

    Each block is primed with the input before it, and ends on a whole byte, so that the blocks can
    be joined and come to hardly more than one thread would make of them. At a seek point a block
    is not primed, if that costs little, so the point needs no history.
    """

    def __init__(self, compression: Compression) -> None:
        self._is_gzip = compression == "gzip"
        self._header = b"\x1f\x8b\x08\0\0\0\0\0\0\x03" if self._is_gzip else b"\x78\x9c"
        self._update = zlib.crc32 if self._is_gzip else zlib.adler32
        self._checksum, self._size = self._update(b""), 0
        self._history, self._waiting = b"", bytearray()
        # Set it before the first write, if an index is wanted.
        self.points: PointMaker | None = None
        self._point_bytes = -(-current_tuning().point_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
        # The bytes that have been deflated, about what they came to, and what points have added.
        self._offset = self._stored = self._lost = 0
        self._round_bytes = _BLOCK_BYTES * _BLOCKS_PER_THREAD * writing_threads()

    def compress(self, data: bytes | bytearray | memoryview) -> bytes:
        self._checksum, self._size = self._update(data, self._checksum), self._size + len(data)
        self._waiting += data
        size = len(self._waiting) // self._round_bytes * self._round_bytes
        return self._deflate(range(0, size, _BLOCK_BYTES)) if size else b""

    def flush(self) -> bytes:
        # The last block is the first that is not full, and may be empty.
        deflated = self._deflate(range(0, len(self._waiting) + 1, _BLOCK_BYTES))
        if self._is_gzip:
            trailer = struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF)
        else:
            trailer = struct.pack(">I", self._checksum)
        if self.points:
            self.points.add(trailer)
        return deflated + trailer

    def _deflate(self, starts: range) -> bytes:
        data, threads = memoryview(self._waiting), writing_threads()

        def before(start: int) -> bytes | memoryview:
            return data[start - HISTORY_BYTES : start] if start else self._history

        def primed(start: int) -> bytes:
            block = data[start : start + _BLOCK_BYTES]
            return _deflated(block, before(start), is_last=len(block) < _BLOCK_BYTES)

        def deflate(start: int) -> tuple[bytes, int | None]:
            """At a point it is not primed, and also gives what that has cost."""
            block, offset = data[start : start + _BLOCK_BYTES], self._offset + start
            if len(block) < _BLOCK_BYTES or not offset or offset % self._point_bytes:
                return primed(start), None
            head, rest = block[:HISTORY_BYTES], block[HISTORY_BYTES:]
            alone = _deflated(head, b"")
            cost = len(alone) - len(_deflated(head, before(start))) + _SPLIT_BYTES
            return alone + _deflated(rest, head), cost

        blocks, is_free = {}, {}
        for start, (block, cost) in zip(
            starts, map_parallel(deflate, starts, threads), strict=True
        ):
            if cost is not None:
                is_free[start] = self._lost + cost <= _POINTS_SHARE * self._stored
                self._lost += cost * is_free[start]
            blocks[start], self._stored = block, self._stored + len(block) - (cost or 0)
        costly = [start for start in is_free if not is_free[start]]
        blocks.update(zip(costly, map_parallel(primed, costly, threads), strict=True))
        if points := self.points:
            points.add(self._header)
            for start, block in blocks.items():
                if start in is_free:
                    history = b"" if is_free[start] else bytes(before(start))
                    points.offer(Spot(8 * points.size, self._offset + start), history)
                points.add(block)
        parts = [self._header, *blocks.values()]
        end = len(starts) * _BLOCK_BYTES
        self._header, self._history = b"", bytes(before(end))
        self._waiting, self._offset = bytearray(data[end:]), self._offset + end
        return b"".join(parts)


def _deflated(data: memoryview, history: bytes | memoryview, is_last: bool = False) -> bytes:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
    return deflater.compress(data) + deflater.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)
