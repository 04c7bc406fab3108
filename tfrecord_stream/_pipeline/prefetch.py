"""Runs tasks ahead of the loop, within a number of bytes."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from .._core.threads import Pool, lent_threads

_T = TypeVar("_T")


class Prefetch(Generic[_T]):
    """A task comes with the bytes that it starts from. Earlier ones show how those grow.

    Where fewer tasks fit than there are threads, each is lent its share of them. That is rounded
    up, so that no core is left idle, and the parts take turns.
    """

    def __init__(
        self, workers: Pool, threads: int, budget: int, size_of: Callable[[_T], int]
    ) -> None:
        self._workers, self._threads, self._budget = workers, threads, budget
        self._size_of, self._slot = size_of, threading.Semaphore(max(1, threads))
        self.growth: float | None = None
        # Each has one writer: the thread that plans, and the one that iterates.
        self._started = self._taken = 0

    def run(
        self, tasks: Iterator[tuple[Callable[[], _T], int]], planner: Pool, depth: int
    ) -> Iterator[_T]:
        """The results in order, up to `depth` ahead.

        Making a task may itself wait for a read, so that happens on the planner's single thread.
        """

        def plan() -> tuple[Future[_T], int] | bool:
            """Otherwise, whether there may be more."""
            if self._started - self._taken >= self._budget:
                return True
            task = next(tasks, None)
            return self._start(*task) if task else False

        planned = deque(planner.submit(plan) for _ in range(depth))
        while True:
            planned.append(planner.submit(plan))
            if (started := planned.popleft().result()) is False:
                return
            if started is not True:
                held, size = [started[0].result()], started[1]
                del started
                self._taken += size
                yield held.pop()

    def _start(self, task: Callable[[], _T], size: int) -> tuple[Future[_T], int]:
        size = max(1, size)
        # Until a result has been seen, two tasks run.
        expected = int(size * self.growth) if self.growth else max(size, self._budget // 2 + 1)
        lent = math.ceil(self._threads / math.ceil(self._budget / expected))

        def run() -> _T:
            with lent_threads(lent, self._slot):
                result = task()
            self.growth = max(1, self._size_of(result) / size)
            return result

        self._started += expected
        return self._workers.submit(run), expected
