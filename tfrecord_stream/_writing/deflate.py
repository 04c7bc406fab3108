"""Deflates on several threads, into one ordinary gzip or zlib stream.

`isal.igzip_threaded` writes no zlib, and hangs if the thread that opened the file has ended.
"""

from __future__ import annotations

import struct
import threading
import zlib

from .._core.machine import core_share
from .._core.threads import map_parallel
from .._storage.framing.sniff import Compression

# The input is cut at multiples of this, so the output does not depend on the number of threads.
_BLOCK_BYTES = 1 << 17
_BLOCKS_PER_THREAD = 4
# How far back deflate looks for a match.
_HISTORY_BYTES = 1 << 15
_MOST_THREADS = 16


def writing_threads() -> int:
    """A writer may be closed at exit, when no thread can be started."""
    return min(core_share(), _MOST_THREADS) if threading.main_thread().is_alive() else 1


class Deflater:
    """Like zlib's `compressobj`. No thread outlives a call.

    Each block is primed with the input before it, and ends on a whole byte, so that the blocks can
    be joined and come to hardly more than one thread would make of them.
    """

    def __init__(self, compression: Compression) -> None:
        self._is_gzip = compression == "gzip"
        self._header = b"\x1f\x8b\x08\0\0\0\0\0\0\x03" if self._is_gzip else b"\x78\x9c"
        self._update = zlib.crc32 if self._is_gzip else zlib.adler32
        self._checksum, self._size = self._update(b""), 0
        self._history, self._waiting = b"", bytearray()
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
            return deflated + struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF)
        return deflated + struct.pack(">I", self._checksum)

    def _deflate(self, starts: range) -> bytes:
        data, header = memoryview(self._waiting), self._header

        def deflate(start: int) -> bytes:
            history = data[start - _HISTORY_BYTES : start] if start else self._history
            deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
            block = data[start : start + _BLOCK_BYTES]
            ending = zlib.Z_SYNC_FLUSH if len(block) == _BLOCK_BYTES else zlib.Z_FINISH
            return deflater.compress(block) + deflater.flush(ending)

        blocks = map_parallel(deflate, starts, writing_threads() if len(starts) > 1 else 1)
        end = len(starts) * _BLOCK_BYTES
        self._header, self._history = b"", bytes(data[end - _HISTORY_BYTES : end])
        self._waiting = bytearray(data[end:])
        return b"".join([header, *blocks])
