"""Reads a compressed file a stretch at a time, and checks each against its seek point."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Protocol

from crc32c import crc32c

from ..io.inflow import Inflow
from .points import STRETCH_SUM, Point, Points


class SeekIndex(Protocol):
    """One file's points, in the place where they are kept."""

    points: Points

    def point(self, number: int) -> Point: ...

    def stale(self, cause: str) -> Exception: ...

    def require_damage(self, position: int) -> None:
        """The stretch from there on differs from what was indexed. Raises if the file is whole."""


class Stretches:
    """The input of one cursor. Not thread-safe.

    Inflating spreads damage to whatever copies from it, however far that is. So the input ends
    after a `broken` stretch, and the cursor enters again at the next point.
    """

    def __init__(
        self,
        fetch: Callable[[int, int], bytes],
        index: SeekIndex,
        ahead: int,
        most: int,
        inflow: Inflow | None,
    ) -> None:
        """A fetch takes up to `ahead` bytes that are `wanted`, or `most` that are `needed`.

        An `inflow` fetches all those in the background instead.
        """
        self._inflow = inflow
        if inflow:
            inflow.borders = index.points.positions
        self._ahead, self._most = ahead, most
        self._fetch, self.index, self.points = fetch, index, index.points
        self.broken: int | None = None
        # Where those bytes end.
        self.needed = self.wanted = 0
        self._held, self._start = memoryview(b""), 0

    def read(self, offset: int, size: int) -> bytes | memoryview:
        """The rest of the stretch."""
        positions = self.points.positions
        number = bisect_right(positions, offset) - 1
        if self.broken is not None and number > self.broken:
            return b""
        if number == len(positions) - 1:  # The file's end, or what a scan did not get through.
            return self._fetch(offset, size)
        start, end = positions[number], positions[number + 1]
        if not self._start <= start < end <= self._start + len(self._held):
            self._held, self._start = self._from(start, end), start
        stretch = self._held[start - self._start : end - self._start]
        if crc32c(stretch) != self.points.table.item(STRETCH_SUM, number):
            self.index.require_damage(start)
            self.broken = number
        return stretch[offset - start :]

    def _from(self, start: int, end: int) -> memoryview:
        """Whole stretches, at least up to `end`."""
        if self._inflow:
            self._inflow.limit = self.wanted
            return self._inflow.read(start, end - start)
        positions = self.points.positions
        limit = max(min(self.needed, start + self._most), min(self.wanted, start + self._ahead))
        reach = max(end, positions[max(0, bisect_right(positions, limit) - 1)])
        return memoryview(self._fetch(start, reach - start))
