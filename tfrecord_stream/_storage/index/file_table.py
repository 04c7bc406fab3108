"""What is known of each file of a dataset, in arrays."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from ..._core.arrays import Ints, ints
from ..._core.errors import StaleIndexError
from ..framing.sniff import Compression, sniff
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from .index_file import stale
from .published import in_full

COMPRESSIONS: tuple[Compression | None, ...] = (None, "none", "gzip", "zlib")
PLAIN = COMPRESSIONS.index("none")


class Strings:
    """Strings in two arrays: reference counts would copy a list's pages in every forked worker."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._text = os.fsencode("\0".join([*strings, ""]))
        ends = np.flatnonzero(np.frombuffer(self._text, dtype=np.uint8) == 0)
        self._bounds = np.append(0, ends + 1)

    def __getitem__(self, index: int) -> str:
        bounds = self._bounds
        return os.fsdecode(self._text[bounds.item(index) : bounds.item(index + 1) - 1])

    def tolist(self) -> list[str]:
        return os.fsdecode(self._text).split("\0")[:-1]


class FileTable:
    def __init__(
        self,
        infos: list[FileInfo],
        filesystem: FileSystem,
        compression: Compression | None,
        max_record_bytes: int,
    ) -> None:
        """`compression` is what the user has declared."""
        self.filesystem, self.max_record_bytes = filesystem, max_record_bytes
        self.sizes = ints([info.size for info in infos])
        self.is_remote = any(source.is_remote for source in filesystem.sources(infos))
        # The number of records to read before each file, and in all. None without counts.
        self.record_bounds: Ints | None = None
        # How many records a subset leaves out at the start and at the end of each file.
        self.margins = np.zeros((len(infos), 2), dtype=np.int64)
        # Without counts: those of the files read to their end, which a later pass can then skip.
        self.learnt_counts: dict[int, int] = {}
        # Whether it can be read from any record on. A compressed file has seek points for that.
        self.has_offsets = np.zeros(len(infos), dtype=bool)
        self._paths = Strings(info.path for info in infos)
        self._versions = ints([info.version for info in infos])
        self._stamps = ints([info.stamp for info in infos])
        self._declared = compression
        self._compressions = np.zeros(len(infos), dtype=np.int8)
        self._index_paths = Strings([])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_on_disk(self) -> bool:
        """Whether the files are local, or will all be in a disk cache once they have been read."""
        if not self.is_remote or not (cache := self.filesystem.cache):
            return not self.is_remote
        return bool(self._versions.all()) and cache.has_room_for(int(self.sizes.sum()))

    @property
    def has_record_offsets(self) -> np.typing.NDArray[np.bool_]:
        """For each file, whether any record can be read by itself."""
        return np.asarray(self.has_offsets & (self._compressions == PLAIN))

    def info(self, file: int) -> FileInfo:
        size, version = self.sizes.item(file), self._versions.item(file)
        return FileInfo(self._paths[file], size, version, False, self._stamps.item(file))

    def paths(self) -> list[str]:
        return self._paths.tolist()

    def records(self, file: int) -> int:
        """All that the file holds, within the subset or not."""
        return self.end(file) + int(self.margins[file, 1])

    def counts(self, files: slice = slice(None)) -> Ints:
        """The `records` of these files."""
        assert self.record_bounds is not None
        chosen = self.record_bounds[1:][files] - self.record_bounds[:-1][files]
        return ints(chosen + self.margins[files].sum(axis=1))

    def end(self, file: int) -> int:
        """The number of the record after the last that is read from the file."""
        bounds = self.record_bounds
        assert bounds is not None
        return int(self.margins[file, 0] + bounds[file + 1] - bounds[file])

    def compression(self, file: int, open_files: OpenFiles) -> Compression:
        known = COMPRESSIONS[int(self._compressions[file])]
        if known is None:
            known = sniff(open_files, self.info(file), self._declared)
            self._compressions[file] = COMPRESSIONS.index(known)
        return known

    def miscounted(self, file: int, found: str, records: int | None = None) -> StaleIndexError:
        records = self.records(file) if records is None else records
        cause = f"it counts {records:,} records, but the file holds {found}"
        return stale(self._index_path(file), self.info(file), cause)

    def _index_path(self, file: int) -> str:
        return in_full(self._index_paths[file], self._paths[file])
