"""Reads a file from its start, and checks every frame. It uses no index, and trusts none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._codec import codec
from .._core.errors import WITHOUT_SKIPPING, TFRecordError, reworded
from .._storage.framing.cursor import Block, Cursor
from .._storage.index.catalog import Catalog
from .._storage.index.indexing import NO_LIMIT
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.open_files import OpenFiles
from .._storage.io.source import ByteSource
from .._storage.records.refs import RecordRefs
from .decoding import frame_fault, locate


class Checked(NamedTuple):
    block: Block
    frames: RecordRefs
    # By row.
    errors: dict[int, TFRecordError]


def plain_catalog(infos: list[FileInfo], filesystem: FileSystem) -> Catalog:
    return Catalog(infos, filesystem, count=False, max_record_bytes=NO_LIMIT)


def read_checked(
    catalog: Catalog, file: int, open_files: OpenFiles, bar: Any = None, most: int = NO_LIMIT
) -> Iterator[Checked]:
    """The first `most` records. The progress bar advances by the file's bytes as stored."""
    info, compression = catalog.info(file), catalog.compression(file, open_files)
    meter = _Meter(open_files, bar)
    cursor = Cursor(meter, info, compression, catalog.max_record_bytes)
    for block in cursor.blocks(most):
        frames = RecordRefs.of_blocks([(file, block)])
        rows = [0] if block.fault else codec().bad_frames(frames.buffers, frames.table)
        found = {row: frame_fault(frames, row, catalog) for row in rows}
        errors = {
            row: reworded(locate(fault, frames, row, catalog), WITHOUT_SKIPPING)
            for row, fault in found.items()
            if fault
        }
        yield Checked(block, frames, errors)


class _Meter:
    """Reports how far one file has been read, which a compressed file's records do not show."""

    def __init__(self, open_files: OpenFiles, bar: Any) -> None:
        self._open_files, self._bar, self._reached = open_files, bar, 0

    def source(self, path: str) -> ByteSource:
        return self._open_files.source(path)

    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        data = self._open_files.read(info, offset, size)
        if self._bar is not None and offset + len(data) > self._reached:
            self._bar.update(offset + len(data) - self._reached)
            self._reached = offset + len(data)
        return data
