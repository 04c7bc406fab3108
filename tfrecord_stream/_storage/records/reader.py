"""Fetches runs of consecutive records, by their offsets or through a cursor."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

from ..._codec import codec
from ..._codec.frames import explain_span
from ..._codec.interface import FRAME_OVERHEAD, HEADER_SIZE
from ..._core.arrays import Ints, bounds_of, equal_runs, ints
from ..._core.errors import Fault
from ..._core.system import CAN_PRELOAD
from ..._core.threads import map_parallel
from ..framing.cursor import Block, too_large
from ..index.catalog import Catalog
from ..io.blocks import BlockReader, Coming
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from .cursors import Cursors
from .overflow import Overflow
from .refs import OnDisk, RecordRefs
from .turns import Run, Turns

_PROBES = 8
# One read at a time would leave a fast disk or a network mostly idle.
_PRELOADERS = 4


class Reader:
    """Thread-safe. It belongs to one process: a forked child makes its own."""

    def __init__(
        self,
        catalog: Catalog,
        tracks: int = 1,
        open_files: OpenFiles | None = None,
        blocks: BlockReader | None = None,
    ) -> None:
        """`tracks` is the number of places from which runs are read in turn.

        Without `open_files` it opens its own, which share the `blocks`.
        """
        self.catalog = catalog
        self.open_files = open_files or OpenFiles(
            catalog.filesystem, int(catalog.sizes.sum()), blocks
        )
        # A disk cache reads ahead by its blocks.
        self._reads_ahead = catalog.is_remote and not catalog.filesystem.cache
        # By file and offset: what comes after the runs that ended there, the oldest first.
        self._coming: OrderedDict[tuple[int, int], Coming] = OrderedDict()
        self._tracks, self._lock = tracks, threading.Lock()
        self.cursors = Cursors(catalog, self.open_files, tracks)
        self.has_record_offsets = catalog.has_record_offsets

    def close(self) -> None:
        self.open_files.close()

    def runs(
        self,
        runs: list[Run],
        following: list[int],
        threads: int,
        room: Overflow,
        turns: Turns | None,
    ) -> RecordRefs:
        """For each (file, first, count), exactly `count` consecutive records of a counted file.

        As in an order, `first` counts from the start of the file's subset. The `following`
        records after each run may be read ahead.
        """
        placed, paged = self._placed(runs)
        is_ready = not self._reads_ahead and all(
            n in paged or self.catalog.holds_offsets(run[0]) for n, run in enumerate(runs)
        )
        found: dict[int, list[Block]] = {}

        def read(group: list[int]) -> None:
            for n in group:
                with turns.at(runs[n], self.open_files.require_open) if turns else nullcontext():
                    found[n] = self._run(placed[n], following[n], paged.get(n), room)

        map_parallel(read, self._groups(placed, threads), 1 if is_ready else threads)
        blocks = [(run[0], block) for n, run in enumerate(runs) for block in found[n]]
        return self._read_together(blocks, threads, room)

    def _groups(self, runs: list[Run], threads: int) -> list[list[int]]:
        """The numbers of the runs. Those that one cursor should read in turn are together."""
        groups: list[list[int]] = []
        by_file: dict[int, list[int]] = {}
        for n, (file, _, _) in enumerate(runs):
            if self.has_record_offsets[file]:
                groups.append([n])
            else:
                by_file.setdefault(file, []).append(n)

        def of_file(file: int) -> list[list[int]]:
            if len(numbers := sorted(by_file[file], key=runs.__getitem__)) == 1:
                return [numbers]
            _, firsts, counts = ints([runs[n] for n in numbers]).T
            return [
                numbers[part] for part in self.cursors.neighbourhoods(file, firsts, firsts + counts)
            ]

        # That may have to fetch each file's index.
        threads = threads if self.catalog.is_remote else 1
        return groups + [
            each for own in map_parallel(of_file, list(by_file), threads) for each in own
        ]

    def _read_together(
        self, blocks: list[tuple[int, Block]], threads: int, room: Overflow
    ) -> RecordRefs:
        """Blocks that came without their bytes go into one buffer, whose pages were used before."""
        unread = [
            (file, block.bounds[0], block.bounds[-1], number)
            for number, (file, block) in enumerate(blocks)
            if not (block.fault or block.buffer)
        ]
        if not unread:
            return RecordRefs.of_blocks(blocks)
        files, starts, ends, numbers = ints(sorted(unread)).T
        places, shifts = bounds_of(ends - starts), np.zeros(len(blocks), dtype=np.int64)
        infos = {file: self.catalog.info(file) for file in dict.fromkeys(files.tolist())}
        if room.has_room(int(places[-1])):
            buffer, shifts[numbers] = codec().allocate(int(places[-1])), places[:-1] - starts
            owners = ints(list(infos)).searchsorted(files)
            reads = np.column_stack([owners, starts, ends - starts, places[:-1]])
            self.open_files.read_into(buffer, list(infos.values()), reads, threads)
            buffers: dict[int, Any] = dict.fromkeys(infos, buffer)
        else:
            read = self.open_files.read
            buffers = {f: OnDisk(functools.partial(read, info), 0) for f, info in infos.items()}
        refs = RecordRefs.of_blocks(blocks, shifts)
        for file, _, _, number in unread:
            refs.buffers[number] = buffers[file]
        return refs

    def _placed(self, runs: list[Run]) -> tuple[list[Run], dict[int, Ints]]:
        """The runs as counted from the starts of their files, and the offsets of those on disk."""
        table = ints(runs).reshape(-1, 3)
        table[:, 1] += self.catalog.margins[table[:, 0], 0]
        plain = np.flatnonzero(self.has_record_offsets[table[:, 0]])
        files, firsts, counts = table[plain].T
        found, offsets = self.catalog.look_up(files, firsts, counts, self.open_files)
        parts = (offsets[a:b] for a, b in pairwise(bounds_of(counts[found] + 1).tolist()))
        placed = [(file, first, count) for file, first, count in table.tolist()]
        return placed, dict(zip(plain[found].tolist(), parts, strict=True))

    def _run(self, run: Run, following: int, bounds: Ints | None, room: Overflow) -> list[Block]:
        file, first, count = run
        if not self.has_record_offsets[file]:
            return list(room.kept(self.cursors.counted(file, first, count, following)))
        blocks = self._run_by_offsets(run, following, bounds)
        return list(room.kept(blocks)) if self._reads_ahead else blocks

    def will_need(self, runs: list[Run]) -> None:
        """Reads local runs into the page cache, unless a few probes find them there."""
        runs = [run for run in runs if CAN_PRELOAD and self.has_record_offsets[run[0]]]
        source, sample = self.open_files.source, runs[:: max(1, len(runs) // _PROBES)]
        middles = ((info, start + size // 2) for info, start, size in self._extents(sample))
        if not all(source(info.path).is_in_memory(info, middle) for info, middle in middles):
            extents = list(self._extents(runs))
            map_parallel(lambda each: source(each[0].path).will_need(*each), extents, _PRELOADERS)

    def _extents(self, runs: list[Run]) -> Iterator[tuple[FileInfo, int, int]]:
        placed, paged = self._placed(runs)
        for number, (file, first, count) in enumerate(placed):
            bounds = self._bounds(file, first, count, paged.get(number))
            yield self.catalog.info(file), int(bounds[0]), int(bounds[-1] - bounds[0])

    def _bounds(self, file: int, first: int, count: int, known: Ints | None) -> Ints:
        if known is not None:
            return known
        return self.catalog.offsets(file, self.open_files)[first : first + count + 1]

    def _run_by_offsets(self, run: Run, following: int, paged: Ints | None) -> list[Block]:
        """The blocks of a local dataset come without their bytes, which are read together."""
        file, first, count = run
        reach = self._bounds(file, first, count + following, paged)
        bounds = reach[: count + 1]
        known, limit = self.catalog.faults(file), self.catalog.max_record_bytes
        parts = [(0, slice(0, count))]
        if known or bounds[-1] - bounds[0] > limit:
            is_unread = np.diff(bounds) - FRAME_OVERHEAD > limit
            is_unread[[n - first for n in known if first <= n < first + count]] = True
            parts = list(equal_runs(is_unread.astype(np.int64)))
        blocks = []
        for is_faulty, rows in parts:
            if not is_faulty:
                part = bounds[rows.start : rows.stop + 1]
                if not self._reads_ahead:
                    blocks.append(Block(b"", part, first + rows.start, 0))
                    continue
                start, size = int(part[0]), int(part[-1] - part[0])
                buffer = self._download(file, start, size, int(reach[-1]))
                blocks.append(Block(buffer, part - start, first + rows.start, start))
                continue
            for row in range(rows.start, rows.stop):
                start, end = bounds[row : row + 2].tolist()
                fault = known.get(first + row) or self.explain_oversized(file, start, end - start)
                blocks.append(Block(b"", ints([0, 0]), first + row, start, fault))
        return blocks

    def _download(self, file: int, start: int, size: int, end: int) -> bytes:
        """Later runs will go on from there up to `end`."""
        with self._lock:
            coming = self._coming.pop((file, start), None)
        coming = coming or Coming(self.open_files.tuning, end, self._tracks, is_eager=False)
        coming.end = end
        data = self.open_files.read(self.catalog.info(file), start, size, coming)
        if start + size < end:
            with self._lock:
                self._coming[file, start + size] = coming
                if len(self._coming) > 2 * self._tracks + 2:
                    self._coming.popitem(last=False)
        return data

    def explain_oversized(self, file: int, offset: int, size: int) -> Fault:
        info = self.catalog.info(file)
        start = self.open_files.read(info, offset, HEADER_SIZE)
        fault = explain_span(start, size, ends_file=offset + size == info.size)
        return fault or too_large(size, self.catalog.max_record_bytes)
