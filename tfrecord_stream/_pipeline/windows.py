"""Reads the records of one window of a lane, and puts references to them in its order."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from .._core.arrays import bounds_of, ranges
from .._core.errors import ConfigError
from .._core.threads import map_parallel
from .._core.warn import warn
from .._order.counted import CountedOrder, Window
from .._order.uncounted import Piece, Request, UncountedLane, UncountedOrder
from .._storage.framing.cursor import Block
from .._storage.io.names import shown
from .._storage.records.reader import Reader
from .._storage.records.refs import RECORD, RecordRefs


class CountedLoader:
    def __init__(self, order: CountedOrder, reader: Reader, threads: int) -> None:
        self._order, self._reader, self._threads = order, reader, threads
        self._lane = functools.cache(order.lane)

    def __call__(self, lane: int, number: int) -> RecordRefs:
        window = self._lane(lane).window(number)
        runs = runs_of(self._order, window)
        # A small source that cycles asks for the same runs again and again.
        distinct = {run: index for index, run in enumerate(dict.fromkeys(runs))}
        frames = self._reader.runs(list(distinct), self._threads)
        if len(distinct) == len(runs):
            return frames.take(window.order)
        starts = bounds_of([count for _, _, count in distinct])[[distinct[run] for run in runs]]
        return frames.take(ranges(starts, window.counts)[window.order])


class UncountedLoader:
    def __init__(self, order: UncountedOrder, reader: Reader, threads: int) -> None:
        self._order, self._reader, self._threads = order, reader, threads
        self._lanes: dict[int, UncountedLane] = {}
        self._counts = reader.catalog.learnt_counts

        # Not a method: lanes keep it, and a cycle would outlive the pass.
        @functools.cache
        def drop(source: int) -> None:
            warn_of_empty_source(reader.catalog.info(order.sources.files(source).start).path)

        self._drop = drop

    def __call__(self, lane: int, number: int) -> RecordRefs:
        if lane not in self._lanes:
            self._lanes[lane] = self._order.lane(lane, self._drop)
        layout = self._order.layout
        while self._lanes[lane].next_window < number:
            if len(self._lanes[lane].advance(self._skip_all)) < layout.window:
                break
        parts: list[RecordRefs] = []

        def read_all(requests: list[Request]) -> list[int]:
            parts.extend(map_parallel(self._read, requests, self._threads))
            return [len(part) for part in parts[-len(requests) :]]

        order = self._lanes[lane].advance(read_all)
        if layout.stop == "never" and not len(order):
            raise ConfigError(NO_RECORDS)
        return RecordRefs.join(parts).take(order)

    def _read(self, request: Request) -> RecordRefs:
        piece, (first, count) = request.piece, _span(request)
        blocks = self._blocks(piece, first, count, keep=True)
        if piece.period == 1:
            return RecordRefs.of_blocks((piece.file, block) for block in blocks)
        parts = []
        for block in blocks:
            frames = RecordRefs.of_blocks([(piece.file, block)])
            phases = frames.table[:, RECORD] % piece.period
            mine = np.flatnonzero((phases >= piece.low) & (phases < piece.high))
            parts.append(frames.take(mine).compacted())
        return RecordRefs.join(parts)

    def _skip_all(self, requests: list[Request]) -> list[int]:
        return map_parallel(self._skip, requests, self._threads)

    def _skip(self, request: Request) -> int:
        piece, (first, count) = request.piece, _span(request)
        if piece.file in self._counts:
            end = max(first, min(first + count, self._counts[piece.file]))
        else:
            blocks = self._blocks(piece, first, count, keep=False)
            end = first + sum(block.records for block in blocks)
        return piece.count_below(end) - request.first

    def _blocks(self, piece: Piece, first: int, count: int, keep: bool) -> Iterator[Block]:
        end = first
        for block in self._reader.blocks(piece.file, first, count, keep=keep):
            end += block.records
            yield block
        # A stride may have jumped over the end.
        if end < first + count and (end > first or piece.period == 1):
            self._counts[piece.file] = end


NO_RECORDS = (
    "No source holds a record, so an endless stream has nothing to give. "
    "Check the files with `tfrecord-stream inspect`."
)


def warn_of_empty_source(first_path: str) -> None:
    warn(
        f"The source that starts with {shown(first_path)} holds no record, so it is left out and "
        "the others share its weight.",
    )


def _span(request: Request) -> tuple[int, int]:
    """The first record of the file that a request needs, and how many follow up to its last."""
    first = request.piece.record(request.first)
    return first, request.piece.record(request.first + request.size - 1) + 1 - first


def runs_of(order: CountedOrder, window: Window) -> list[tuple[int, int, int]]:
    """The file, first record and count of each of a window's runs."""
    files = order.record_bounds.searchsorted(window.firsts, side="right") - 1
    firsts = window.firsts - order.record_bounds[files]
    return list(zip(files.tolist(), firsts.tolist(), window.counts.tolist(), strict=True))
