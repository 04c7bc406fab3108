"""A disk cache of blocks of remote files, which the processes of a machine share.

A block is one file: a checksum for each of its pages, and then the pages. It gets its name by a
rename, so a reader sees all of it or none, and needs no lock. Locks only keep two processes from
fetching one block. They end with their process, and a process waits for only one at a time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._codec import codec
from ...._core.arrays import ints
from ...._core.checks import whole_number
from ...._core.errors import ConfigError, error_of
from ...._core.warn import warn

# Blocks of another version lie in another folder, and are simply not found.
_FOLDER = "tfrecord-stream-blocks-v1"
_OURS = re.compile(r"[0-9a-f]{32}(\.partial)?")
_PAGE, _CHECKSUM = 16 << 10, np.dtype("<u4")
_LOCK_DIGITS = 3
# Making room takes a look at every block, so it frees this part of the limit.
_FREED = 0.1
# What the default limit leaves free of the disk.
_SPARED = 0.1
_reported: dict[tuple[str, int | None], object] = {}


class CacheSpec(NamedTuple):
    folder: str
    limit: int | None

    @classmethod
    def of(cls, folder: str | os.PathLike[str] | None, limit: int | None) -> CacheSpec | None:
        """From the arguments `cache` and `cache_bytes`."""
        if folder is None:
            if limit is not None:
                remedy = "Pass its folder as cache"
                raise error_of(ValueError, "cache_bytes needs a cache", remedy=remedy, path=None)
            return None
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            problem = f"cache must be a local folder, not {folder!r}"
            raise error_of(TypeError, problem, remedy="Name one on a fast disk", path=None)
        path = os.path.abspath(os.path.expanduser(folder))
        try:
            os.makedirs(os.path.join(path, _FOLDER, "locks"), exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"The cache {path} cannot be written ({error.strerror})",
                remedy="Name a folder on a local disk that you can write to",
                path=path,
            ) from None
        return cls(path, None if limit is None else whole_number("cache_bytes", limit, 0))


class BlockPart(NamedTuple):
    # It names the file, its version and the block.
    key: str
    block_size: int
    start: int
    into: memoryview


@dataclass(frozen=True)
class BlockCache:
    """Thread-safe. It holds nothing open."""

    spec: CacheSpec
    # How long to wait for another process, which may have been stopped, and whether to give up.
    patience: float
    is_abandoned: Callable[[], bool]

    def read(self, part: BlockPart) -> bool:
        return _read(self._path(part), part.block_size, part.start, part.into)

    def fill(self, part: BlockPart, fetch: Callable[[], bytes]) -> None:
        """For a part that could not be read. `fetch` gives its whole block."""
        path = self._path(part)
        with self._lock(os.path.basename(path)[:_LOCK_DIGITS]) as is_locked:
            if not self.read(part):
                block = fetch()
                part.into[:] = memoryview(block)[part.start :][: len(part.into)]
                if is_locked:
                    self._store(path, block)

    def _path(self, part: BlockPart) -> str:
        name = hashlib.sha256(part.key.encode(errors="replace")).hexdigest()[:32]
        return f"{self.spec.folder}/{_FOLDER}/{name}"

    def _store(self, path: str, block: bytes) -> None:
        checksums, partial = _checksums([block]).tobytes(), f"{path}.partial"
        size = len(checksums) + len(block)
        try:
            with contextlib.ExitStack() as stack:
                with self._lock("usage") as is_locked:
                    if not is_locked or not self._reserve(size):
                        return
                    file = stack.enter_context(open(partial, "wb"))
                    file.truncate(size)  # Whoever counts the blocks next counts this one too.
                file.writelines([checksums, block])
            with contextlib.suppress(FileNotFoundError):  # It may have been evicted meanwhile.
                os.replace(partial, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            self._report(error)

    def _reserve(self, size: int) -> bool:
        """The noted sum is never too small: a killed writer only makes it too large."""
        folder = os.path.join(self.spec.folder, _FOLDER)
        with open(os.open(f"{folder}/usage", os.O_RDWR | os.O_CREAT, 0o666), "r+b") as ledger:
            noted = ledger.read(8)
            used = int.from_bytes(noted, "little")
            if len(noted) < 8 or used + size > self._limit(used):
                used = self._evict(folder, size)
            fits = used + size <= self._limit(used)
            ledger.seek(0)
            ledger.write((used + size * fits).to_bytes(8, "little"))
        return fits

    def _limit(self, used: int) -> int:
        if self.spec.limit is not None:
            return self.spec.limit
        disk = shutil.disk_usage(self.spec.folder)
        return used + disk.free - int(_SPARED * disk.total)

    def _evict(self, folder: str, wanted: int) -> int:
        """Removes the blocks that were used longest ago, if it must. Gives the size of the rest."""
        found = {}
        for name in filter(_OURS.fullmatch, os.listdir(folder)):
            for each in (name, name[:32]):  # It may just have been given its name.
                with contextlib.suppress(FileNotFoundError):
                    found[name] = os.lstat(f"{folder}/{each}")
                    break
        used = sum(each.st_size for each in found.values())
        if used + wanted > (limit := self._limit(used)):
            for name in sorted(found, key=lambda each: found[each].st_mtime_ns):
                if used + wanted <= (1 - _FREED) * limit:
                    break
                for each in (name, name[:32]):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(f"{folder}/{each}")
                        break
                used -= found[name].st_size
        return used

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[bool]:
        """Whether it was had. Without it a block is still fetched, but not stored."""
        import filelock

        lock = filelock.FileLock(os.path.join(self.spec.folder, _FOLDER, "locks", name))
        deadline = time.monotonic() + self.patience
        try:
            while not lock.is_locked and time.monotonic() < deadline and not self.is_abandoned():
                with contextlib.suppress(filelock.Timeout):
                    lock.acquire(timeout=0.2, poll_interval=0.002)
        except OSError as error:
            self._report(error)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def _report(self, error: OSError) -> None:
        """Once for each process, since every block would fail alike."""
        mine = object()
        if _reported.setdefault((self.spec.folder, error.errno), mine) is not mine:
            return
        warn(
            f"The cache {self.spec.folder} cannot be written ({error.strerror}), so data is "
            "fetched again when it is needed. Free some space, or pass a smaller cache_bytes."
        )


def _read(path: str, size: int, start: int, into: memoryview) -> bool:
    """Whether the block is there, and the pages that were asked for are whole."""
    end, table = start + len(into), _CHECKSUM.itemsize * -(-size // _PAGE)
    first, last = start // _PAGE, -(-end // _PAGE)
    # The whole pages go straight to their place, and only those at the ends are copied.
    inner = min(-(-start // _PAGE), last), max(end // _PAGE, min(-(-start // _PAGE), last))
    edges = [min(size, page * _PAGE) for page in (first, *inner, last)]
    head, tail = bytearray(edges[1] - edges[0]), bytearray(edges[3] - edges[2])
    parts: list[Any] = [head, into[max(0, edges[1] - start) :][: edges[2] - edges[1]], tail]
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            stored = os.pread(descriptor, 4 * (last - first), 4 * first)
            count = os.preadv(descriptor, parts, table + edges[0])
            with contextlib.suppress(PermissionError):  # Another user's block.
                os.utime(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    if count != edges[3] - edges[0] or stored != _checksums(parts).tobytes():
        return False
    before = memoryview(head)[start - edges[0] :][: len(into)]
    into[: len(before)] = before
    if end > edges[2]:
        into[edges[2] - start :] = memoryview(tail)[: end - edges[2]]
    return True


def _checksums(parts: list[Any]) -> NDArray[np.uint32]:
    """Of each page. Every part starts one."""
    pages = [
        (number, start, min(_PAGE, len(part) - start))
        for number, part in enumerate(parts)
        for start in range(0, len(part), _PAGE)
    ]
    return codec().checksums(parts, ints(pages).reshape(-1, 3)).astype(_CHECKSUM)
