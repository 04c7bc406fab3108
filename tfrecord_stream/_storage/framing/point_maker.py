"""Makes the seek points of a file that is being written or scanned."""

from __future__ import annotations

import zlib
from collections import deque

import numpy as np
from crc32c import crc32c

from ..._codec.skimmer import Spot
from ..._core.arrays import Ints, bounds_of, ints
from .points import HEADER_BYTES, POINT_BYTES, Points

# The most that an index takes, of the file's size.
_SHARE = 0.03
# Empty blocks, as (bits, how many), lowest bit first. Inflaters start only at whole bytes, and
# shifting the data would misplace its stored blocks. So these fill up the lead to the right bit.
_EVEN_FILLER = 0b010, 10
# A dynamic block of 95 bits: its counts; that its lengths are written with the symbols 18 and 1;
# 138 and 117 unused literals; four codes of one bit; and its end.
_ODD_FILLER = (
    sum(
        value << bit
        for value, bit in (
            *((0b100, 0), (1, 8), (15, 13)),
            *((1, 17 + 3 * 2), (1, 17 + 3 * 17)),
            *((1 | 127 << 1, 74), (1 | 106 << 1, 82)),
            (1, 94),
        )
    ),
    95,
)


class PointMaker:
    """Not thread-safe. A spot is offered after the bytes that it lies in have been added."""

    def __init__(self) -> None:
        self._leads, self._positions, self._sums = [b""], [0], list[int]()
        # Where the inflated bytes of each lead begin in the content, and where its spot lies.
        self._origins, self._spots = [0], [0]
        self._records, self._offsets = [0], [0]
        self._spent, self._last_lead = HEADER_BYTES + 2 * POINT_BYTES, 0
        # The bytes from `_summed` on. The checksum covers the open stretch up to there.
        self._unsummed: deque[memoryview] = deque()
        self._summed = self._checksum = self._last_byte = self.size = 0

    def add(self, data: bytes | memoryview) -> None:
        """The file's next bytes."""
        self._unsummed.append(memoryview(data))
        self.size += len(data)

    def offer(self, spot: Spot, history: bytes) -> None:
        """It becomes a point if there is room. `history` is what it needs of the content before."""
        self.sum_up_to(position := -(-spot.bit // 8))
        room = _SHARE * position - self._spent - POINT_BYTES
        # Deflating a history in vain would take as long as a scan does.
        if room < (self._last_lead if history else 0):
            return
        lead = _lead(spot, history, self._last_byte)
        self._last_lead = len(lead) if history else self._last_lead
        if len(lead) <= room:
            self._spent += POINT_BYTES + len(lead)
            self._begin_stretch(lead, spot.offset, len(history))

    def sum_up_to(self, position: int) -> None:
        """No later spot lies before this byte, so what does need not be held."""
        while self._summed < position:
            whole = self._unsummed.popleft()
            if part := whole[: position - self._summed]:
                self._checksum, self._last_byte = crc32c(part, self._checksum), part[-1]
                self._summed += len(part)
            if len(part) < len(whole):
                self._unsummed.appendleft(whole[len(part) :])

    def number(self, first: int, starts: Ints) -> None:
        """Gives points their next record. `starts` are those of the records from `first` on."""
        for spot in self._spots[len(self._records) :]:
            if (found := int(starts.searchsorted(spot))) == len(starts):
                break
            self._records.append(first + found)
            self._offsets.append(int(starts[found]))

    def finish(self, records: int, end: int) -> Points:
        """For a whole file with so many records, the last of which ends at the offset `end`."""
        self.sum_up_to(self.size)
        self._begin_stretch(b"", end, 0)
        self.number(records, ints([end]))
        return self.so_far(self.size)

    def so_far(self, size: int) -> Points:
        """Of a file of this size."""
        count = len(self._records)
        leads, offsets = self._leads[:count], ints(self._offsets)
        rows = (
            *(self._positions[:count], self._records, offsets, offsets - self._origins[:count]),
            bounds_of(list(map(len, leads)))[1:],
            list(map(crc32c, leads)),
            [*self._sums, 0][:count],
        )
        return Points(np.array(rows, np.int64), size, leads=b"".join(leads))

    def _begin_stretch(self, lead: bytes, offset: int, history: int) -> None:
        self._sums.append(self._checksum)
        self._checksum = 0
        self._leads.append(lead)
        self._positions.append(self._summed)
        self._origins.append(offset - history)
        self._spots.append(offset)


def _lead(spot: Spot, history: bytes, last_byte: int) -> bytes:
    """The history, fillers, the header of the spot's block, and the rest of the spot's byte."""
    start = b""
    if history:
        deflater = zlib.compressobj(3, wbits=-zlib.MAX_WBITS)
        start = deflater.compress(history) + deflater.flush(zlib.Z_SYNC_FLUSH)
    within = spot.bit % 8
    missing = (within - spot.header_bits) % 8
    parts = [_ODD_FILLER] * (missing % 2)
    parts += [_EVEN_FILLER] * ((missing + missing % 2) % 8 // 2)
    parts.append(
        (int.from_bytes(spot.header, "little") % (1 << spot.header_bits), spot.header_bits)
    )
    parts += [(last_byte >> within, 8 - within)] * bool(within)
    joined = count = 0
    for bits, size in parts:
        joined, count = joined | bits << count, count + size
    return start + joined.to_bytes(count // 8, "little")
