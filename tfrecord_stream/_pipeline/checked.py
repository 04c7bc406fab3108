"""Reads a file from its start, and checks every frame. It uses no index, and trusts none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._codec import codec
from .._core.errors import WITHOUT_SKIPPING, TFRecordError, reworded
from .._storage.framing.cursor import Block, Cursor, Metered, Readable
from .._storage.index.catalog import Catalog
from .._storage.index.indexing import NO_LIMIT
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.open_files import OpenFiles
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
    catalog: Catalog,
    file: int,
    open_files: OpenFiles,
    bar: Any = None,
    most: int = NO_LIMIT,
    through: Readable | None = None,
) -> Iterator[Checked]:
    """The first `most` records. The progress bar advances by the file's bytes as stored."""
    info, compression = catalog.info(file), catalog.compression(file, open_files)
    meter = Metered(through or open_files, bool if bar is None else bar.update)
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
