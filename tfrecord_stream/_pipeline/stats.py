"""What a pipeline has done, and where its time went."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

log = logging.getLogger("tfrecord_stream")

# Amounts by name: one of those below, or the seconds of a step.
Amounts: TypeAlias = Sequence[tuple[str, float]]
ITEMS, ROWS, BYTES, WAITED = "items", "rows", "bytes", "wait_seconds"


class Meter:
    """Collects amounts from any thread, until the next delivered batch takes them along."""

    def __init__(self) -> None:
        self._amounts: deque[tuple[str, float]] = deque()

    def add(self, name: str, amount: float) -> None:
        if name:  # A step without one only runs others.
            self._amounts.append((name, amount))

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - started)

    def drain(self) -> Amounts:
        return [self._amounts.popleft() for _ in range(len(self._amounts))] if self._amounts else ()


def report(totals: Mapping[str, float]) -> dict[str, Any]:
    """`totals` holds the sum of the amounts of each name."""
    seconds = dict(totals)
    return {
        **{name: int(seconds.pop(name, 0)) for name in (ITEMS, ROWS, BYTES)},
        WAITED: seconds.pop(WAITED, 0.0),
        "step_seconds": seconds,
    }
