"""Looks at the first records of files, to learn their size, their features or their identity."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator

from ..._codec import codec
from ..._codec.interface import StoredRecord
from ..framing.cursor import Block, Cursor
from ..index.catalog import Catalog
from ..io.names import split
from ..io.open_files import OpenFiles
from .refs import RecordRefs

_SAMPLE_BYTES = 1 << 20
# As if this many cursors shared the memory, which keeps remote reads small.
_NEIGHBOURS = 256


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced numbers below `count`."""
    chosen = min(count, most)
    return [count * n // chosen for n in range(chosen)]


def sample_frames(catalog: Catalog, records_per_file: int = 64, files: int = 8) -> RecordRefs:
    """The first records of a few files. Some may be damaged."""
    blocks: list[tuple[int, Block]] = []
    for start in spread(len(catalog), files):
        blocks += first_blocks(catalog, range(start, len(catalog)), records_per_file, keep=True)
    return RecordRefs.of_blocks({(f, b.record): (f, b) for f, b in blocks}.values())


def sample_records(
    catalog: Catalog, records_per_file: int = 64, files: int = 8
) -> list[StoredRecord]:
    """What the readable ones among `sample_frames` hold."""
    frames = sample_frames(catalog, records_per_file, files)
    rows = (frames.table[row : row + 1] for row in range(len(frames)))
    return [record for row in rows for record in codec().records(frames.buffers, row, None)[0]]


def typical_frame_size(catalog: Catalog, files: slice) -> int:
    """The mean size of the records in these files, or of a sample; 0 if there are none."""
    if catalog.record_bounds is not None and catalog.has_record_offsets[files].all():
        return int(catalog.sizes[files].sum() // max(1, catalog.counts(files).sum()))
    numbers = range(len(catalog))[files]
    first = _mean_size(catalog, numbers)
    # The first records may be unlike the rest. The largest file is then likely to show it.
    largest = int(catalog.sizes[files].argmax())
    other = _mean_size(catalog, numbers[largest:]) if largest and not catalog.is_remote else 0
    # Below this, a window of the most records still fits, so the first guess does no harm.
    tuning = catalog.filesystem.tuning
    return other if other > max(2 * first, tuning.window_bytes // tuning.window_records) else first


def _mean_size(catalog: Catalog, files: range) -> int:
    found = first_blocks(catalog, files, 64, keep=False)
    blocks = [block for _, block in found if not block.fault]
    size = sum(int(block.bounds[-1] - block.bounds[0]) for block in blocks)
    return size // max(1, sum(block.records for block in blocks))


def fingerprint(catalog: Catalog) -> dict[str, int | str]:
    """Tells datasets apart, but not a dataset from its copy in another place."""
    joined = "".join([split(path)[1] + "/" for path in catalog.paths()])
    names = hashlib.sha256(joined.encode(errors="replace"))
    content = hashlib.sha256(catalog.sizes.astype("<i8").tobytes())
    with contextlib.closing(OpenFiles(catalog.filesystem)) as open_files:
        for info in map(catalog.info, spread(len(catalog), 8)):
            for offset in (0, max(0, info.size - 256)):
                content.update(open_files.read(info, offset, 256))
    subset = hashlib.sha256(catalog.margins.astype("<i8").tobytes()).hexdigest()[:16]
    return {
        **({"subset": subset} if catalog.margins.any() else {}),
        "files": len(catalog),
        "bytes": int(catalog.sizes.sum()),
        "names": names.hexdigest()[:16],
        "content": content.hexdigest()[:16],
    }


def first_blocks(
    catalog: Catalog, files: range, count: int, keep: bool
) -> Iterator[tuple[int, Block]]:
    """From the first of `files` that is not empty."""
    with contextlib.closing(OpenFiles(catalog.filesystem)) as open_files:
        for file in files:
            compression, limit = catalog.compression(file, open_files), catalog.max_record_bytes
            cursor = Cursor(open_files, catalog.info(file), compression, limit, _NEIGHBOURS)
            # One at a time, so that the sample does not depend on the sizes of reads.
            for _ in range(count):
                block = next(cursor.blocks(1, keep=keep), None)
                if block:
                    yield file, block
                if not block or block.offset + block.bounds[-1] > _SAMPLE_BYTES:
                    break
            if cursor.record:
                return
