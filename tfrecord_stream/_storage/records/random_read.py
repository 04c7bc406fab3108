"""Fetches records from anywhere in files that have offsets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..._codec import codec
from ..._codec.frames import explain_span
from ..._codec.interface import FRAME_OVERHEAD, HEADER_SIZE, FileRanges
from ..._core.arrays import Ints, bounds_of, equal_runs
from ..._core.errors import Fault
from ..._core.threads import map_parallel
from ..framing.cursor import too_large
from ..index.catalog import Catalog
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from .refs import BUFFER, FILE, OFFSET, RECORD, SIZE, START, RecordRefs

_T = TypeVar("_T")
# Each holds some open files.
_MOST_THREADS = 4


class RandomRead:
    """The places of the records with these ids, sorted by file and offset. Nothing is read yet."""

    def __init__(self, catalog: Catalog, open_files: OpenFiles, ids: Ints) -> None:
        bounds = catalog.record_bounds
        assert bounds is not None
        self._open_files = open_files
        self._order = np.argsort(ids)
        ids = ids[self._order]
        self._files = files = bounds.searchsorted(ids, side="right") - 1
        self._records = records = ids - bounds[files] + catalog.margins[files, 0]
        starts, ends, owners = np.empty((3, len(ids)), dtype=np.int64)
        self._starts, self._ends, self._owners = starts, ends, owners
        self._infos: list[FileInfo] = []
        self._faults: dict[tuple[int, int], Fault] = {}
        paged, pairs = catalog.look_up(files, records, np.ones_like(files), open_files)
        starts[:] = -1
        starts[paged], ends[paged] = pairs[::2], pairs[1::2]
        owners[:] = np.cumsum(np.diff(files, prepend=files[:1]) > 0)
        for file, rows in equal_runs(files):
            self._infos.append(catalog.info(file))
            if starts[rows.start] < 0:
                offsets, wanted = catalog.offsets(file, open_files), records[rows]
                starts[rows], ends[rows] = offsets[wanted], offsets[1:][wanted]
            if known := catalog.faults(file):  # A damaged stretch may be huge, and is not read.
                for row, record in enumerate(records[rows].tolist(), rows.start):
                    if record in known:
                        self._faults[file, record], ends[row] = known[record], starts[row]
        is_oversized = ends - starts - FRAME_OVERHEAD > catalog.max_record_bytes
        for row in np.flatnonzero(is_oversized).tolist():
            file, start, end = int(files[row]), int(starts[row]), int(ends[row])
            fault = explain_oversized(catalog, open_files, file, start, end - start)
            self._faults[file, int(records[row])], ends[row] = fault, start

    def __len__(self) -> int:
        return len(self._order)

    def frames(self) -> RecordRefs:
        """Reads them, neighbours in a file together."""
        starts, ends, owners, order = self._starts, self._ends, self._owners, self._order
        gap = max((each.request_bytes for each in self._open_files.sources(self._infos)), default=0)
        is_first = np.ones(len(order), dtype=bool)
        is_first[1:] = (owners[1:] != owners[:-1]) | (starts[1:] - ends[:-1] > gap)
        firsts = np.flatnonzero(is_first)
        sizes = np.append(ends[firsts[1:] - 1], ends[-1:]) - starts[firsts]
        places = bounds_of(sizes)
        buffer = codec().allocate(int(places[-1]))
        reads = np.stack([owners[firsts], starts[firsts], sizes, places[:-1]], axis=1)
        self._open_files.read_into(buffer, self._infos, reads)

        table = np.empty((len(order), 6), dtype=np.int64)
        table[:, BUFFER] = 0
        table[order, START] = starts + (places[:-1] - starts[firsts])[np.cumsum(is_first) - 1]
        table[order, SIZE], table[order, FILE] = ends - starts, self._files
        table[order, RECORD], table[order, OFFSET] = self._records, starts
        return RecordRefs([buffer], table, self._faults)

    def origins(self) -> Ints:
        """The file, number and offset of each record, in the order of the ids."""
        origins = np.empty((len(self._order), 3), dtype=np.int64)
        origins[self._order] = np.stack([self._files, self._records, self._starts], axis=1)
        return origins

    def size(self) -> int:
        """The bytes in all the records."""
        return int((self._ends - self._starts).sum())

    def lend(self, read: Callable[[FileRanges], _T]) -> _T | None:
        """Lets `read` fetch the records from disk itself, if that is possible."""
        if self._faults:
            return None
        ranges = np.empty((len(self._order), 3), dtype=np.int64)
        ranges[self._order] = np.stack([self._owners, self._starts, self._ends - self._starts], 1)
        return self._open_files.lend(self._infos, ranges, read)


def read_scattered(
    catalog: Catalog,
    open_files: OpenFiles,
    ids: Ints,
    record_bytes: int,
    allowed: int | None,
    threads: int,
) -> RecordRefs | None:
    """Many records, with few visits to each file. None if they exceed the `allowed` bytes."""
    threads, tuning = max(1, min(threads, len(ids), _MOST_THREADS)), open_files.tuning
    rounds = -(-len(ids) * (record_bytes + tuning.local_gap_bytes) // tuning.scattered_bytes)
    pieces = np.array_split(np.argsort(ids), min(threads * rounds, len(ids)))
    sizes = np.zeros(len(pieces), dtype=np.int64)
    refs = RecordRefs([b""] * len(pieces), np.empty((len(ids), 6), dtype=np.int64), {})

    def read_piece(number: int) -> bool:
        read = RandomRead(catalog, open_files, ids[pieces[number]])
        sizes[number] = read.size()
        if allowed is not None and sizes.sum() > allowed:
            return False
        frames = read.frames()
        # The gaps that were read along may be far larger than the records.
        refs.buffers[number] = codec().concatenate(frames.buffers, frames.table)
        frames.table[:, BUFFER], frames.table[:, START] = number, bounds_of(frames.sizes())[:-1]
        refs.table[pieces[number]] = frames.table
        refs.faults.update(frames.faults)
        return True

    return refs if all(map_parallel(read_piece, range(len(pieces)), threads)) else None


def explain_oversized(
    catalog: Catalog, open_files: OpenFiles, file: int, offset: int, size: int
) -> Fault:
    info = catalog.info(file)
    start = open_files.read(info, offset, HEADER_SIZE)
    fault = explain_span(start, size, ends_file=offset + size == info.size)
    return fault or too_large(size, catalog.max_record_bytes)
