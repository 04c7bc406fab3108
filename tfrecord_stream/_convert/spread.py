"""A conversion on a cluster, which gives the shards that one machine would.

Where a shard ends depends on the sizes of all the records before it, so there are two rounds. First
each piece of the source becomes a plain file. Then each shard is copied together from those.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from .._core.arrays import Ints
from .._core.cluster import Cluster
from .._core.progress import progress_bar
from .._storage.framing.sniff import Compression
from .._storage.index.index_file import decode_index
from .._storage.io.open_files import OpenFiles
from .._writing.job_folder import JobFolder, LeftShard
from .._writing.shard_set import DEFAULT_SHARD_BYTES, UNLIMITED, Shard, ShardCutter
from .._writing.target import Target

_T = TypeVar("_T")
_READ_BYTES = 16 << 20


class _Run(NamedTuple):
    """Consecutive records of a file of the first round."""

    file: LeftShard
    first: int
    stop: int
    size: int


class Spread:
    """Leaving its `with` block removes whatever is not published."""

    def __init__(self, cluster: Cluster, target: Target) -> None:
        self._cluster, self.job = cluster, JobFolder(target)

    def __enter__(self) -> Spread:
        self.job.create()
        return self

    def __exit__(self, *_: object) -> None:
        self.job.remove()

    def encode(
        self, fills: Sequence[Callable[[ShardCutter], _T]], sizes: Sequence[int]
    ) -> tuple[list[LeftShard], list[_T]]:
        """Each of `fills` adds the records of one piece. Returns their files, and their results."""
        work = functools.partial(_encode, self.job)
        with progress_bar("Converting", sum(sizes)) as bar:
            made = self._cluster.map(work, fills, sizes, lambda n, _: bar.update(sizes[n]))
        return [file for files, _ in made for file in files], [result for _, result in made]

    def cut(
        self,
        files: list[LeftShard],
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
    ) -> list[Shard]:
        shards = list(_plan(self.job, files, max_bytes or UNLIMITED, max_records or UNLIMITED))
        sizes = [sum(run.size for run in runs) for runs in shards]
        work = functools.partial(_assemble, self.job, compression)
        with progress_bar("Writing shards", sum(sizes)) as bar:
            made = self._cluster.map(work, shards, sizes, lambda n, _: bar.update(sizes[n]))
        return self.job.adopt(made)


def _encode(job: JobFolder, fill: Callable[[ShardCutter], _T]) -> tuple[list[LeftShard], _T]:
    results: list[_T] = []
    files = job.write_shards(lambda to: results.append(fill(to)), DEFAULT_SHARD_BYTES, None, "none")
    return files, results[0]


def _plan(
    job: JobFolder, files: list[LeftShard], max_bytes: int, max_records: int
) -> Iterator[list[_Run]]:
    """The records of each shard, by the rule of `ShardCutter`. There is at least one."""
    runs: list[_Run] = []
    size = records = 0
    for file in files:
        if size + file.data.size <= max_bytes and records + file.records <= max_records:
            runs.append(_Run(file, 0, file.records, file.data.size))
            size, records = size + file.data.size, records + file.records
            continue
        offsets, first = _offsets(job, file), 0
        while first < file.records:
            fitting = int(offsets.searchsorted(offsets[first] + max_bytes - size, "right")) - 1
            # A record that is too large for any shard gets its own.
            stop = min(max(fitting, first + (not records)), first + max_records - records)
            if stop > first:
                runs.append(_Run(file, first, stop, int(offsets[stop] - offsets[first])))
                size, records, first = size + runs[-1].size, records + stop - first, stop
            if first < file.records:
                yield runs
                runs, size, records = [], 0, 0
    yield runs


def _assemble(job: JobFolder, compression: Compression, runs: list[_Run]) -> LeftShard:
    def fill(shard: ShardCutter) -> None:
        with contextlib.closing(OpenFiles(job.filesystem)) as open_files:
            for file, first, stop, _ in runs:
                info, bounds = job.describe(file.data), _offsets(job, file)[first : stop + 1]
                while len(bounds) > 1:
                    count = max(1, int(bounds.searchsorted(bounds[0] + _READ_BYTES, "right")) - 1)
                    start, end = int(bounds[0]), int(bounds[count])
                    frames = open_files.read(info, start, end - start)
                    shard.add_many(frames, bounds[: count + 1] - start)
                    bounds = bounds[count:]

    (shard,) = job.write_shards(fill if runs else None, None, None, compression)
    return shard


@functools.lru_cache(maxsize=1)  # One file may feed hundreds of a task's shards.
def _offsets(job: JobFolder, file: LeftShard) -> Ints:
    text = job.filesystem.source(file.index_file.path).read_if_present(file.index_file.path) or b""
    return decode_index(text, file.index_file.path, job.describe(file.data))
