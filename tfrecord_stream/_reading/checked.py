"""Reads a file from its start, and checks every frame. It uses no index, and trusts none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._codec import codec
from .._errors import Fault
from .._storage.catalog import Catalog
from .._storage.cursor import Block, Cursor
from .._storage.descriptors import Descriptors
from .._storage.filesystem import FileSystem
from .._storage.frames import Frames
from .._storage.indexing import NO_LIMIT
from .._storage.info import Info
from .decoding import frame_fault


class Checked(NamedTuple):
    block: Block
    frames: Frames
    # By row.
    faults: dict[int, Fault]


def plain_catalog(infos: list[Info], filesystem: FileSystem) -> Catalog:
    return Catalog(infos, filesystem, count=False, max_record_bytes=NO_LIMIT)


def read_checked(
    catalog: Catalog, file: int, descriptors: Descriptors, bar: Any = None, most: int = NO_LIMIT
) -> Iterator[Checked]:
    """The first `most` records. The progress bar advances by the file's bytes as stored."""
    info, compression = catalog.info(file), catalog.compression(file, descriptors)
    meter = _Meter(descriptors, bar)
    cursor = Cursor(meter, info, compression, catalog.max_record_bytes)
    for block in cursor.blocks(most):
        frames = Frames.of_blocks([(file, block)])
        rows = [0] if block.fault else codec().bad_frames(frames.buffers, frames.table)
        found = {row: frame_fault(frames, row, catalog) for row in rows}
        # The reader's own remedy names an argument that no command has.
        faults = {
            row: fault._replace(remedy="Copy the file again")
            for row, fault in found.items()
            if fault
        }
        yield Checked(block, frames, faults)


class _Meter:
    """Reports how far one file has been read, which a compressed file's records do not show."""

    def __init__(self, descriptors: Descriptors, bar: Any) -> None:
        self._descriptors, self._bar, self._reached = descriptors, bar, 0

    def read(self, info: Info, offset: int, size: int) -> bytes:
        data = self._descriptors.read(info, offset, size)
        if self._bar is not None and offset + len(data) > self._reached:
            self._bar.update(offset + len(data) - self._reached)
            self._reached = offset + len(data)
        return data
