"""Keeps the seek points of a compressed file: in its index, in the cache, or in memory."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from ..._codec import backend
from ..._core.errors import Refusal, StaleIndexError
from ..._core.system import reading
from ..framing.cursor import Cursor
from ..framing.points import MAGIC, Point, Points
from ..framing.scan import EVERY, Scan, cache_path, scan, write_to_cache
from ..framing.sniff import Compression
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from .index_file import missing, stale


class Compressed(NamedTuple):
    info: FileInfo
    compression: Compression
    max_record_bytes: int
    # Empty if it has none.
    index_path: str


class Located:
    """A file's points, and the way to their leads. It holds no handle. Thread-safe."""

    def __init__(self, file: Compressed, points: Points, place: FileInfo | None) -> None:
        self.file, self.points, self.place = file, points, place
        # Whether the file is intact, once a stretch has differed from what was indexed.
        self.is_intact: bool | None = None

    @property
    def nbytes(self) -> int:
        return self.points.nbytes


class OpenIndex:
    """The `SeekIndex` of a cursor."""

    def __init__(self, located: Located, open_files: OpenFiles) -> None:
        self._located, self._open_files, self.points = located, open_files, located.points

    def point(self, number: int) -> Point:
        located = self._located
        read = functools.partial(_read, self._open_files, located.place)
        try:
            return (tried := located.points).point(number, read)
        except (Refusal, FileNotFoundError) as error:
            if located.file.index_path:
                raise self.stale(getattr(error, "cause", "it is gone")) from None
        # The cache may be emptied at any time.
        with self._turn():
            if located.points is tried:
                located.points = _scan(located.file, self._open_files).points or tried
        return located.points.point(number, read)

    def stale(self, cause: str) -> StaleIndexError:
        return stale(self._located.file.index_path, self._located.file.info, cause)

    def changed(self, position: int) -> StaleIndexError:
        return self.stale(f"the bytes from {position:,} on are not those that were indexed")

    def require_damage(self, position: int) -> None:
        """Only the file's own checksums can tell another file from a damaged one."""
        with self._turn():
            if self._located.is_intact is None:
                info, compression, *_ = self._located.file
                blocks = Cursor(self._open_files, info, compression, EVERY).blocks()
                self._located.is_intact = not any(block.fault for block in blocks)
        if self._located.is_intact:
            raise self.changed(position)

    def _turn(self) -> threading.Lock:
        """One thread reads the whole file for all."""
        return self._open_files.turn_at(hash(self._located.file.info.path))


def holds_points(path: str, open_files: OpenFiles) -> bool:
    """Other tools write offsets for a compressed file too, which are of no use."""
    index = open_files.info(path)
    return index is not None and open_files.read(index, 0, len(MAGIC)) == MAGIC


def read_points(file: Compressed, open_files: OpenFiles) -> Located:
    if (index := open_files.info(file.index_path)) is None:
        raise missing(file.index_path, open_files)
    try:
        points = Points.read(functools.partial(_read, open_files, index), index.size)
    except Refusal as error:
        raise stale(file.index_path, file.info, error.cause) from None
    if points.size != file.info.size:
        cause = (
            f"the file had {points.size:,} bytes when it was indexed, and has {file.info.size:,}"
        )
        raise stale(file.index_path, file.info, cause)
    return Located(file, points, index)


def scan_points(
    file: Compressed, open_files: OpenFiles, advance: Callable[[int], object] = bool
) -> tuple[Scan, Located]:
    """Through the cache."""
    info, variant = file.info, f"{file.compression} {file.max_record_bytes} {backend()}"
    version = open_files.source(info.path).cache_version(info)
    path = cache_path(info, f"points {variant}")
    if version is not None and (located := _from_cache(file, path, version, open_files)):
        advance(info.size)
        return Scan(located.points.records[-1], None), located
    found = _scan(file, open_files, advance)
    assert found.points
    if version is not None and not found.damage:
        write_to_cache(path, found.points.encoded(version))
        located = _from_cache(file, path, version, open_files)  # That leaves the leads on disk.
        if located:
            return found, located
    return found, Located(file, found.points, None)


def _scan(file: Compressed, open_files: OpenFiles, advance: Callable[[int], object] = bool) -> Scan:
    return scan(open_files, file.info, file.compression, file.max_record_bytes, advance=advance)


def _from_cache(file: Compressed, path: str, version: int, open_files: OpenFiles) -> Located | None:
    with contextlib.suppress(OSError, Refusal):
        entry = FileInfo(path, os.path.getsize(path), 0)
        points = Points.read(functools.partial(_read, open_files, entry), entry.size)
        if (points.size, points.cache_version) == (file.info.size, version):
            return Located(file, points, entry)
    return None


def _read(open_files: OpenFiles, index: FileInfo | None, offset: int, size: int) -> bytes:
    assert index
    if open_files.source(index.path).is_remote:
        return open_files.read(index, offset, size)
    # Another process may have written the same again, and checksums vouch for what is read.
    with reading(index.path) as opened:
        opened.seek(offset)
        return opened.read(size)
