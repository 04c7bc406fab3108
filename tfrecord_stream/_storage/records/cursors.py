"""Reads the files whose records have no offsets of their own: compressed and uncounted ones."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..._core.arrays import Ints
from ..framing.cursor import Block, Cursor
from ..framing.points import RECORD
from ..framing.recount import lost_in
from ..index.catalog import Catalog
from ..io.open_files import OpenFiles

# One for each thread that may gather from a file in sequence.
_SPARE = 16


class Cursors:
    """Keeps those that stopped inside a file, so that a later read goes on there. Thread-safe."""

    def __init__(self, catalog: Catalog, open_files: OpenFiles, tracks: int) -> None:
        self._catalog, self._open_files, self._tracks = catalog, open_files, tracks
        # The cursors of each file, and the file of each cursor, the oldest first. A track will come
        # back for those that are awaited, so the others must not crowd them out.
        self._parked: dict[int, list[Cursor]] = {}
        self._awaited: OrderedDict[Cursor, int] = OrderedDict()
        self._spare: OrderedDict[Cursor, int] = OrderedDict()
        self._lock = threading.Lock()

    def counted(self, file: int, first: int, count: int, following: int = 0) -> Iterator[Block]:
        """Exactly so many records. The `following` ones will be asked for later."""
        catalog, end = self._catalog, first + count
        cursor = self._at(file, first, end, following)
        # The last block waits, in case damage follows it.
        last = None
        for block in cursor.blocks(count):
            yield from [last] if last else ()
            last = block
        if missing := end - max(first, cursor.record):
            if not (fault := cursor.last_fault):
                raise catalog.miscounted(file, f"{cursor.record:,}")
            yield from [last] if last else ()
            last = Block(
                b"", np.zeros(missing + 1, np.int64), end - missing, cursor.offset, lost_in(fault)
            )
        assert last
        if end < catalog.records(file):
            self._park(file, cursor, is_awaited=following > 0 or not catalog.has_offsets[file])
        elif beyond := next(cursor.blocks(1), None):
            if beyond.fault is None and cursor.last_fault is None:
                raise catalog.miscounted(file, "more")
            # Damage after the last record, as in a gzip trailer, has no position of its own.
            yield last._replace(bounds=last.bounds[:-1])
            fault = beyond.fault or cursor.last_fault
            last = last._replace(bounds=last.bounds[-2:], record=end - 1, fault=fault)
        yield last

    def uncounted(self, file: int, first: int, count: int, *, keep: bool) -> Iterator[Block]:
        """Up to so many records."""
        cursor = self._at(file, first, first + count, 0)
        yield from cursor.blocks(count, keep=keep)
        if cursor.record == first + count:
            self._park(file, cursor, is_awaited=True)

    def neighbourhoods(self, file: int, firsts: Ints, ends: Ints) -> list[slice]:
        """Groups runs, which are sorted, so that within each no seek point is a shortcut."""
        if not self._catalog.has_offsets[file]:
            return [slice(n, n + 1) for n in range(len(firsts))]
        if len(firsts) == 1 or not (index := self._catalog.seek_index(file, self._open_files)):
            return [slice(0, len(firsts))]
        records = index.points.table[RECORD]
        entries = records[records.searchsorted(firsts[1:], side="right") - 1]
        edges = [0, *(np.flatnonzero(entries > ends[:-1]) + 1).tolist(), len(firsts)]
        return [slice(*pair) for pair in pairwise(edges)]

    def _at(self, file: int, record: int, end: int, following: int) -> Cursor:
        """A cursor at `record`, or at the end of the file if that comes first."""
        catalog, open_files = self._catalog, self._open_files
        # Where tracks lie close together, one would otherwise take another's cursor in each window.
        may_take_any = not catalog.has_offsets[file]
        with self._lock:
            behind = (
                cursor
                for cursor in self._parked.get(file, ())
                if cursor.record == record
                or (cursor.record < record and (may_take_any or cursor in self._spare))
            )
            if cursor := max(behind, key=lambda each: each.record, default=None):
                self._remove(cursor)
        if cursor is None:
            info, compression = catalog.info(file), catalog.compression(file, open_files)
            index, limit = catalog.seek_index(file, open_files), catalog.max_record_bytes
            cursor = Cursor(open_files, info, compression, limit, self._tracks, index)
        cursor.go_to(record, end, following)
        return cursor

    def _park(self, file: int, cursor: Cursor, is_awaited: bool) -> None:
        # A track that ends inside a file leaves a cursor that is never asked for again.
        kind, most = (self._awaited, 2 * self._tracks + 2) if is_awaited else (self._spare, _SPARE)
        with self._lock:
            self._parked.setdefault(file, []).append(cursor)
            kind[cursor] = file
            if len(kind) > most:
                self._remove(next(iter(kind)))

    def _remove(self, cursor: Cursor) -> None:
        file = (self._awaited if cursor in self._awaited else self._spare).pop(cursor)
        self._parked[file].remove(cursor)
        if not self._parked[file]:
            del self._parked[file]
