"""Finishes the windows that an earlier order had begun, before a lane starts on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..._core.arrays import Ints, bounds_of, ranges
from ..._order.spec import Leftover
from ..._order.state import Mark
from .window_maker import Portion, WindowMaker, extended


class LeftoverMaker:
    """It stands in for a `WindowMaker`, whose windows it numbers after the leftovers."""

    def __init__(
        self, own: WindowMaker, leftovers: list[Leftover], reopen: Callable[[Leftover], WindowMaker]
    ) -> None:
        self._own, self._leftovers, self._reopen = own, leftovers, reopen
        self.stream, self.order, self.lane, self.input = own.stream, own.order, own.lane, own.input
        self.title = own.title
        self._open: tuple[Mark, Iterator[Portion]] | None = None

    def jump(self, bookmark: Any) -> None:
        self._open = None
        self._own.jump(bookmark)

    def make(self, number: int, first_row: int) -> Portion:
        if number >= len(self._leftovers):
            portion = self._own.make(number - len(self._leftovers), first_row)
            return portion._replace(mark=portion.mark._replace(window=number))
        fresh = Mark(number, first_row, 0), self._portions(self._leftovers[number])
        (mark, portions), self._open = self._open or fresh, None
        portion = next(portions)
        mark = extended(mark, portion.rows, portion.bounds, portion.mark.is_open)
        self._open = (mark, portions) if mark.is_open else None
        return portion._replace(mark=mark, first_row=first_row, is_last=False)

    def _portions(self, leftover: Leftover) -> Iterator[Portion]:
        """If a function has changed, the rows that were used are unknown, and all come again."""
        known, maker = Mark(*leftover.mark), self._reopen(leftover)
        portions, used = (
            _window(maker, known),
            leftover.cuts[0][0] if leftover.cuts else leftover.skip,
        )
        held: list[Portion] = []
        for last in portions:
            held += [last] * (last.mark.end > used or not last.mark.is_open)
            if last.mark.end >= known.rows:
                break
        if last.mark.end < known.rows or known.digest not in (None, last.digest_at(known.rows)):
            cuts = tuple((0, *cut[1:]) for cut in leftover.cuts)
            held, portions = [], _window(maker, known)
            leftover = replace(leftover, cuts=cuts, skip=0)
        del last
        while held:
            yield _chosen(held.pop(0), leftover)
        for portion in portions:
            yield _chosen(portion, leftover)


def _window(maker: WindowMaker, known: Mark) -> Iterator[Portion]:
    maker.jump(known.bookmark)
    row, is_open = 0, True
    while is_open:
        portion = maker.make(known.window, row)
        row, is_open = portion.mark.end, portion.mark.is_open
        yield portion


def _chosen(portion: Portion, leftover: Leftover) -> Portion:
    numbers = np.arange(portion.first_row, portion.mark.end)
    kept: Ints = np.arange(len(numbers))
    for skip, low, high, period in (*leftover.cuts, (leftover.skip, 0, 1, 1)):
        laps, within = np.divmod(numbers - skip, period)
        is_kept = (numbers >= skip) & (within >= low) & (within < high)
        numbers, kept = (laps * (high - low) + within - low)[is_kept], kept[is_kept]
    if portion.bounds is None:
        return portion._replace(rows=portion.rows.take(kept))
    sizes = np.diff(portion.bounds)[kept]
    rows = portion.rows.take(ranges(portion.bounds[kept], sizes))
    return portion._replace(rows=rows, bounds=bounds_of(sizes))
