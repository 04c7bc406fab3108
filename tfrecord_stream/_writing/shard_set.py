"""Divides frames among shards, and publishes them together with their indexes and schema."""

from __future__ import annotations

import array
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.arrays import Ints, ints
from .._core.features import Feature
from .._storage.discovery.file_names import DATA_SUFFIX
from .._storage.framing.sniff import Compression
from .._storage.index.index_file import encode_index
from .._storage.io.names import SHARD_NAME, shard_name, split
from .._storage.metadata.manifest import Entry
from .._storage.metadata.schema import encode_schema, schema_path
from .pending import PendingFile, already_exists, filled
from .target import AnyPublication, Target

DEFAULT_SHARD_BYTES = 256 << 20
# With these, files of another writer would match the same glob and share the schema.
_SUFFIXES = re.compile(rf"(\.({DATA_SUFFIX}|gz|zlib|idx|index|tfindex))*")


class _Shard(NamedTuple):
    data: PendingFile
    offsets: PendingFile | None
    records: int


def existing_files(prefix: str, target: Target) -> list[str]:
    """What an earlier set of this prefix has left, with any number of shards."""
    shards = _shards_among(target.filesystem.names(target.folder) or set(), split(prefix)[1])
    schema = schema_path(shard_name(prefix, 0, 1))
    return [os.path.join(target.folder, each) for each in shards] + [schema] * target.exists(schema)


class ShardSet:
    """The names depend on the number of shards, so all stay hidden until `publish`."""

    def __init__(
        self,
        prefix: str,
        target: Target,
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
        overwrite: bool,
    ) -> None:
        self._prefix, self._compression, self._overwrite = prefix, compression, overwrite
        self._max_bytes, self._max_records = max_bytes or 1 << 62, max_records or 1 << 62
        self._target = target
        self._replaceable()
        self._finished: list[_Shard] = []
        self._start_shard()

    def add(self, frame: bytes) -> None:
        records, end = len(self._offsets) - 1, self._offsets[-1] + len(frame)
        if records and (end > self._max_bytes or records == self._max_records):
            self.finish_shard()
            self._start_shard()
            end = len(frame)
        self._file.write(frame)
        self._offsets.append(end)

    def add_many(self, frames: Any, bounds: Ints) -> None:
        """Like `add`, for the consecutive frames between `bounds` in a buffer."""
        buffer: Any = memoryview(frames)
        while len(bounds) > 1:
            self.add(buffer[bounds[0] : bounds[1]])
            bounds = bounds[1:]
            ends = bounds[1:] + (self._offsets[-1] - bounds[0])
            room = self._max_records - (len(self._offsets) - 1)
            fitting = min(room, int(ends.searchsorted(self._max_bytes, side="right")))
            self._file.write(buffer[bounds[0] : bounds[fitting]])
            self._offsets.frombytes(ends[:fitting].tobytes())
            bounds = bounds[fitting:]

    def publish(self, features: Mapping[str, Feature] | None) -> list[str]:
        """Returns the paths of the shards."""
        self.finish_shard()
        with self._target.publishing() as publication:
            return self.stage(publication, features)

    @property
    def size(self) -> int:
        """The bytes in the finished shards."""
        return sum(shard.data.size for shard in self._finished)

    def stage(
        self, publication: AnyPublication, features: Mapping[str, Feature] | None
    ) -> list[str]:
        """Like `publish`, as a part of something larger. The last shard must be finished."""
        count = len(self._finished)
        paths = [shard_name(self._prefix, number, count) for number in range(count)]
        names = self._target.filesystem.names(publication.indexes) or ()
        indexed = {name.removesuffix(".idx") for name in names}
        for path in self._replaceable():
            publication.remove(path)
            publication.forget(os.path.basename(path))
        for name in _shards_among(indexed, os.path.basename(self._prefix)):
            publication.forget(name)
        if features:
            publication.add_side_file(schema_path(paths[0]), encode_schema(features))
        for path, (data, offsets, records) in zip(paths, self._finished, strict=True):
            entry = Entry(data.size, records, self._compression, data.version)
            publication.add_data(path, data, entry, self._overwrite)
            if offsets:
                index = f"{publication.indexes}/{os.path.basename(path)}.idx"
                publication.add_side_file(index, offsets)
        return paths

    def discard(self) -> None:
        self._file.discard()
        for shard in self._finished:
            shard.data.discard()
            if shard.offsets:
                shard.offsets.discard()

    def _replaceable(self) -> list[str]:
        old = existing_files(self._prefix, self._target)
        if old and not self._overwrite:
            raise already_exists(old[0])
        return old

    def _mark(self) -> str:
        return f"-{len(self._finished):05}"

    def _start_shard(self) -> None:
        self._file = self._target.open(self._prefix, self._compression, self._mark())
        self._offsets = array.array("q", [0])

    def finish_shard(self) -> None:
        self._file.finish()
        index = None
        if self._compression == "none":
            text = encode_index(ints(self._offsets))
            index = filled(self._target.open(f"{self._prefix}.idx", mark=self._mark()), text, False)
        self._finished.append(_Shard(self._file, index, len(self._offsets) - 1))


def _shards_among(names: set[str], base: str) -> list[str]:
    shards = filter(None, map(SHARD_NAME.fullmatch, names))
    return sorted(s[0] for s in shards if s[1] == base and _SUFFIXES.fullmatch(s[3] or ""))
