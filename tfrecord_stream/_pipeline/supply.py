"""Supplies the frames at given positions of an order, from windows or straight by offsets."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from .._core.arrays import Ints, equal_runs, groups, ints
from .._core.threads import Pool
from .._order.counted import CountedLane, CountedOrder, Window
from .._order.spec import OrderSpec
from .._storage.records.random_read import RandomRead
from .._storage.records.reader import Reader
from .._storage.records.refs import RecordRefs
from .windows import runs_of

# How many records' ids a process keeps for the lanes that it reads by offsets.
_MOST_IDS = 1 << 23


# It may run on any thread.
Fetch = Callable[[], RecordRefs | RandomRead]


class Supply(Protocol):
    """Positions must be asked for in ascending order, by one thread."""

    def prepare(self, positions: Ints) -> tuple[Fetch, Ints | None]:
        """A function that gives the frames, and the rows that have one, if not all."""

    def has_ended(self, lanes: Ints) -> bool:
        """Whether none of these lanes has a record after the ones asked for."""


def _by_window(layout: OrderSpec, positions: Ints) -> Iterator[tuple[int, int, Ints, Ints]]:
    """For each window that is touched: its lane and number, the rows and their places in it."""
    lanes, places = layout.locate(positions)
    for lane, rows in groups(lanes):
        own = places if len(rows) == len(places) else places[rows]
        for window, part in equal_runs(own // layout.window):
            yield lane, window, rows[part], own[part] - window * layout.window


class OffsetSupply:
    """Keeps only ids, and reads just the records that are asked for."""

    def __init__(self, order: CountedOrder, reader: Reader, advisor: Pool | None) -> None:
        """With an `advisor`, the kernel is asked to read each window ahead in sequence."""
        self._order, self._reader, self._advisor = order, reader, advisor
        self._first_lane = order.lane(0)
        self._windows: OrderedDict[int, tuple[CountedLane, int, Ints]] = OrderedDict()

    def prepare(self, positions: Ints) -> tuple[Fetch, None]:
        layout = self._order.layout
        if layout.lanes == 1 and self._first_lane.is_direct:
            ids = self._first_lane.direct_ids(positions)
        else:
            ids = np.empty_like(positions)
            for lane, window, rows, within in _by_window(layout, positions):
                ids[rows] = self._ids(lane, window)[within]
        reader = self._reader
        return functools.partial(RandomRead, reader.catalog, reader.open_files, ids), None

    def has_ended(self, lanes: Ints) -> bool:
        return False

    def _ids(self, number: int, window: int) -> Ints:
        known = self._windows.pop(number, None)
        lane, held, ids = known or (self._order.lane(number), -1, ints([]))
        if held != window:
            plan = lane.window(window)
            ids = plan.ids()
            if self._advisor:
                self._advisor.submit(functools.partial(_advise, self._reader, self._order, plan))
        self._windows[number] = lane, window, ids
        if len(self._windows) > max(1, _MOST_IDS // self._order.layout.window):
            self._windows.popitem(last=False)
        return ids


def _advise(reader: Reader, order: CountedOrder, window: Window) -> None:
    for run in runs_of(order, window):
        reader.will_need(*run)


class WindowSupply:
    """Holds the current window of each lane, and reads the next one meanwhile."""

    def __init__(
        self, layout: OrderSpec, load: Callable[[int, int], RecordRefs], loader: Pool
    ) -> None:
        """`load(lane, window)` runs on the loader's single thread."""
        self._layout, self._load, self._loader = layout, load, loader
        self._held: dict[int, tuple[int, RecordRefs]] = {}
        self._coming: dict[int, tuple[int, Future[RecordRefs]]] = {}
        self._ended: set[int] = set()

    def prepare(self, positions: Ints) -> tuple[Fetch, Ints | None]:
        parts, found = [], [ints([])]
        for lane, window, rows, within in _by_window(self._layout, positions):
            frames = self._window(lane, window)
            if within.max() >= len(frames):
                self._ended.add(lane)
                rows, within = rows[within < len(frames)], within[within < len(frames)]
            parts.append((frames, within))
            found.append(rows)
        rows = np.concatenate(found)
        is_sorted = bool((rows[1:] > rows[:-1]).all())

        def frames_in_order() -> RecordRefs:
            joined = RecordRefs.join([frames.take(within) for frames, within in parts])
            return joined if is_sorted else joined.take(np.argsort(rows))

        return frames_in_order, None if len(rows) == len(positions) else np.sort(rows)

    def has_ended(self, lanes: Ints) -> bool:
        return self._ended.issuperset(lanes.tolist())

    def _window(self, lane: int, window: int) -> RecordRefs:
        if lane in self._ended:
            return RecordRefs.of_blocks([])
        if self._held.get(lane, (-1,))[0] != window:
            self._held.pop(lane, None)
            number, future = self._coming.pop(lane, None) or (-1, None)
            if future is None or number != window:
                future = self._start(lane, window)
            self._held[lane] = window, future.result()
            if self._loader.has_threads and len(future.result()) == self._layout.window:
                self._coming[lane] = window + 1, self._start(lane, window + 1)
        return self._held[lane][1]

    def _start(self, lane: int, window: int) -> Future[RecordRefs]:
        return self._loader.submit(functools.partial(self._load, lane, window))
