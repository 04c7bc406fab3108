"""Where the tasks of one job leave their files, until its driver publishes them.

Every attempt at a task writes under names of its own, and reports them. The driver takes the
report of one attempt for each task, and then removes the folder with all that is left in it. So it
does not matter how often a task runs, or where it is killed.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._core.errors import error_of
from .._core.threads import map_parallel
from .._core.warn import warn
from .._storage.framing.sniff import Compression
from .._storage.io.info import FileInfo
from .._storage.io.names import is_local, shown
from .pending import PendingFile, cannot_write
from .shard_set import Shard, ShardCutter
from .staging import StagedFile, staging_folder
from .target import AnyPublication, Target

# Marks. Tasks write only while the first is there, and nothing is removed while the second is.
_OPEN, _KEEP = "open", "keep"
_SWEEPS = 5


class Left(NamedTuple):
    """A whole file in the job's folder."""

    path: str
    size: int


class LeftShard(NamedTuple):
    data: Left
    index_file: Left
    records: int
    compression: Compression


class JobFolder:
    """It pickles. The driver may be another process at each step, as it is in Spark."""

    def __init__(self, target: Target) -> None:
        self.target, self.path = target, staging_folder(target.folder)
        self.filesystem = target.filesystem

    def create(self) -> None:
        if is_local(self.path):
            try:
                os.makedirs(self.path)
            except OSError as error:
                remedy = "Choose a folder that you can write to"
                raise cannot_write(self.target.folder, error, remedy) from None
        self._mark(_OPEN)

    def write_shards(
        self,
        fill: Callable[[ShardCutter], object] | None,
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
    ) -> list[LeftShard]:
        """One attempt at a task. No records give no shard; `fill=None` asks for an empty one."""
        attempt = _Attempt(self)
        cutter = ShardCutter(self.path, attempt, max_bytes, max_records, compression)
        try:
            if fill:
                fill(cutter)
                if cutter.is_empty:
                    return []
            cutter.finish_shard()
            return list(map(attempt.leave, cutter.finished))
        finally:
            cutter.discard()

    def require_open(self) -> None:
        if self.filesystem.info(f"{self.path}/{_OPEN}") is None:
            raise error_of(
                FileNotFoundError,
                f"This task does not see the job's folder {shown(self.path)}. The job has ended, "
                "or its machines do not share that file system",
                remedy="Write to a bucket, or to a folder that all of them mount under one name",
                path=shown(self.path),
            )

    def describe(self, file: Left) -> FileInfo:
        if (info := self.filesystem.info(file.path)) is None or info.size != file.size:
            raise error_of(
                FileNotFoundError,
                f"{shown(file.path)}, which a task wrote, is {'cut short' if info else 'gone'}",
                remedy="Run the job again, and leave the hidden folder alone meanwhile",
                path=shown(file.path),
            )
        return info

    def adopt(self, shards: list[LeftShard]) -> list[Shard]:
        """It checks them all, so call it before anything is replaced."""

        def adopt_file(file: Left) -> PendingFile:
            info = self.describe(file)
            return _AdoptedFile(info) if is_local(self.path) else _AdoptedObject(info, self)

        def adopt_shard(shard: LeftShard) -> Shard:
            data, index, records, compression = shard
            return Shard(adopt_file(data), adopt_file(index), records, compression)

        return map_parallel(adopt_shard, shards, self.filesystem.source(self.path).parallel_lookups)

    @contextlib.contextmanager
    def publishing(self, names: Iterable[str]) -> Iterator[AnyPublication]:
        """A bucket cannot undo. If this fails there, the folder may hold the only copy."""
        with self.target.publishing(names) as publication:
            yield publication
            if not is_local(self.path):
                self._mark(_KEEP)
        self.filesystem.source(self.path).remove(f"{self.path}/{_KEEP}")

    def remove(self) -> None:
        source = self.filesystem.source(self.path)

        def remove_file(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                source.remove(f"{self.path}/{name}")

        try:
            remove_file(_OPEN)  # First, so that a late task stops.
            # A task that is still running may rename or finish the files that it has open.
            for _ in range(_SWEEPS):
                names = self.filesystem.names(self.path) or set()
                if _KEEP in names:
                    return
                if not names:
                    break
                map_parallel(remove_file, list(names), source.parallel_lookups)
            source.remove_folder(self.path)
        except OSError as error:
            warn(f"{shown(self.path)} cannot be removed ({error}). Readers ignore it; delete it.")

    def _mark(self, name: str) -> None:
        self.filesystem.source(self.path).write(f"{self.path}/{name}", b"\n")


class _Attempt(Target):
    """One run of one task."""

    def __init__(self, job: JobFolder) -> None:
        super().__init__(job.path, job.filesystem)
        self._job = job

    def open(self, path: str, compression: Compression = "none", mark: str = "") -> PendingFile:
        self._job.require_open()
        if is_local(self.folder):
            return PendingFile(self._new_name(), compression)
        return StagedFile(self._new_name(), self.filesystem, compression)

    def leave(self, shard: Shard) -> LeftShard:
        """Gives up its files, which then outlive this process."""
        index = self._leave(shard.index_file)
        return LeftShard(self._leave(shard.data), index, shard.records, shard.compression)

    def _leave(self, file: PendingFile) -> Left:
        if isinstance(file, StagedFile):
            file.is_kept = True
            return Left(file.url, file.size)
        file.publish(path := self._new_name(), overwrite=True)
        return Left(path, file.size)

    def _new_name(self) -> str:
        return f"{self.folder}/{secrets.token_hex(12)}"


class _AdoptedFile(PendingFile):
    """It starts out finished."""

    def __init__(self, info: FileInfo) -> None:
        self._temporary, self._stat, self._published_as = info.path, os.stat(info.path), None
        self.size, self.version = info.size, info.version
        self._remove: Any = weakref.finalize(self, lambda: None)  # It goes with the job's folder.


class _AdoptedObject(StagedFile):
    def __init__(self, info: FileInfo, job: JobFolder) -> None:
        self.url, self._source = info.path, job.filesystem.source(info.path)
        self.size, self.version = info.size, info.version
