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
        self.points = PointMaker()
        self._point_bytes = -(-current_tuning().point_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
        # What has been deflated, and the bytes that priming would have saved.
        self._offset = self._lost = 0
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
        self.points.add(trailer)
        return deflated + trailer

    def _deflate(self, starts: range) -> bytes:
        data, parts = memoryview(self._waiting), [self._header]

        def before(start: int) -> bytes | memoryview:
            return data[start - HISTORY_BYTES : start] if start else self._history

        def deflate(start: int) -> list[bytes]:
            """At a point: the block's start with and without history, and its rest."""
            block, offset = data[start : start + _BLOCK_BYTES], self._offset + start
            is_last = len(block) < _BLOCK_BYTES
            if is_last or not offset or offset % self._point_bytes:
                return [_deflated(block, before(start), is_last)]
            head, rest = block[:HISTORY_BYTES], block[HISTORY_BYTES:]
            return [_deflated(head, before(start)), _deflated(head, b""), _deflated(rest, head)]

        self.points.add(self._header)
        blocks = map_parallel(deflate, starts, writing_threads() if len(starts) > 1 else 1)
        for start, (primed, *others) in zip(starts, blocks, strict=True):
            own = [primed]
            if others:
                lost = self._lost + len(others[0]) - len(primed)
                is_free = lost <= _POINTS_SHARE * self.points.size
                own, self._lost = (others, lost) if is_free else ([primed, others[1]], self._lost)
                spot = Spot(8 * self.points.size, self._offset + start)
                self.points.offer(spot, b"" if is_free else bytes(before(start)))
            for part in own:
                self.points.add(part)
            parts += own
        end = len(starts) * _BLOCK_BYTES
        self._header, self._history = b"", bytes(before(end))
        self._waiting, self._offset = bytearray(data[end:]), self._offset + end
        return b"".join(parts)


def _deflated(data: memoryview, history: bytes | memoryview, is_last: bool = False) -> bytes:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
    return deflater.compress(data) + deflater.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)
