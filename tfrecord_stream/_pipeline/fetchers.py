"""Finds the records at given positions of an order, in windows or straight by their offsets."""

from __future__ import annotations

import abc
import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from .._core.arrays import Ints, bounds_of, equal_runs, groups, ints, ranges
from .._core.errors import ConfigError
from .._core.machine import local_ranks, physical_memory
from .._core.threads import Pool
from .._order.counted import CountedLane, CountedOrder, Window
from .._order.protocol import Order
from .._order.spec import OrderSpec
from .._storage.records.random_read import RandomRead, read_scattered
from .._storage.records.reader import Reader
from .._storage.records.refs import RecordRefs
from .checkpoint import Checkpoint
from .decoding import Unparsed
from .pipeline import Fetched, Fetcher, ReaderId
from .rows import Rows
from .source import Source
from .stats import BYTES, Meter, log
from .windows import WindowReader

# It gives a part of the records.
_Find: TypeAlias = Callable[[slice], RecordRefs | RandomRead]
# As bytes that could be read in the same time: placing a record in a window, and reading it alone.
_RECORD_COST, _SEEK_COST = 600, 24_000
# With more readers of a lane than this, each would mostly place the others' records in windows.
_MOST_READERS = 6
# Each task that reads remote records singly makes several requests at once.
_WAITING_TASKS = 8


def lanes_served(lanes: int, run: int, position: int, size: int, reader: ReaderId) -> Ints:
    """The lanes that a reader's batches come from."""
    if size != run or position % run:
        return np.arange(lanes, dtype=np.int64)
    stride = math.gcd(lanes, reader.ranks * reader.workers)
    first = position // run + reader.worker * reader.ranks + reader.rank
    return np.arange(first % stride, lanes, stride, dtype=np.int64)


def require_memory(
    needed: int, allowed: int, served: int, lanes: int, run: int, reader: ReaderId
) -> None:
    """A reader may always hold `allowed` bytes, or the windows of one lane."""
    if served <= 1 or needed <= allowed:
        return
    if needed > (share := physical_memory() // (local_ranks(reader.ranks) * reader.workers)):
        raise ConfigError(
            f"Each worker would hold windows of {served} of the {lanes} lanes. That needs "
            f"{needed / 2**30:.1f} GiB, and its share of the memory is {share / 2**30:.1f} GiB",
            remedy=(
                f"Use the batch size {run} and {lanes} workers over all ranks",
                "start a fresh epoch with fewer lanes",
            ),
        )


def record_fetcher(
    source: Source,
    start: Checkpoint[OrderSpec],
    size: int,
    reader: ReaderId | None,
    threads: int,
    meter: Meter,
) -> Fetcher:
    """Without a `reader`, it is for a few single records."""
    spec, order = start.order, source.order(start.order)
    if reader is None:
        kind = _OffsetFetcher if order.has_offsets else _WindowFetcher
        return kind(source, order, ints([]), threads, meter)
    lanes = lanes_served(spec.lanes, spec.run, start.position, size, reader)
    window, budget = spec.window, source.tuning.windows_bytes
    if source.records is not None and spec.stop != "never":
        window = min(window, source.records // spec.lanes + spec.run)
    needed = 2 * len(lanes) * window * source.record_bytes
    if order.has_offsets:
        is_direct = spec.shuffle == "global" or (not spec.shuffle and len(source.groups) == 1)
        readers_of_a_lane = len(lanes) * reader.ranks * reader.workers // spec.lanes
        # Each reader of a lane reads all of its windows, which is cheap only for small records.
        waste = readers_of_a_lane * (source.record_bytes + _RECORD_COST)
        is_sparse = source.has_large_records or (readers_of_a_lane > 2 and waste > _SEEK_COST)
        is_crowded = len(lanes) > 1 and needed > budget
        # References to tiny records take more memory than the records do.
        is_inherited = len(lanes) > 1 and source.options.lanes != spec.lanes
        has_many = is_inherited and len(lanes) * window > 2 * source.tuning.stretch_records
        is_scattered = is_crowded or is_sparse or has_many or readers_of_a_lane > _MOST_READERS
        if is_scattered and not (is_direct or source.has_large_records or source.catalog.is_remote):
            return _StretchFetcher(source, order, lanes, threads, meter, size, reader)
        if is_direct or is_crowded or (is_sparse and source.catalog.is_on_disk):
            return _OffsetFetcher(source, order, lanes, threads, meter)
    else:
        require_memory(needed, budget, len(lanes), spec.lanes, spec.run, reader)
    return _WindowFetcher(source, order, lanes, threads, meter)


class _RecordFetcher(abc.ABC):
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

    def _fetched(self, find: _Find, positions: Ints, sizes: Ints, weights: Ints) -> Fetched:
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
    def _find(self, positions: Ints) -> tuple[_Find, Ints | None, Ints]:
        """A function that gives the records, which positions have one, and their bytes."""

    def _by_window(self, positions: Ints) -> Iterator[tuple[int, int, Ints, Ints]]:
        """For each window that is touched: its lane and number, the rows and their places in it."""
        spec = self._order.spec
        lanes, places = spec.locate(positions)
        for lane, rows in groups(lanes):
            own = places if len(rows) == len(places) else places[rows]
            for window, part in equal_runs(own // spec.window):
                yield lane, window, rows[part], own[part] - window * spec.window


class _OffsetFetcher(_RecordFetcher):
    """Keeps only ids, and reads just the records that are asked for."""

    read_path = "by offsets"

    def __init__(self, source: Source, order: Order, lanes: Ints, threads: int, meter: Meter):
        super().__init__(source, order, lanes, threads, meter)
        self.threads, self._counted = (
            min(self._io_threads, max(threads, _WAITING_TASKS)),
            cast(CountedOrder, order),
        )
        self._means = source.catalog.sizes // np.maximum(1, source.catalog.counts())
        self._first_lane = self._counted.lane(0)
        self._windows: OrderedDict[int, tuple[CountedLane, int, Ints]] = OrderedDict()
        self._most_windows = max(1, source.tuning.kept_ids // order.spec.window)
        # Whether the kernel is asked to read each window ahead, in sequence.
        self._advises = order.spec.shuffle is True and 0 < len(lanes) <= 2

    def _find(self, positions: Ints) -> tuple[_Find, None, Ints]:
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


class _Stretch(NamedTuple):
    """The records of a reader's consecutive batches, of which the first starts at `first`."""

    first: int
    refs: RecordRefs


_NO_STRETCH = _Stretch(-1, RecordRefs.of_blocks([]))


class _StretchFetcher(_RecordFetcher):
    """Reads only this reader's records, for many batches at once, and the next ones meanwhile.

    A single task has too few records in each file to pay for opening it.
    """

    read_path = "in stretches"

    def __init__(
        self,
        source: Source,
        order: Order,
        lanes: Ints,
        threads: int,
        meter: Meter,
        size: int,
        reader: ReaderId,
    ):
        super().__init__(source, order, lanes, threads, meter)
        tuning = source.tuning
        # A lane takes as much memory for each source as some dozen ids do.
        kept_lanes = tuning.kept_ids // (64 * len(source.groups))
        self._lane = functools.lru_cache(kept_lanes)(cast(CountedOrder, order).lane)
        self._size, self._stride = size, size * reader.ranks * reader.workers
        self._end = None if order.spec.stop == "never" else order.records
        self._bytes = tuning.window_bytes
        self._most_batches = min(tuning.stretch_records, self._bytes // source.record_bytes) // size
        self._held = _NO_STRETCH
        self._coming: Future[_Stretch] | None = None

    def _find(self, positions: Ints) -> tuple[_Find, None, Ints]:
        parts = []
        while len(positions):
            batches, within = np.divmod(positions - self._held.first, self._stride)
            rows = batches * self._size + within
            is_held = (within < self._size) & (rows >= 0) & (rows < len(self._held.refs))
            if count := len(rows) if is_held.all() else int(is_held.argmin()):
                parts.append(self._held.refs.take(rows[:count]))
            if len(positions := positions[count:]):
                self._move_to(int(positions[0]), -(-len(positions) // self._size))
        joined = RecordRefs.join(parts)
        return joined.take, None, joined.sizes()

    def _move_to(self, first: int, batches: int) -> None:
        """The last steps of a pass are dealt otherwise, so `first` need not follow what is held."""
        follows, more = self._next()
        coming, self._coming, self._held = self._coming, None, _NO_STRETCH
        if first != follows:
            coming, more = None, batches
        self._held = (coming or self._start(first, more)).result()
        follows, more = self._next()
        if self._loader.has_threads and (self._end is None or follows < self._end):
            self._coming = self._start(follows, more)

    def _next(self) -> tuple[int, int]:
        """Where the next stretch starts, and its batches. They grow, so that the first is quick."""
        first, refs = self._held
        batches = -(-len(refs) // self._size)
        fitting = batches * self._bytes // max(1, refs.size())
        return first + batches * self._stride, min(4 * batches, fitting)

    def _start(self, first: int, batches: int) -> Future[_Stretch]:
        """Only the loader's thread may use the lanes."""
        batches = max(1, min(batches, self._most_batches))
        return self._loader.submit(functools.partial(self._read, first, batches))

    def _read(self, first: int, batches: int) -> _Stretch:
        catalog, open_files = self._reader.catalog, self._reader.open_files
        with self._meter.timing("read"):
            ids = self._ids(first, batches)
            while True:  # Records may be far larger here than elsewhere.
                allowed = self._bytes * 3 // 2 if batches > 1 else None
                own = ids[: batches * self._size]
                refs = read_scattered(catalog, open_files, own, allowed, self.threads)
                if refs is not None:
                    return _Stretch(first, refs)
                batches //= 2

    def _ids(self, first: int, batches: int) -> Ints:
        positions = ranges(first + self._stride * np.arange(batches), np.full(batches, self._size))
        if self._end is not None:
            positions = positions[positions < self._end]
        ids = np.empty_like(positions)
        for lane, window, rows, within in self._by_window(positions):
            ids[rows] = self._lane(lane).ids_at(window, within)
        return ids


class _WindowFetcher(_RecordFetcher):
    """Holds the current window of each lane, and reads the next one meanwhile."""

    read_path = "in windows"

    def __init__(self, source: Source, order: Order, lanes: Ints, threads: int, meter: Meter):
        super().__init__(source, order, lanes, threads, meter)
        self._allowed = source.window_allowance(order.spec)
        self._readers: dict[int, WindowReader] = {}
        self._held: dict[int, tuple[int, RecordRefs]] = {}
        self._coming: dict[int, tuple[int, Future[RecordRefs]]] = {}
        self._ended: set[int] = set()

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

    def _find(self, positions: Ints) -> tuple[_Find, Ints | None, Ints]:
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
            number, future = self._coming.pop(lane, None) or (-1, None)
            if future is None or number != window:
                future = self._start(lane, window)
            self._held[lane] = window, future.result()
            if self._loader.has_threads and len(future.result()) == self._order.spec.window:
                self._coming[lane] = window + 1, self._start(lane, window + 1)
        return self._held[lane][1]

    def _start(self, lane: int, window: int) -> Future[RecordRefs]:
        if lane not in self._readers:
            self._readers[lane] = WindowReader(
                self._order, lane, self._reader, self._io_threads, self._meter, self._allowed
            )
        return self._loader.submit(functools.partial(self._readers[lane].read, window))
