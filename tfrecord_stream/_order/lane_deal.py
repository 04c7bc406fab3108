"""Deals runs of rows from lanes that may differ in length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.arrays import Ints, bounds_of, ints
from .sampler import ENDLESS


class LaneDeal:
    """Says which lane's row stands at each position, counted from 0. Not thread-safe.

    Runs go round as many slots as there are lanes, and each slot starts with the lane of its
    number. When a lane has no more rows, its slots join the lanes that have the most left. So a
    reader keeps to few lanes, and what has been dealt of a lane is always its beginning.
    """

    def __init__(self, run: int, used: Sequence[int], lengths: Sequence[int] | None) -> None:
        """`used` rows of each lane came before position 0. Without `lengths`, no lane ends."""
        self._run, self._first_used = run, ints(used)
        self._lengths = None if lengths is None else ints(lengths)
        self.size = None
        if self._lengths is not None:
            self._first_used = np.minimum(self._first_used, self._lengths)
            self.size = int((self._lengths - self._first_used).sum())
        self._rewind()

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The lane of each position, and its place in that lane. The positions ascend."""
        lanes, places = np.empty((2, len(positions)), dtype=np.int64)
        done = 0
        while done < len(positions):
            self._move_to(int(positions[done]))
            part = slice(done, done := int(positions.searchsorted(self._end)))
            runs = positions[part] // self._run
            rounds = runs // len(self._owners)
            slots = runs - rounds * len(self._owners)
            lanes[part] = owners = self._owners[slots]
            turns = rounds * self._slot_counts[owners] + self._turns[slots]
            places[part] = self._bases[owners] + positions[part] + (turns - runs) * self._run
        return lanes, places

    def used_at(self, position: int) -> Ints:
        """How many rows of each lane come before the position."""
        if self._lengths is not None and self.size is not None and position >= self.size:
            return self._lengths
        self._move_to(position)
        return self._bases + self._dealt_before(position)

    def is_in_use(self, lane: int) -> bool:
        """Whether the lane had a slot at the last position that was asked for."""
        return bool(self._slot_counts[lane])

    def joins(self) -> Iterator[tuple[int, int]]:
        """Each lane that a further slot joins, with the rows that it has given by then."""
        self._rewind()
        while self.size is not None and self._end < self.size:
            before = self._owners
            self._retire_lane()
            used = self._bases + self._dealt_before(self._start)
            for lane in np.unique(self._owners[self._owners != before]).tolist():
                yield lane, int(used[lane])

    def _rewind(self) -> None:
        self._assign(np.arange(len(self._first_used), dtype=np.int64), 0, self._first_used)

    def _move_to(self, position: int) -> None:
        if position < self._start:
            self._rewind()
        while position >= self._end:
            self._retire_lane()

    def _assign(self, owners: Ints, start: int, used: Ints) -> None:
        """Sets up the stretch from `start` up to where the next lane runs out."""
        self._owners, self._start = owners, start
        self._slot_counts = counts = np.bincount(owners, minlength=len(owners))
        by_lane, firsts = np.argsort(owners, kind="stable"), bounds_of(counts)
        # Each slot's turn among those of its lane.
        self._turns = np.empty_like(owners)
        self._turns[by_lane] = np.arange(len(owners)) - firsts[owners[by_lane]]
        self._bases = used - self._dealt_before(start)
        self._end, self._ending = ENDLESS, -1
        if self._lengths is not None:
            live = np.flatnonzero(counts)
            runs, within = np.divmod((self._lengths - self._bases)[live], self._run)
            rounds, turns = np.divmod(runs, counts[live])
            ends = (rounds * len(owners) + by_lane[firsts[live] + turns]) * self._run + within
            self._end, self._ending = int(ends.min()), int(live[ends.argmin()])

    def _dealt_before(self, position: int) -> Ints:
        """What each lane would have given, had the slots always been as they are."""
        runs, within = divmod(position, self._run)
        rounds, slot = divmod(runs, len(self._owners))
        this_round = np.bincount(self._owners[:slot], minlength=len(self._owners))
        dealt: Ints = (rounds * self._slot_counts + this_round) * self._run
        dealt[self._owners[slot]] += within
        return dealt

    def _retire_lane(self) -> None:
        assert self._lengths is not None
        used = self._bases + self._dealt_before(self._end)
        left, owners, counts = self._lengths - used, self._owners.copy(), self._slot_counts.copy()
        if not left.any():
            raise IndexError("The position lies beyond the last row.")
        for slot in np.flatnonzero(owners == self._ending).tolist():
            owners[slot] = (-(-left // (counts + 1))).argmax()
            counts[owners[slot]] += 1
        self._assign(owners, self._end, used)
