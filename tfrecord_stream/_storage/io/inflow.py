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


class Inflows:
    """Those of one reader, which share its threads and its read-ahead. Thread-safe."""

    def __init__(self, open_files: OpenFiles, tracks: int) -> None:
        tuning = open_files.tuning
        self._open_files, self._tracks = open_files, tracks
        self._pool = Pool(tuning.remote_threads)
        weakref.finalize(self, self._pool.stop)
        # Half of the memory is for the files that come next.
        share = min(tuning.largest_read_ahead_bytes, tuning.read_ahead_bytes // (2 * tracks))
        # One more part is being inflated.
        self._most = share // tuning.smallest_part_bytes - 1
        # The first parts of all the tracks should not have to wait behind any later ones.
        self._first = min(self._most, max(2, tuning.remote_threads // (2 * tracks)))
        self._expected: dict[str, Inflow] = {}
        self._lock = threading.Lock()

    @property
    def are_worthwhile(self) -> bool:
        """A small job is not worth more requests, and very many tracks have no room for parts."""
        files = self._open_files
        return self._most > 0 and files.job_bytes >= files.tuning.split_after_bytes

    def expect(self, info: FileInfo) -> None:
        """Starts on a file that will soon be opened, if there is room."""
        with self._lock:
            if info.path not in self._expected and len(self._expected) < self._tracks:
                self._expected[info.path] = self._start(info)

    def open(self, info: FileInfo) -> Inflow:
        with self._lock:
            return self._expected.pop(info.path, None) or self._start(info)

    def close(self) -> None:
        self._pool.stop()

    def _start(self, info: FileInfo) -> Inflow:
        return Inflow(self._open_files, info, self._pool, self._first, self._most)


class Inflow:
    """One file, in parts. Not thread-safe."""

    def __init__(
        self, open_files: OpenFiles, info: FileInfo, pool: Pool, first: int, most: int
    ) -> None:
        """It starts on `first` parts, and keeps `most` ahead once it is read."""
        self._read = functools.partial(_read_part, open_files, info)
        self._size, self._part = info.size, open_files.tuning.smallest_part_bytes
        self._pool, self._most = pool, most
        self._ahead: deque[Future[memoryview]] = deque()
        # Where the first of those starts.
        self._offset = 0
        self._top_up(first)

    def read(self, offset: int, size: int) -> memoryview:
        """The next part, of whatever size. A failure comes only when its part is needed."""
        if offset != self._offset:  # Damage has sent the inflater back.
            self._ahead.clear()
            self._offset = offset
        self._top_up(self._most)
        if not self._ahead:
            return memoryview(b"")
        part = self._ahead[0].result()
        self._ahead.popleft()
        self._offset += len(part)
        self._top_up(self._most)
        return part

    def _top_up(self, depth: int) -> None:
        starts = range(self._offset, self._size, self._part)
        for start in starts[len(self._ahead) : depth]:
            self._ahead.append(self._pool.submit(functools.partial(self._read, start, self._part)))


def _read_part(open_files: OpenFiles, info: FileInfo, offset: int, size: int) -> memoryview:
    part = codec().allocate(min(size, info.size - offset)).data
    open_files.source(info.path).fill(part, info, offset)
    return part
