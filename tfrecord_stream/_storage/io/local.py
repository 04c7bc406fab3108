"""Local files, by positioned reads through a bounded pool of descriptors.

Files are never mapped: a mapped file that shrinks would kill the process with SIGBUS.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._codec.interface import FileRanges
from ..._core import system
from ..._core.arrays import Ints, equal_runs, ints
from ..._core.errors import error_of, placed
from ..._core.machine import usable_cores
from ..._core.threads import map_parallel
from ..._core.tuning import Tuning
from .atomic import write_atomically
from .info import FileInfo
from .source import ByteSource, Listing
from .spoilt_urls import require_no_url

_T = TypeVar("_T")
# The bits of a stamp.
_CTIME, _INODE, _ATTRIBUTES = 0x7FFFFFFF << 32, 0xFFFF << 16, 0xFFFF
_REMEDIES = {errno.EMFILE: "Raise the limit on open files with `ulimit -n`"}


class LocalSource(ByteSource):
    protocols = ("file",)
    is_remote = lists_folders = False
    is_writable = True

    def __init__(self, protocol: str, options: Mapping[str, Any], tuning: Tuning) -> None:
        super().__init__(protocol, options, tuning)
        self._open: OrderedDict[str, _Descriptor] = OrderedDict()
        # These include the ones that were evicted while a thread still reads from them.
        self._alive: weakref.WeakValueDictionary[str, _Descriptor] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        # Reads on several threads may run side by side, and must not hold too many files open.
        self._groups_at_once = max(1, tuning.open_files // tuning.files_per_read)
        self._group_slots = threading.Semaphore(self._groups_at_once)

    @classmethod
    def absolute(cls, path: str) -> str:
        if (url := system.with_slashes(path)).startswith("file:/"):
            # Hadoop and pathlib write file:/data for file:///data.
            path = system.path_in_url(unquote(url.removeprefix("file:").removeprefix("//")))
        require_no_url(path)
        return system.absolute(path)

    @classmethod
    def pattern_span(cls, path: str) -> tuple[int, int]:
        return len(os.path.splitdrive(path)[0]), len(path)

    @staticmethod
    def may_exist(pattern: str) -> bool:
        return True

    @staticmethod
    def identity(folder: str) -> str:
        return os.path.realpath(_openable(folder))

    @property
    def request_bytes(self) -> int:
        return self.tuning.local_gap_bytes

    @property
    def parallel_lookups(self) -> int:
        return 1

    @property
    def parallel_files(self) -> int:
        return min(usable_cores(), self.tuning.parallel_files)

    def info(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise error_of(
                    FileNotFoundError,
                    f"{path} is a link to {os.readlink(path)}, which does not exist",
                    remedy="Restore that file, or remove the link",
                    path=path,
                ) from None
            return None
        except OSError as error:
            if system.is_unusable_name(error):  # Such as a glob.
                return None
            raise _placed(error, path) from None
        if stat.S_ISREG(found.st_mode):
            return FileInfo(path, found.st_size, found.st_mtime_ns, False, _stamp(found))
        if stat.S_ISDIR(found.st_mode):
            return FileInfo(path, found.st_size, found.st_mtime_ns, True)
        raise error_of(
            OSError,
            f"{path} is a pipe, socket or device",
            remedy="Copy its data into a file first",
            path=path,
        )

    def children(self, folder: str) -> Listing:
        inside = folder.rstrip("/") + "/"
        try:
            # In order, every later step over many files finds them next to each other in memory.
            return {inside + name: None for name in sorted(os.listdir(_openable(folder)))}
        except OSError as error:
            if system.is_unusable_name(error):
                return {}
            raise _placed(error, folder) from None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def names(self, folder: str) -> set[str] | None:
        try:
            return set(os.listdir(_openable(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except PermissionError:
            return None
        except OSError as error:
            if system.is_unusable_name(error):
                return set()
            raise

    def cache_version(self, info: FileInfo) -> int | None:
        if info.size < self.tuning.cached_scan_bytes:
            return None
        try:
            # Archives and `cp -p` give different files the same mtime, but cannot set the ctime.
            return hash((info.version, system.change_time(os.stat(info.path))))
        except OSError:
            return None

    def read_if_present(self, path: str) -> bytes | None:
        try:
            with system.reading(path) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _placed(error, path) from None

    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        descriptor, data = self._descriptor(info), b""
        try:
            while len(data) < size:
                part = system.read_at(descriptor.handle, size - len(data), offset + len(data))
                if not part:
                    break
                data += part
        except OSError as error:
            failure = OSError(error.errno, f"{error.strerror} at byte {offset:,}", info.path)
            raise _placed(failure, info.path, offset) from None
        _require_unchanged(info, descriptor)
        if len(data) < size:
            info.require_unchanged(offset + len(data), info.version)
        return data

    def read_into(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int = 1
    ) -> None:
        width = self.tuning.files_per_read

        groups = [ranges[place] for _, place in equal_runs(ranges[:, 0] // width)]
        at_once = min(threads, self._groups_at_once, len(groups))
        # One thread copies from the page cache no faster than a few others parse.
        parts = min(threads, len(buffer) // self.tuning.read_bytes) // max(1, at_once)

        def read_group(rows: Ints) -> None:
            first = int(rows[:, 0].min())
            members = infos[first : int(rows[:, 0].max()) + 1]
            held = [self._descriptor(info) for info in members]
            numbered = rows.copy()
            numbered[:, 0] = ints([each.handle for each in held])[rows[:, 0] - first]
            own = np.array_split(numbered, parts) if parts > 1 else [numbered]
            if max(map_parallel(functools.partial(codec().read_into, buffer), own, parts)) >= 0:
                for file, offset, size, start in rows.tolist():  # This finds the reason.
                    buffer.data[start : start + size] = self.read(infos[file], offset, size)
            _require_all_unchanged(members, held)

        def read_in_slot(rows: Ints) -> None:
            with self._group_slots:
                read_group(rows)

        map_parallel(read_in_slot if threads > 1 else read_group, groups, at_once)

    def lend(
        self, infos: Sequence[FileInfo], ranges: Ints, use: Callable[[FileRanges], _T]
    ) -> _T | None:
        held = []
        for info in infos:
            if len(self._alive) >= self.tuning.lent_files and info.path not in self._alive:
                return None
            held.append(self._descriptor(info))
        numbers = ints([descriptor.handle for descriptor in held])[ranges[:, 0]]
        result = use(FileRanges(np.column_stack([numbers, ranges[:, 1:]])))
        _require_all_unchanged(infos, held)
        return result

    def is_in_memory(self, info: FileInfo, offset: int) -> bool:
        return system.is_in_memory(self._descriptor(info).number, offset)

    def will_need(self, info: FileInfo, offset: int, size: int) -> None:
        step, end = self.tuning.read_bytes, offset + size
        with contextlib.suppress(OSError):  # The read of the record reports it, with its place.
            for start in range(offset, end, step):
                if self.is_closed:
                    raise CancelledError
                system.preload(self._descriptor(info).number, start, min(step, end - start))

    def write(self, path: str, data: bytes) -> None:
        # Readers notice an index that a power cut has emptied, so it is not worth an fsync.
        write_atomically(path, data, is_durable=not path.endswith(".idx"))

    def remove(self, path: str) -> None:
        if os.path.isfile(path):
            system.remove(path)

    def remove_folder(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(path)

    def close(self) -> None:
        super().close()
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
            if self.is_closed:
                raise CancelledError
            pool[path] = self._alive[path] = opened
            if len(pool) > self.tuning.open_files:
                pool.popitem(last=False)
        return opened


class _Descriptor:
    """Closes when the last reference goes, so eviction cannot disturb a read in progress."""

    def __init__(self, info: FileInfo) -> None:
        try:
            self.number = system.open_to_read(info.path)
        except (FileNotFoundError, NotADirectoryError):
            raise info.vanished() from None
        except OSError as error:
            raise _placed(error, info.path) from None
        weakref.finalize(self, os.close, self.number).atexit = False
        self.handle = system.handle_of(self.number)


def _openable(folder: str) -> str:
    """To Windows, a bare "C:" is the working folder on that drive."""
    return f"{folder}/" if os.path.splitdrive(folder)[0] == folder != "" else folder


def _placed(error: OSError, path: str, offset: int | None = None) -> OSError:
    remedy = _REMEDIES.get(error.errno or 0, "Check the path, its permissions and its disk")
    if system.is_in_use(error):
        remedy = system.IN_USE_REMEDY
    return placed(error, remedy=remedy, path=path, offset=offset)


def _require_all_unchanged(infos: Sequence[FileInfo], held: list[_Descriptor]) -> None:
    statuses = codec().statuses([each.handle for each in held])
    for info, descriptor, now in zip(infos, held, statuses, strict=True):
        listed = info.size, info.version, info.stamp & _CTIME
        if not now or (now[0], now[1], _ctime_bits(now[2])) != listed:
            _require_unchanged(info, descriptor)


def _require_unchanged(info: FileInfo, descriptor: _Descriptor) -> None:
    now = os.fstat(descriptor.number)
    info.require_unchanged(now.st_size, now.st_mtime_ns)
    # Archives and `cp -p` can set the mtime, but not the ctime. The inode alone proves nothing:
    # FUSE renumbers files, and a disk gives a removed file's number to the next.
    if not info.stamp or not (changes := info.stamp ^ _stamp(now)) & _CTIME:
        return
    # A new mode, owner, number of links or name changes the ctime too.
    if changes & _INODE or not (changes & _ATTRIBUTES or _has_moved(info.path, now)):
        raise info.replaced()


def _has_moved(path: str, opened: os.stat_result) -> bool:
    try:
        return not os.path.samestat(os.stat(path), opened)
    except FileNotFoundError:
        return True


def _ctime_bits(nanoseconds: int) -> int:
    return nanoseconds % 0x7FFFFFFF << 32


def _stamp(found: os.stat_result) -> int:
    """Three digests in one int64."""
    attributes = hash((found.st_mode, found.st_uid, found.st_gid, found.st_nlink))
    changed = _ctime_bits(system.change_time(found))
    return changed | found.st_ino % 65521 << 16 | attributes % 65521
