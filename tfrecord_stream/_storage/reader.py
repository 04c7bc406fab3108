"""Fetches records by number: in runs from the start of a file, or scattered, by their offsets."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from .._arrays import Ints, bounds_of, equal_runs, ints
from .._codec.frames import explain_span
from .._codec.interface import FRAME_OVERHEAD, HEADER_SIZE
from .._errors import Fault
from .catalog import Catalog
from .cursor import Block, Cursor, too_large
from .descriptors import Descriptors
from .frames import BUFFER, FILE, OFFSET, RECORD, SIZE, START, Frames
from .readahead import ReadAhead
from .recount import lost_in

# Reading this much that is not needed costs less than another request.
_LOCAL_GAP = 2 << 10
_REMOTE_GAP = 256 << 10


class Reader:
    """Thread-safe. It belongs to one process: a forked child makes its own."""

    def __init__(self, catalog: Catalog, tracks: int = 1) -> None:
        """`tracks` is the number of places from which runs are read in turn."""
        self.catalog = catalog
        self.descriptors = Descriptors(catalog.filesystem)
        self._tracks = tracks
        source = ReadAhead(self.descriptors, tracks) if catalog.is_remote else self.descriptors
        self._read_run = source.read
        # The cursors that stopped inside a file, by file and next record.
        self._parked: OrderedDict[int, list[Cursor]] = OrderedDict()
        self._parked_count = 0
        self._lock = threading.Lock()

    def close(self) -> None:
        self.descriptors.close()

    def run(self, file: int, first: int, count: int) -> list[Block]:
        """Exactly `count` consecutive records of a counted file."""
        if self.catalog.has_offsets[file]:
            return self._run_by_offsets(file, first, count)
        cursor = self._cursor(file, first)
        blocks = list(cursor.blocks(count))
        if missing := first + count - max(first, cursor.record):
            if not (fault := cursor.last_fault):
                raise self.catalog.miscounted(file, f"{cursor.record:,}")
            fault = lost_in(fault)
            nothing = np.zeros(missing + 1, dtype=np.int64)
            blocks.append(Block(b"", nothing, first + count - missing, cursor.offset, fault))
        if first + count < self.catalog.records(file):
            self._park(file, cursor)
        elif beyond := next(cursor.blocks(1), None):
            if beyond.fault is None and cursor.last_fault is None:
                raise self.catalog.miscounted(file, "more")
            # Damage after the last record, as in a gzip trailer, has no position of its own.
            last = blocks.pop()
            blocks.append(last._replace(bounds=last.bounds[:-1]))
            record, fault = first + count - 1, beyond.fault or cursor.last_fault
            blocks.append(last._replace(bounds=last.bounds[-2:], record=record, fault=fault))
        return blocks

    def blocks(self, file: int, first: int, count: int, *, keep: bool = True) -> Iterator[Block]:
        """Up to `count` records of a file whose count is unknown."""
        cursor = self._cursor(file, first)
        yield from cursor.blocks(count, keep=keep)
        if cursor.record == first + count:
            self._park(file, cursor)

    def gather(self, ids: Ints) -> Frames:
        """The records with these ids, from files that have offsets."""
        catalog, bounds = self.catalog, self.catalog.record_bounds
        assert bounds is not None
        order = np.argsort(ids)
        files = bounds.searchsorted(ids[order], side="right") - 1
        records = ids[order] - bounds[files]
        starts, ends, owners = np.empty((3, len(ids)), dtype=np.int64)
        infos, faults = [], {}
        for owner, (file, rows) in enumerate(equal_runs(files)):
            offsets, wanted = catalog.offsets(file, self.descriptors), records[rows]
            starts[rows], ends[rows], owners[rows] = offsets[wanted], offsets[1:][wanted], owner
            infos.append(catalog.info(file))
            if known := catalog.faults(file):  # A damaged stretch may be huge, and is not read.
                for row, record in enumerate(wanted.tolist(), rows.start):
                    if record in known:
                        faults[file, record], ends[row] = known[record], starts[row]
        for row in np.flatnonzero(
            ends - starts - FRAME_OVERHEAD > catalog.max_record_bytes
        ).tolist():
            file, start, end = int(files[row]), int(starts[row]), int(ends[row])
            faults[file, int(records[row])] = self._explain_oversized(file, start, end - start)
            ends[row] = start

        # Neighbours in a file are read together.
        gap = _REMOTE_GAP if catalog.is_remote else _LOCAL_GAP
        is_first = np.ones(len(ids), dtype=bool)
        is_first[1:] = (owners[1:] != owners[:-1]) | (starts[1:] - ends[:-1] > gap)
        firsts = np.flatnonzero(is_first)
        sizes = np.append(ends[firsts[1:] - 1], ends[-1:]) - starts[firsts]
        places = bounds_of(sizes)
        buffer = np.empty(places[-1], dtype=np.uint8)
        reads = np.stack([owners[firsts], starts[firsts], sizes, places[:-1]], axis=1)
        self.descriptors.read_into(buffer, infos, reads)

        table = np.empty((len(ids), 6), dtype=np.int64)
        table[:, BUFFER] = 0
        table[order, START] = starts + (places[:-1] - starts[firsts])[np.cumsum(is_first) - 1]
        table[order, SIZE], table[order, FILE] = ends - starts, files
        table[order, RECORD], table[order, OFFSET] = records, starts
        return Frames([buffer], table, faults)

    def will_need(self, file: int, first: int, count: int) -> None:
        offsets = self.catalog.offsets(file, self.descriptors)
        start, end = int(offsets[first]), int(offsets[first + count])
        self.descriptors.will_need(self.catalog.info(file), start, end - start)

    def _run_by_offsets(self, file: int, first: int, count: int) -> list[Block]:
        bounds = self.catalog.offsets(file, self.descriptors)[first : first + count + 1]
        is_unread = np.diff(bounds) - FRAME_OVERHEAD > self.catalog.max_record_bytes
        known = self.catalog.faults(file)
        is_unread[[n - first for n in known if first <= n < first + count]] = True
        blocks = []
        for is_faulty, rows in equal_runs(is_unread.astype(np.int64)):
            if not is_faulty:
                part = bounds[rows.start : rows.stop + 1]
                start, size = int(part[0]), int(part[-1] - part[0])
                buffer = self._read_run(self.catalog.info(file), start, size)
                blocks.append(Block(buffer, part - start, first + rows.start, start))
                continue
            for row in range(rows.start, rows.stop):
                start, end = bounds[row : row + 2].tolist()
                fault = known.get(first + row) or self._explain_oversized(file, start, end - start)
                blocks.append(Block(b"", ints([0, 0]), first + row, start, fault))
        return blocks

    def _explain_oversized(self, file: int, offset: int, size: int) -> Fault:
        info = self.catalog.info(file)
        start = self.descriptors.read(info, offset, HEADER_SIZE)
        fault = explain_span(start, size, ends_file=offset + size == info.size)
        return fault or too_large(size, self.catalog.max_record_bytes)

    def _cursor(self, file: int, record: int) -> Cursor:
        """A cursor at `record`, or at the end of the file if that comes first."""
        with self._lock:
            parked = self._parked.get(file, [])
            behind = [cursor for cursor in parked if cursor.record <= record]
            cursor = max(behind, key=lambda each: each.record, default=None)
            if cursor:
                parked.remove(cursor)
                self._parked_count -= 1
                if not parked:
                    del self._parked[file]
        if cursor is None:
            catalog = self.catalog
            compression = catalog.compression(file, self.descriptors)
            limit = catalog.max_record_bytes
            cursor = Cursor(self.descriptors, catalog.info(file), compression, limit, self._tracks)
        cursor.skip(record - cursor.record)
        return cursor

    def _park(self, file: int, cursor: Cursor) -> None:
        with self._lock:
            self._parked.setdefault(file, []).append(cursor)
            self._parked.move_to_end(file)
            self._parked_count += 1
            # A track that ends inside a file leaves a cursor that is never asked for again.
            while self._parked_count > 2 * self._tracks + 2:
                self._parked_count -= len(self._parked.popitem(last=False)[1])
