"""The files of a dataset, which it counts. It holds no handle, and pickles."""

from __future__ import annotations

import contextlib
import hashlib
import multiprocessing
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..._core.arrays import bounds_of, ints
from ..._core.errors import TFRecordError
from ..._core.progress import progress_bar
from ..._core.slices import Span
from ..._core.threads import map_parallel
from ..._core.tuning import changes_in, tuned
from ..._core.warn import warn
from ..framing.cursor import MAX_RECORD_BYTES, Cursor
from ..framing.scan import Scan
from ..framing.sniff import Compression, sniff
from ..io.filesystem import CacheSpec, FileSystem
from ..io.info import FileInfo
from ..io.open_files import OpenFiles
from ..io.pickling import guarded, restored
from .file_table import COMPRESSIONS, PLAIN, Strings
from .offsets import Offsets
from .published import IndexMetadata, IndexPlace, find_abridged
from .seek_index import holds_points

# A catalog that is unpickled without its secrets looks for them among these.
_remote: weakref.WeakValueDictionary[int, Catalog] = weakref.WeakValueDictionary()


def _this_run() -> str:
    """The same in a program and in the workers that it starts, by any method."""
    return hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:16]


class Catalog(Offsets):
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
        super().__init__(infos, filesystem, compression, max_record_bytes, needs_offsets)
        if count:
            with contextlib.closing(OpenFiles(filesystem)) as open_files:
                self._count(infos, find_abridged(infos, index, filesystem), count, open_files)
            self._prepare_paging()
        if self.is_remote:
            _remote[id(self)] = self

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
            "compressions": [COMPRESSIONS[code] for code in self._compressions.tolist()],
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
        catalog._index_paths = Strings(plain["index_paths"])
        catalog._compressions[:] = list(map(COMPRESSIONS.index, plain["compressions"]))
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
        narrow._index_paths = Strings(self._index_paths[file] for file in files.tolist())
        for new, old in enumerate(files.tolist()):
            if old in self._offsets:
                narrow._remember(new, self._offsets[old])
            if old in self._faults:
                narrow._faults[new] = self._faults[old]
        narrow._prepare_paging()
        return narrow

    def _count(
        self,
        infos: list[FileInfo],
        published: list[IndexMetadata],
        count: bool | Literal["auto"],
        open_files: OpenFiles,
    ) -> None:
        threads = self.filesystem.parallel_files(infos)
        self._compressions[:] = [COMPRESSIONS.index(each.compression) for each in published]
        if self._declared:
            for file in np.flatnonzero(self._compressions).tolist():
                if published[file].compression != self._declared:
                    sniff(open_files, infos[file], self._declared)
        paths = [each.index_path for each in published]
        self._index_paths = Strings(paths)
        unknown = [n for n, each in enumerate(published) if each.records is None]
        if count == "auto" and not self._is_cheap(unknown, open_files, threads):
            return
        counts = ints([each.records or 0 for each in published])
        is_plain = self._compressions == PLAIN
        # A plain file without an index is scanned when it is first read, unless that is a download.
        is_free = self._needs_offsets or not self.is_remote
        self.has_offsets[:] = is_plain & (
            is_free or [not self._needs_download(n) for n in range(len(self))]
        )
        # Those that have a count, and no seek points yet.
        closed = []
        for file in np.flatnonzero(self._compressions > PLAIN).tolist():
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
                if located.points.are_inside or not self._is_small(file):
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
        self._index_paths = Strings(paths)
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
