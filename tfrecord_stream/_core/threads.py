"""Threads that end when they are told to, and never keep a process from exiting or forking."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
# How long `join` waits. A thread that needs longer still ends, when its task does.
_PATIENCE = 2.0
_UNLIMITED = sys.maxsize
_Loan = tuple[int, contextlib.AbstractContextManager[Any]]
_NO_LOAN: _Loan = 1, contextlib.nullcontext()
_lent = contextvars.ContextVar("lent", default=_NO_LOAN)
# On a pool's threads, the pool whose threads help them in `map_parallel`.
_helpers: contextvars.ContextVar[Pool | None] = contextvars.ContextVar("helpers", default=None)


class Pool:
    """Starts tasks in the order of submission. With no threads, it runs them at once.

    ThreadPoolExecutor does not fit: its shutdown takes locks, which a finalizer must not, and the
    interpreter waits for its tasks at exit.
    """

    def __init__(self, size: int) -> None:
        """A thread starts only when a task finds none idle."""
        self._size, self.process = size, os.getpid()
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._started = itertools.count()
        # The threads in `submit`, which may be starting one that is not listed yet.
        self._submitters: set[int] = set()
        # An entry for each task that has ended, and whose thread no later one has claimed.
        self._idle: deque[None] = deque(maxlen=size)
        self._is_stopped = False
        self._helpers = Pool(_UNLIMITED) if 0 < size < _UNLIMITED else None

    @property
    def has_threads(self) -> bool:
        return self._size > 0

    def submit(self, task: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        if not self._size:
            self._run(task, future)
            if isinstance(error := future.exception(), KeyboardInterrupt | SystemExit):
                raise error  # Nobody may ever ask for the result.
            return future
        try:
            self._submitters.add(threading.get_ident())
            self._enqueue(task, future)
        finally:
            self._submitters.discard(threading.get_ident())
        return future

    def stop(self) -> None:
        """Cancels what has not started. Safe on any thread at any point, as in a finalizer."""
        self._is_stopped = True
        self._tasks.put(None)
        if self._helpers:
            self._helpers.stop()

    def join(self, patience: float = _PATIENCE) -> None:
        deadline = time.monotonic() + patience
        while self._submitters - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))
        if self._helpers:
            self._helpers.join(deadline - time.monotonic())

    def _enqueue(self, task: Callable[[], _T], future: Future[_T]) -> None:
        held = [task]
        self._tasks.put((lambda: held.pop()(), future))
        if self._is_stopped:  # The threads may be gone, so nothing must wait for it or keep it.
            held.clear()
            raise CancelledError
        try:
            self._idle.pop()
        except IndexError:
            if next(self._started) < self._size:
                thread = threading.Thread(target=self._serve, name="tfrecord_stream", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _serve(self) -> None:
        _helpers.set(self._helpers or self)
        while entry := self._tasks.get():
            self._run(*entry)
            del entry  # A waiting thread must not keep a window alive.
        self._tasks.put(None)

    def _run(self, task: Callable[[], _T], future: Future[_T]) -> None:
        try:
            if self._is_stopped:
                raise CancelledError
            settle = functools.partial(future.set_result, task())
        except BaseException as error:  # A future that stayed unset would hang its consumer.
            # Its frames would hold windows and descriptors until the garbage collector runs.
            traceback.clear_frames(error.__traceback__)
            settle = functools.partial(
                future.set_exception, CancelledError() if self._is_stopped else error
            )
        self._idle.append(None)  # Before the result, which may lead to the next task.
        settle()
        del task, future, settle


@contextlib.contextmanager
def _helping_pool() -> Iterator[Pool]:
    lasting = _helpers.get()
    if lasting and lasting.process == os.getpid():
        yield lasting
        return
    pool = Pool(_UNLIMITED)
    try:
        yield pool
    finally:
        pool.stop()
    pool.join()


@contextlib.contextmanager
def lent_threads(count: int, slot: contextlib.AbstractContextManager[Any]) -> Iterator[None]:
    """Says how many threads the work that this one does meanwhile may be spread over.

    Each holds `slot` while it works, so that several loans can share a limit.
    """
    token = _lent.set((count, slot))
    try:
        yield
    finally:
        _lent.reset(token)


def in_parts(work: Callable[[slice], _R], size: int) -> list[_R]:
    """Works on consecutive parts of range(size), one for each thread that has been lent."""
    count, slot = _lent.get()

    def run(part: slice) -> _R:
        with slot, lent_threads(*_NO_LOAN):  # Parts of a part would wait for its own slot.
            return work(part)

    parts = max(1, min(count, size))
    edges = itertools.pairwise(size * part // parts for part in range(parts + 1))
    return map_parallel(run, list(itertools.starmap(slice, edges)), parts)


def map_parallel(work: Callable[[_T], _R], items: Sequence[_T], threads: int) -> list[_R]:
    """Like `map`. It raises the failure of the earliest item.

    On a pool's thread, the helpers last as long as that pool. Otherwise none outlives the call.
    """
    if (threads := min(threads, len(items))) <= 1:
        return [work(item) for item in items]
    results: dict[int, _R] = {}
    failures: dict[int, Exception] = {}
    indices, has_ended = iter(range(len(items))), False

    def run() -> None:
        while not failures and (index := next(indices, None)) is not None:
            try:
                results[index] = work(items[index])
            except Exception as error:
                failures[index] = error
        if has_ended:  # It was interrupted, and has not waited for this helper.
            failures.clear()

    try:
        with _helping_pool() as pool:
            helping = [pool.submit(run) for _ in range(threads - 1)]
            run()
            for helper in helping:
                helper.result()
        if failures:
            raise failures[min(failures)]
        return [results[index] for index in range(len(items))]
    finally:
        # After Ctrl-C, which waits for no helper, they find nothing left to start.
        deque(indices, maxlen=0)
        has_ended = True
        # The errors' frames lead back to these, and such a cycle would hold every buffer until the
        # garbage collector runs.
        failures.clear()
        results.clear()
