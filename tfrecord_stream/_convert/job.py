"""What every conversion shares: where its shards go, and what it reports."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._core.cluster import Cluster
from .._core.errors import ConfigError, Refusal, error_of, worded
from .._core.features import Feature
from .._core.progress import progress_bar
from .._core.system import usable_name
from .._storage.framing.sniff import Compression
from .._storage.io.names import shown, split
from .._writing.batch import CheckedBatch
from .._writing.claim import Claim, Conflict
from .._writing.encoder import encode_example
from .._writing.forms import SchemaBuilder
from .._writing.shard_set import Shard, ShardCutter, existing_files, stage_set
from .._writing.target import Target
from .spread import Spread

# Where a record came from, its features, and its feature lists.
Record: TypeAlias = tuple[str, dict[str, Any], dict[str, Any] | None]


class Rows(NamedTuple):
    """Many records."""

    place: str
    # As `write_batch` takes them.
    columns: Any


class Piece(NamedTuple):
    """Consecutive records that another machine can read. It pickles."""

    # Where they start, and about how many bytes they take.
    place: str
    size: int
    read: Callable[[], Iterable[Record | Rows]]


class Part(NamedTuple):
    """The records of one set of shards."""

    name: str
    # The file or folder that they come from.
    path: str
    size: int
    read: Callable[[], Iterable[Record | Rows]]
    # The same records, for a cluster.
    pieces: Callable[[], list[Piece]]
    # What else helps when a feature is refused.
    remedy: str = "leave it out by naming the others with --dataset"


class Made(NamedTuple):
    """A set of shards that is yet to be published."""

    name: str
    shards: list[Shard]
    features: Mapping[str, Feature] | None
    claim: Claim


class Written(NamedTuple):
    """For a report, so its URLs hold no password."""

    prefix: str
    paths: list[str]
    records: int
    features: Mapping[str, Feature] | None
    size: int


@dataclass(frozen=True)
class Destination:
    target: Target
    # Replaces the name that a source suggests.
    name: str | None
    max_bytes: int | None
    max_records: int | None
    compression: Compression
    overwrite: bool
    cluster: Cluster | None = None

    def prefix(self, name: str) -> str:
        # Globs and folders leave out hidden names, and Spark those that start with _.
        return self.target.inside(usable_name(name).replace("/", "_").lstrip("._") or "data")

    def claim(self, name: str) -> Claim:
        if (old := existing_files(self.prefix(name), self.target)) and not self.overwrite:
            raise error_of(
                FileExistsError,
                f"{shown(old[0])} exists",
                remedy="Pass another --name, or --overwrite",
                path=shown(old[0]),
            )
        with _explaining_conflicts():
            return Claim(self.target, old)

    @property
    def cutting(self) -> tuple[int | None, int | None, Compression]:
        return self.max_bytes, self.max_records, self.compression

    def open(self, name: str, cleanup: contextlib.ExitStack) -> ShardCutter:
        shards = ShardCutter(self.prefix(name), self.target, *self.cutting)
        cleanup.callback(shards.discard)
        return shards

    def publish(
        self, sets: Sequence[Made], side_files: Mapping[str, bytes], spread: Spread | None
    ) -> list[Written]:
        """All the sets and side files, or none."""
        written, names = [], [split(self.prefix(each.name))[1] for each in sets]
        place = spread.job if spread else self.target
        with _explaining_conflicts(), place.publishing(names) as publication:
            for path, content in side_files.items():
                publication.add_side_file(path, content)
            for name, shards, features, claim in sets:
                prefix, records = self.prefix(name), sum(each.records for each in shards)
                paths = stage_set(publication, prefix, self.target, shards, features, claim)
                size = sum(each.data.size for each in shards)
                written.append(
                    Written(shown(prefix), list(map(shown, paths)), records, features, size)
                )
        return written


def write_parts(
    parts: Sequence[Part], destination: Destination, side_files: Mapping[str, bytes] | None = None
) -> list[Written]:
    """Publishes all parts and side files, or none.

    The Refusal of a feature that could be stored flat is left for the caller.
    """
    claims = [(part, destination.claim(part.name)) for part in parts]
    if destination.cluster:
        with Spread(destination.cluster, destination.target) as spread:
            sets = [_make_on_cluster(*each, destination, spread) for each in claims]
            return destination.publish(sets, side_files or {}, spread)
    with contextlib.ExitStack() as cleanup:
        sets = []
        with progress_bar("Converting", sum(part.size for part in parts), " records") as bar:
            for part, claim in claims:
                shards = destination.open(part.name, cleanup)
                schema = _fill(part.read, part.path, part.remedy, shards, bar)
                shards.finish_shard()
                sets.append(Made(part.name, shards.finished, schema.features(), claim))
        return destination.publish(sets, side_files or {}, None)


@contextlib.contextmanager
def _explaining_conflicts() -> Iterator[None]:
    try:
        yield
    except Conflict as conflict:
        remedy = "Give each conversion a --name or an OUT_FOLDER of its own"
        raise conflict.error(remedy, ". This conversion has changed nothing") from None


def _make_on_cluster(part: Part, claim: Claim, destination: Destination, spread: Spread) -> Made:
    pieces, schema = part.pieces(), SchemaBuilder()
    fills = [functools.partial(_fill, piece.read, part.path, part.remedy) for piece in pieces]
    files, schemas = spread.encode(fills, [piece.size for piece in pieces])
    for piece, own in zip(pieces, schemas, strict=True):
        try:
            schema.merge(own)
        except Refusal as refusal:
            raise _placed(refusal, piece.place, part.path, part.remedy) from None
    return Made(part.name, spread.cut(files, *destination.cutting), schema.features(), claim)


def _fill(
    read: Callable[[], Iterable[Record | Rows]],
    path: str,
    remedy: str,
    shards: ShardCutter,
    bar: Any = None,
) -> SchemaBuilder:
    schema = SchemaBuilder()
    for item in read():
        try:
            records = _add(item, shards, schema)
        except Refusal as refusal:
            raise _placed(refusal, item[0], path, remedy) from None
        if bar is not None:
            bar.update(records)
    return schema


def _add(item: Record | Rows, shards: ShardCutter, schema: SchemaBuilder) -> int:
    """Returns the number of records."""
    if isinstance(item, Rows):
        batch = CheckedBatch(item.columns, has_schema=True)
        schema.merge(batch.schema)
        batch.encode(shards.add_many)
        return batch.records
    encoded = encode_example(item[1], item[2], has_schema=True)
    schema.add(encoded)
    shards.add(encoded.frame)
    return 1


def _placed(refusal: Refusal, place: str, path: str, remedy: str) -> Exception:
    refusal = refusal.after(f"{place}:")
    return refusal if refusal.key is not None else with_alternative(refusal, remedy, path)


def with_alternative(refusal: Refusal, remedy: str, path: str) -> ConfigError:
    return ConfigError(refusal.cause, remedy=(worded(refusal.remedy), remedy), path=path)


def abridged(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
