"""A disk cache of blocks of remote files, which the processes of a machine share.

A block is one file. It gets its name by a rename, so a reader sees all of it or none, and needs no
lock. Locks only keep two processes from fetching one block, and they end with their process. Only
the lock of the ledger is taken while another is held, so they cannot deadlock.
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
from typing import NamedTuple

from ...._core.checks import whole_number
from ...._core.errors import ConfigError, error_of, with_remedy
from ...._core.system import is_in_use, replace
from ...._core.warn import warn
from ..credentials import without_secrets
from ..spoilt_urls import require_no_url

# Blocks of another version lie in another folder, and are simply not found.
_FOLDER = "tfrecord-stream-blocks-v1"
_OURS = re.compile(r"[0-9a-f]{32}(\.partial)?")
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
            given = without_secrets(folder) if isinstance(folder, str) else type(folder)
            problem = f"cache must be a local folder, not {given!r}"
            raise error_of(TypeError, problem, remedy="Name one on a fast disk", path=None)
        try:
            require_no_url(os.fspath(folder), is_written=True)
        except ConfigError as error:
            raise with_remedy(error, "For cache, name a folder on a fast local disk") from None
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

    def has_room_for(self, size: int) -> bool:
        most = (1 - _SPARED) * shutil.disk_usage(self.folder).total
        return size <= (most if self.limit is None else self.limit)


@dataclass(frozen=True)
class BlockCache:
    """Thread-safe. It holds nothing open."""

    spec: CacheSpec
    # How long to wait for another process, which may have been stopped, and whether to give up.
    patience: float
    is_abandoned: Callable[[], bool]

    def use(self, key: str) -> bytes:
        """The path of a block, which then counts as just used."""
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        with contextlib.suppress(OSError):  # It is missing, or another user's.
            os.utime(path := os.fsencode(f"{self.spec.folder}/{_FOLDER}/{name}"))
        return path

    def turn_at(self, path: bytes) -> contextlib.AbstractContextManager[bool]:
        """For fetching a block, and storing it if this gives True."""
        return self._lock(os.path.basename(path)[:_LOCK_DIGITS].decode())

    def store(self, path: bytes, parts: list[bytes]) -> None:
        partial, size = path + b".partial", sum(map(len, parts))
        try:
            with contextlib.ExitStack() as stack:
                with self._lock("usage") as is_locked:
                    if not is_locked or not self._reserve(size):
                        return
                    file = stack.enter_context(open(partial, "wb"))
                    file.truncate(size)  # Whoever counts the blocks next counts this one too.
                file.writelines(parts)
            with contextlib.suppress(FileNotFoundError):  # It may have been evicted meanwhile.
                replace(os.fsdecode(partial), os.fsdecode(path))
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            self._report(error)

    def _reserve(self, size: int) -> bool:
        """The noted sum is never too small: a killed writer only makes it too large."""
        folder = os.path.join(self.spec.folder, _FOLDER)
        with open(f"{folder}/usage", "r+b", opener=_creating) as ledger:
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
                if _is_evicted(folder, name):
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


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _is_evicted(folder: str, name: str) -> bool:
    """Windows keeps a block that is being written."""
    try:
        for each in (name, name[:32]):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{folder}/{each}")
                break
    except OSError as error:
        if not is_in_use(error):
            raise
        return False
    return True
