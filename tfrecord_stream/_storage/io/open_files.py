"""Positioned reads through a bounded pool of descriptors.

Files are never mapped: a mapped file that shrinks would kill the process with SIGBUS.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._core.arrays import Ints, equal_runs, ints
from ..._core.threads import map_parallel
from .filesystem import FileSystem
from .info import FileInfo
from .names import is_url

_T = TypeVar("_T")
_MOST_OPEN = 64
_MOST_LENT = 128
# How many files one native call reads from.
_GROUP = 16
_REQUESTS_AT_ONCE = 8
# The kernel cuts longer advice down to about this.
_LARGEST_ADVICE = 1 << 20


class _Descriptor:
    """Closes when the last reference goes, so eviction cannot disturb a read in progress."""

    def __init__(self, info: FileInfo) -> None:
        try:
            self.number = os.open(info.path, os.O_RDONLY | os.O_CLOEXEC)
        except (FileNotFoundError, NotADirectoryError):
            raise info.vanished() from None
        weakref.finalize(self, os.close, self.number).atexit = False


class OpenFiles:
    """Thread-safe. Every read ends by checking that the file is still the one that was listed."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._remote = filesystem.remote
        self._open: OrderedDict[str, _Descriptor] = OrderedDict()
        # These include the ones that were evicted while a thread still reads from them.
        self._alive: weakref.WeakValueDictionary[str, _Descriptor] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._is_closed = False

    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        """`size` bytes, or as many as lie before the end of the file."""
        if self._is_closed:
            raise CancelledError
        size = min(size, info.size - offset)
        if size <= 0:
            return b""
        if is_url(info.path):
            return self._remote.read(info, offset, size, lambda: self._is_closed)
        descriptor, data = self._descriptor(info), b""
        try:
            while len(data) < size:
                part = os.pread(descriptor.number, size - len(data), offset + len(data))
                if not part:
                    break
                data += part
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror} at byte {offset:,}", info.path) from None
        _require_unchanged(info, descriptor)
        if len(data) < size:
            info.require_unchanged(offset + len(data), info.version)
        return data

    def read_into(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int = 1
    ) -> None:
        """Reads rows of (index into `infos`, offset, size, start in `buffer`), sorted by file."""

        def read_one(row: list[int]) -> None:
            file, offset, size, start = row
            buffer.data[start : start + size] = self.read(infos[file], offset, size)

        def read_group(numbered_place: tuple[int, slice]) -> None:
            group, place = numbered_place
            rows, members = ranges[place], infos[group * _GROUP : (group + 1) * _GROUP]
            held = [self._descriptor(info) for info in members]
            numbered = rows.copy()
            numbered[:, 0] = ints([each.number for each in held])[rows[:, 0] % _GROUP]
            if codec().read_into(buffer, numbered) >= 0:
                for row in rows.tolist():  # This finds the reason for the failure.
                    read_one(row)
            for info, descriptor in zip(members, held, strict=True):
                _require_unchanged(info, descriptor)

        if any(is_url(info.path) for info in infos):
            map_parallel(read_one, ranges.tolist(), _REQUESTS_AT_ONCE)
        else:
            groups = list(equal_runs(ranges[:, 0] // _GROUP))
            map_parallel(read_group, groups, min(threads, _MOST_OPEN // _GROUP))

    def lend(self, infos: Sequence[FileInfo], use: Callable[[list[int]], _T]) -> _T | None:
        """Calls `use` with a descriptor for each file, unless too many would be open at once."""
        held = []
        for info in infos:
            if len(self._alive) >= _MOST_LENT and info.path not in self._alive:
                return None
            held.append(self._descriptor(info))
        result = use([descriptor.number for descriptor in held])
        for info, descriptor in zip(infos, held, strict=True):
            _require_unchanged(info, descriptor)
        return result

    def will_need(self, info: FileInfo, offset: int, size: int) -> None:
        """Has the kernel read a range sequentially, ahead of scattered reads from it."""
        if sys.platform == "linux" and size and not is_url(info.path):
            descriptor = self._descriptor(info)
            for start in range(offset, offset + size, _LARGEST_ADVICE):
                length = min(_LARGEST_ADVICE, offset + size - start)
                os.posix_fadvise(descriptor.number, start, length, os.POSIX_FADV_WILLNEED)

    def close(self) -> None:
        """Also ends the work of threads that still read. It takes no lock: finalizers call it."""
        self._is_closed = True
        self._open = OrderedDict()

    def _descriptor(self, info: FileInfo) -> _Descriptor:
        path = info.path
        with self._lock:
            if found := self._open.pop(path, None):
                self._open[path] = found
                return found
        opened = self._alive.get(path) or _Descriptor(info)
        with self._lock:
            pool = self._open
            if self._is_closed:
                raise CancelledError
            pool[path] = self._alive[path] = opened
            if len(pool) > _MOST_OPEN:
                pool.popitem(last=False)
        return opened


def _require_unchanged(info: FileInfo, descriptor: _Descriptor) -> None:
    now = os.fstat(descriptor.number)
    info.require_unchanged(now.st_size, now.st_mtime_ns)
