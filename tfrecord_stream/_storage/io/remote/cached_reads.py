"""Reads ranges of remote files through the blocks of a disk cache."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._codec import codec
from ...._codec.interface import FileRanges
from ...._core.arrays import Ints, bounds_of, groups, ints, ranges
from ...._core.machine import usable_cores
from ...._core.threads import map_parallel
from ...._core.tuning import Tuning
from ..info import FileInfo
from .cache import BlockCache
from .pages import header_of, header_sizes, read_checked

# The parts of a query that change whenever a URL is signed anew, on S3, GCS, CloudFront and Azure.
_SIGNATURE = re.compile(
    r"(?i)(?<=[?&])(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|policy|key-pair-id|sig|se|st)=[^&]*"
)
# A block's place in the queue for eviction is renewed once it is no longer among these.
_RECENT_BLOCKS = 4096


class _Blocks(NamedTuple):
    """Some ranges, cut at the borders of blocks."""

    # For each block: its file in the cache, its size, and its remote file and offset.
    paths: list[bytes]
    sizes: Ints
    origins: list[tuple[FileInfo, int]]
    # Rows of (block, start in it, size, start in the buffer), and where each range's begin.
    pieces: Ints
    bounds: Ints


class CachedReads:
    """Thread-safe. `fetch(target, info, offset)` downloads a block."""

    def __init__(
        self, cache: BlockCache, tuning: Tuning, fetch: Callable[[memoryview, FileInfo, int], None]
    ) -> None:
        self._cache, self._tuning, self._fetch = cache, tuning, fetch
        self._cores = usable_cores()
        use = functools.partial(_use, cache, tuning.cache_block_bytes)
        self._path = functools.lru_cache(_RECENT_BLOCKS)(use)

    def read(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], wanted: Ints, threads: int
    ) -> bool:
        """As `ByteSource.read_cached`."""
        blocks = self._locate(infos, wanted[wanted[:, 2] > 0])
        if not len(pieces := blocks.pieces):
            return True
        read = functools.partial(read_checked, buffer, blocks.paths, blocks.sizes)
        # `threads` is meant for requests, which wait. Reading a warm cache keeps a core busy.
        threads, size = min(threads, self._cores), int(pieces[:, 2].sum())
        parts = max(1, min(threads, len(pieces), size // self._tuning.read_bytes))
        return all(map_parallel(read, np.array_split(pieces, parts), threads))

    def fill(self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], wanted: Ints) -> None:
        """Like `read`, but it downloads and stores the blocks that are missing, in turn."""
        blocks = self._locate(infos, wanted[wanted[:, 2] > 0])
        read = functools.partial(read_checked, buffer, blocks.paths, blocks.sizes)
        for number, rows in groups(blocks.pieces[:, 0]):
            if read(pieces := blocks.pieces[rows]):
                continue
            with self._cache.turn_at(blocks.paths[number]) as is_locked:
                if read(pieces):
                    continue
                fetched = codec().allocate(int(blocks.sizes[number]))
                self._fetch(fetched.data, *blocks.origins[number])
                for _, start, size, place in pieces.tolist():
                    buffer[place : place + size] = fetched[start : start + size]
                if is_locked:
                    block = fetched.tobytes()
                    self._cache.store(blocks.paths[number], [header_of(block), block])

    def places(self, infos: Sequence[FileInfo], wanted: Ints) -> FileRanges:
        """Where rows of (index into `infos`, offset, size) lie, if they are there and whole."""
        blocks = self._locate(infos, np.column_stack([wanted, 0 * wanted[:, 0]]))
        pieces = blocks.pieces[:, :3].copy()
        pieces[:, 1] += header_sizes(blocks.sizes)[pieces[:, 0]]
        return FileRanges(pieces, blocks.paths, blocks.bounds)

    def _locate(self, infos: Sequence[FileInfo], wanted: Ints) -> _Blocks:
        (file, offset, size, place), width = wanted.T, self._tuning.cache_block_bytes
        counts = -(-(offset + size) // width) - offset // width
        own, numbers = np.repeat(np.arange(len(wanted)), counts), ranges(offset // width, counts)
        keys, block = np.unique(numbers * len(infos) + file[own], return_inverse=True)
        origins = [(infos[key % len(infos)], key // len(infos) * width) for key in keys.tolist()]
        start = np.maximum(offset[own], numbers * width)
        end = np.minimum((offset + size)[own], (numbers + 1) * width)
        pieces = [block, start - numbers * width, end - start, start + (place - offset)[own]]
        return _Blocks(
            [self._path(*each) for each in origins],
            ints([min(width, info.size - at) for info, at in origins]),
            origins,
            np.column_stack(pieces),
            bounds_of(counts),
        )


def _use(cache: BlockCache, width: int, info: FileInfo, offset: int) -> bytes:
    name = _SIGNATURE.sub("", info.path)
    return cache.use(f"{name} {info.size} {info.version} {width} {offset}")
