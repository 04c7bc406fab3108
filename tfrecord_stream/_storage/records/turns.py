"""Lets several windows be read at once from files that are read through cursors."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

# A file, the first record and the count.
Run: TypeAlias = tuple[int, int, int]
# By a file and a record: what is set once a run that ends there has been read.
UnderWay: TypeAlias = weakref.WeakValueDictionary[tuple[int, int], threading.Event]


class Turns:
    """One window's runs. Each waits for the run of an earlier window whose cursor it needs.

    Windows must be started in the order in which their turns were made.
    """

    def __init__(self, runs: Iterable[Run], under_way: UnderWay) -> None:
        self._events = {run: (under_way.get(run[:2]), threading.Event()) for run in runs}
        for (file, first, count), (_, own) in self._events.items():
            under_way[file, first + count] = own

    @contextlib.contextmanager
    def at(self, run: Run, require_open: Callable[[], None]) -> Iterator[None]:
        earlier, own = self._events[run]
        while earlier and not earlier.wait(0.5):  # A window that was cancelled sets nothing.
            require_open()
        yield
        own.set()

    def close(self) -> None:
        """After a failure, too, no later window waits for this one."""
        for _, own in self._events.values():
            own.set()
