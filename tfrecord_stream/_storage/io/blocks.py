"""`BlockReader`: cuts remote reads into blocks, and fetches those that are coming early."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._core.arrays import Ints, ints
from ..._core.threads import Pool, map_parallel
from ..._core.tuning import Tuning
from .info import FileInfo
from .source import ByteSource

_THIS_THREAD = Pool(0)
# With fewer and larger ones, a reader would often wait for a single connection.
_BLOCKS_IN_SHARE = 12


class _Block(NamedTuple):
    start: int
    end: int
    buffer: NDArray[np.uint8]
    # None if it was in a disk cache.
    filled: Future[None] | None


class Coming:
    """The bytes of a file that one reader will go through, and their blocks. Not thread-safe."""

    def __init__(self, tuning: Tuning, end: int, tracks: int, is_eager: bool) -> None:
        """The reader may move the `end`. So many `tracks` share the memory for reading ahead.

        One that `is_eager` reads ahead from the start, and not only once a pass is under way.
        """
        self.end, self.tracks, self.is_eager = end, tracks, is_eager
        share = min(tuning.largest_read_ahead_bytes, tuning.read_ahead_bytes // tracks)
        self.share = max(tuning.smallest_request_bytes, share)
        self.blocks: deque[_Block] = deque()


class BlockReader:
    """One pool of connections and one budget of memory. Thread-safe, within one process.

    The source fetches each block, with one request or through its disk cache.
    """

    def __init__(self, tuning: Tuning, in_background: bool = False) -> None:
        """Unless it works `in_background`, no request and no thread outlives a call."""
        self._tuning, self._pool = tuning, Pool(tuning.connections * in_background)
        weakref.finalize(self, self._pool.stop)
        # The bytes that each reader has requested and not yet let go, by its id.
        self._held: dict[int, int] = {}
        self._lock = threading.Lock()
        # The bytes that have been read. They only steer requests, so they need not be exact.
        self._used = 0

    def close(self) -> None:
        self._pool.stop()

    def join(self) -> None:
        self._pool.join()

    def read_into(
        self, source: ByteSource, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints
    ) -> None:
        """Rows of (index into `infos`, offset, size, start in `buffer`), all needed now."""
        total, has_ended = int(ranges[:, 2].sum()), False
        width = self._width(source, total, total)
        blocks: dict[tuple[int, int], list[tuple[int, ...]]] = {}
        for file, offset, size, place in ranges[ranges[:, 2] > 0].tolist():
            grid = source.cache_block_bytes(infos[file])
            for start, end in _cut(offset, offset + size, width, grid):
                # Ranges that lie in one block of a cache share its download.
                rows = blocks.setdefault((file, start // (grid or 1)), [])
                rows.append((0, start, end - start, place + start - offset))

        def fetch(file: int, rows: list[tuple[int, ...]]) -> None:
            if not has_ended:
                source.read_into(buffer, [infos[file]], ints(rows))

        waiting: deque[Future[None]] = deque()
        try:
            self._held[id(blocks)] = total
            tasks = [functools.partial(fetch, file, rows) for (file, _), rows in blocks.items()]
            if len(tasks) == 1 or not self._pool.has_threads:
                map_parallel(lambda task: task(), tasks, self._tuning.connections)
            else:
                with self._lock:  # A read should not have to wait behind blocks of a later one.
                    waiting.extend(map(self._pool.submit, tasks))
            while waiting:
                waiting.popleft().result()
        finally:
            has_ended = True
            self._held.pop(id(blocks), None)
        self._used += total

    def read(
        self, source: ByteSource, info: FileInfo, offset: int, size: int, coming: Coming
    ) -> bytes:
        """It also starts on what comes next. A failure there is raised only when that is read."""
        end, parts = offset + size, []
        self._move(coming, offset)
        self._request(source, info, offset, end, coming)
        for block in coming.blocks:
            if block.start >= end:
                break
            if block.filled:
                block.filled.result()
            parts.append(block.buffer.data[max(0, offset - block.start) : end - block.start])
        self._move(coming, end)
        self._used += size
        return cast(bytes, parts[0]) if len(parts) == 1 else joined(parts)

    def _move(self, coming: Coming, offset: int) -> None:
        """Lets go of the blocks before the one that holds this byte, or of all if none does."""
        blocks = coming.blocks
        while blocks and not blocks[0].start <= offset < blocks[0].end:
            blocks.popleft()
        if id(coming) not in self._held:
            weakref.finalize(coming, self._held.pop, id(coming), None)
        self._held[id(coming)] = blocks[-1].end - blocks[0].start if blocks else 0

    def _request(
        self, source: ByteSource, info: FileInfo, offset: int, end: int, coming: Coming
    ) -> None:
        """What is missing up to `end`, and beyond it what the reader's share allows."""
        tuning, share, grid = self._tuning, coming.share, source.cache_block_bytes(info)
        # A pass may be left at any time, so the bet grows with what it has read.
        lead = min(share, self._used // coming.tracks + share // 2 * coming.is_eager)
        # A long read is worth its own request, and its block would stay for the sake of a tail.
        is_long, limit = end - offset >= share, min(coming.end, info.size)
        reach = end if is_long else max(end, min(limit, end + lead))
        first = coming.blocks[-1].end if coming.blocks else offset
        is_needed = first < end
        # A warm cache has no delay to hide, and other threads would only slow it down.
        is_early_start = not is_needed and self._pool.has_threads and coming.blocks[-1].filled
        if first >= reach or not (is_needed or is_early_start):
            return
        with self._lock:
            free = tuning.read_ahead_bytes - self._held_bytes()
            if is_needed:  # Readers that will never come back may be holding all the memory.
                free = max(free, share // 2, tuning.smallest_request_bytes)
            last = max(end, min(reach, first + free))
            most = end - offset if is_long else share // _BLOCKS_IN_SHARE
            width = self._width(source, last - first, most)
            # Without need, a request waits until there is room for a whole block.
            if not (is_needed or first + (grid or width) <= last or first < last == limit):
                return
            self._held[id(coming)] += last - first
        if grid:
            buffer, rows = codec().allocate(last - first), ints([[0, first, last - first, 0]])
            if source.read_cached(buffer, [info], rows, 1):
                coming.blocks.append(_Block(first, last, buffer, None))
                return
        edges = list(_cut(first, last, width, grid))
        waits = is_needed and (len(edges) == 1 or not self._pool.has_threads)

        def start_block(edge: tuple[int, int]) -> _Block:
            size, pool = edge[1] - edge[0], _THIS_THREAD if waits else self._pool
            buffer, rows = codec().allocate(size), ints([[0, edge[0], size, 0]])
            fetch = functools.partial(source.read_into, buffer, [info], rows)
            return _Block(*edge, buffer, pool.submit(fetch))

        coming.blocks += map_parallel(start_block, edges, tuning.connections if waits else 1)

    def _width(self, source: ByteSource, added: int, most: int) -> int:
        """One connection is often slow, but each request costs about 2 ms of CPU time.

        So blocks are as large as leaves one for every connection, and a small job is not cut.
        """
        tuning = self._tuning
        if max(self._used, source.job_bytes) < tuning.split_after_bytes:
            return tuning.largest_request_bytes
        even = (self._held_bytes() + added) // tuning.connections
        return max(tuning.smallest_block_bytes, min(most, even))

    def _held_bytes(self) -> int:
        return sum(self._held.copy().values())


def joined(parts: Sequence[bytes | memoryview]) -> bytes:
    """A view that stands in for bytes. Its pages have been used before, unlike those of a join."""
    spans = ints([(number, 0, len(part)) for number, part in enumerate(parts)])
    return cast(bytes, codec().concatenate([*parts], spans).data)


def _cut(start: int, end: int, width: int, grid: int) -> Iterable[tuple[int, int]]:
    """At the borders of a cache's blocks if there is a `grid`, or else into equal blocks."""
    if grid:
        return pairwise([start, *range(start - start % grid + grid, end, grid), end])
    count = max(1, round((end - start) / width))
    return pairwise(start + (end - start) * number // count for number in range(count + 1))
