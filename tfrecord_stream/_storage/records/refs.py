"""References to frames in memory, which can be shuffled without moving a payload."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._codec import codec
from ..._codec.interface import Buffer
from ..._core.arrays import Ints, bounds_of, ints
from ..._core.errors import Fault
from ..framing.cursor import Block

# The columns of a table. The codec reads the first three; the rest are for error messages.
BUFFER, START, SIZE, FILE, RECORD, OFFSET = range(6)
_NO_ROWS = np.empty((0, 6), dtype=np.int64)
# One row of a table, which is more than a tiny record takes itself.
REF_BYTES = _NO_ROWS.shape[1] * _NO_ROWS.itemsize


@dataclass(frozen=True)
class OnDisk:
    """Stands for a buffer that a window has no room for. Slicing it reads."""

    read: Callable[[int, int], bytes]
    start: int

    def __getitem__(self, part: slice) -> bytes:
        return self.read(self.start + part.start, part.stop - part.start)


@dataclass(frozen=True)
class RecordRefs:
    buffers: list[Buffer]
    table: Ints
    # By (file, record), the damage that is known without looking. Such a row has the size 0.
    faults: dict[tuple[int, int], Fault]

    @classmethod
    def of_blocks(cls, blocks: Iterable[tuple[int, Block]], shifts: Ints | int = 0) -> RecordRefs:
        """The frames of each block, which comes with the number of its file.

        In its buffer, they lie so many bytes after their bounds as `shifts` says.
        """
        listed = list(blocks)
        if not listed:
            return cls([], _NO_ROWS, {})
        rows = [(n, 0, 0, file, b.record, b.offset) for n, (file, b) in enumerate(listed)]
        facts = ints(rows)
        facts[:, START] = shifts
        table = codec().tabulate([block.bounds for _, block in listed], facts)
        faults: dict[tuple[int, int], Fault] = {}
        if any(block.fault for _, block in listed):
            edges = pairwise(bounds_of([block.records for _, block in listed]).tolist())
            for (first, end), (file, block) in zip(edges, listed, strict=True):
                if block.fault:
                    table[first:end, [START, SIZE]] = 0
                    faults |= {(file, block.record + n): block.fault for n in range(end - first)}
        return cls([block.buffer for _, block in listed], table, faults)

    @classmethod
    def join(cls, parts: Sequence[RecordRefs]) -> RecordRefs:
        if len(parts) == 1:
            return parts[0]
        buffers: list[Buffer] = []
        table, start = np.concatenate([_NO_ROWS, *(part.table for part in parts)]), 0
        for part in parts:
            if buffers:
                table[start : start + len(part), BUFFER] += len(buffers)
            buffers += part.buffers
            start += len(part)
        faults = {place: fault for part in parts for place, fault in part.faults.items()}
        return cls(buffers, table, faults)

    def __len__(self) -> int:
        return len(self.table)

    def frames(self) -> RecordRefs:
        """With every record in memory."""
        return self.compacted() if OnDisk in map(type, self.buffers) else self

    def origins(self) -> Ints:
        """The file, number and offset of each record."""
        return self.table[:, FILE:]

    def sizes(self) -> Ints:
        return self.table[:, SIZE]

    def size(self) -> int:
        """The bytes in all the records."""
        return int(self.table[:, SIZE].sum())

    def take(self, rows: Ints | slice) -> RecordRefs:
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows, axis=0)
        return RecordRefs(self.buffers, table, self.faults)

    def bytes_of(self, row: int) -> bytes:
        buffer, start, size = self.table[row, :FILE].tolist()
        return bytes(self.buffers[buffer][start : start + size])

    def compacted(self) -> RecordRefs:
        """A copy that keeps no other record's memory alive."""
        table = self.table.copy()
        table[:, BUFFER] = 0
        table[:, START] = np.cumsum(table[:, SIZE]) - table[:, SIZE]
        if OnDisk not in map(type, self.buffers):
            return RecordRefs([codec().concatenate(self.buffers, self.table)], table, self.faults)
        places = self.table[:, :FILE].tolist()
        joined = b"".join(
            [bytes(self.buffers[n][start : start + size]) for n, start, size in places]
        )
        return RecordRefs([joined], table, self.faults)
