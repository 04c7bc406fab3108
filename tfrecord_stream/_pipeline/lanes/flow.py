"""Runs a window's steps on a chunk at a time, so that what they give fits into memory.

Where a chunk ends follows from the window's rows alone. Stored states depend on every number here.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..._core.arrays import bounds_of
from ..rows import Rows
from ..steps.base import Context, Parse, Step, Steps
from ..steps.batch_by_length import BatchByLength
from ..steps.filter import Filter
from ..steps.flat_map import FlatMap
from ..steps.map import Map
from ..steps.merge import Within
from ..steps.pack import Pack
from ..steps.unroll import Unroll
from ..tables.unparsed import Unparsed
from .chunks import Chunk, WindowInput
from .groups import grouped, packed
from .records import RecordLane

# The parts of a chunk, and the bytes below which a part is not worth a call.
_PARTS, _SMALLEST_PART = 4, 64 << 10
# The first and the most rows in a part, if a function is called for each, and otherwise.
_SINGLE_ROWS, _ROWS = (1, 1 << 10), (8, 1 << 13)
# A step gets up to so many times the rows that it got last.
_GROWTH = 16
# Results are copied if they are so many times smaller than what they were made of.
_SHRUNK = 4


class _Pace:
    """How many rows may go into a step at once, judging by what it made of the earlier ones."""

    def __init__(self, room: int, first: int, most: int) -> None:
        self._room, self._most, self._row_bytes = room, most, 0
        self.rows, self.parts = first, 1

    def note(self, rows: int, size: int) -> None:
        self._row_bytes = max(1, size // max(1, rows), self._row_bytes // 2)
        self.rows = min(_fitting(self._room, self._row_bytes), self._most, _GROWTH * self.rows)
        self.parts = min(_PARTS, _fitting(_PARTS * self._room, self._row_bytes))


class Flow:
    """Each stage is a generator of chunks. It holds nothing but its latest one while it waits."""

    def __init__(self, given: WindowInput, threads: int) -> None:
        self._given, self._threads, self._budget = given, threads, given.order.budget
        # Without maps, the window's length has been chosen so that its rows fit.
        self._has_maps = given.order.has_maps
        # The bytes in one part.
        part = self._budget // (32 if self._has_maps else 8)
        self._room = max(part, min(self._budget, _SMALLEST_PART))

    def chunks(self, steps: Steps) -> Iterator[Chunk]:
        given = self._given
        is_mix = not isinstance(given.lane, RecordLane)
        chunks = self._mixed() if is_mix else self._records()
        # Whether the rows have yet to be built, and whether maps have left their size unknown.
        is_planned, is_unknown = is_mix, is_mix and self._has_maps
        for step, context in steps:
            is_map, pace = isinstance(step, Map | FlatMap | Within), None
            if is_map or (is_unknown and isinstance(step, Parse | Unroll)):
                pace = _Pace(self._room, *(_SINGLE_ROWS if step.takes_records else _ROWS))
            is_shuffled = isinstance(step, FlatMap | Unroll) and bool(given.order.shuffle)
            is_grouped = is_shuffled or isinstance(step, BatchByLength)
            is_measured = is_grouped and self._has_maps
            chunks = self._through(step, context, chunks, pace, is_planned, is_measured)
            if isinstance(step, Pack):
                chunks = packed(given, step, context, chunks)
            elif is_grouped:
                chunks = grouped(given, step, chunks, self._room)
            is_planned &= isinstance(step, Filter)
            is_planned |= isinstance(step, Unroll | Pack)
            is_unknown |= is_map
        return chunks

    def _records(self) -> Iterator[Chunk]:
        given, order = self._given, self._given.order
        assert isinstance(given.lane, RecordLane)
        # A cycle is then complete before the next starts, as it is without steps.
        has_groups = any(step.makes_rows or step.needs_window for step in given.stream.window_steps)
        while not given.has_ended:
            is_first, rows = not given.count, given.take(order.window)
            cycles = sorted({*given.lane.new_cycles} - {0 if is_first else -1}) * has_groups
            # Episodes shrink as they are unrolled, so those of all the reads are shuffled together.
            ends_group = given.has_ended or not given.stream.episode_bytes
            chunks = deque(
                chunk
                for first, end in itertools.pairwise([0, *cycles, len(rows)])
                for chunk in self._by_stored_bytes(rows, first, end, ends_group or end in cycles)
            )
            chunks[-1] = chunks[-1]._replace(ends_window=given.has_ended)
            del rows
            while chunks:
                yield chunks.popleft()

    def _by_stored_bytes(self, rows: Rows, first: int, end: int, ends_group: bool) -> list[Chunk]:
        assert isinstance(rows.table, Unparsed)
        stream, edges = self._given.stream, [first, end]
        if stream.window_steps:
            bounds = bounds_of(np.maximum(rows.table.sizes()[first:end], stream.default_bytes))
            size = int(bounds[-1])
            count = -(-size // self._room)
            if size > _PARTS * _SMALLEST_PART:  # So that no thread is left without one.
                count += -count % _PARTS
            inner = bounds.searchsorted(np.arange(1, count) * size // max(1, count))
            edges = [first, *(first + inner).tolist(), end]
        parts = [_slice(rows, *each) for each in itertools.pairwise(edges) if each[0] < each[1]]
        chunks = [Chunk(parts[n : n + _PARTS]) for n in range(0, len(parts) or 1, _PARTS)]
        return [*chunks[:-1], chunks[-1]._replace(ends_group=ends_group)]

    def _mixed(self) -> Iterator[Chunk]:
        given, pace = self._given, _Pace(_PARTS * self._room, _ROWS[0], _PARTS * _ROWS[1])
        while not given.has_ended:
            rows = given.take(pace.rows if self._has_maps else given.order.window)
            pace.note(len(rows), len(rows) * rows.table.row_bytes())
            ends_group = given.has_ended or not given.count % given.order.window
            yield Chunk([rows] * bool(len(rows)), ends_group, given.has_ended)

    def _through(
        self,
        step: Step,
        context: Context,
        chunks: Iterator[Chunk],
        pace: _Pace | None,
        is_planned: bool,
        is_measured: bool,
    ) -> Iterator[Chunk]:
        for chunk in chunks:
            waiting, chunk = deque((rows, 0) for rows in chunk.parts), chunk._replace(parts=[])
            if not waiting:
                yield chunk
            while waiting:
                parts = self._next_parts(waiting, pace, is_planned)
                made, size = self._given.run(step, context, parts, self._threads), 0
                if isinstance(step, Map | FlatMap):
                    made = list(map(_released, parts, made))
                if pace or is_measured:
                    size = sum(map(step.held_bytes, parts, made))
                if pace:
                    pace.note(sum(map(len, parts)), size)
                parts, size = list(filter(len, made)), size * is_measured
                del made
                yield Chunk(parts, size=size) if waiting else chunk._replace(parts=parts, size=size)

    def _next_parts(
        self, waiting: deque[tuple[Rows, int]], pace: _Pace | None, is_planned: bool
    ) -> list[Rows]:
        """`waiting` has each part with the number of its rows that are done."""
        parts: list[Rows] = []
        while waiting and len(parts) < (pace.parts if pace else _PARTS):
            rows, first = waiting.popleft()
            count = pace.rows if pace else len(rows)
            if is_planned:
                count = min(count, _fitting(self._room, rows.table.row_bytes()), _ROWS[1])
            parts.append(_slice(rows, first, end := min(first + count, len(rows))))
            if end < len(rows):
                waiting.appendleft((rows, end))
        return parts


def _released(given: Rows, made: Rows) -> Rows:
    """A function's small results may be views that keep its large inputs alive."""
    before, after = (len(rows) * rows.table.row_bytes() for rows in (given, made))
    return made.holding(made.table.compacted()) if _SHRUNK * after < before else made


def _slice(rows: Rows, first: int, end: int) -> Rows:
    return rows if end - first == len(rows) else rows.take(np.arange(first, end))


def _fitting(room: int, row_bytes: int) -> int:
    """A power of two, so that a slightly different size seldom changes it."""
    return 1 << max(0, (room // max(1, row_bytes)).bit_length() - 1)
