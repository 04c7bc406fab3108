"""Compares a compressed file with all of its seek points, while it is read for another purpose."""

from __future__ import annotations

from crc32c import crc32c

from ..framing.points import STRETCH_SUM
from ..io.blocks import Coming
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from ..io.source import ByteSource
from .seek_index import Compressed, OpenIndex, read_points


class PointCheck:
    """A cursor reads the file through it. Making it checks the index by itself."""

    def __init__(self, file: Compressed, open_files: OpenFiles) -> None:
        self._open_files = open_files
        self._index = index = OpenIndex(read_points(file, open_files), open_files)
        for number in range(1, len(index.points.positions) - 1):
            index.point(number)
        self._sums, self._reached = [0], 0

    def source(self, path: str) -> ByteSource:
        return self._open_files.source(path)

    def read(self, info: FileInfo, offset: int, size: int, coming: Coming | None = None) -> bytes:
        data, sums = self._open_files.read(info, offset, size, coming), self._sums
        while new := memoryview(data)[self._reached - offset :]:
            end = self._index.points.positions[len(sums)]
            sums[-1] = crc32c(part := new[: end - self._reached], sums[-1])
            self._reached += len(part)
            sums += [0] * (self._reached == end)
        return data

    def finish(self) -> None:
        """For a file that has turned out to be whole."""
        points = self._index.points
        for number, stored in enumerate(points.table[STRETCH_SUM].tolist()):
            if stored != self._sums[number]:
                raise self._index.changed(points.positions[number])
