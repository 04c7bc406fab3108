"""Deals the records that one order has left to the lanes of another.

Places in the earlier lanes are cut into rounds. A round's spans are laid end to end, and each new
lane takes an equal part of that line. So it reads long stretches, and all lanes finish one round
before the next, as the earlier ones would have.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from fractions import Fraction

from msgspec.structs import replace

from .._core.arrays import bounds_of
from .counted import CountedOrder
from .sampler import ENDLESS
from .spec import Leftover, OrderSpec, Rest, Span

# Fewer records are not worth a turn of a lane.
_SHORTEST_PART = 32


class Parts:
    """Where the places of each lane of an order with a `rest` lie in the base's lanes."""

    def __init__(self, rest: Rest, lanes: int) -> None:
        self._rest, self._lanes = rest, lanes
        self._bounds = [
            bounds_of([end - first for _, first, end in spans]).tolist()
            for spans in rest.rounds or ()
        ]

    def rounds(self, lane: int, place: int) -> Iterator[tuple[int, Iterator[Span]]]:
        """From the place on: the lane's spans in each round, after a place that none exceeds."""
        rest = self._rest
        place += rest.firsts[lane] if rest.firsts else 0
        if rest.rounds is None:
            yield ENDLESS, iter([(lane, place, ENDLESS)])
            return
        for spans, bounds in zip(rest.rounds, self._bounds, strict=True):
            low, high = self._part(lane, bounds[-1])
            if place < high - low:
                yield rest.start, _listed(spans, bounds, low + place, high)
            place = max(0, place - (high - low))
        if rest.stride:
            low, high = self._part(lane, rest.stride * rest.base.lanes)
            number, place = divmod(place, high - low)
            for start in itertools.count(rest.start + number * rest.stride, rest.stride):
                yield start + rest.stride, _regular(start, rest.stride, low + place, high)
                place = 0

    def length(self, lane: int) -> int:
        """Of a lane that is dealt in rounds."""
        if self._rest.stride:
            return ENDLESS
        parts = (self._part(lane, bounds[-1]) for bounds in self._bounds)
        first = self._rest.firsts[lane] if self._rest.firsts else 0
        return max(0, sum(high - low for low, high in parts) - first)

    def _part(self, lane: int, size: int) -> tuple[int, int]:
        return size * lane // self._lanes, size * (lane + 1) // self._lanes


def dealt_anew(base: CountedOrder, left: list[tuple[Parts, int, int]], lanes: int) -> Rest:
    """For so many lanes: what each of some lanes has `left` from a place on."""
    spec, ahead = base.spec, [parts.rounds(lane, place) for parts, lane, place in left]
    if not spec.is_endless:
        lengths = [sum(base.shares(lane)[1]) for lane in range(spec.lanes)]
        spans = (span for rounds in ahead for _, own in rounds for span in own)
        return Rest(spec, [_merged((n, first, min(end, lengths[n])) for n, first, end in spans)])
    current = [(ceiling, list(own)) for ceiling, own in map(next, ahead)]
    # From here on, nothing has been taken of any lane.
    untouched = max(ceiling if ceiling < ENDLESS else own[0][1] for ceiling, own in current)
    cycle = _cycle(base)
    start = _cycle_end(untouched, cycle)
    found = [(lane, untouched, start) for lane in range(spec.lanes)]
    for (ceiling, own), rounds in zip(current, ahead, strict=True):
        found += own
        for later, more in rounds if ceiling <= untouched else ():
            found += more
            if later > untouched:
                break
    found = _merged((lane, first, min(end, start)) for lane, first, end in found)
    # The oldest cycle holds the records that have come less often than the others.
    middle = _cycle_end(min((first + 1 for _, first, _ in found), default=start), cycle)
    early = _merged((lane, first, min(end, middle)) for lane, first, end in found)
    late = _merged((lane, max(first, middle), end) for lane, first, end in found)
    # In a round of several cycles, two lanes may give a record at once, and unshuffled they would.
    least = -(-lanes // spec.lanes) * (_SHORTEST_PART if spec.shuffle else 1)
    return Rest(spec, [early, late], start, _cycle_end(least, cycle))


def is_continued(order: OrderSpec) -> bool:
    """Whether its lanes lack the rows that an earlier order has given."""
    return bool(order.rest) or any(map(is_continued, order.streams.values()))


def leftovers_of(order: OrderSpec, lane: int) -> list[Leftover]:
    """A lane's equal part of them, which may start and end with a fraction of one."""
    count, lanes = len(order.leftovers), order.lanes
    found = []
    for number in range(lane * count // lanes, -(-(lane + 1) * count // lanes)):
        own, first = order.leftovers[number], lane * count - number * lanes
        low, high = max(0, first), min(lanes, first + count)
        is_whole = high - low == lanes
        cut = own.skip, low, high, lanes
        found.append(own if is_whole else replace(own, cuts=(*own.cuts, cut), skip=0))
    return found


def _listed(spans: list[Span], bounds: list[int], low: int, high: int) -> Iterator[Span]:
    for index in range(bisect_right(bounds, low) - 1, bisect_right(bounds, high - 1)):
        (lane, first, end), start = spans[index], bounds[index]
        yield lane, first + max(0, low - start), min(end, first + high - start)


def _regular(start: int, stride: int, low: int, high: int) -> Iterator[Span]:
    for lane in range(low // stride, (high - 1) // stride + 1):
        edge = lane * stride
        yield lane, start + max(0, low - edge), start + min(stride, high - edge)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for lane, first, end in sorted(span for span in spans if span[1] < span[2]):
        if merged and merged[-1][0] == lane and first <= merged[-1][2]:
            _, first, before = merged.pop()
            end = max(end, before)
        merged.append((lane, first, end))
    return merged


def _cycle(base: CountedOrder) -> Fraction:
    """A lane's places from one cycle of a source to the next. Tiny sources do not count."""
    periods = base.sources.periods
    rate = sum((1 << 100) // period for period in periods)
    cycles = [
        Fraction(size * rate // ((1 << 100) // period), base.spec.lanes)
        for size, period in zip(base.sizes, periods, strict=True)
    ]
    return min((each for each in cycles if each >= base.spec.window), default=max(cycles))


def _cycle_end(place: int, cycle: Fraction) -> int:
    """The first at or after the place."""
    return max(place, int(-(-place // cycle) * cycle))
