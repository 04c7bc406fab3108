"""The weighted sampler, and the shuffle of one window of its output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .._core.arrays import Ints, ints, ranges, stable_order
from .._core.draws import draws
from .keyed import permutation

ENDLESS = 1 << 62
# Keys are compared relative to the earliest, up to this, so that they fit int64.
_HORIZON = 1 << 61


class Sampler:
    """Says from which source each next record comes.

    Record j of a source has the key (j + u) * period, with u keyed and in [0, 1), and records come
    in key order; ties go to the earlier source. An exhausted source offers no more keys, so nothing
    is ever drawn again, and `taken` is the only state.
    """

    def __init__(self, periods: Sequence[int], sizes: Sequence[int], key: int) -> None:
        self.sizes = ints(sizes)
        self.taken = np.zeros(len(periods), dtype=np.int64)
        self._periods = ints(periods)
        self._keys = draws(key, np.arange(len(periods), dtype=np.int64))

    def draw(self, count: int) -> Ints:
        """The sources of the next `count` records, or of all that are left."""
        parts = [np.empty(0, dtype=np.int64)]
        while count and len(live := np.flatnonzero(self.taken < self.sizes)):
            parts.append(drawn := self._draw_some(live, count))
            if len(live) == 1:
                self.taken[live] += len(drawn)
            else:
                self.taken += np.bincount(drawn, minlength=len(self.taken))
            count -= len(drawn)
        return np.concatenate(parts)

    def seek(self, position: int) -> None:
        """Makes `position` the number of records drawn."""
        if position == self.taken.sum():
            return
        # Python's integers, because absolute keys outgrow 64 bits.
        periods, sizes = self._periods.astype(object), self.sizes.astype(object)
        low, high = 0, position * int(self._periods.max())
        while low < high:
            middle = (low + high + 1) // 2
            # Each source has at most one more key before `middle` than it has whole periods.
            if np.minimum(middle // periods, sizes).sum() + len(periods) <= position:
                low = middle
            else:
                high = middle - 1
        self.taken = ints(np.minimum(low // periods, sizes))
        self.draw(position - int(self.taken.sum()))

    def position_of_first(self, records: Mapping[int, int]) -> int:
        """How many records are drawn before the first of these, given by their sources."""
        periods, sizes = self._periods.tolist(), self.sizes.tolist()

        def key_of(owner: int, number: int) -> tuple[int, int]:
            jitter = int(draws(self._keys[owner], ints([number]))[0]) % periods[owner]
            return number * periods[owner] + jitter, owner

        key = min(key_of(*each) for each in records.items())
        whole = (min(key[0] // period, ENDLESS) for period in periods)
        return sum(min(n + (key_of(other, n) < key), sizes[other]) for other, n in enumerate(whole))

    def _draw_some(self, live: Ints, count: int) -> Ints:
        taken, periods = self.taken[live], self._periods[live]
        left = self.sizes[live] - taken
        if len(live) == 1:
            return np.full(min(count, int(left[0])), live[0], dtype=np.int64)
        starts = taken.astype(object) * periods.astype(object)
        starts = ints(np.minimum(starts - starts.min(), _HORIZON))
        rate = sum(_HORIZON // period for period in periods.tolist())
        horizon = min((count + 2 * len(live)) * _HORIZON // rate, _HORIZON)
        horizon = max(horizon, int((starts + periods).min()))
        offered = np.clip(-((starts - horizon) // periods), 0, left)
        owners = np.repeat(np.arange(len(live)), offered)
        records = ranges(taken, offered)
        period = periods[owners]
        jitter = draws(self._keys[live][owners], records) % period.view(np.uint64)
        keys = starts[owners] + (records - taken[owners]) * period + jitter.view(np.int64)
        order = stable_order(keys)[: min(count, int((keys < horizon).sum()))]
        return live[owners[order]]


def arrange(sources: Ints, run_groups: list[int], run_counts: list[int], key: int | None) -> Ints:
    """For each position of a window, its record's index among the runs that were read for it.

    A group is one cycle of one source, and groups are numbered in that order. Records are shuffled
    only within their group: the mix of sources stays the sampler's, so the weights hold even where
    a source ends inside the window, and a cycle is complete before the next starts.
    """
    size = len(sources)
    order = np.arange(size, dtype=np.int64) if key is None else permutation(key, size)
    if len(set(run_groups)) < 2:
        return order
    order = order[stable_order(np.repeat(ints(run_groups), run_counts)[order])]
    arranged = np.empty_like(order)
    arranged[stable_order(sources)] = order
    return arranged
