"""What a pipeline has done, and where its time went."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

log = logging.getLogger("tfrecord_stream")

# Amounts by name: BYTES, or the seconds of a step.
Amounts: TypeAlias = Sequence[tuple[str, float]]
BYTES = ""


class Meter:
    """Collects amounts from any thread, until the next delivered batch takes them along."""

    def __init__(self) -> None:
        self._amounts: deque[tuple[str, float]] = deque()

    def add(self, name: str, amount: float) -> None:
        self._amounts.append((name, amount))

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - started)

    def drain(self) -> Amounts:
        return [self._amounts.popleft() for _ in range(len(self._amounts))] if self._amounts else ()


class Totals:
    def __init__(self) -> None:
        self._items = self._rows = 0
        self._waited = 0.0
        self._amounts: Counter[str] = Counter()

    def add(self, rows: int, waited: float, amounts: Amounts) -> None:
        self._items += bool(rows)
        self._rows += rows
        self._waited += waited
        for name, amount in amounts:
            self._amounts[name] += amount  # type: ignore[assignment]

    def as_dict(self) -> dict[str, Any]:
        seconds = dict(self._amounts)
        return {
            "items": self._items,
            "rows": self._rows,
            "bytes": int(seconds.pop(BYTES, 0)),
            "wait_seconds": self._waited,
            "step_seconds": seconds,
        }
