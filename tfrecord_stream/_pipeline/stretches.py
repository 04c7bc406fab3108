"""Fetches a reader's records where many readers share each window."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from typing import NamedTuple, cast

import numpy as np

from .._core.arrays import Ints, ranges
from .._order.counted import CountedOrder
from .._order.protocol import Order
from .._storage.records.random_read import read_scattered
from .._storage.records.refs import RecordRefs
from .fetchers import Find, RecordFetcher
from .pipeline import ReaderId
from .source import Source
from .stats import Meter


class _Stretch(NamedTuple):
    """The records of a reader's consecutive batches, of which the first starts at `first`."""

    first: int
    refs: RecordRefs


_NO_STRETCH = _Stretch(-1, RecordRefs.of_blocks([]))


class StretchFetcher(RecordFetcher):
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
        self._size, self._stride = size, size * reader.ranks * reader.workers
        self._end = None if order.spec.stop == "never" else order.records
        self._bytes, self._record_bytes = tuning.window_bytes, source.record_bytes
        self._most_batches = min(tuning.stretch_records, self._bytes // source.record_bytes) // size
        self._held = _NO_STRETCH
        self._coming: Future[_Stretch] | None = None

    def _find(self, positions: Ints) -> tuple[Find, None, Ints]:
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
        """Only the loader's thread may use the order."""
        batches = max(1, min(batches, self._most_batches))
        return self._loader.submit(functools.partial(self._read, first, batches))

    def _read(self, first: int, batches: int) -> _Stretch:
        catalog, open_files = self._reader.catalog, self._reader.open_files
        with self._meter.timing("read"):
            ids = self._ids(first, batches)
            while True:  # Records may be far larger here than elsewhere.
                allowed = self._bytes * 3 // 2 if batches > 1 else None
                own = ids[: batches * self._size]
                refs = read_scattered(
                    catalog, open_files, own, self._record_bytes, allowed, self.threads
                )
                if refs is not None:
                    return _Stretch(first, refs)
                batches //= 2

    def _ids(self, first: int, batches: int) -> Ints:
        positions = ranges(first + self._stride * np.arange(batches), np.full(batches, self._size))
        if self._end is not None:
            positions = positions[positions < self._end]
        return cast(CountedOrder, self._order).ids_at(positions)
