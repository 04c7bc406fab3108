"""`Gather`: reads records by their numbers, from anywhere in files that have offsets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ..._codec import codec
from ..._codec.interface import FRAME_OVERHEAD, FileRanges
from ..._core.arrays import Ints, bounds_of, equal_runs, ints
from ..._core.errors import Fault
from ..._core.threads import map_parallel
from ..index.catalog import Catalog
from ..io.info import FileInfo
from .reader import Reader
from .refs import BUFFER, FILE, OFFSET, RECORD, SIZE, START, RecordRefs

_T = TypeVar("_T")


class Gather:
    """The records with these ids. It touches no file until their bytes are asked for."""

    def __init__(
        self, reader: Reader, ids: Ints, on_found: Callable[[int], object] = bool, inflated: int = 0
    ) -> None:
        """`on_found` is told their size. One in a compressed file has about `inflated` bytes."""
        self._reader, self._catalog, self._open_files = reader, reader.catalog, reader.open_files
        assert reader.catalog.record_bounds is not None
        self._bounds, self._inflated = reader.catalog.record_bounds, inflated
        self._ids, self._on_found, self._is_found = ids, on_found, False

    @classmethod
    def join(cls, parts: Sequence[Gather]) -> Gather:
        return parts[0]._of(np.concatenate([part._ids for part in parts]))

    def __len__(self) -> int:
        return len(self._ids)

    def take(self, rows: Ints) -> Gather:
        return self._of(self._ids[rows])

    def origins(self) -> Ints:
        """The file and number of each record, and -1 for its offset."""
        origins = np.empty((3, len(self)), dtype=np.int64)
        origins[:2], origins[2] = self._numbered(self._ids), -1
        return origins.T

    def sizes(self) -> Ints:
        """The mean size of a record in each one's file."""
        files = self._bounds.searchsorted(self._ids, side="right") - 1
        low, high = int(files.min()), int(files.max()) + 1
        counts = self._catalog.counts(slice(low, high))
        means = self._catalog.sizes[low:high] // np.maximum(1, counts)
        least = self._inflated * ~self._reader.has_record_offsets[low:high]
        return ints(np.maximum(means, least)[files - low])

    def size(self) -> int:
        """The bytes in all the records, which must have offsets of their own."""
        self._find()
        return int((self._ends - self._starts).sum())

    def frames(self) -> RecordRefs:
        is_direct = self._reader.has_record_offsets
        if is_direct.all() or (is_direct := is_direct[self._numbered(self._ids)[0]]).all():
            return self._read_by_offsets()
        direct, others = np.flatnonzero(is_direct), np.flatnonzero(~is_direct)
        ids, places = np.unique(self._ids[others], return_inverse=True)
        parts = [self._read_by_cursors(ids).take(places)]
        if not len(direct):
            return parts[0]
        parts.append(self.take(direct).frames())
        return RecordRefs.join(parts).take(np.argsort(np.concatenate([others, direct])))

    def _read_by_cursors(self, ids: Ints) -> RecordRefs:
        """The ids are sorted and distinct."""
        (files, records), cursors = self._numbered(ids), self._reader.cursors
        threads = self._open_files.tuning.parallel_files if self._catalog.is_remote else 1

        def of_file(run: tuple[int, slice]) -> list[tuple[int, Ints]]:
            file, own = run[0], records[run[1]]
            return [(file, own[part]) for part in cursors.neighbourhoods(file, own, own + 1)]

        def pick(group: tuple[int, Ints]) -> RecordRefs:
            file, wanted = group
            first, count = int(wanted[0]), int(wanted[-1] + 1 - wanted[0])
            blocks = ((file, block) for block in cursors.counted(file, first, count))
            if len(wanted) == count > 1:
                return RecordRefs.of_blocks(blocks)
            parts = []
            for _, block in blocks:
                low, high = wanted.searchsorted([block.record, block.record + block.records])
                if low < high:
                    refs = RecordRefs.of_blocks([(file, block)])
                    parts.append(refs.take(wanted[low:high] - block.record).compacted())
            return RecordRefs.join(parts)

        groups = [
            each for own in map_parallel(of_file, list(equal_runs(files)), threads) for each in own
        ]
        refs = RecordRefs.join(map_parallel(pick, groups, threads))
        self._on_found(refs.size())
        return refs

    def _read_by_offsets(self) -> RecordRefs:
        """Neighbours in a file are read together."""
        self._find()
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

    def lend(self, read: Callable[[FileRanges], _T]) -> _T | None:
        """Lets `read` fetch the records from disk itself, if that is possible."""
        self._find()
        if self._faults:
            return None
        ranges = np.empty((len(self._order), 3), dtype=np.int64)
        ranges[self._order] = np.stack([self._owners, self._starts, self._ends - self._starts], 1)
        return self._open_files.lend(self._infos, ranges, read)

    def _of(self, ids: Ints) -> Gather:
        return Gather(self._reader, ids, self._on_found, self._inflated)

    def _numbered(self, ids: Ints) -> tuple[Ints, Ints]:
        files = self._bounds.searchsorted(ids, side="right") - 1
        return files, ids - self._bounds[files] + self._catalog.margins[files, 0]

    def _find(self) -> None:
        """Looks up where they lie, sorted by file and offset."""
        if self._is_found:
            return
        catalog, open_files, self._order = self._catalog, self._open_files, np.argsort(self._ids)
        files, records = self._files, self._records = self._numbered(self._ids[self._order])
        starts, ends, owners = np.empty((3, len(files)), dtype=np.int64)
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
            fault = self._reader.explain_oversized(file, start, end - start)
            self._faults[file, int(records[row])], ends[row] = fault, start
        self._is_found = True
        self._on_found(self.size())


def offset_of(catalog: Catalog, file: int, record: int) -> int:
    """For a message."""
    with contextlib.closing(Reader(catalog)) as reader:
        if not reader.has_record_offsets[file]:
            block = next(reader.cursors.counted(file, record, 1))
            return block.offset + int(block.bounds[0])
        _, pairs = catalog.look_up(ints([file]), ints([record]), ints([1]), reader.open_files)
        return int(pairs[0] if len(pairs) else catalog.offsets(file, reader.open_files)[record])
