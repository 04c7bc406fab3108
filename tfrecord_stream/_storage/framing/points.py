"""Seek points: where a compressed file can be entered. docs/files.md describes their format.

A point's *lead* is deflate data that puts a new inflater where one would stand that had read the
file from its start. A *stretch* is the file's bytes from one point to the next.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from ..._core.arrays import Ints
from ..._core.errors import Fault, Refusal

MAGIC, _VERSION = b"\x89TFSEEK\n", 1
# The magic, the version, and the checksum of all that follows up to the leads.
_START = struct.Struct("<8sII")
# The data file's size, its `cache_version` if this lies in the cache, and the number of points.
_FACTS = struct.Struct("<qqq")
# The table's rows, in which each point has a column.
POSITION, RECORD, OFFSET, SKIP, LEAD_END, LEAD_SUM, STRETCH_SUM = range(7)
HEADER_BYTES, POINT_BYTES = _START.size + _FACTS.size, 7 * 8
# The first read, which is all that most tables need.
_FIRST_READ = 16 << 10


class Point(NamedTuple):
    lead: bytes
    # The byte of the file that follows the lead.
    position: int
    # So many inflated bytes come before the record, which starts at the offset.
    skip: int
    record: int
    offset: int


class Points:
    """Of one file. The first is its start and, unless damage ended the scan, the last its end.

    It holds only the table. The leads are read when they are needed.
    """

    def __init__(
        self, table: Ints, size: int, cache_version: int = 0, leads: bytes | None = None
    ) -> None:
        """Without `leads`, they lie in the file from which it was read."""
        self.table, self.size, self.cache_version, self._leads = table, size, cache_version, leads
        self.positions, self.records = table[POSITION].data, table[RECORD].data
        # The record at which damage ended the scan, and what is wrong there.
        self.damage: tuple[int, Fault] | None = None
        self.is_whole = len(self.positions) > 1 and self.positions[-1] == size

    @classmethod
    def read(cls, read: Callable[[int, int], bytes], file_size: int) -> Points:
        """`read(offset, size)` gives bytes of an index that has `file_size` of them."""
        data = read(0, min(file_size, _FIRST_READ))
        if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
            raise Refusal("it holds no seek points")
        _, version, checksum = _START.unpack_from(data)
        if version != _VERSION:
            raise Refusal(
                f"it has version {version}, and this release reads up to version {_VERSION}"
            )
        size, cache_version, count = _FACTS.unpack_from(data, _START.size)
        end = HEADER_BYTES + count * POINT_BYTES
        if count < 2 or end > file_size:
            raise Refusal("it is cut short, or damaged")
        data += read(len(data), end - len(data)) if end > len(data) else b""
        if crc32c(data[_START.size : end]) != checksum:
            raise Refusal("it fails its checksum")
        table = np.frombuffer(data[HEADER_BYTES:end], np.int64).reshape(-1, count)
        if end + table[LEAD_END, -1] != file_size:
            raise Refusal("it is cut short, or has bytes after its end")
        return cls(table, size, cache_version, data[end:] if len(data) == file_size else None)

    def encoded(self, cache_version: int = 0) -> bytes:
        assert self._leads is not None
        body = _FACTS.pack(self.size, cache_version, len(self.positions)) + self.table.tobytes()
        return _START.pack(MAGIC, _VERSION, crc32c(body)) + body + self._leads

    @property
    def are_inside(self) -> bool:
        """Whether there are any besides the file's start and end."""
        return len(self.positions) > 1 + self.is_whole

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + len(self._leads or b"")

    def before(self, record: int) -> int:
        """The point from which the way to this record is shortest."""
        return bisect_right(self.records, record) - 1

    def end_of(self, records: int) -> int:
        """Where the stretch ends in which the first so many records do."""
        after = bisect_right(self.records, records)
        return self.positions[after] if after < len(self.positions) else self.size

    def point(self, number: int, read: Callable[[int, int], bytes]) -> Point:
        """Any but the first."""
        position, record, offset, skip, end, checksum, _ = self.table[:, number].tolist()
        start = self.table.item(LEAD_END, number - 1)
        if self._leads is not None:
            lead = self._leads[start:end]
        else:
            lead = (
                read(HEADER_BYTES + self.table.nbytes + start, end - start) if end > start else b""
            )
        if crc32c(lead) != checksum:
            raise Refusal(f"the seek point for byte {position:,} fails its checksum")
        return Point(lead, position, skip, record, offset)
