"""Takes one window through the steps that decide the number of rows."""

from __future__ import annotations

import functools
import itertools
import threading
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Ints
from ..._core.draws import draws
from ..._core.errors import ConfigError, Remedy, problem_of
from ..._core.threads import map_parallel
from ..._core.warn import warn
from ..._order.keyed import Use, permutation
from ..._order.spec import OrderSpec
from ..._order.state import Mark
from ..pipeline import Pipeline
from ..rows import Rows, Skipped, concat_rows
from ..steps.base import BadRecord, Context, Step, Steps, run_step
from ..steps.batch_by_length import BatchByLength
from .mix import MixLane
from .records import RecordLane

# A batched function's random numbers follow from how its rows are cut, so these never change.
_CHUNKS, _SMALLEST_CHUNK = 4, 32
# With several lanes, each lap is a random part of the records, and may miss a rare one.
_FRUITLESS_LAPS, _FRUITLESS_RANDOM_LAPS = 2, 16
# A function that draws random numbers gets this many tries, however small the dataset.
_RANDOM_TRIES = 10_000
_FRUITLESS_WARNING = 1_000_000


class RowWindow(NamedTuple):
    mark: Mark
    rows: Rows
    # Where each batch by length starts among the rows.
    bounds: Ints | None
    skipped: list[Skipped]
    is_last: bool


class WindowMaker:
    """What it makes depends only on the window's number. Not thread-safe."""

    def __init__(
        self,
        stream: Pipeline,
        order: OrderSpec,
        lane: int,
        given: RecordLane | MixLane,
        steps: Steps,
        threads: int,
        ending: threading.Event,
    ) -> None:
        self.stream, self.order, self.lane, self.input = stream, order, lane, given
        self._key = functools.partial(stream.key, order)
        self._steps, self._threads, self._ending = steps, threads, ending
        # The laps at the first of the latest windows without rows, and what they were made from.
        self._fruitless: tuple[int, int] | None = None

    @property
    def title(self) -> str:
        return self.stream.title + (".".join(map(str, self.stream.window_steps)) or "reading")

    def jump(self, bookmark: Any) -> None:
        self.input.jump(bookmark)
        self._fruitless = None  # The windows in between may well have had rows.

    def make(self, number: int, first_row: int) -> RowWindow:
        try:
            return self._make(number, first_row)
        except BadRecord as bad:
            raise bad.error from None

    def _make(self, number: int, first_row: int) -> RowWindow:
        size, span, given = self.order.window, self.order.span, self.input
        steps = list(itertools.takewhile(lambda each: not each[0].needs_window, self._steps))
        bookmark, parts, inputs = given.bookmark(number * span * size), [], 0
        skipped: list[Skipped] = []
        for each in range(number * span, (number + 1) * span):
            if self._ending.is_set():
                raise CancelledError
            rows = given.take(np.arange(each * size, (each + 1) * size))
            # A window that was the last before the weights changed stays short.
            is_last = len(rows) < size and each * size >= given.last_change
            keys = draws(self._key(Use.ROWS, self.lane, each), np.arange(len(rows)))
            rows.positions, inputs = keys.view(np.int64), inputs + len(rows)
            skipped += [met for _, met in rows.met if not isinstance(met[1], Mark)]
            parts += self._in_chunks(steps, rows, skipped)
            if is_last:
                break
        rows, bounds = self._finish(
            self._shuffled(concat_rows(parts), steps, number), skipped, number
        )
        if len(rows):
            self._fruitless = None
        elif self.order.is_endless:
            self._note_fruitless(inputs, skipped)
        count = len(rows) if bounds is None else len(bounds) - 1
        return RowWindow(Mark(number, first_row, count, bookmark), rows, bounds, skipped, is_last)

    def _in_chunks(self, steps: Steps, rows: Rows, skipped: list[Skipped]) -> list[Rows]:
        size = max(_SMALLEST_CHUNK, -(-len(rows) // _CHUNKS))
        if not steps or len(rows) <= size:
            parts = [rows]
        else:
            cuts = np.split(np.arange(len(rows)), range(size, len(rows), size))
            parts = list(map(rows.take, cuts))
        for step, context in steps:

            def run(part: Rows, step: Step = step, context: Context = context) -> Any:
                errors: list[Skipped] = []
                return run_step(step, context, part, errors), errors

            results = map_parallel(run, parts, self._threads if step.is_parallel else 1)
            parts = [part for part, _ in results]
            skipped += [error for _, errors in results for error in errors]
        return parts

    def _finish(self, rows: Rows, skipped: list[Skipped], number: int) -> tuple[Rows, Ints | None]:
        """Runs the steps from the first one that needs the whole window."""
        later = itertools.dropwhile(lambda each: not each[0].needs_window, self._steps)
        for needs_window, group in itertools.groupby(later, lambda each: each[0].needs_window):
            steps = list(group)
            if not needs_window:
                parts = self._in_chunks(steps, rows, skipped)
                rows = self._shuffled(concat_rows(parts), steps, number)
                continue
            for step, context in steps:
                rows = self._shuffled(
                    run_step(step, context, rows, skipped), [(step, context)], number
                )
                if isinstance(step, BatchByLength) and len(rows):
                    return step.group(rows, self._shuffle_key(number, step))
        return rows, None

    def _shuffled(self, rows: Rows, steps: Steps, number: int) -> Rows:
        making = [step for step, _ in steps if step.makes_rows]
        key = self._shuffle_key(number, making[-1]) if making and len(rows) > 1 else None
        return rows if key is None else rows.take(permutation(key, len(rows)))

    def _shuffle_key(self, number: int, step: Step) -> int | None:
        """Maps do not count, so that adding one leaves the order as it is."""
        turn = [id(each) for each in self.stream.steps if each.changes_count].index(id(step))
        return self._key(Use.ROW_SHUFFLE, self.lane, number, turn) if self.order.shuffle else None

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
