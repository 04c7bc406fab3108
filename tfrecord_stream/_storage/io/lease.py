"""A lock for a store that has none. It needs only listings that show every finished write.

Each contender puts a file into one folder, and has the lock if it then sees no other. If it does,
the later one steps back. A holder keeps changing the size of its file, so one that was killed is
found out without comparing the clocks of two machines.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import secrets
import threading
import time
from collections.abc import Iterator

from .source import ByteSource

# For those who may not delete, a file of this size is as good as none.
_RELEASED = 1
_SIZES = range(2, 1000)
_RENEWALS_PER_LEASE = 6


@contextlib.contextmanager
def leased(source: ByteSource, folder: str, name: str) -> Iterator[None]:
    """Keeps out others who pass this name, unless they may not list the folder."""
    lease, is_done = _Lease(source, folder, name), threading.Event()

    def keep() -> None:
        while not is_done.wait(source.tuning.lease_seconds / _RENEWALS_PER_LEASE):
            with contextlib.suppress(OSError):
                lease.renew()

    with contextlib.ExitStack() as stack:
        stack.callback(lease.release)
        lease.acquire()
        (keeper := threading.Thread(target=keep, daemon=True)).start()
        stack.callback(keeper.join)
        stack.callback(is_done.set)
        yield


class _Lease:
    def __init__(self, source: ByteSource, folder: str, name: str) -> None:
        self._source, self._folder = source, folder
        self._start = f"{folder}/{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"
        self._path = f"{self._start}{time.time_ns()}-{secrets.token_hex(6)}"
        self._sizes = itertools.cycle(_SIZES)
        # For each file of another: its size, and since when it has had that.
        self._seen: dict[str, tuple[int, float]] = {}

    def acquire(self) -> None:
        while True:
            for _ in _polls():
                self.renew()
                if not (others := self._others()):
                    return
                if min(others) < self._path:
                    break
            self.release()
            for _ in _polls():
                if all(other > self._path for other in self._others()):
                    break

    def renew(self) -> None:
        self._source.write(self._path, b"." * next(self._sizes))

    def release(self) -> None:
        """If this fails, the others take the lock when its time has run out."""
        with contextlib.suppress(OSError):
            try:
                self._source.remove(self._path)
            except PermissionError:
                self._source.write(self._path, b"." * _RELEASED)

    def _others(self) -> list[str]:
        try:
            listing = self._source.children(self._folder)
        except (FileNotFoundError, PermissionError):
            return []
        before, now, self._seen = self._seen, time.monotonic(), {}
        for path, info in listing.items():
            size = info.size if info else 0
            if path.startswith(self._start) and path != self._path and size != _RELEASED:
                known, since = before.get(path, (size, now))
                self._seen[path] = size, since if known == size else now
        patience = self._source.tuning.lease_seconds
        dead = {path for path, (_, since) in self._seen.items() if now - since > patience}
        for path in dead:
            with contextlib.suppress(OSError):
                self._source.remove(path)
        return [path for path in self._seen if path not in dead]


def _polls() -> Iterator[None]:
    pause = 0.02
    while True:
        yield
        time.sleep(pause := min(1.3 * pause, 1.0))
