"""A lane of a mix, which draws rows from the same lane of each of its streams."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ..._core.arrays import Ints, equal_runs, groups, ints
from ..._core.errors import ConfigError
from ..._order.keyed import Use
from ..._order.row_order import Phase, StreamOrder
from ..._order.sampler import ENDLESS, Sampler
from ..checkpoint import AFRESH, Marks
from ..joined import Mixed
from .lane import RowLane, Taken, arranged
from .node import Node

# Up to this distance, drawing is faster than seeking.
_NEAR = 1 << 14


class MixLane:
    def __init__(
        self, node: Node, lane: int, streams: Mapping[str, RowLane], on_empty: Callable[[str], None]
    ) -> None:
        """`on_empty` is told of a stream that turns out to have no row in this lane."""
        self.streams, self._node = streams, node
        phases, self._indices = node.order.phases, {n: i for i, n in enumerate(node.chain.streams)}
        self._phases = [
            _PhaseLane(node, lane, streams, phase, following, on_empty)
            for phase, following in zip(phases, [*phases[1:], None], strict=True)
        ]
        self._starts = ints([phase.starts[lane] for phase in phases])
        self.last_change = int(self._starts[-1])

    def reach(self, first: int, end: int) -> int:
        return self._phase_at(max(first, end - 1)).reach(first, end)

    def take(self, places: Ints) -> Taken:
        parts = []
        for number, own in equal_runs(self._starts.searchsorted(places, side="right") - 1):
            for name, where, rows in self._phases[number].locate(places[own]):
                taken = self.streams[name].take(rows)
                index = self._indices[name]
                table = Mixed({index: taken.rows.table}, np.full(len(rows), index))
                parts.append((where + own.start, taken._replace(rows=taken.rows.holding(table))))
        return arranged(parts)

    def used_at(self, place: int) -> dict[str, int]:
        """How many rows each stream has given before the place."""
        return self._phase_at(place).used_at(place)

    def marks_at(self, place: int) -> Marks:
        used = self.used_at(place).items()
        return {k: v for name, rows in used for k, v in self.streams[name].marks_at(rows).items()}

    def laps(self) -> int:
        order = self._node.order
        endless = (name for name in order.phases[-1].periods if order.streams[name].is_endless)
        return min(self.streams[name].laps() for name in endless)

    def _phase_at(self, place: int) -> _PhaseLane:
        return self._phases[max(0, int(self._starts.searchsorted(place, side="right")) - 1)]


class _PhaseLane:
    """The sampler of one phase. It learns where a stream ends by asking it for too many rows."""

    def __init__(
        self,
        node: Node,
        lane: int,
        streams: Mapping[str, RowLane],
        phase: Phase,
        following: Phase | None,
        on_empty: Callable[[str], None],
    ) -> None:
        self._on_empty = on_empty
        self._streams, self._names, self._start = streams, sorted(phase.periods), phase.starts[lane]
        self._used = {name: rows[lane] for name, rows in phase.used.items()}
        sizes = [
            following.used[name][lane] - self._used[name] if following else ENDLESS
            for name in self._names
        ]
        key = node.key(Use.SAMPLER, lane, self._start)
        self._sampler = Sampler([phase.periods[name] for name in self._names], sizes, key)
        finite = [
            n for n, name in enumerate(self._names) if not node.order.streams[name].is_endless
        ]
        self._unsized = [] if following else finite
        # The streams with which the lane ends, and the sizes of those that are known.
        is_first = node.order.spec.stop == "first"
        self._enders = {n for n in finite if is_first and phase.ends_with in (None, self._names[n])}
        self._ends: dict[int, int] = {}
        self._length = min(sum(sizes), ENDLESS)
        self._anchor = self._sampler.taken.copy()

    def reach(self, first: int, end: int) -> int:
        while self._unsized and self._learns_an_end(self._settled(first), self._taken_at(end)):
            pass
        return min(end, self._start + self._length)

    def locate(self, places: Ints) -> list[tuple[str, Ints, Ints]]:
        """Each stream with the indices of its places, and its own rows for them."""
        before = self._settled(int(places[0]))
        self._sampler.taken = before.copy()
        drawn, rows = self._sampler.draw(int(places[-1] - places[0]) + 1), places - places[0]
        self._anchor = self._sampler.taken.copy()
        numbers = np.empty_like(drawn)
        for stream, own in groups(drawn):
            numbers[own] = self._used[self._names[stream]] + before[stream] + np.arange(len(own))
        return [(self._names[n], where, numbers[rows[where]]) for n, where in groups(drawn[rows])]

    def used_at(self, place: int) -> dict[str, int]:
        taken = dict(zip(self._names, self._settled(place).tolist(), strict=True))
        return {name: rows + taken.get(name, 0) for name, rows in self._used.items()}

    def _settled(self, place: int) -> Ints:
        while self._learns_an_end(taken := self._taken_at(place), taken):
            pass
        self._anchor = taken
        return taken

    def _taken_at(self, place: int) -> Ints:
        """As far as the ends are known."""
        sampler, drawn = self._sampler, min(max(0, place - self._start), self._length)
        if 0 <= (ahead := drawn - int(self._anchor.sum())) <= _NEAR:
            sampler.taken = self._anchor.copy()
            sampler.draw(ahead)
        else:
            sampler.taken = np.zeros_like(self._anchor)
            sampler.seek(drawn)
        return sampler.taken.copy()

    def _learns_an_end(self, before: Ints, after: Ints) -> bool:
        sampler = self._sampler
        for stream in self._unsized:
            name = self._names[stream]
            first, end = (self._used[name] + int(taken[stream]) for taken in (before, after))
            if (length := self._streams[name].reach(first, end)) < end:
                (self._ends if stream in self._enders else sampler.sizes)[stream] = (
                    length - self._used[name]
                )
                self._unsized.remove(stream)
                if not length:
                    self._on_empty(name)
                self._anchor = np.zeros_like(self._anchor)
                ends = (sampler.position_of(*end) for end in self._ends.items())
                self._length = min(sum(sampler.sizes.tolist()), *ends, ENDLESS)
                return True
        return False


class RemovedLane:
    """Stands in for a stream that a saved order has, and the mix no longer does."""

    def __init__(self, name: str, order: StreamOrder, lane: int, known_rows: int) -> None:
        self._name, self._known_rows = name, known_rows
        self._length = order.lengths[lane] if order.lengths else None

    def reach(self, first: int, end: int) -> int:
        if self._length is not None:
            return min(end, self._length)
        if end > self._known_rows:
            raise still_needed(self._name)
        return end

    def take(self, places: Ints) -> Taken:
        raise still_needed(self._name)

    def marks_at(self, place: int) -> Marks:
        return {}

    def laps(self) -> int:
        return 0


def still_needed(name: str) -> ConfigError:
    return ConfigError(
        f"The state's place cannot be found without the stream {name!r}",
        remedy=("Keep it in the mix with the weight 0", AFRESH),
    )
