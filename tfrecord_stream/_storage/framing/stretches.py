"""Reads a compressed file a stretch at a time, and checks each against its seek point."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Protocol

from crc32c import crc32c

from ..._core.errors import Fault, damage
from .points import STRETCH_SUM, Point, Points


class SeekIndex(Protocol):
    """One file's points, in the place where they are kept."""

    points: Points

    def point(self, number: int) -> Point: ...

    def stale(self, cause: str) -> Exception: ...

    def require_damage(self, position: int) -> None:
        """The stretch from there on differs from what was indexed. Raises if the file is whole."""


class BrokenStretch(Exception):
    """Internal. Reading can go on at the `next_record`."""

    def __init__(self, fault: Fault, next_record: int) -> None:
        self.fault, self.next_record = fault, next_record


class Stretches:
    """The input of one cursor. Not thread-safe.

    Inflating spreads damage to whatever copies from it, and may even give other whole records.
    So nothing of a broken stretch is inflated, and the cursor enters again at the next point.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], index: SeekIndex, most: int) -> None:
        """A fetch takes one stretch, or up to `most` bytes of those that are `needed`."""
        self._fetch, self.index, self.points, self._most = fetch, index, index.points, most
        # Where those bytes end.
        self.needed = 0
        self._held, self._start = memoryview(b""), 0

    def read(self, offset: int, size: int) -> bytes | memoryview:
        """The rest of the stretch, and the whole ones after it that have come with it."""
        positions = self.points.positions
        number = bisect_right(positions, offset) - 1
        if number == len(positions) - 1:  # The file's end, or what a scan did not get through.
            return self._fetch(offset, size)
        start, end = positions[number], positions[number + 1]
        if not self._start <= start < end <= self._start + len(self._held):
            limit = max(end, min(self.needed, start + self._most))
            reach = positions[bisect_right(positions, limit) - 1]
            self._held, self._start = memoryview(self._fetch(start, reach - start)), start
        last = number
        while last + 1 < len(positions) and self._is_whole(last):
            last += 1
        if last == number:
            self.index.require_damage(start)
            cause = f"the compressed data is damaged between the bytes {start:,} and {end:,}"
            raise BrokenStretch(damage(cause), self.points.records[number + 1])
        return self._held[offset - self._start : positions[last] - self._start]

    def _is_whole(self, number: int) -> bool:
        """False also if it is not held."""
        start, end = (each - self._start for each in self.points.positions[number : number + 2])
        stored = self.points.table.item(STRETCH_SUM, number)
        # Getting the GIL back would take longer than the checksum does.
        return end <= len(self._held) and crc32c(self._held[start:end], 0, 0) == stored
