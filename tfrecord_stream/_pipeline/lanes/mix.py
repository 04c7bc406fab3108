"""A lane of a mix, which draws rows from the same lane of each of its streams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..._core.arrays import Ints, equal_runs, groups, ints
from ..._core.errors import ConfigError, Remedy
from ..._order.keyed import Use
from ..._order.sampler import ENDLESS, Sampler
from ..._order.spec import OrderSpec
from ..._order.state import Marks, lane_name
from ..rows import Rows, no_rows
from ..tables.view import View
from .lane import Lane, interleaved
from .marks import KnownMarks

# Up to this distance, drawing is faster than seeking.
_NEAR = 1 << 14


class MixLane:
    length: int | None = None

    def __init__(
        self,
        path: tuple[str, ...],
        order: OrderSpec,
        lane: int,
        streams: Mapping[str, Lane],
        marks: KnownMarks,
        on_empty: Callable[[str], object] = bool,
        names: Iterable[str] = (),
    ) -> None:
        """`streams` lacks those that were removed. `on_empty` is told of one that has no row.

        Rows are tagged with their stream's place among the `names`.
        """
        self.streams, self._order, self._marks = streams, order, marks
        self._numbers = {name: number for number, name in enumerate(names)}
        self._phases = [
            _PhaseSampler(path, order, lane, number, streams, marks, on_empty)
            for number in range(len(order.phases))
        ]
        self._starts = ints([phase.starts[lane] for phase in order.phases])
        # Where its weights last changed.
        self.last_change = int(self._starts[-1])

    def take(self, places: Ints) -> Rows:
        places = places[: places.searchsorted(self.reach(int(places[0]), int(places[-1]) + 1))]
        parts = []
        for number, own in equal_runs(self._starts.searchsorted(places, side="right") - 1):
            for name, where, wanted in self._phases[number].locate(places[own]):
                if name not in self.streams:
                    raise still_needed(name)
                rows, owner = self.streams[name].take(wanted), self._numbers[name]
                rows.table = View({owner: rows.table}, np.full(len(rows), owner), is_mix=True)
                parts.append((where + own.start, rows))
        return interleaved(parts)[1] if parts else no_rows()

    def reach(self, first: int, end: int) -> int:
        return self._phase_at(max(first, end - 1)).reach(first, end)

    def marks_at(self, place: int) -> Marks:
        used = self.used_at(place)
        lanes = ((lane, used[name]) for name, lane in self.streams.items() if name in used)
        return {key: mark for lane, rows in lanes for key, mark in lane.marks_at(rows).items()}

    def laps(self) -> int:
        order = self._order
        endless = (name for name in order.phases[-1].periods if order.streams[name].is_endless)
        return min(self.streams[name].laps() for name in endless)

    def bookmark(self, place: int) -> Any:
        return {name: list(mark) for name, mark in self.marks_at(place).items()}

    def jump(self, bookmark: Any) -> None:
        self._marks.update(bookmark or {})

    def used_at(self, place: int) -> dict[str, int]:
        """How many rows each stream has given before the place."""
        return self._phase_at(place).used_at(place)

    def _phase_at(self, place: int) -> _PhaseSampler:
        return self._phases[max(0, int(self._starts.searchsorted(place, side="right")) - 1)]


class _PhaseSampler:
    """It learns where a stream ends by asking it for too many rows."""

    def __init__(
        self,
        path: tuple[str, ...],
        order: OrderSpec,
        lane: int,
        number: int,
        streams: Mapping[str, Lane],
        marks: KnownMarks,
        on_empty: Callable[[str], object],
    ) -> None:
        phase, following = order.phases[number], order.phases[number + 1 : number + 2]
        self._streams, self._on_empty = streams, on_empty
        self._names, self._start = sorted(phase.periods), phase.starts[lane]
        self._used = {name: rows[lane] for name, rows in phase.used.items()}
        sizes = [
            following[0].used[name][lane] - self._used[name] if following else ENDLESS
            for name in self._names
        ]
        key = order.key_at(path, Use.SAMPLER, lane, self._start)
        self._sampler = Sampler([phase.periods[name] for name in self._names], sizes, key)
        finite = {
            n: name for n, name in enumerate(self._names) if not order.streams[name].is_endless
        }
        self._unsized = {} if following else finite
        # The streams with which the lane ends, and the sizes of those that are known.
        is_first = order.stop == "first"
        self._enders = {n for n in finite if is_first and phase.ends_with in (None, finite[n])}
        self._ends: dict[int, int] = {}
        self._length = min(sum(sizes), ENDLESS)
        self._anchor = self._sampler.taken.copy()
        # Up to this place, no stream has an end that is still unknown.
        self._checked = self._start
        # Of a stream that has been removed, only the marks tell that it had rows.
        removed = set(finite.values()) - streams.keys()
        self._known_rows = {name: marks.rows(lane_name((*path, name), lane)) for name in removed}
        lengths = {
            n: streams[name].length if name in streams else own and own[lane]
            for n, name in self._unsized.items()
            for own in [order.streams[name].lengths]
        }
        self._learn({n: length for n, length in lengths.items() if isinstance(length, int)})

    def reach(self, first: int, end: int) -> int:
        if self._unsized and end > self._checked:
            while self._learns_an_end(self._settled(first), self._taken_at(end)):
                pass
            self._checked = end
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
        taken = self._taken_at(place)
        while place > self._checked and self._learns_an_end(taken, taken):
            taken = self._taken_at(place)
        self._anchor, self._checked = taken, max(place, self._checked)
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
        lengths = {}
        for stream, name in self._unsized.items():
            first, end = (self._used[name] + int(taken[stream]) for taken in (before, after))
            if name not in self._streams:
                if end > self._known_rows[name]:
                    raise still_needed(name)
            elif (length := self._streams[name].reach(first, end)) < end:
                lengths[stream] = length
                if stream in self._enders:  # The others may not be needed so far.
                    break
        self._learn(lengths)
        return bool(lengths)

    def _learn(self, lengths: Mapping[int, int]) -> None:
        sampler = self._sampler
        for stream, length in lengths.items():
            name = self._unsized.pop(stream)
            sizes = self._ends if stream in self._enders else sampler.sizes
            sizes[stream] = length - self._used[name]
            if not length:
                self._on_empty(name)
        if lengths:
            self._anchor = np.zeros_like(self._anchor)
            ends = [sampler.position_of_first(self._ends)] if self._ends else []
            self._length = min(sum(sampler.sizes.tolist()), *ends, ENDLESS)


def still_needed(name: str) -> ConfigError:
    return ConfigError(
        f"The state's place cannot be found without the stream {name!r}",
        remedy=("Keep it in the mix with the weight 0", Remedy.RESUME_UNSEEN),
    )
