"""What the windows of a lane are made from: records, or the rows of a mix."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._core.errors import TFRecordError
from ..decoding import Decode, Unparsed
from ..joined import no_rows
from ..rows import Rows
from ..stats import BYTES, Meter
from ..windows import WindowReader
from .marks import KnownMarks
from .mix_lane import MixLane


class Read(NamedTuple):
    rows: Rows
    is_last: bool
    skipped: list[TFRecordError]


class Input(Protocol):
    def read(self, number: int) -> Read: ...

    def bookmark(self, number: int) -> Any:
        """JSON with which `jump` gets to the read that comes next, which has this number."""

    def jump(self, bookmark: Any) -> None: ...

    def laps(self) -> int:
        """How often it has gone through all of its endless streams, at least."""


class RecordInput:
    def __init__(
        self, reader: WindowReader, size: int, decode: Decode, first_file: int, meter: Meter
    ) -> None:
        self._reader, self._size, self._decode = reader, size, decode
        self._first_file, self._meter = first_file, meter
        self._next = 0

    def read(self, number: int) -> Read:
        refs, self._next = self._reader.read(number), number + 1
        self._meter.add(BYTES, refs.size())
        origins = np.column_stack([refs.origins(), np.full(len(refs), -1)])
        origins[:, 0] += self._first_file
        rows = Rows(Unparsed(refs, self._decode, False), origins, np.arange(len(refs)))
        return Read(rows, len(refs) < self._size, [])

    def bookmark(self, number: int) -> Any:
        place = self._reader.lane.bookmark()
        return place and [self._next, place]

    def jump(self, bookmark: Any) -> None:
        self._next, place = bookmark or (0, None)
        self._reader.lane.jump(self._next, place)

    def laps(self) -> int:
        return self._reader.lane.laps()


class MixInput:
    def __init__(self, lane: MixLane, size: int, marks: KnownMarks) -> None:
        self.lane, self._size, self._marks = lane, size, marks

    def read(self, number: int) -> Read:
        first = number * self._size
        end = self.lane.reach(first, first + self._size)
        # A window that was the last before the weights changed stays short.
        is_last = end < first + self._size and first >= self.lane.last_change
        if end <= first:
            return Read(no_rows(), is_last, [])
        taken = self.lane.take(np.arange(first, end))
        return Read(taken.rows, is_last, [error for _, error in taken.skipped])

    def bookmark(self, number: int) -> Any:
        return {name: list(mark) for name, mark in self.lane.marks_at(number * self._size).items()}

    def jump(self, bookmark: Any) -> None:
        self._marks.update(bookmark or {})

    def laps(self) -> int:
        return self.lane.laps()
