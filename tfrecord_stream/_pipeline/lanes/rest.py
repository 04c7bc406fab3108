"""A lane of the records that the lanes of an earlier order had left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..._core.arrays import Ints, equal_runs, ints
from ..._order.rest import Parts
from ..._order.sampler import ENDLESS
from ..._order.spec import Rest
from ..._order.state import Marks
from ..rows import Rows, concat_rows
from .records import RecordLane


class RestLane:
    """It stands in for a `RecordLane`, and has one of those open at a time."""

    last_change = 0

    def __init__(
        self, rest: Rest, parts: Parts, lane: int, open_base: Callable[[int], RecordLane]
    ) -> None:
        self._rest, self._parts, self._lane, self._open_base = rest, parts, lane, open_base
        self._first = rest.firsts[lane] if rest.firsts else 0
        self._open: tuple[int, RecordLane] | None = None
        self.new_cycles: list[int] = []
        self.length: int | None = None
        if rest.rounds is not None:
            self.length = parts.length(lane)
        elif (length := self._base(lane).length) is not None:
            self.length = length if length == ENDLESS else max(0, length - self._first)
        self.jump(None)

    def take(self, places: Ints) -> Rows:
        parts, cycles, done, size = [], [], 0, self._rest.base.window
        for lane, wanted, opens_round in self._located(places):
            base = self._base(lane)
            cycles += [done] * opens_round
            for window, own in equal_runs(wanted // size):
                parts.append(base.take(wanted[own]))
                starts = (window * size + start - int(wanted[own][0]) for start in base.new_cycles)
                cycles += [done + start for start in starts if 0 <= start < len(parts[-1])]
                done += len(parts[-1])
                if len(parts[-1]) < len(wanted[own]):
                    break
        self.new_cycles = cycles
        if not done:
            return parts[0] if parts else self._base(0).take(ints([ENDLESS]))
        rows = concat_rows(parts)
        return Rows(rows.table, rows.origins, places[:done])

    def reach(self, first: int, end: int) -> int:
        assert self.length is not None
        return min(end, self.length)

    def marks_at(self, place: int) -> Marks:
        return {}

    def laps(self) -> int:
        return self._open[1].laps() if self._open else 0

    def bookmark(self, place: int) -> Any:
        """Lanes without counts stay as they were, so it is that of the one base lane."""
        is_direct = self._rest.base.mode != "none"
        return None if is_direct else self._base(self._lane).bookmark(self._first + place)

    def jump(self, bookmark: Any) -> None:
        if bookmarks := self._rest.bookmarks:
            self._base(self._lane).jump(bookmark or bookmarks[self._lane])

    def _located(self, places: Ints) -> Iterator[tuple[int, Ints, bool]]:
        """Each base lane that they come to, their places in it, and whether a round starts."""
        start, last = int(places[0]), int(places[-1])
        for number, (_, spans) in enumerate(self._parts.rounds(self._lane, start)):
            for index, (lane, first, end) in enumerate(spans):
                stop = start + min(end - first, last + 1 - start)
                if len(own := places[slice(*places.searchsorted([start, stop]))]):
                    yield lane, own - start + first, bool(number and not index)
                if (start := stop) > last:
                    return

    def _base(self, lane: int) -> RecordLane:
        if not self._open or self._open[0] != lane:
            self._open = lane, self._open_base(lane)
        return self._open[1]
