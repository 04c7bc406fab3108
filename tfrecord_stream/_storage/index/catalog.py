"""The files of a dataset, with their counts and offsets. It holds no handle, and pickles."""

from __future__ import annotations

import contextlib
import hashlib
import multiprocessing
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..._codec.frames import frame_size
from ..._codec.interface import HEADER_SIZE
from ..._core.arrays import Ints, bounds_of, ints
from ..._core.errors import Fault, StaleIndexError, TFRecordError
from ..._core.progress import progress_bar
from ..._core.slices import Span
from ..._core.threads import map_parallel
from ..._core.tuning import changes_in, tuned
from ..._core.warn import warn
from ..framing.cursor import MAX_RECORD_BYTES, Cursor
from ..framing.recount import fit_to_count
from ..framing.scan import CACHED_OFFSETS, EVERY, Scan, cached, scan
from ..framing.sniff import Compression, sniff
from ..io.filesystem import CacheSpec, FileSystem
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from ..io.pickling import guarded, restored
from .index_file import check_against_data, decode_index, missing, stale
from .paged import PagedOffsets
from .published import IndexMetadata, IndexPlace, find_abridged, in_full
from .seek_index import Compressed, Located, OpenIndex, holds_points, read_points, scan_points

_COMPRESSIONS: tuple[Compression | None, ...] = (None, "none", "gzip", "zlib")
_PLAIN = _COMPRESSIONS.index("none")
# A catalog that is unpickled without its secrets looks for them among these.
_remote: weakref.WeakValueDictionary[int, Catalog] = weakref.WeakValueDictionary()


def _this_run() -> str:
    """The same in a program and in the workers that it starts, by any method."""
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]


class _Strings:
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


class Catalog:
    """Thread-safe without locks, so a fork at any moment leaves it usable."""

    def __init__(
        self,
        infos: list[FileInfo],
        filesystem: FileSystem,
        *,
        count: bool | Literal["auto"] = "auto",
        index: IndexPlace = None,
        compression: Compression | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        needs_offsets: bool = False,
    ) -> None:
        """`needs_offsets` is for random access: it finds all offsets, and keeps them."""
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
        self._needs_offsets = needs_offsets
        self._paths = _Strings(info.path for info in infos)
        self._versions = ints([info.version for info in infos])
        self._stamps = ints([info.stamp for info in infos])
        self._declared = compression
        self._compressions = np.zeros(len(infos), dtype=np.int8)
        self._index_paths = _Strings([])
        self._offsets: OrderedDict[int, Ints | Located] = OrderedDict()
        self._offset_bytes = 0
        self._faults: dict[int, dict[int, Fault]] = {}
        self._paged: PagedOffsets | None = None
        if count:
            with contextlib.closing(OpenFiles(filesystem)) as open_files:
                self._count(infos, find_abridged(infos, index, filesystem), count, open_files)
            self._prepare_paging()
        if self.is_remote:
            _remote[id(self)] = self

    def __len__(self) -> int:
        return len(self.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog.from_plain, (self.to_plain(),)

    def to_plain(self, *, is_for_tasks: bool = False) -> dict[str, Any]:
        """What was found out about the files, as builtins and arrays. It is a stored format.

        Its pickle has no secrets, unless multiprocessing makes it, or it `is_for_tasks` of Spark.
        """
        return {
            **(self._access() if is_for_tasks else guarded(self._access())),
            "sizes": self.sizes,
            "versions": self._versions,
            "stamps": {_this_run(): self._stamps},
            "record_bounds": self.record_bounds,
            "margins": self.margins if self.margins.any() else None,
            "has_offsets": self.has_offsets,
            "compressions": [_COMPRESSIONS[code] for code in self._compressions.tolist()],
            "learnt_counts": dict(self.learnt_counts),
            "compression": self._declared,
            "needs_offsets": self._needs_offsets,
            "max_record_bytes": self.max_record_bytes,
            "cache": self.filesystem.cache and tuple(self.filesystem.cache),
            "tuning": changes_in(self.filesystem.tuning),
        }

    def _access(self) -> dict[str, Any]:
        """The part of the plain form that may hold secrets."""
        withheld = self.filesystem.withheld
        return {
            "paths": self.paths(),
            "index_paths": self._index_paths.tolist(),
            "storage_options": self.filesystem.storage_options,
            **({"withheld": withheld} if withheld else {}),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Catalog:
        """It touches no file. Offsets, and the damage that they show, are found again on demand."""
        others = (other._access() for each in _remote.valuerefs() if (other := each()))
        plain, cache = restored(plain, others), plain.get("cache")
        with tuned(**plain["tuning"]):
            filesystem = FileSystem(plain["storage_options"], cache and CacheSpec(*cache))
        filesystem.withheld = plain.get("withheld", ())
        catalog = cls(
            list(map(FileInfo, plain["paths"], plain["sizes"], plain["versions"])),
            filesystem,
            count=False,
            compression=plain["compression"],
            max_record_bytes=plain["max_record_bytes"],
            needs_offsets=plain["needs_offsets"],
        )
        catalog.record_bounds, catalog.has_offsets = plain["record_bounds"], plain["has_offsets"]
        # Workers get the stamps. A later run may read a copy of the files, whose stamps differ.
        catalog._stamps = plain.get("stamps", {}).get(_this_run(), catalog._stamps)
        if plain.get("margins") is not None:
            catalog.margins = plain["margins"]
        catalog.learnt_counts = dict(plain["learnt_counts"])
        catalog._index_paths = _Strings(plain["index_paths"])
        catalog._compressions[:] = list(map(_COMPRESSIONS.index, plain["compressions"]))
        catalog._prepare_paging()
        return catalog

    def narrowed(self, spans: Sequence[Span]) -> Catalog:
        """Of a counted catalog of whole files, these records. Each span is one of its files."""
        files, firsts, counts = ints(spans).T
        narrow = Catalog(
            list(map(self.info, files.tolist())),
            self.filesystem,
            count=False,
            compression=self._declared,
            max_record_bytes=self.max_record_bytes,
            needs_offsets=self._needs_offsets,
        )
        narrow.record_bounds, narrow.has_offsets = bounds_of(counts), self.has_offsets[files]
        narrow.margins = np.column_stack([firsts, self.counts()[files] - firsts - counts])
        narrow._compressions = self._compressions[files]
        narrow._index_paths = _Strings(self._index_paths[file] for file in files.tolist())
        for new, old in enumerate(files.tolist()):
            if old in self._offsets:
                narrow._remember(new, self._offsets[old])
            if old in self._faults:
                narrow._faults[new] = self._faults[old]
        narrow._prepare_paging()
        return narrow

    @property
    def is_on_disk(self) -> bool:
        """Whether the files are local, or will all be in a disk cache once they have been read."""
        if not self.is_remote or not (cache := self.filesystem.cache):
            return not self.is_remote
        return bool(self._versions.all()) and cache.has_room_for(int(self.sizes.sum()))

    @property
    def has_record_offsets(self) -> np.typing.NDArray[np.bool_]:
        """For each file, whether any record can be read by itself."""
        return np.asarray(self.has_offsets & (self._compressions == _PLAIN))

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
        known = _COMPRESSIONS[int(self._compressions[file])]
        if known is None:
            known = sniff(open_files, self.info(file), self._declared)
            self._compressions[file] = _COMPRESSIONS.index(known)
        return known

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
        """None if the file has no seek points but its start."""
        if not self.has_offsets[file] or self._is_small(file):
            return None
        if not isinstance(located := self._offsets.get(file), Located):
            with open_files.turn_at(file):
                if not isinstance(located := self._offsets.get(file), Located):
                    found, located = self._load_points(file, open_files)
                    self._require_count(file, found, self.records(file))
                    self._remember(file, located)
        has_any = len(located.points.positions) > 1 + located.points.is_whole
        return OpenIndex(located, open_files) if has_any else None

    def faults(self, file: int) -> dict[int, Fault]:
        """By record, the damage that came to light with the file's `offsets`."""
        return self._faults.get(file, {})

    def miscounted(self, file: int, found: str, records: int | None = None) -> StaleIndexError:
        records = self.records(file) if records is None else records
        cause = f"it counts {records:,} records, but the file holds {found}"
        return stale(self._index_path(file), self.info(file), cause)

    def _require_count(self, file: int, found: Scan, records: int) -> None:
        if found.records != records and not found.damage:
            raise self.miscounted(file, f"{found.records:,}", records)

    def _is_small(self, file: int) -> bool:
        """Whether a compressed file is entered as fast at its start."""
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

    def _count(
        self,
        infos: list[FileInfo],
        published: list[IndexMetadata],
        count: bool | Literal["auto"],
        open_files: OpenFiles,
    ) -> None:
        threads = self.filesystem.parallel_files(infos)
        self._compressions[:] = [_COMPRESSIONS.index(each.compression) for each in published]
        if self._declared:
            for file in np.flatnonzero(self._compressions).tolist():
                if published[file].compression != self._declared:
                    sniff(open_files, infos[file], self._declared)
        paths = [each.index_path for each in published]
        self._index_paths = _Strings(paths)
        unknown = [n for n, each in enumerate(published) if each.records is None]
        if count == "auto" and not self._is_cheap(unknown, open_files, threads):
            return
        counts = ints([each.records or 0 for each in published])
        is_plain = self._compressions == _PLAIN
        # A plain file without an index is scanned when it is first read, unless that is a download.
        is_free = self._needs_offsets or not self.is_remote
        self.has_offsets[:] = is_plain & (
            is_free or [not self._needs_download(n) for n in range(len(self))]
        )
        # Those that have a count, and no seek points yet.
        closed = []
        for file in np.flatnonzero(self._compressions > _PLAIN).tolist():
            self.has_offsets[file] = bool(paths[file]) or self._is_small(file)
            closed += [file] * (not self.has_offsets[file])
        is_cheap = self.sizes[closed].sum() <= self.filesystem.tuning.cheap_scan_bytes
        due = unknown + closed * bool(is_cheap or (self._needs_offsets and count is True))
        damage: dict[int, TFRecordError] = {}

        def count_one(file: int) -> None:
            if self.compression(file, open_files) == "none":
                result = self._count_plain(file, open_files, bar.update)
            else:
                if paths[file] and not holds_points(self._index_path(file), open_files):
                    paths[file] = ""
                result, located = self._load_points(file, open_files, bar.update, bool(paths[file]))
                if not self._is_small(file):
                    self._remember(file, located)
            if (known := published[file].records) is None:
                counts[file] = result.records
            else:
                self._require_count(file, result, known)
            self.has_offsets[file] = True
            if result.damage:
                damage[file] = result.damage

        with progress_bar("Counting records", int(self.sizes[due].sum())) as bar:
            map_parallel(count_one, due, threads)
        self._index_paths = _Strings(paths)
        self.record_bounds = bounds_of(counts)
        # No pass opens a file without records, so none would find that count to be wrong.
        hollow = np.flatnonzero((counts == 0) & (self.sizes > 0)).tolist()
        map_parallel(lambda file: self._require_empty(file, open_files), hollow, threads)
        if damage:
            warn(
                f"{len(damage)} of the {len(self)} files have damage that reading will meet. "
                f"The first is {damage[min(damage)]}",
            )

    def _require_empty(self, file: int, open_files: OpenFiles) -> None:
        compression, limit = self.compression(file, open_files), self.max_record_bytes
        if next(Cursor(open_files, self.info(file), compression, limit).blocks(1), None):
            raise self.miscounted(file, "more")

    def _count_plain(
        self, file: int, open_files: OpenFiles, advance: Callable[[int], object]
    ) -> Scan:
        offsets = self._read_index(file, open_files)
        result = (
            self._scan(file, open_files) if offsets is None else Scan(len(offsets) - 1, offsets)
        )
        if result.faults:
            self._faults[file] = dict(result.faults)
        assert result.offsets is not None
        self._remember(file, result.offsets)
        advance(self.sizes.item(file))
        return result

    def _is_cheap(self, files: list[int], open_files: OpenFiles, threads: int) -> bool:
        """Whether these files, which have no published count, can be counted quickly."""
        limit = self.filesystem.tuning.cheap_scan_bytes
        if self.sizes[files].sum() <= limit:
            return True
        is_download = {n: self._needs_download(n) for n in files}
        costly = int(self.sizes[[n for n in files if is_download[n]]].sum())

        def is_costly(file: int) -> bool:
            if self.compression(file, open_files) == "none":
                return False
            return not (path := self._index_path(file)) or not holds_points(path, open_files)

        rest = [n for n in files if not is_download[n]]
        while rest and costly <= limit:
            group, rest = rest[:256], rest[256:]
            costly += int(self.sizes[group][map_parallel(is_costly, group, threads)].sum())
        return costly <= limit

    def _needs_download(self, file: int) -> bool:
        """To find its offsets."""
        return not self._index_paths[file] and self.filesystem.source(self._paths[file]).is_remote

    def _index_path(self, file: int) -> str:
        return in_full(self._index_paths[file], self._paths[file])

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
