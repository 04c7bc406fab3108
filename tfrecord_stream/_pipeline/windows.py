"""Reads the records of one window of a lane, and puts references to them in its order."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from .._core.arrays import Ints
from .._core.errors import ConfigError, Remedy
from .._core.replay import Replay
from .._core.threads import map_parallel
from .._core.warn import warn
from .._order.protocol import Order, Piece, Request, Run, Windows
from .._storage.framing.cursor import Block
from .._storage.io.names import shown
from .._storage.records.gather import Gather
from .._storage.records.overflow import Overflow
from .._storage.records.reader import Reader
from .._storage.records.refs import RECORD, RecordRefs
from .._storage.records.turns import Turns, UnderWay
from .stats import Meter


class WindowReader:
    """The `Files` of one lane. Not thread-safe."""

    def __init__(
        self, order: Order, lane: int, reader: Reader, threads: int, meter: Meter, allowed: int
    ) -> None:
        """`allowed` is the most bytes that it holds of a window."""
        self._allowed = allowed
        self.order, self.reader, self._threads, self.meter = order, reader, threads, meter
        self.windows: Windows = order.lane(lane)
        self._under_way: UnderWay = weakref.WeakValueDictionary()

    def plan(self, number: int, at_once: int = 1) -> Callable[[], RecordRefs]:
        """A function that reads the window, on any thread. Without counts, planning reads it.

        So many windows may be read `at_once`, and share the memory and the threads of one. They
        must be started in the order of their plans.
        """
        parts: list[Callable[[], RecordRefs]] = []
        self._parts, self._room, self._at_once = parts, Overflow(self._allowed // at_once), at_once
        self._replay: Replay | None = None
        try:
            with self.meter.timing("read"):
                order = self.windows.read_window(number, self)
        finally:
            del self._parts, self._room
        if self.order.spec.stop == "never" and not len(order):
            raise no_records()

        def read() -> RecordRefs:
            with self.meter.timing("read"):
                refs = RecordRefs.join([part() for part in parts])
            return refs.take(order)

        return read

    def read_ids(self, ids: Ints) -> None:
        if len(ids):
            self._parts.append(Gather(self.reader, ids).frames)

    def read_runs(self, runs: list[Run], following: list[int]) -> None:
        takes_turns = self._at_once > 1 and not self.reader.has_record_offsets.all()
        turns, room = Turns(runs, self._under_way) if takes_turns else None, self._room
        threads = -(-self._threads // self._at_once)

        def read() -> RecordRefs:
            with contextlib.closing(turns) if turns else contextlib.nullcontext():
                return self.reader.runs(runs, following, threads, room, turns)

        self._parts.append(read)

    def read_pieces(self, requests: list[Request]) -> list[int]:
        parts = map_parallel(self._read_piece, requests, self._threads)
        self._parts.append(functools.partial(RecordRefs.join, parts))
        return list(map(len, parts))

    def skip_pieces(self, requests: list[Request]) -> list[int]:
        return map_parallel(self._skip_piece, requests, self._threads)

    def report_empty(self, source: int) -> None:
        first_file = self.order.sources.files(source).start
        warn_of_empty_source(self.reader.catalog.info(first_file).path)

    def report_skipping(self, window: int, wanted: int) -> None:
        self._replay = self._replay or Replay(
            "read the files again from their start",
            "Run `tfrecord-stream index` on them, and a new job will resume at once",
            *(window, wanted, self.reader.open_files.tuning.long_replay_seconds),
        )
        self._replay.note(window)

    def _read_piece(self, request: Request) -> RecordRefs:
        piece, (first, count) = request.piece, _span(request)
        blocks = self._blocks(piece, first, count, keep=True)
        if piece.period == 1:
            return RecordRefs.of_blocks((piece.file, block) for block in self._room.kept(blocks))
        parts = []
        for block in blocks:
            refs = RecordRefs.of_blocks([(piece.file, block)])
            phases = refs.table[:, RECORD] % piece.period
            mine = np.flatnonzero((phases >= piece.low) & (phases < piece.high))
            parts.append(self._room.holding(refs.take(mine).compacted()))
        return RecordRefs.join(parts)

    def _skip_piece(self, request: Request) -> int:
        piece, (first, count) = request.piece, _span(request)
        if (known := self.reader.catalog.learnt_counts.get(piece.file)) is not None:
            end = max(first, min(first + count, known))
        else:
            blocks = self._blocks(piece, first, count, keep=False)
            end = first + sum(block.records for block in blocks)
        return piece.count_below(end) - request.first

    def _blocks(self, piece: Piece, first: int, count: int, keep: bool) -> Iterator[Block]:
        end = first
        for block in self.reader.cursors.uncounted(piece.file, first, count, keep=keep):
            end += block.records
            yield block
        # A stride may have jumped over the end.
        if end < first + count and (end > first or piece.period == 1):
            self.reader.catalog.learnt_counts[piece.file] = end


def no_records() -> ConfigError:
    return ConfigError(
        "No source holds a record, so an endless stream has nothing to give",
        remedy=("Check the files with `tfrecord-stream inspect`", Remedy.MAKE_FINITE),
    )


def warn_of_empty_source(first_path: str) -> None:
    warn(
        f"The source that starts with {shown(first_path)} holds no record, so it is left out and "
        "the others share its weight."
    )


def _span(request: Request) -> tuple[int, int]:
    """The first record of the file that a request needs, and how many follow up to its last."""
    first = request.piece.record(request.first)
    return first, request.piece.record(request.first + request.size - 1) + 1 - first
