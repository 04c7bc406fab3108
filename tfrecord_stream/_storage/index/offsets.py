"""Loads the offsets and seek points of a dataset's files when they are needed, and keeps some."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from ..._codec import backend
from ..._codec.frames import frame_size
from ..._codec.interface import HEADER_SIZE
from ..._core.arrays import Ints, ints
from ..._core.errors import Fault
from ..framing.recount import fit_to_count
from ..framing.scan import CACHED_OFFSETS, EVERY, Scan, cached, scan
from ..framing.sniff import Compression
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from .file_table import FileTable
from .index_file import check_against_data, decode_index, missing
from .paged import PagedOffsets
from .seek_index import Compressed, Located, OpenIndex, read_points, scan_points


class Offsets(FileTable):
    def __init__(
        self,
        infos: list[FileInfo],
        filesystem: FileSystem,
        compression: Compression | None,
        max_record_bytes: int,
        needs_offsets: bool,
    ) -> None:
        super().__init__(infos, filesystem, compression, max_record_bytes)
        self._needs_offsets = needs_offsets
        self._offsets: OrderedDict[int, Ints | Located] = OrderedDict()
        self._offset_bytes = 0
        self._faults: dict[int, dict[int, Fault]] = {}
        self._paged: PagedOffsets | None = None

    def holds_offsets(self, file: int) -> bool:
        """Whether `offsets` would answer from memory."""
        return isinstance(self._offsets.get(file), np.ndarray)

    def look_up(
        self, files: Ints, firsts: Ints, counts: Ints, open_files: OpenFiles
    ) -> tuple[Ints, Ints]:
        """Which of these runs of records need no `offsets`, and their `count` + 1 offsets each."""
        if not (paged := self._paged):
            return ints([]), ints([])
        for file in paged.untried(files):
            if not self.holds_offsets(file) and not self._mark_index(paged, file, open_files):
                paged.refuse(file)
        if len(runs := np.flatnonzero(paged.knows(files))):
            offsets = paged.look_up(files[runs], firsts[runs], counts[runs], self._index_path)
            if offsets is not None:
                return runs, offsets
            paged.refuse(files[runs])
        return ints([]), ints([])

    def offsets(self, file: int, open_files: OpenFiles) -> Ints:
        """Where each record starts, at least up to `end`. For a file that `has_record_offsets`."""
        if isinstance(offsets := self._offsets.get(file), np.ndarray):
            return offsets
        with open_files.turn_at(file):  # Or each of its tracks would fetch the index.
            if isinstance(offsets := self._offsets.get(file), np.ndarray):
                return offsets
            found = self._load_offsets(file, open_files)
            assert found.offsets is not None
            if self._paged and found.cached_at:
                self._paged.add_cached(file, found.cached_at, CACHED_OFFSETS)
            else:
                self._remember(file, found.offsets)
        return found.offsets

    def seek_index(self, file: int, open_files: OpenFiles) -> OpenIndex | None:
        """None if the file is to be read from its start, without one."""
        if not self.has_offsets[file]:
            return None
        if not isinstance(located := self._offsets.get(file), Located):
            if self._is_small(file) and (self.is_remote or not self._index_paths[file]):
                return None
            with open_files.turn_at(file):
                if not isinstance(located := self._offsets.get(file), Located):
                    found, located = self._load_points(file, open_files)
                    self._require_count(file, found, self.records(file))
                    self._remember(file, located)
        # Even without points inside, an index tells whether the file is still whole.
        is_of_use = located.points.are_inside or located.file.index_path
        return OpenIndex(located, open_files) if is_of_use else None

    @property
    def lacks_points(self) -> bool:
        """Whether a large file would need the extension to get any."""
        if backend() == "native":
            return False
        compressed = np.flatnonzero(self.has_offsets & ~self.has_record_offsets).tolist()
        return not all(self._is_small(file) or self._index_paths[file] for file in compressed)

    def faults(self, file: int) -> dict[int, Fault]:
        """By record, the damage that came to light with the file's `offsets`."""
        return self._faults.get(file, {})

    def _require_count(self, file: int, found: Scan, records: int) -> None:
        if found.records != records and not found.damage:
            raise self.miscounted(file, f"{found.records:,}", records)

    def _is_small(self, file: int) -> bool:
        """Whether a compressed file is worth neither a scan nor a request for its points."""
        return self.sizes.item(file) <= self.filesystem.tuning.point_bytes // 2

    def _load_points(
        self,
        file: int,
        open_files: OpenFiles,
        advance: Callable[[int], object] = bool,
        uses_index: bool = True,
    ) -> tuple[Scan, Located]:
        info, compression = self.info(file), self.compression(file, open_files)
        path = self._index_path(file) if uses_index else ""
        compressed = Compressed(info, compression, self.max_record_bytes, path)
        if not path:
            return scan_points(compressed, open_files, advance)
        located = read_points(compressed, open_files)
        advance(info.size)
        return Scan(located.points.records[-1], None), located

    def _prepare_paging(self) -> None:
        budget, is_paged = self.filesystem.tuning.offsets_bytes, self.has_record_offsets
        if self.record_bounds is not None and 8 * self.counts()[is_paged].sum() > budget:
            self._paged = PagedOffsets(self.counts() * is_paged, self.sizes, budget)

    def _mark_index(self, paged: PagedOffsets, file: int, open_files: OpenFiles) -> bool:
        """Whether it is local and plainly right. Each read then checks its own entries."""
        path, info, records = self._index_path(file), self.info(file), self.records(file)
        if not path or self.filesystem.source(path).is_remote:
            return False
        if not (index := self.filesystem.info(path)) or not paged.add_index(
            file, index, open_files
        ):
            return False
        spots = ints([0, records // 2, records - 1])
        found = paged.look_up(np.full(3, file), spots, np.ones(3, np.int64), self._index_path)
        if found is None or (found[0], found[-1]) != (0, info.size):
            return False
        pairs = found.reshape(3, 2).tolist()[2 * self.is_remote :]
        return all(frame_size(open_files.read(info, a, HEADER_SIZE)) == b - a for a, b in pairs)

    def _load_offsets(self, file: int, open_files: OpenFiles) -> Scan:
        path, info = self._index_path(file), self.info(file)
        if self.margins[file, 1] and not path:
            start = self._scan(file, open_files, self.end(file))
            # Only a whole scan shows how many records a damaged stretch stands for.
            if start.offsets is not None and start.records == self.end(file) and not start.damage:
                return start
        if path:

            def read() -> Scan:
                offsets = self._read_index(file, open_files)
                assert offsets is not None
                return Scan(len(offsets) - 1, offsets)

            # Through the cache, a remote index can be paged too, and a machine fetches it once.
            source = self.filesystem.source(info.path)
            version = source.cache_version(info) if self._paged or source.is_remote else None
            found = cached(info, version, read, "index")
        else:
            found = self._scan(file, open_files)
            offsets, faults = fit_to_count(found, self.records(file))
            if faults:
                self._faults[file] = faults
            if faults or offsets is not found.offsets:
                found = Scan(len(offsets) - 1, offsets)
        if found.records != self.records(file):
            raise self.miscounted(file, f"{found.records:,}")
        return found

    def _read_index(self, file: int, open_files: OpenFiles) -> Ints | None:
        path, info = self._index_path(file), self.info(file)
        if not path:
            return None
        if self.filesystem.cache and (index := self.filesystem.info(path)):
            text: bytes | None = open_files.read(index, 0, index.size)
        else:
            text = self.filesystem.source(path).read_if_present(path)
        if text is None:
            raise missing(path, self.filesystem)
        offsets = decode_index(text, path, info)
        check_against_data(offsets, path, info, open_files)
        return offsets

    def _scan(self, file: int, open_files: OpenFiles, most: int = EVERY) -> Scan:
        """Of a plain file."""
        info, limit = self.info(file), self.max_record_bytes
        version = self.filesystem.source(info.path).cache_version(info)
        variant = f"first {most}" * (most != EVERY)
        return cached(info, version, lambda: scan(open_files, info, "none", limit, most), variant)

    def _remember(self, file: int, offsets: Ints | Located) -> None:
        if self._offsets.setdefault(file, offsets) is offsets:
            self._offset_bytes += offsets.nbytes
        # The files being read at the moment stay, however large they are.
        while (
            self._offset_bytes > self.filesystem.tuning.offsets_bytes
            and len(self._offsets) > self.filesystem.tuning.offsets_files
            and not self._needs_offsets
        ):
            self._offset_bytes -= self._offsets.popitem(last=False)[1].nbytes
