"""Short-lived parallel work with a progress bar. No thread outlives a call."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tqdm import tqdm

from .info import Info
from .remote import is_url

_T = TypeVar("_T")
_R = TypeVar("_R")

if TYPE_CHECKING:
    _Tqdm = tqdm[NoReturn]
else:
    _Tqdm = tqdm


class _Bar(_Tqdm):
    # tqdm would otherwise leave a monitor thread and a semaphore behind.
    monitor_interval = 0
    _lock = threading.RLock()


os.register_at_fork(after_in_child=lambda: _Bar.set_lock(threading.RLock()))


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


def threads_for(infos: list[Info]) -> int:
    """How many of these files to read at once."""
    return 16 if any(is_url(info.path) for info in infos) else min(usable_cores(), 16)


def progress_bar(description: str, total: int | None, unit: str = "B", delay: float = 0.5) -> Any:
    """A tqdm bar on stderr that shows only on a terminal, and only for work that takes a while."""
    return _Bar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=delay,
        leave=False,
        disable=None,
    )


def map_parallel(work: Callable[[_T], _R], items: Sequence[_T], threads: int) -> list[_R]:
    """Like `map`. It stops at a failure, and raises the one of the earliest item."""
    results: dict[int, _R] = {}
    failures: dict[int, BaseException] = {}
    indices = iter(range(len(items)))

    def run() -> None:
        while not failures and (index := next(indices, None)) is not None:
            try:
                results[index] = work(items[index])
            except BaseException as error:
                failures[index] = error

    helpers = [
        threading.Thread(target=run, daemon=True) for _ in range(min(threads, len(items)) - 1)
    ]
    for helper in helpers:
        helper.start()
    run()
    if not any(isinstance(error, KeyboardInterrupt) for error in list(failures.values())):
        for helper in helpers:
            helper.join()
    if failures:
        first = min(
            list(failures), key=lambda n: (not isinstance(failures[n], KeyboardInterrupt), n)
        )
        try:
            raise failures[first]
        finally:
            # The errors' frames lead back to these, and such a cycle would hold every buffer until
            # the garbage collector runs.
            deque(indices, maxlen=0)
            failures.clear()
            results.clear()
    return [results[index] for index in range(len(items))]
