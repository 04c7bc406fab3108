"""A file system that is open for reading records."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._codec.interface import FileRanges
from ..._core.arrays import Ints, equal_runs, ints
from ..._core.threads import map_parallel
from .blocks import BlockReader, Coming
from .filesystem import FileSystem
from .info import FileInfo
from .source import ByteSource

_T = TypeVar("_T")
_TURNS = 251
# Larger bytes objects get fresh pages, which cost more than the read does.
_WORTH_REUSING = 128 << 10


class OpenFiles(FileSystem):
    """Its own sources hold the descriptors and requests of one process, until `close`.

    Thread-safe. Every read ends by checking that the file is still the one that was listed.
    """

    def __init__(
        self, filesystem: FileSystem, job_bytes: int = 0, blocks: BlockReader | None = None
    ) -> None:
        """It may share the `blocks` of another, if both are closed together."""
        super().__init__(filesystem.storage_options, filesystem.cache)
        self.tuning, self._is_closed = filesystem.tuning, False
        self.job_bytes, self.withheld = job_bytes, filesystem.withheld
        self.blocks = blocks or BlockReader(self.tuning)
        self._turns: dict[int, threading.Lock] = {}

    def turn_at(self, file: int) -> threading.Lock:
        """For work on a file that one thread should do for all."""
        return self._turns.setdefault(file % _TURNS, threading.Lock())

    def source(self, path: str) -> ByteSource:
        source = super().source(path)
        self.require_open()  # Checked last, since `close` cannot reach a source made after it.
        return source

    def require_open(self) -> None:
        if self._is_closed:
            raise CancelledError

    def read(self, info: FileInfo, offset: int, size: int, coming: Coming | None = None) -> bytes:
        """`size` bytes, or as many as lie before the end of the file.

        If more is `coming`, the result may be a view that stands in for bytes, and in a remote file
        the rest is fetched ahead.
        """
        source, size = self.source(info.path), min(size, info.size - offset)
        if size <= 0:
            return b""
        if not (source.is_remote or (coming and size >= _WORTH_REUSING)):
            return source.read(info, offset, size)
        if coming and source.is_remote:
            return self.blocks.read(source, info, offset, size, coming)
        self.read_into(buffer := codec().allocate(size), [info], ints([[0, offset, size, 0]]))
        return cast(bytes, buffer.data) if coming else buffer.tobytes()

    def read_into(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int = 1
    ) -> None:
        """Reads rows of (index into `infos`, offset, size, start in `buffer`), sorted by file."""
        if len(sources := self.sources(infos)) == 1:
            if not (source := sources.pop()).is_remote:
                source.read_into(buffer, infos, ranges, threads)
            elif not source.read_cached(buffer, infos, ranges, threads):
                self.blocks.read_into(source, buffer, infos, ranges)
            return

        def read_file(run: tuple[int, slice]) -> None:
            file, rows = run
            self.read_into(buffer, [infos[file]], ranges[rows] - ints([file, 0, 0, 0]))

        map_parallel(read_file, list(equal_runs(ranges[:, 0])), self.tuning.parallel_files)

    def lend(
        self, infos: Sequence[FileInfo], ranges: Ints, use: Callable[[FileRanges], _T]
    ) -> _T | None:
        """As that of `ByteSource`."""
        sources = self.sources(infos)
        return sources.pop().lend(infos, ranges, use) if len(sources) == 1 else None

    def close(self) -> None:
        """Also ends the work of threads that still read. It takes no lock: finalizers call it."""
        self._is_closed = True
        for source in self._sources.copy().values():
            source.close()
        self.blocks.close()
