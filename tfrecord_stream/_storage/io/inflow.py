"""Downloads remote files from their start on, while their earlier bytes are in use."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from concurrent.futures import Future

from ..._codec import codec
from ..._core.threads import Pool
from .info import FileInfo
from .open_files import OpenFiles

# So many parts at the start of a file are small, so that its first records come soon.
_SMALL_PARTS = 2


class _Shared:
    """The threads and the memory that the downloads of one reader share."""

    def __init__(self, open_files: OpenFiles, tracks: int) -> None:
        tuning = open_files.tuning
        self.open_files, self.pool = open_files, Pool(tuning.remote_threads)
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

    def free_bytes(self) -> int:
        return self._budget - sum(self.held.copy().values())


class Inflows:
    """Those of one reader. Thread-safe."""

    def __init__(self, open_files: OpenFiles, tracks: int) -> None:
        self._shared, self._tracks = _Shared(open_files, tracks), tracks
        weakref.finalize(self, self._shared.pool.stop)
        # How far each open file is requested ahead, at least.
        self.reach = self._shared.share // 2
        self._expected: dict[str, Inflow] = {}
        self._lock = threading.Lock()

    @property
    def are_worthwhile(self) -> bool:
        """A small job is not worth more requests, and very many tracks have no room for parts."""
        files, has_room = self._shared.open_files, self.reach >= 2 * self._shared.small
        return has_room and files.job_bytes >= files.tuning.split_after_bytes

    def expect(self, infos: list[FileInfo]) -> None:
        """Starts on files that will soon be opened, or goes on with them, if there is room."""
        expected = self._expected
        with self._lock:
            for info in infos:
                if info.path not in expected and len(expected) < self._tracks:
                    expected[info.path] = Inflow(self._shared, info)
            # The first parts of all the files should not have to wait behind any later ones.
            for most in (_SMALL_PARTS * self._shared.small, self.reach):
                for inflow in expected.values():
                    inflow.top_up(0, most)

    def open(self, info: FileInfo) -> Inflow:
        with self._lock:
            return self._expected.pop(info.path, None) or Inflow(self._shared, info)

    def close(self) -> None:
        self._shared.pool.stop()


class Inflow:
    """One file, in parts. Not thread-safe."""

    def __init__(self, shared: _Shared, info: FileInfo) -> None:
        self._shared, self._info, self._key = shared, info, object()
        weakref.finalize(self, shared.held.pop, self._key, None)
        self._parts: deque[Future[memoryview]] = deque()
        # Where the first of those starts, and where the last ends.
        self._start = self._end = 0

    def read(self, offset: int, size: int) -> memoryview:
        """The next part, of whatever size. A failure comes only when its part is needed."""
        share = self._shared.share
        if offset != self._start:  # Damage has sent the inflater back.
            self._parts.clear()
            self._start = self._end = offset
        if not self._parts:
            self.top_up(share // 2, 0)
        if not self._parts:
            return memoryview(b"")
        part = self._parts[0].result()
        self._parts.popleft()
        self._start += len(part)
        self.top_up(share // 2, share)
        return part

    def top_up(self, least: int, most: int) -> None:
        """Requests parts up to `least` bytes ahead, and up to `most` while memory is free."""
        shared = self._shared
        shared.held[self._key] = held = self._end - self._start
        limit = self._start + max(least, min(most, held + shared.free_bytes()))
        while self._end < self._info.size:
            size = shared.small if self._end < _SMALL_PARTS * shared.small else shared.large
            if (end := min(self._end + size, self._info.size)) > limit:
                break
            task = functools.partial(_read_part, shared.open_files, self._info, self._end, end)
            self._parts.append(shared.pool.submit(task))
            self._end, shared.held[self._key] = end, end - self._start


def _read_part(open_files: OpenFiles, info: FileInfo, start: int, end: int) -> memoryview:
    part = codec().allocate(end - start).data
    open_files.source(info.path).fill(part, info, start, may_split=False)
    return part
