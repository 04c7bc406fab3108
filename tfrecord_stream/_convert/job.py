"""What every conversion shares: where its shards go, and what it reports."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._core.errors import ConfigError, error_of
from .._core.features import Feature
from .._core.progress import progress_bar
from .._storage.framing.sniff import Compression
from .._writing.batch import Batch
from .._writing.encoder import Refusal, encode_example
from .._writing.forms import SchemaBuilder, ShapeRefusal
from .._writing.shard_set import ShardSet, existing_files
from .._writing.target import Target

# Where a record came from, its features, and its feature lists.
Record: TypeAlias = tuple[str, dict[str, Any], dict[str, Any] | None]


class Rows(NamedTuple):
    """Many records."""

    place: str
    # As `write_batch` takes them.
    columns: Any


@dataclass(frozen=True)
class Destination:
    target: Target
    # Replaces the name that a source suggests.
    name: str | None
    max_bytes: int | None
    max_records: int | None
    compression: Compression
    overwrite: bool

    def prefix(self, name: str) -> str:
        # Globs and folders leave out hidden names, and Spark those that start with _.
        return os.path.join(self.target.folder, name.replace("/", "_").lstrip("._") or "data")

    def open(self, name: str) -> ShardSet:
        prefix = self.prefix(name)
        if not self.overwrite and (old := existing_files(prefix, self.target)):
            raise error_of(
                FileExistsError,
                f"{old[0]} exists",
                remedy="Pass another --name, or --overwrite",
                path=old[0],
            )
        return ShardSet(
            prefix, self.target, self.max_bytes, self.max_records, self.compression, self.overwrite
        )


class Part(NamedTuple):
    """The records of one set of shards."""

    name: str
    # The file or folder that they come from.
    path: str
    size: int
    read: Callable[[], Iterable[Record | Rows]]
    # What else helps when a feature is refused.
    remedy: str = "leave it out by naming the others with --dataset"


class Written(NamedTuple):
    prefix: str
    paths: list[str]
    records: int
    features: Mapping[str, Feature] | None
    size: int


def write_parts(
    parts: Sequence[Part], destination: Destination, side_files: Mapping[str, bytes] | None = None
) -> list[Written]:
    """Publishes all parts and side files, or none. A ShapeRefusal is left for the caller."""
    sets: list[ShardSet] = []
    schemas = [SchemaBuilder() for _ in parts]
    try:
        for part in parts:
            sets.append(destination.open(part.name))
        with progress_bar("Converting", sum(part.size for part in parts), " records") as bar:
            for part, shards, schema in zip(parts, sets, schemas, strict=True):
                for item in part.read():
                    bar.update(_add(item, part, shards, schema))
                shards.finish_shard()
        written = []
        with destination.target.publishing() as publication:
            for path, content in (side_files or {}).items():
                publication.add_side_file(path, content)
            for part, shards, schema in zip(parts, sets, schemas, strict=True):
                described = schema.features()
                paths = shards.stage(publication, described)
                written.append(
                    Written(destination.prefix(part.name), paths, part.size, described, shards.size)
                )
        return written
    finally:
        for shards in sets:
            shards.discard()


def _add(item: Record | Rows, part: Part, shards: ShardSet, schema: SchemaBuilder) -> int:
    """Returns the number of records."""
    try:
        if isinstance(item, Rows):
            batch = Batch(item.columns, has_schema=True)
            schema.merge(batch.schema)
            batch.encode(shards.add_many)
            return batch.records
        encoded = encode_example(item[1], item[2], has_schema=True)
        schema.add(encoded)
        shards.add(encoded.frame)
        return 1
    except ShapeRefusal as refusal:
        refusal.place = item[0]
        raise
    except Refusal as refusal:
        raise ConfigError(
            f"{item[0]}: {refusal.problem}", remedy=(refusal.remedy, part.remedy), path=part.path
        ) from None


def abridged(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
