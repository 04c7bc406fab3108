"""Finds the records at given positions of an order, in windows or straight by their offsets."""

from __future__ import annotations

import abc
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeAlias, cast

import numpy as np

from .._core.arrays import Ints, bounds_of, equal_runs, groups, ints, ranges
from .._core.threads import Pool
from .._order.counted import CountedLane, CountedOrder, Window
from .._order.protocol import Order
from .._storage.records.random_read import RandomRead
from .._storage.records.reader import Reader
from .._storage.records.refs import RecordRefs
from .decoding import Unparsed
from .pipeline import Fetched
from .rows import Rows
from .source import Source
from .stats import BYTES, Meter, log
from .windows import WindowReader

# It gives a part of the records.
Find: TypeAlias = Callable[[slice], RecordRefs | RandomRead]
# Each task that reads remote records singly makes several requests at once.
_WAITING_TASKS = 8


class RecordFetcher(abc.ABC):
    read_path: str

    def __init__(self, source: Source, order: Order, lanes: Ints, threads: int, meter: Meter):
        spec, tuning = order.spec, source.tuning
        self._order, self._lanes, self._meter = order, lanes, meter
        self._decode, self._is_large = source.decoder(), source.has_large_records
        self._reader = Reader(
            source.catalog, max(1, len(lanes)) * (spec.tracks + len(source.groups))
        )
        self._loader = Pool(min(threads, 1))
        self.threads, self._io_threads = threads, source.io_threads(threads)
        self.positions_per_task = min(tuning.task_bytes // source.record_bytes, tuning.task_records)
        log.debug(
            "count mode %s, window of %d records, lanes %s of %d, %d threads, reading %s",
            *(spec.mode, spec.window, lanes.tolist(), spec.lanes, threads, self.read_path),
        )

    def prepare(self, firsts: Ints, sizes: Ints) -> Fetched:
        positions = ranges(firsts, sizes)
        find, found, weights = self._find(positions)
        if found is not None:
            positions, sizes = positions[found], np.diff(found.searchsorted(bounds_of(sizes)))
        return self._fetched(find, positions, sizes, np.diff(bounds_of(weights)[bounds_of(sizes)]))

    def _fetched(self, find: Find, positions: Ints, sizes: Ints, weights: Ints) -> Fetched:
        decode, is_large, meter = self._decode, self._is_large, self._meter

        def rows(part: slice) -> Rows:
            records = find(part)
            meter.add(BYTES, records.size())
            return Rows(Unparsed(records, decode, is_large), records.origins(), positions[part])

        return Fetched(rows, sizes, weights)

    def has_ended(self) -> bool:
        return False

    def close(self) -> None:
        self._reader.close()
        self._loader.stop()
        self._loader.join()

    @abc.abstractmethod
    def _find(self, positions: Ints) -> tuple[Find, Ints | None, Ints]:
        """A function that gives the records, which positions have one, and their bytes."""

    def _by_window(self, positions: Ints) -> Iterator[tuple[int, int, Ints, Ints]]:
        """For each window that is touched: its lane and number, the rows and their places in it."""
        spec = self._order.spec
        lanes, places = spec.locate(positions)
        for lane, rows in groups(lanes):
            own = places if len(rows) == len(places) else places[rows]
            for window, part in equal_runs(own // spec.window):
                yield lane, window, rows[part], own[part] - window * spec.window


class OffsetFetcher(RecordFetcher):
    """Keeps only ids, and reads just the records that are asked for."""

    read_path = "by offsets"

    def __init__(
        self, source: Source, order: Order, lanes: Ints, threads: int, meter: Meter, size: int = 1
    ):
        super().__init__(source, order, lanes, threads, meter)
        waiting = _WAITING_TASKS
        if source.catalog.is_on_disk:  # A large batch fetches enough missing blocks by itself.
            waiting = min(waiting, source.tuning.read_ahead_bytes // (size * source.record_bytes))
        self.threads = min(self._io_threads, max(threads, waiting))
        self._counted = cast(CountedOrder, order)
        self._means = source.catalog.sizes // np.maximum(1, source.catalog.counts())
        self._first_lane = self._counted.lane(0)
        self._windows: OrderedDict[int, tuple[CountedLane, int, Ints]] = OrderedDict()
        self._most_windows = max(1, source.tuning.kept_ids // order.spec.window)
        # Whether the kernel is asked to read each window ahead, in sequence.
        self._advises = (
            order.spec.shuffle is True and 0 < len(lanes) <= 2 and not source.catalog.is_remote
        )

    def _find(self, positions: Ints) -> tuple[Find, None, Ints]:
        if self._order.spec.lanes == 1 and self._first_lane.is_direct:
            ids = self._first_lane.direct_ids(positions)
        else:
            ids = np.empty_like(positions)
            for lane, window, rows, within in self._by_window(positions):
                ids[rows] = self._ids(lane, window)[within]
        catalog, open_files = self._reader.catalog, self._reader.open_files
        files = self._counted.record_bounds.searchsorted(ids, side="right") - 1
        return lambda part: RandomRead(catalog, open_files, ids[part]), None, self._means[files]

    def _ids(self, number: int, wanted: int) -> Ints:
        known = self._windows.pop(number, None)
        lane, held, ids = known or (self._counted.lane(number), -1, ints([]))
        if held != wanted:
            window = lane.window(wanted)
            ids = window.ids()
            if self._advises:
                self._loader.submit(functools.partial(_advise, self._reader, self._counted, window))
        self._windows[number] = lane, wanted, ids
        if len(self._windows) > self._most_windows:
            self._windows.popitem(last=False)
        return ids


def _advise(reader: Reader, order: CountedOrder, window: Window) -> None:
    reader.will_need(order.runs(window))


class WindowFetcher(RecordFetcher):
    """Holds the current window of each lane, and reads the next ones meanwhile.

    One thread plans the windows in their order, and others read them.
    """

    read_path = "in windows"

    def __init__(self, source: Source, order: Order, lanes: Ints, threads: int, meter: Meter):
        super().__init__(source, order, lanes, threads, meter)
        self._allowed = source.window_allowance(order.spec)
        self._readers: dict[int, WindowReader] = {}
        self._held: dict[int, tuple[int, RecordRefs]] = {}
        self._coming: dict[int, dict[int, Future[Future[RecordRefs]]]] = {}
        self._ended: set[int] = set()
        # Remote files are read ahead by themselves, and without counts planning is reading.
        is_overlapped = not source.catalog.is_remote and order.records is not None
        most = source.tuning.windows_at_once if is_overlapped else 1
        self._most_at_once = max(1, min(most, threads))
        self._reading = Pool(min(threads, self._most_at_once))

    def close(self) -> None:
        self._reading.stop()
        super().close()
        self._reading.join()

    def has_ended(self) -> bool:
        return self._ended.issuperset(self._lanes.tolist())

    def prepare(self, firsts: Ints, sizes: Ints) -> Fetched:
        """A reader with a lane of its own just takes the next records of its windows."""
        spec = self._order.spec
        if not (span := spec.span_of(firsts, sizes)):
            return super().prepare(firsts, sizes)
        (lane, places), parts = span, []
        for window in range(places.start // spec.window, places[-1] // spec.window + 1):
            start, stop = (each - window * spec.window for each in (places.start, places.stop))
            refs = self._window(lane, window)
            parts.append(refs.take(slice(max(0, start), stop)))
            if len(refs) < min(stop, spec.window):
                self._ended.add(lane)
        joined = RecordRefs.join(parts)
        bounds = np.minimum(bounds_of(sizes), len(joined))
        sizes, weights = np.diff(bounds), np.diff(bounds_of(joined.sizes())[bounds])
        return self._fetched(joined.take, ranges(firsts, sizes), sizes, weights)

    def _find(self, positions: Ints) -> tuple[Find, Ints | None, Ints]:
        parts, found = [], [ints([])]
        for lane, window, rows, within in self._by_window(positions):
            refs = self._window(lane, window)
            if within.max() >= len(refs):
                self._ended.add(lane)
                rows, within = rows[within < len(refs)], within[within < len(refs)]
            parts.append((refs, within))
            found.append(rows)
        rows = np.concatenate(found)
        joined = RecordRefs.join([refs.take(within) for refs, within in parts])
        if (rows[1:] < rows[:-1]).any():
            joined = joined.take(np.argsort(rows))
        return joined.take, None if len(rows) == len(positions) else np.sort(rows), joined.sizes()

    def _window(self, lane: int, window: int) -> RecordRefs:
        if lane in self._ended:
            return RecordRefs.of_blocks([])
        if self._held.get(lane, (-1,))[0] != window:
            self._held.pop(lane, None)
            coming = self._coming.setdefault(lane, {})
            while coming and window != (number := next(iter(coming))):
                _await(coming.pop(number))  # A later window may need the cursors that it leaves.
            refs = (coming.pop(window, None) or self._start(lane, window, 1)).result().result()
            self._held[lane] = window, refs
            if self._loader.has_threads and len(refs) == self._order.spec.window:
                self._read_ahead(lane, window, refs.size())
        return self._held[lane][1]

    def _read_ahead(self, lane: int, window: int, size: int) -> None:
        """As many windows of this size as take the memory of a default one."""
        fitting = self._allowed * 2 // 3 // max(1, size)
        at_once = max(1, min(fitting, self._most_at_once // max(1, len(self._lanes))))
        coming = self._coming[lane]
        for number in range(window + 1 + len(coming), window + 1 + at_once):
            coming[number] = self._start(lane, number, at_once)

    def _start(self, lane: int, window: int, at_once: int) -> Future[Future[RecordRefs]]:
        if lane not in self._readers:
            self._readers[lane] = WindowReader(
                self._order, lane, self._reader, self._io_threads, self._meter, self._allowed
            )
        plan, submit = self._readers[lane].plan, self._reading.submit
        return self._loader.submit(lambda: submit(plan(window, at_once)))


def _await(planned: Future[Future[RecordRefs]]) -> None:
    if not planned.exception():
        planned.result().exception()
