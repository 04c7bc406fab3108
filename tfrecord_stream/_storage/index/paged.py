"""Offsets that stay in their local files, for datasets with too many to hold."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable

import numpy as np

from ..._codec import codec
from ..._codec.interface import FRAME_OVERHEAD
from ..._core.arrays import Ints, bounds_of, ints
from ..io.info import FileInfo
from ..io.open_files import OpenFiles

_UNKNOWN, _MARKED = 0, 1
_SHORTEST_PAGE, _READ_BYTES = 16, 16 << 20
# Two numbers of 18 digits, a space, and the end of a line on Windows.
_LONGEST_LINE = 39


class PagedOffsets:
    """Knows where every so many lines start in each index file, or where a scan was cached.

    Forked workers share the marks, and keep them from pass to pass. Every writer of a mark writes
    the same value, and the file's flag comes last, so no lock is needed.
    """

    def __init__(self, counts: Ints, sizes: Ints, budget: int) -> None:
        self._counts, self._sizes = counts, sizes
        # Narrow marks make pages half as long, and a look-up goes through its page.
        kind = np.dtype(np.uint32 if counts.max() < (1 << 32) // _LONGEST_LINE else np.int64)
        self._page = max(_SHORTEST_PAGE, -(-kind.itemsize * int(counts.sum()) // budget))
        self._firsts = bounds_of(-(-counts // self._page) + 1)
        # A page of this takes memory only once it has been written to.
        size = kind.itemsize * (len(counts) + int(self._firsts[-1]))
        shared = np.frombuffer(mmap.mmap(-1, size), kind)
        self._flags, self._marks = shared[: len(counts)], shared[len(counts) :]
        # The rest is this process's own.
        self._is_refused = np.zeros(len(counts), dtype=bool)
        self._cached_at = np.full(len(counts), -1)
        self._paths: dict[int, bytes] = {}

    def knows(self, files: Ints) -> np.typing.NDArray[np.bool_]:
        is_found = (self._flags[files] == _MARKED) | (self._cached_at[files] >= 0)
        return np.asarray(is_found & ~self._is_refused[files])

    def untried(self, files: Ints) -> list[int]:
        return sorted(set(files[~self.knows(files) & ~self._is_refused[files]].tolist()))

    def refuse(self, files: Ints | int) -> None:
        """Their offsets are to be loaded whole, which shows whatever is wrong with them."""
        self._is_refused[files] = True

    def add_cached(self, file: int, path: str, start: int) -> None:
        """The file at `path` holds the offsets as int64, from the byte `start` on."""
        self._paths[file] = os.fsencode(path)
        self._cached_at[file], self._is_refused[file] = start, False

    def add_index(self, file: int, index: FileInfo, open_files: OpenFiles) -> bool:
        """Whether it has one line for each record."""
        if index.size > _LONGEST_LINE * self._counts[file]:
            return False
        marks, lines = [ints([0])], 0
        for start in range(0, index.size, _READ_BYTES):
            text = codec().allocate(min(_READ_BYTES, index.size - start))
            open_files.read_into(text, [index], ints([[0, start, len(text), 0]]))
            ends, lines = codec().mark_lines(text, self._page, lines)
            marks.append(ends + start)
        if lines != self._counts[file] or not lines or text[-1] != ord("\n"):
            return False
        own = self._marks[self._firsts[file] : self._firsts[file + 1]]
        own[:] = np.concatenate([*marks, ints([index.size])])[: len(own)]
        self._flags[file] = _MARKED
        return True

    def look_up(
        self, files: Ints, firsts: Ints, counts: Ints, index_path: Callable[[int], str]
    ) -> Ints | None:
        """For each run, its `count` + 1 offsets. None if a file does not hold what it should."""
        distinct, owners = np.unique(files, return_inverse=True)
        for file in set(distinct.tolist()).difference(self._paths):
            self._paths[file] = os.fsencode(index_path(file))
        starts = ints(self._marks[self._firsts[files] + firsts // self._page])
        ends = self._marks[self._firsts[files] - (firsts + counts) // -self._page]
        table = np.column_stack([owners, starts, ends - starts, firsts % self._page, counts])
        if len(rows := np.flatnonzero(self._cached_at[files] >= 0)):
            table[rows, 1] = self._cached_at[files[rows]] + 8 * firsts[rows]
            table[rows, 2], table[rows, 3] = 8 * (counts[rows] + 1), -1
        offsets = codec().read_offsets([self._paths[file] for file in distinct.tolist()], table)
        if offsets is None:
            return None
        lasts = np.cumsum(counts + 1) - 1
        is_short = np.diff(offsets, append=0) < FRAME_OVERHEAD
        is_short[lasts] = False
        is_inside = (offsets[lasts] <= self._sizes[files]).all() and offsets.min() >= 0
        return offsets if is_inside and not is_short.any() else None
