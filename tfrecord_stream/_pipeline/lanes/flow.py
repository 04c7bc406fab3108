"""Runs a window's steps on a chunk at a time, so that what they give fits into memory.

Where a chunk ends follows from the window's rows alone. Stored states depend on every number here.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..._core.arrays import bounds_of
from ..columns import SAMPLES
from ..rows import Rows
from ..steps.base import Steps
from ..steps.batch_by_length import BatchByLength
from ..steps.filter import Filter
from ..steps.flat_map import FlatMap
from ..steps.map import Map
from ..steps.pack import Pack
from ..steps.unroll import Unroll
from ..tables.columns import Columns
from ..tables.unparsed import Unparsed
from ..views import kept_alive
from .chunks import Chunk, WindowInput
from .groups import grouped, packed
from .mix import MixLane

# The parts of a chunk, and the bytes below which a part is not worth a call.
_PARTS, _SMALLEST_PART = 4, 64 << 10
# The first and the most rows in a part, if a function is called for each, and otherwise.
_SINGLE_ROWS, _ROWS = (1, 1 << 10), (8, 1 << 13)
# A step gets up to so many times the rows that it got last.
_GROWTH = 16
# Results are copied if they are so many times smaller than what they may keep alive.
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
        self._given, self._threads, budget = given, threads, given.order.budget
        # Otherwise the window's length has been chosen so that its rows fit.
        self._is_measured = given.order.is_measured
        # The bytes in one part.
        part = budget // (32 if self._is_measured else 8)
        self._room = max(part, min(budget, _SMALLEST_PART))

    def chunks(self, steps: Steps) -> Iterator[Chunk]:
        given = self._given
        is_mix = isinstance(given.lane, MixLane)
        chunks = self._mixed() if is_mix else self._records()
        # Parsing and all that a mix adds are one stage, since streams may join it or leave it.
        count = len(steps) - len(given.stream.window_steps)
        if count:
            pace = _Pace(self._room, *_ROWS) if is_mix and self._is_measured else None
            chunks = self._through(steps[:count], chunks, pace, is_mix, False)
        # Whether the rows have yet to be built, and whether maps have left their size unknown.
        is_planned, is_unknown = False, is_mix and self._is_measured
        for step, context in steps[count:]:
            is_map, pace = isinstance(step, Map | FlatMap), None
            if is_map or (is_unknown and isinstance(step, Unroll)):
                pace = _Pace(self._room, *(_SINGLE_ROWS if step.takes_records else _ROWS))
            is_shuffled = isinstance(step, FlatMap | Unroll) and bool(given.order.shuffle)
            is_grouped = is_shuffled or isinstance(step, BatchByLength)
            is_measured = is_grouped and self._is_measured
            chunks = self._through([(step, context)], chunks, pace, is_planned, is_measured)
            if isinstance(step, Pack):
                chunks = packed(given, step, context, chunks)
            elif is_grouped:
                chunks = grouped(given, step, chunks, self._room)
            is_planned &= isinstance(step, Filter)
            is_planned |= isinstance(step, Unroll | Pack)
            is_unknown |= is_map
        fits = not self._is_measured and given.order.span == 1
        return _paired(chunks) if fits and not given.stream.is_by_length else chunks

    def _records(self) -> Iterator[Chunk]:
        given, order = self._given, self._given.order
        assert not isinstance(given.lane, MixLane)
        # A cycle is then complete before the next starts, as it is without steps.
        has_groups = any(step.makes_rows or step.needs_window for step in given.stream.window_steps)
        while not given.has_ended:
            is_first, rows = not given.count, given.take(order.window)
            starts = given.lane.new_cycles if has_groups else ()
            cycles = sorted({place for place in starts if place or not is_first})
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
            rows = given.take(pace.rows if self._is_measured else given.order.window)
            if self._is_measured:
                pace.note(len(rows), rows.total_bytes())
            ends_group = given.has_ended or not given.count % given.order.window
            yield Chunk([rows] * bool(len(rows)), ends_group, given.has_ended)

    def _through(
        self,
        steps: Steps,
        chunks: Iterator[Chunk],
        pace: _Pace | None,
        is_planned: bool,
        is_measured: bool,
    ) -> Iterator[Chunk]:
        # A step that takes its parts in turn is measured after each.
        is_serial = pace and not steps[0][0].is_parallel
        for chunk in chunks:
            waiting, chunk = deque((rows, 0) for rows in chunk.parts), chunk._replace(parts=[])
            if not waiting:
                yield chunk
            while waiting:
                parts: list[Rows] = []
                size, left = 0, pace.parts if pace else _PARTS
                while waiting and left and size < _PARTS * self._room:
                    count = 1 if is_serial else left
                    given = self._next_parts(waiting, count, pace, is_planned)
                    made, own = self._run(steps, given, bool(pace or is_measured))
                    if pace:
                        pace.note(sum(map(len, given)), own)
                    parts, size, left = [*parts, *filter(len, made)], size + own, left - count
                    del given, made
                size *= is_measured
                yield Chunk(parts, size=size) if waiting else chunk._replace(parts=parts, size=size)

    def _run(self, steps: Steps, parts: list[Rows], measures: bool) -> tuple[list[Rows], int]:
        """Also the most bytes that they took on the way, if it `measures`."""
        size = 0
        for step, context in steps:
            made = self._given.run(step, context, parts, self._threads)
            if isinstance(step, Map | FlatMap):
                made = list(map(_released, parts, made))
            parts, size = made, max(size, sum(map(step.held_bytes, parts, made)) if measures else 0)
        return parts, size

    def _next_parts(
        self, waiting: deque[tuple[Rows, int]], most: int, pace: _Pace | None, is_planned: bool
    ) -> list[Rows]:
        """`waiting` has each part with the number of its rows that are done."""
        parts: list[Rows] = []
        while waiting and len(parts) < most:
            rows, first = waiting.popleft()
            count = pace.rows if pace else len(rows)
            if is_planned:
                count = min(count, _fitting(self._room, rows.table.row_bytes()), _ROWS[1])
            parts.append(_slice(rows, first, end := min(first + count, len(rows))))
            if end < len(rows):
                waiting.appendleft((rows, end))
        return parts


def _paired(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A lane works one chunk ahead, and a short one would leave it no time for the next window."""
    for chunk in chunks:
        if not chunk.ends_window:
            following = next(chunks)
            chunk = following._replace(parts=[*chunk.parts, *following.parts])
            del following
        yield chunk


def _released(given: Rows, made: Rows) -> Rows:
    """A function's small results may be views of its inputs, or of something else that is large."""
    if not len(made):
        return made
    before, after = given.total_bytes(), made.total_bytes()
    inputs, table = getattr(given.table, "values", None), made.table
    if isinstance(table, Columns):
        kept = kept_alive([table.values], 1, inputs)
    else:
        kept = kept_alive(table.held()[:: -(-len(made) // SAMPLES)], len(made), inputs)
    return made.holding(table.compacted()) if _SHRUNK * after < max(before, kept) else made


def _slice(rows: Rows, first: int, end: int) -> Rows:
    return rows if end - first == len(rows) else rows.take(np.arange(first, end))


def _fitting(room: int, row_bytes: int) -> int:
    """A power of two, so that a slightly different size seldom changes it."""
    return 1 << max(0, (room // max(1, row_bytes)).bit_length() - 1)
