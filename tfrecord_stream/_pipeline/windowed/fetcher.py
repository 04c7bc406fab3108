"""Finds the rows at given positions, in the windows of their lanes."""

from __future__ import annotations

import numpy as np

from ..._core.arrays import Ints, bounds_of, groups, ranges
from ..._core.threads import Pool
from ..._order.row_order import RowOrder
from ..pipeline import EVERY_ROW, Fetched
from ..stats import Meter
from .lane import RowLane, Taken, arranged
from .lanes import Lanes, Setting


class RowFetcher:
    def __init__(
        self, setting: Setting, order: RowOrder, served: Ints, per_task: int, meter: Meter
    ) -> None:
        """`served` are the lanes that its reader starts with."""
        self.threads, self.positions_per_task = setting.threads, per_task
        self._setting, self._order, self._deal, self._end = setting, order, order.deal(), order.end
        self._lanes = Lanes(setting, meter, max(1, len(served)))
        self._is_by_length = any(step.makes_batches for step in setting.root.chain.window_steps)
        # One thread, so that a user's function is never called twice at once.
        self._pool = Pool(min(setting.threads, 1))
        self._open: dict[int, RowLane] = {}
        self._live = set(served.tolist())
        self._next = 0

    def prepare(self, firsts: Ints, sizes: Ints) -> Fetched:
        positions = ranges(firsts, sizes)
        # Where there are more ranks than rows, the last step goes back to the first rows.
        highest = np.maximum.accumulate(np.append(self._next - 1, positions))
        repeats = (positions <= highest[:-1]) | (positions < self._order.origin)
        self._next = int(highest[-1]) + 1
        parts = self._find(positions, np.flatnonzero(~repeats))
        for index in np.flatnonzero(repeats).tolist():
            parts += self._repeat(int(positions[index]), index)
        taken, counts = arranged(parts), np.zeros_like(positions)
        found = np.sort(np.concatenate([counts[:0], *(where for where, _ in parts)]))
        counts[found], rows = taken.sizes, taken.rows
        if not self._is_by_length:
            rows.positions = positions[found]
        bounds = bounds_of(sizes)
        batch_of = (
            np.repeat(np.arange(len(sizes)), sizes).tolist() if taken.marks or taken.skipped else []
        )
        row_bytes = 0 if self._is_by_length else rows.table.row_bytes()
        row_bytes = row_bytes or self._setting.root.chain.row_bytes
        return Fetched(
            lambda part: rows if part == EVERY_ROW else rows.take(np.arange(len(rows))[part]),
            np.diff(bounds_of(counts)[bounds]),
            sizes * row_bytes,
            [(batch_of[index], name, mark) for index, name, mark in taken.marks],
            [(batch_of[index], error) for index, error in taken.skipped],
        )

    def has_ended(self) -> bool:
        return self._end is None and not self._live

    def close(self) -> None:
        self._setting.ending.set()
        self._pool.stop()
        self._lanes.close()
        self._pool.join()

    def _find(self, positions: Ints, indices: Ints) -> list[tuple[Ints, Taken]]:
        order = self._order
        tail = order.tail[0].position if order.tail else 1 << 62
        whole = indices[positions[indices] < tail]
        parts = self._take(positions[whole], whole)
        for index in indices[len(whole) :].tolist():
            part = order.part_at(int(positions[index]))
            assert part
            ((where, taken),) = self._take(np.array([part.position]), np.array([index]))
            rows = taken.rows.take(np.arange(part.first, part.first + part.rows))
            skipped = [] if part.first else taken.skipped
            parts.append((where, Taken(rows, np.array([part.rows]), taken.marks, skipped)))
        return parts

    def _repeat(self, position: int, index: int) -> list[tuple[Ints, Taken]]:
        origin, size = self._order.origin, self._deal.size
        assert size
        ((where, taken),) = self._take(np.array([origin + position % size]), np.array([index]))
        return [(where, Taken(taken.rows.holding(taken.rows.table.copy()), taken.sizes, [], []))]

    def _take(self, positions: Ints, indices: Ints) -> list[tuple[Ints, Taken]]:
        lanes, places = self._deal.locate(positions - self._order.origin)
        parts = []
        for number, own in groups(lanes):
            if number not in self._open:
                self._open[number] = self._lanes.open(self._setting.root, number, self._pool)
            lane, wanted = self._open[number], places[own]
            end = lane.reach(int(wanted[0]), int(wanted[-1]) + 1)
            if end <= wanted[-1]:
                self._live.discard(number)
            if count := int(wanted.searchsorted(end)):
                parts.append((indices[own[:count]], lane.take(wanted[:count])))
        self._open = {n: lane for n, lane in self._open.items() if self._deal.is_in_use(n)}
        return parts
