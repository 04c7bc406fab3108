"""Downloads remote files in parts, while their earlier bytes are in use."""

from __future__ import annotations

import functools
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from ..._codec import codec
from ..._core.threads import Pool
from .info import FileInfo
from .open_files import OpenFiles

# So many parts at the start of a download are small, so that its first records come soon.
_SMALL_PARTS = 2


class Inflows:
    """The threads and the memory that the downloads of one reader share. Thread-safe."""

    def __init__(self, open_files: OpenFiles, tracks: int) -> None:
        tuning = open_files.tuning
        self.open_files, self.pool = open_files, Pool(tuning.remote_threads)
        weakref.finalize(self, self.pool.stop)
        # The most that one file holds. Half of that it may always have, and the rest if it is free.
        self.share = min(tuning.largest_read_ahead_bytes, tuning.read_ahead_bytes // tracks)
        # The last quarter is for those halves, and for the parts that are being inflated.
        self._budget = tuning.read_ahead_bytes * 3 // 4
        self.small = self.large = tuning.smallest_part_bytes
        # A request costs about 2 ms of CPU time, so parts grow if that leaves enough of them.
        if self.share >= 8 * self.small and tracks * self.share >= 64 * self.small:
            self.large *= 2
        # The bytes that each download has requested and not handed on.
        self.held: dict[object, int] = {}

    @property
    def are_worthwhile(self) -> bool:
        """A small job is not worth more requests, and very many tracks have no room for parts."""
        files, has_room = self.open_files, self.share >= 4 * self.small
        return has_room and files.job_bytes >= files.tuning.split_after_bytes

    def free_bytes(self) -> int:
        return self._budget - sum(self.held.copy().values())


class Inflow:
    """One file, in parts. Not thread-safe."""

    def __init__(self, shared: Inflows, info: FileInfo) -> None:
        self._shared, self._info, self._key = shared, info, object()
        weakref.finalize(self, shared.held.pop, self._key, None)
        self._parts: deque[Future[memoryview]] = deque()
        # Where the first of those starts, and where the last ends.
        self._start = self._end = 0
        # Where the download began, where it is to stop, and where a part may end.
        self._origin, self.limit = 0, info.size
        self.borders: Sequence[int] = range(info.size + 1)

    def read(self, offset: int, size: int) -> memoryview:
        """The next part, of whatever size. A failure comes only when its part is needed."""
        share = self._shared.share
        if offset != self._start:
            self._parts.clear()
            self._origin = self._start = self._end = offset
        if not self._parts:
            if offset >= self._info.size:
                return memoryview(b"")
            self._request(self._next_end())
            self._top_up(share // 2, 0)
        part = self._parts[0].result()
        self._parts.popleft()
        self._start += len(part)
        self._top_up(share // 2, share)
        return part

    def _top_up(self, least: int, most: int) -> None:
        """Requests parts up to `least` bytes ahead, and up to `most` while memory is free."""
        shared = self._shared
        shared.held[self._key] = held = self._end - self._start
        reach = self._start + max(least, min(most, held + shared.free_bytes()))
        while self._end < self.limit and (end := self._next_end()) <= reach:
            self._request(end)

    def _next_end(self) -> int:
        shared, borders = self._shared, self.borders
        is_early = self._end - self._origin < _SMALL_PARTS * shared.small
        end = min(self._end + (shared.small if is_early else shared.large), self.limit)
        found = bisect_left(borders, max(end, self._end + 1))
        return borders[found] if found < len(borders) else self._info.size

    def _request(self, end: int) -> None:
        shared = self._shared
        task = functools.partial(_read_part, shared.open_files, self._info, self._end, end)
        self._parts.append(shared.pool.submit(task))
        self._end, shared.held[self._key] = end, end - self._start


def _read_part(open_files: OpenFiles, info: FileInfo, start: int, end: int) -> memoryview:
    part = codec().allocate(end - start).data
    open_files.source(info.path).fill(part, info, start, may_split=False)
    return part
