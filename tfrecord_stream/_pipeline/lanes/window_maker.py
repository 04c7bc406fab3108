"""Takes a lane's windows through the steps that decide the number of rows, a portion at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Ints
from ..._core.errors import ConfigError, Remedy, problem_of
from ..._core.threads import Pool
from ..._core.warn import warn
from ..._order.spec import OrderSpec
from ..._order.state import Mark
from ..pipeline import Pipeline
from ..rows import Rows, Skipped, concat_rows
from ..steps.base import BadRecord, Steps
from .chunks import Chunk, Control, Input, WindowInput
from .flow import Flow
from .whole_window import whole_window

# With several lanes, each lap is a random part of the records, and may miss a rare one.
_FRUITLESS_LAPS, _FRUITLESS_RANDOM_LAPS = 2, 16
# A function that draws random numbers gets this many tries, however small the dataset.
_RANDOM_TRIES = 10_000
_FRUITLESS_WARNING = 1_000_000
_DIGEST = (1 << 32) - 1


class Portion(NamedTuple):
    """The next rows of a window."""

    # The window as far as it has been made.
    mark: Mark
    first_row: int
    rows: Rows
    # Where each batch by length starts among the rows.
    bounds: Ints | None
    skipped: list[Skipped]
    # Whether the lane ends with it.
    is_last: bool

    def digest_at(self, end: int) -> int | None:
        """That of the window's rows before this one, if it lies in the portion or just after."""
        if not self.first_row <= end <= self.mark.end or self.mark.digest is None:
            return None
        first, mark = end - self.first_row, self.mark
        start = first if self.bounds is None else self.bounds[first]
        bounds = None if self.bounds is None else self.bounds[first:]
        later = _sum_of(self.rows.positions[start:], bounds, end - mark.first_row)
        return (self.mark.digest - later) & _DIGEST


class _Making(NamedTuple):
    """A window that is under way."""

    given: WindowInput
    chunks: Iterator[Chunk]
    # The next chunk, if it has been made ahead.
    ready: list[Chunk]

    def next_chunk(self) -> Chunk:
        made = (each for each in self.chunks if each.parts or each.ends_window)
        return self.ready.pop() if self.ready else next(made)


class WindowMaker:
    """What it makes depends only on the window's number. Not thread-safe."""

    def __init__(
        self,
        stream: Pipeline,
        order: OrderSpec,
        lane: int,
        inputs: list[Input],
        steps: Steps,
        threads: int,
        pool: Pool,
        control: Control,
    ) -> None:
        """The `inputs` are alike, and the windows take them in turn. So many are under way at once.

        The later ones get as far as their first chunk, on the `pool`.
        """
        self.stream, self.order, self.lane, self._inputs = stream, order, lane, inputs
        self._steps, self._threads, self._pool, self._control = steps, threads, pool, control
        self._open: tuple[Mark, _Making] | None = None
        self._coming: dict[int, Future[_Making]] = {}
        # The number of the latest window since the last jump.
        self._latest: int | None = None
        # The laps at the first of the latest windows without rows, and what they were made from.
        self._fruitless: tuple[int, int] | None = None

    @property
    def title(self) -> str:
        return self.stream.title + (".".join(map(str, self.stream.window_steps)) or "reading")

    @property
    def input(self) -> Input:
        return self._input(self._latest or 0)

    def jump(self, bookmark: Any) -> None:
        self._drop_coming()
        self._open = self._latest = None
        self._inputs[0].jump(bookmark)  # There are several only where none is needed.
        self._fruitless = None  # The windows in between may well have had rows.

    def make(self, number: int, first_row: int) -> Portion:
        """The next portion of the window, which has rows unless it is the window's last."""
        try:
            (mark, making), self._open = self._open or self._start(number, first_row), None
            given, chunk = making.given, making.next_chunk()
        except BadRecord as bad:
            raise bad.error from None
        rows, skipped = concat_rows(chunk.parts), given.skipped.copy()
        given.skipped.clear()
        mark = extended(mark, rows, chunk.bounds, not chunk.ends_window)
        if mark.is_open:
            self._open = mark, making
        if mark.rows:
            self._fruitless = None
        elif self.order.is_endless:
            self._note_fruitless(given.count, skipped)
        is_last = chunk.ends_window and given.is_last
        return Portion(mark, first_row, rows, chunk.bounds, skipped, is_last)

    def _start(self, number: int, first_row: int) -> tuple[Mark, _Making]:
        if number not in self._coming:
            self._drop_coming()
        lane, size = self._input(number), self.order.span * self.order.window
        # The first batch should not wait for other windows.
        follows, self._latest = self._latest == number - 1, number
        for later in range(number + 1, number + len(self._inputs)) if follows else ():
            if later not in self._coming and (lane.length is None or later * size < lane.length):
                self._coming[later] = self._pool.submit(functools.partial(self._ahead, later))
        if number in self._coming:
            return Mark(number, first_row, 0), self._coming.pop(number).result()
        return Mark(number, first_row, 0, lane.bookmark(number * size)), self._making(number)

    def _input(self, number: int) -> Input:
        return self._inputs[number % len(self._inputs)]

    def _making(self, number: int) -> _Making:
        lane, order = self._input(number), self.order
        given = WindowInput(self.stream, order, self.lane, number, lane, self._control)
        if order.budget:
            return _Making(given, Flow(given, self._threads).chunks(self._steps), [])
        return _Making(given, whole_window(given, self._steps, self._threads), [])

    def _ahead(self, number: int) -> _Making:
        making = self._making(number)
        return making._replace(ready=[making.next_chunk()])

    def _drop_coming(self) -> None:
        """Waits for them, since they use the inputs."""
        while self._coming:
            self._coming.popitem()[1].exception()

    def _note_fruitless(self, inputs: int, skipped: list[Skipped]) -> None:
        order, laps = self.order, self.input.laps()
        since, before = self._fruitless or (laps, 0)
        self._fruitless = since, before + inputs
        problem = f"In {self.title}: no row has come of the last {before + inputs:,}"
        is_random = any(step.is_random for step, _ in self._steps)
        needed = _FRUITLESS_RANDOM_LAPS if order.shuffle and order.lanes > 1 else _FRUITLESS_LAPS
        if laps - since >= needed and before + inputs >= _RANDOM_TRIES * is_random:
            damage = f". Some were skipped, such as {problem_of(skipped[0][1])}" if skipped else ""
            raise ConfigError(
                f"{problem}, which is all of the data, so the endless stream has nothing to "
                f"give{damage}",
                remedy=("Check what the steps let through", Remedy.MAKE_FINITE),
            )
        if before < _FRUITLESS_WARNING <= before + inputs:
            warn(f"{problem}. The stream goes on looking, and raises once it has tried them all.")


def extended(mark: Mark, rows: Rows, bounds: Ints | None, is_open: bool) -> Mark:
    """By the window's next portion."""
    return mark._replace(
        rows=mark.rows + (len(rows) if bounds is None else len(bounds) - 1),
        is_open=is_open,
        digest=((mark.digest or 0) + _sum_of(rows.positions, bounds, mark.rows)) & _DIGEST,
    )


def _sum_of(keys: Ints, bounds: Ints | None, first: int) -> int:
    """Each is weighted by the number of its row or batch in the window, so their order counts."""
    count = len(keys) if bounds is None else len(bounds) - 1
    weights = np.arange(2 * first + 1, 2 * (first + count), 2, dtype=np.uint64)
    weights = weights if bounds is None else weights.repeat(np.diff(bounds))
    return int((keys.view(np.uint64) * weights).sum())
