"""Divides frames among shards, and publishes them together with their indexes and schema."""

from __future__ import annotations

import array
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from .._core.arrays import Ints, ints
from .._core.features import Feature
from .._storage.discovery.paths import DATA_SUFFIX
from .._storage.framing.sniff import Compression
from .._storage.index.index_file import encode_index
from .._storage.index.indexing import forget, index_folder
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import SHARD_NAME, shard_name
from .._storage.metadata.manifest import Entry, update_manifest
from .._storage.metadata.schema import encode_schema, schema_path
from .pending import PendingFile, already_exists

DEFAULT_SHARD_BYTES = 256 << 20
# With these, files of another writer would match the same glob and share the schema.
_SUFFIXES = re.compile(rf"(\.({DATA_SUFFIX}|gz|zlib|idx|index|tfindex))*")


class _Shard(NamedTuple):
    data: PendingFile
    offsets: PendingFile | None
    records: int


def existing_files(prefix: str) -> list[str]:
    """What an earlier set of this prefix has left, with any number of shards."""
    folder, name = os.path.split(prefix)
    shards = _shards_among(FileSystem().names(folder) or set(), name)
    schema = schema_path(shard_name(prefix, 0, 1))
    return [os.path.join(folder, each) for each in shards] + [schema] * os.path.lexists(schema)


class ShardSet:
    """The names depend on the number of shards, so all stay hidden until `publish`."""

    def __init__(
        self,
        prefix: str,
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
        overwrite: bool,
    ) -> None:
        self._prefix, self._compression, self._overwrite = prefix, compression, overwrite
        self._max_bytes, self._max_records = max_bytes or 1 << 62, max_records or 1 << 62
        self._replaceable()
        self._finished: list[_Shard] = []
        self._start_shard()

    def add(self, frame: bytes) -> None:
        records, end = len(self._offsets) - 1, self._offsets[-1] + len(frame)
        if records and (end > self._max_bytes or records == self._max_records):
            self._finish_shard()
            self._start_shard()
            end = len(frame)
        self._file.write(frame)
        self._offsets.append(end)

    def add_many(self, buffer: bytes, bounds: Ints) -> None:
        """Like `add`, for the consecutive frames between `bounds`."""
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
        self._finish_shard()
        count, indexes = len(self._finished), index_folder(self._prefix)
        paths = [shard_name(self._prefix, number, count) for number in range(count)]
        schema = _whole(schema_path(paths[0]), encode_schema(features)) if features else None
        os.makedirs(indexes, exist_ok=True)
        # All that needs space is written by now. The old set goes first: a crash then leaves
        # shards missing, which their names show, and never a mixture.
        old = self._replaceable()
        name = os.path.basename(self._prefix)
        indexed = {each.removesuffix(".idx") for each in FileSystem().names(indexes) or ()}
        names = [os.path.basename(path) for path in (*old, *paths)]
        forget(indexes, {*names, *_shards_among(indexed, name)})
        for path in old:
            os.unlink(path)
        if schema:
            schema.publish(schema_path(paths[0]), overwrite=self._overwrite)
        entries = {}
        for path, shard in zip(paths, self._finished, strict=True):
            name, found = (
                os.path.basename(path),
                shard.data.publish(path, overwrite=self._overwrite),
            )
            if shard.offsets:
                shard.offsets.publish(f"{indexes}/{name}.idx", overwrite=True)
            entries[name] = Entry(
                found.st_size, shard.records, self._compression, found.st_mtime_ns
            )
        update_manifest(indexes, entries)
        return paths

    def discard(self) -> None:
        self._file.discard()
        for shard in self._finished:
            shard.data.discard()
            if shard.offsets:
                shard.offsets.discard()

    def _replaceable(self) -> list[str]:
        old = existing_files(self._prefix)
        if old and not self._overwrite:
            raise already_exists(old[0])
        return old

    def _start_shard(self) -> None:
        self._file = PendingFile(self._prefix, self._compression)
        self._offsets = array.array("q", [0])

    def _finish_shard(self) -> None:
        self._file.finish()
        index = None
        if self._compression == "none":
            text = encode_index(ints(self._offsets))
            index = _whole(f"{self._prefix}.idx", text, is_durable=False)
        self._finished.append(_Shard(self._file, index, len(self._offsets) - 1))


def _shards_among(names: set[str], base: str) -> list[str]:
    shards = filter(None, map(SHARD_NAME.fullmatch, names))
    return sorted(s[0] for s in shards if s[1] == base and _SUFFIXES.fullmatch(s[3] or ""))


def _whole(path: str, content: bytes, is_durable: bool = True) -> PendingFile:
    file = PendingFile(path)
    try:
        file.write(content)
        file.finish(is_durable=is_durable)
    except BaseException:
        file.discard()
        raise
    return file
