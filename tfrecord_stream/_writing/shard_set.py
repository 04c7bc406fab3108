"""Divides frames among shards, and publishes them together with their indexes and schema."""

from __future__ import annotations

import array
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.arrays import Ints, ints
from .._core.features import Feature
from .._storage.discovery.file_names import DATA_SUFFIX
from .._storage.framing.sniff import Compression
from .._storage.index.index_file import encode_index
from .._storage.io.names import SHARD_NAME, shard_name, shown, split
from .._storage.metadata.manifest import Entry
from .._storage.metadata.schema import encode_schema, schema_path
from .claim import Claim, claim_for_writer, publish_or_set_aside
from .pending import PendingFile, filled
from .target import AnyPublication, Target

DEFAULT_SHARD_BYTES = 256 << 20
UNLIMITED = 1 << 62
# Globs and folders leave out hidden names, and Spark those that start with _.
SET_NAME = re.compile(r"(?![._])[^/*?[]+")
# With these, files of another writer would match the same glob and share the schema.
_SUFFIXES = re.compile(rf"(\.({DATA_SUFFIX}|gz|zlib|idx|index|tfindex))*")


class Shard(NamedTuple):
    """It is whole, and has no name yet."""

    data: PendingFile
    index_file: PendingFile
    records: int
    compression: Compression


class ShardCutter:
    """Divides frames among shards. Their names depend on how many they are, so they stay hidden."""

    def __init__(
        self,
        prefix: str,
        target: Target,
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
    ) -> None:
        self._prefix, self._target, self._compression = prefix, target, compression
        self._max_bytes, self._max_records = max_bytes or UNLIMITED, max_records or UNLIMITED
        self.finished: list[Shard] = []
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

    @property
    def is_empty(self) -> bool:
        return not self.finished and len(self._offsets) == 1

    def finish_shard(self) -> None:
        self._file.finish()
        offsets, records = ints(self._offsets), len(self._offsets) - 1
        if points := self._points:
            points.number(0, offsets)
            content = points.finish(records, self._offsets[-1]).encoded()
        else:
            content = encode_index(offsets)
        index = filled(self._target.open(f"{self._prefix}.idx", mark=self._mark()), content, False)
        self.finished.append(Shard(self._file, index, records, self._compression))

    def discard(self) -> None:
        self._file.discard()
        for shard in self.finished:
            shard.data.discard()
            shard.index_file.discard()

    def _mark(self) -> str:
        return f"-{len(self.finished):05}"

    def _start_shard(self) -> None:
        self._file = self._target.open(self._prefix, self._compression, self._mark())
        self._offsets, self._points = array.array("q", [0]), self._file.note_points()


class ShardSet(ShardCutter):
    """A whole set from one process."""

    def __init__(
        self,
        prefix: str,
        target: Target,
        max_bytes: int | None,
        max_records: int | None,
        compression: Compression,
        overwrite: bool,
    ) -> None:
        # Unlike PREFIX-*, this glob does not match the shards that already have the prefix.
        self._remedy = (
            f'Give each rank or process a prefix of its own, such as f"{shown(prefix)}_{{rank}}", '
            f'and read them all as "{shown(prefix)}_*"'
        )
        old = existing_files(prefix, target)
        self._claim = claim_for_writer(target, old, overwrite, self._remedy)
        super().__init__(prefix, target, max_bytes, max_records, compression)

    def publish(self, features: Mapping[str, Feature] | None) -> list[str]:
        """Returns the paths of the shards."""
        self.finish_shard()
        name = split(self._prefix)[1]

        def stage(publication: AnyPublication, target: Target, claim: Claim | None) -> list[str]:
            prefix = target.inside(name)
            return stage_set(publication, prefix, target, self.finished, features, claim)

        return publish_or_set_aside(self._claim, name, stage, self._remedy)


def stage_set(
    publication: AnyPublication,
    prefix: str,
    target: Target,
    shards: Sequence[Shard],
    features: Mapping[str, Feature] | None,
    claim: Claim | None,
) -> list[str]:
    """Has these shards replace the set of this prefix, if `claim` allows. Returns their paths."""
    paths = [shard_name(prefix, number, len(shards)) for number in range(len(shards))]
    old = existing_files(prefix, target)
    if claim:
        claim.redeem(publication, old, paths[0])
    stage_removal(publication, target, old, [split(prefix)[1]])
    if features:
        publication.add_side_file(schema_path(paths[0]), encode_schema(features))
    for path, (data, index, records, compression) in zip(paths, shards, strict=True):
        entry = Entry(data.size, records, compression, data.version, compression != "none")
        publication.add_data(path, data, entry)
        publication.add_side_file(f"{publication.indexes}/{split(path)[1]}.idx", index)
    return paths


def stage_removal(
    publication: AnyPublication, target: Target, paths: Iterable[str], sets: Collection[str]
) -> None:
    """Of these files, and of every index of the sets with these names."""
    for path in paths:
        publication.remove(path)
        publication.forget(split(path)[1])
    names = target.filesystem.names(publication.indexes) or ()
    for _, name in shards_among({name.removesuffix(".idx") for name in names}, sets):
        publication.forget(name)


def existing_files(prefix: str, target: Target) -> list[str]:
    """What an earlier set of this prefix has left, with any number of shards."""
    shards = shards_among(target.filesystem.names(target.folder) or set(), [split(prefix)[1]])
    schema = schema_path(shard_name(prefix, 0, 1))
    return [target.inside(name) for _, name in shards] + [schema] * target.exists(schema)


def shards_among(names: set[str], sets: Collection[str]) -> list[tuple[str, str]]:
    """The name of the set and that of the file, for each shard of the sets with these names."""
    shards = filter(None, map(SHARD_NAME.fullmatch, names))
    return sorted((s[1], s[0]) for s in shards if s[1] in sets and _SUFFIXES.fullmatch(s[3] or ""))
