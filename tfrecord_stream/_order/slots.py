"""Which lane's row stands at each position, where lanes may differ in length."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Ints, ints
from .sampler import ENDLESS
from .state import State


class Slots:
    """Runs go round as many slots as there are lanes. Not thread-safe.

    Each slot starts with the lane of its number. When a lane has no more rows, its slots join the
    lanes that have the most left. So a reader keeps to few lanes, and what has been dealt of a lane
    is always its beginning. Going forward is cheap.
    """

    def __init__(self, state: State) -> None:
        self._run, self._origin, self._count = state.run, state.origin, state.order.lanes
        self._lengths, self._rows = state.order.lengths, state.counted_rows
        self._first_used = np.minimum(state.used, self._lengths or ENDLESS)
        self._rewind()

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The lane of each position, and its place in that lane. The positions ascend."""
        lanes, places = np.empty((2, len(positions)), dtype=np.int64)
        positions, done = positions - self._origin, 0
        while done < len(positions):
            self._move_to(int(positions[done]))
            part = slice(done, done := int(positions.searchsorted(self._ends[0][0])))
            runs = positions[part] // self._run  # NumPy's divmod is several times slower.
            rounds = runs // self._count
            slots = runs - rounds * self._count
            lanes[part] = owners = self._owners[slots]
            turns = rounds * self._shares[owners] + self._turns[slots]
            places[part] = self._bases[owners] + positions[part] + (turns - runs) * self._run
        return lanes, places

    def used_at(self, position: int) -> list[int]:
        """How many rows of each lane come before the position."""
        position -= self._origin
        if self._lengths and self._rows is not None and position >= self._rows:
            return list(self._lengths)
        self._move_to(position)
        return [self._used(lane, position) for lane in range(self._count)]

    def is_in_use(self, lane: int) -> bool:
        """Whether the lane had a slot at the last position that was asked for."""
        return bool(self._shares[lane])

    def joins(self) -> Iterator[tuple[int, int]]:
        """Each lane that a further slot joins, with the rows that it has given by then."""
        self._rewind()
        while self._rows is not None and self._ends[0][0] < self._rows:
            yield from self._retire_lane()

    def _rewind(self) -> None:
        self._start, self._bases = 0, self._first_used.copy()
        self._owners = np.arange(self._count, dtype=np.int64)
        # How many slots each lane has, and each slot's turn among those of its lane.
        self._shares, self._turns = np.ones_like(self._owners), np.zeros_like(self._owners)
        # The slots of the lanes that no longer have just their own.
        self._slots: dict[int, Ints] = {}
        # Two heaps: where each lane runs out, and at most how much a further slot would get of it.
        lanes = range(self._count if self._lengths else 0)
        self._ends = sorted((self._end_of(lane), lane) for lane in lanes) or [(ENDLESS, -1)]
        self._offers = sorted((-self._offer(lane, 0, 0), lane) for lane in lanes)

    def _move_to(self, position: int) -> None:
        if position < self._start:
            self._rewind()
        while position >= self._ends[0][0]:
            self._retire_lane()

    def _slots_of(self, lane: int) -> Ints:
        return self._slots[lane] if lane in self._slots else ints([lane])

    def _used(self, lane: int, position: int) -> int:
        """As if its slots had always been as they are."""
        runs, within = divmod(position, self._run)
        rounds, slot = divmod(runs, self._count)
        slots = self._slots[lane].data if lane in self._slots else (lane,)
        dealt = (rounds * len(slots) + bisect_left(slots, slot)) * self._run
        return int(self._bases.item(lane) + dealt + within * (self._owners.item(slot) == lane))

    def _end_of(self, lane: int) -> int:
        assert self._lengths
        runs, within = divmod(self._lengths[lane] - self._bases.item(lane), self._run)
        rounds, turn = divmod(runs, self._shares.item(lane))
        slot = self._slots[lane].item(turn) if lane in self._slots else lane
        return int((rounds * self._count + slot) * self._run + within)

    def _offer(self, lane: int, position: int, joined: int) -> int:
        assert self._lengths
        left = self._lengths[lane] - self._used(lane, position)
        return int(-(-left // (self._shares.item(lane) + joined + 1)))

    def _retire_lane(self) -> list[tuple[int, int]]:
        (position, ending), joining = heapq.heappop(self._ends), dict[int, list[Ints]]()
        slots, done = self._slots_of(ending), 0
        while done < len(slots):
            # Offers only shrink, so the first that proves up to date is the best.
            promised, lane = self._offers[0]
            offer = self._offer(lane, position, len(joining.get(lane, ())))
            if offer < -promised:
                heapq.heapreplace(self._offers, (-offer, lane))
            elif not offer:
                raise IndexError("The position lies beyond the last row.")
            else:  # An offer of 1 stays 1, however many join.
                taken = slots[done : done + 1 if offer > 1 else None]
                joining.setdefault(lane, []).append(taken)
                done += len(taken)
        joining[ending], self._start = [], position
        used = {lane: self._used(lane, position) for lane in joining}
        for lane, parts in joining.items():
            own = np.concatenate([self._slots_of(lane), *parts]) if parts else slots[:0]
            own.sort(kind="stable")
            self._slots[lane], self._shares[lane] = own, len(own)
            self._owners[own], self._turns[own] = lane, np.arange(len(own))
        for lane, rows in used.items():
            self._bases[lane] += rows - self._used(lane, position)
            if lane != ending:
                heapq.heappush(self._ends, (self._end_of(lane), lane))
        while not self._is_current(*self._ends[0]):
            heapq.heappop(self._ends)
        del used[ending]
        return list(used.items())

    def _is_current(self, end: int, lane: int) -> bool:
        return self.is_in_use(lane) and end == self._end_of(lane)


def restarted(state: State, position: int, run: int) -> State:
    """Deals what is left anew. The position must not lie inside a split batch."""
    part = state.part_at(position)
    used = Slots(state).used_at(part.position if part else position)
    return replace(state, run=run, origin=position, used=used, tail=())
