"""What goes into the steps of one window, and the chunks in which it goes through them."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._core.arrays import Ints
from ..._core.draws import draws
from ..._core.threads import Pool, map_parallel
from ..._order.keyed import Use, permutation
from ..._order.spec import OrderSpec
from ..._order.state import Mark
from ..pipeline import Pipeline
from ..rows import Rows, Skipped
from ..steps.base import Context, Step, run_step
from .mix import MixLane
from .records import RecordLane
from .rest import RestLane

# The lanes that steps can read.
Input: TypeAlias = RecordLane | RestLane | MixLane


class Control(NamedTuple):
    """What all the windows of a pass share."""

    # Set when the pass is abandoned, which may be in the middle of a long dry run.
    ending: threading.Event
    # Where windows are made on several threads, it has the one for steps that are not parallel.
    # A user's function may hold something that is bound to its thread, as sqlite's connections are.
    calling: Pool


class Chunk(NamedTuple):
    """Consecutive rows of a window."""

    # A step gets each by itself, and a parallel step all at once. None is empty.
    parts: list[Rows]
    # Whether later rows must not be shuffled with these, and whether there are none.
    ends_group: bool = False
    ends_window: bool = False
    # What they keep alive, where a step has measured that.
    size: int = 0
    # Where each batch by length starts among the rows.
    bounds: Ints | None = None


class WindowInput:
    """The rows that a window is made of, and its random numbers."""

    def __init__(
        self,
        stream: Pipeline,
        order: OrderSpec,
        lane: int,
        number: int,
        rows: Input,
        control: Control,
    ) -> None:
        self.stream, self.order, self.number, self.lane = stream, order, number, rows
        self._lane_number, self._control = lane, control
        self.skipped: list[Skipped] = []
        # How many rows have been taken, and whether they were the lane's last.
        self.count, self.is_last = 0, False
        self.has_ended = False

    def take(self, most: int) -> Rows:
        """The next rows, up to the next multiple of `order.window`."""
        self.require_running()
        size, lane = self.order.window, self.lane
        start = self.number * self.order.span * size
        part, first = divmod(start + self.count, size)
        places = np.arange(first, min(size, first + most))
        rows = lane.take(places + part * size)
        key = self.stream.key(self.order, Use.ROWS, self._lane_number, part)
        rows.positions = draws(key, places[: len(rows)]).view(np.int64)
        self.skipped += [met for _, met in rows.met if not isinstance(met[1], Mark)]
        self.count += len(rows)
        # A window that was the last before the weights changed stays short.
        self.is_last = len(rows) < len(places) and start >= lane.last_change
        self.has_ended = len(rows) < len(places) or self.count == size * self.order.span
        return rows

    def require_running(self) -> None:
        if self._control.ending.is_set():
            raise CancelledError

    def run(self, step: Step, context: Context, parts: list[Rows], threads: int) -> list[Rows]:
        """What the step makes of each."""
        self.require_running()

        def run(part: Rows) -> tuple[Rows, list[Skipped]]:
            errors: list[Skipped] = []
            return run_step(step, context, part, errors), errors

        if step.is_parallel or not self._control.calling.has_threads:
            results = map_parallel(run, parts, threads if step.is_parallel else 1)
        else:
            results = self._control.calling.submit(lambda: list(map(run, parts))).result()
        self.skipped += [error for _, errors in results for error in errors]
        return [rows for rows, _ in results]

    def shuffle_key(self, step: Step, *group: int) -> int | None:
        """Maps do not count, so that adding one leaves the order as it is."""
        turn = [id(each) for each in self.stream.steps if each.changes_count].index(id(step))
        parts = self._lane_number, self.number, turn, *group
        return self.stream.key(self.order, Use.ROW_SHUFFLE, *parts) if self.order.shuffle else None

    def shuffled(self, rows: Rows, step: Step, *group: int) -> Rows:
        key = self.shuffle_key(step, *group) if len(rows) > 1 else None
        return rows if key is None else rows.take(permutation(key, len(rows)))
