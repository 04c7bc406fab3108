"""Turns the original's arguments into a pass of a pipeline."""

from __future__ import annotations

import dataclasses
import itertools
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from .._core.arrays import bounds_of
from .._core.checks import checked_weights, one_of, whole_number
from .._core.errors import error_of
from .._order.keyed import Use
from .._order.spec import OrderSpec, Sources
from .._order.state import State
from .._pipeline.build import build
from .._pipeline.fresh import fresh_state
from .._pipeline.options import Options, ReaderId
from .._pipeline.passes import ALONE, Pass
from .._pipeline.pipeline import Pipeline
from .._pipeline.source import Source
from .._pipeline.tables.base import Table
from .._storage.discovery.listing import Path
from .._storage.discovery.paths import describe_literal, normalise
from .._storage.framing.sniff import Compression
from .._storage.index.catalog import Catalog
from .._storage.io.credentials import WITHHELD
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown
from .._storage.records.refs import RecordRefs
from ._errors import translated

Decoder = Callable[[Catalog, RecordRefs], Table]
# Planning a window takes memory for each place in it, whether or not a record fills it.
_LARGEST_WINDOW = 1 << 22


class Split(NamedTuple):
    data_path: Path
    index_path: Path | None
    weight: float = 1.0


def splits_of(
    data_pattern: Path, index_pattern: Path | None, splits: Mapping[Any, float]
) -> list[Split]:
    """Those with a weight above 0."""

    def filled(pattern: Path, name: object) -> str:
        return os.fspath(pattern).format(name)

    return [
        Split(
            filled(data_pattern, name),
            None if index_pattern is None else filled(index_pattern, name),
            weight,
        )
        for name, weight in zip(splits, checked_weights(splits.items(), "ratio"), strict=True)
        if weight
    ]


def seed_or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else whole_number("seed", seed, -(1 << 63))


def describe(path: Path, filesystem: FileSystem) -> FileInfo:
    """The file of that very name: the original knows no globs."""
    if not os.fspath(path):
        raise FileNotFoundError("A path is empty. Name a file, or pass None for no index.")
    name = normalise(path)
    if WITHHELD in name:
        url = shown(name.replace(WITHHELD, ""))
        raise error_of(
            PermissionError,
            f"{url} cannot be read. This dataset comes from a pickle, which keeps no secrets, and "
            "lacks the password or query of its URLs",
            remedy="Assign the whole URLs to its attributes, or create it again with them",
            path=url,
        )
    info = describe_literal(name, filesystem)
    if info is None:
        raise FileNotFoundError(f"{shown(name)} does not exist. Check the path.")
    if info.is_folder:
        raise IsADirectoryError(f"{shown(name)} is a folder. Name a file in it.")
    return info


@dataclass(frozen=True)
class Job:
    """It opens the files anew for each pass, so they may change between passes."""

    splits: list[Split]
    decode: Decoder
    compression_type: str | None
    seed: int
    infinite: bool = False
    shuffle_queue_size: int | None = None

    def records(self, reader: ReaderId = ALONE, epoch: int = 0) -> Iterator[Any]:
        """This reader's part of a pass."""
        with translated(self.compression_type):
            pipeline = self.pipeline(needs_counts=reader.ranks > 1 and not self.infinite)
            order = self._order(pipeline, epoch, reader.ranks * reader.workers)
            first = self._first_position(pipeline.sources[0], order) if reader == ALONE else 0
            yield from Pass(pipeline, State.fresh(order, epoch, 1, first), reader)
            if first and not self.infinite:
                yield from itertools.islice(Pass(pipeline, State.fresh(order, epoch, 1)), first)

    def stretch(self, part: int, parts: int) -> Iterator[Any]:
        """One of `parts` runs of consecutive records, of a single file."""
        with translated(self.compression_type):
            pipeline = self.pipeline(needs_counts=True)
            count = pipeline.sources[0].records or 0
            first, end = (count * edge // parts for edge in (part, part + 1))
            records = Pass(pipeline, State.fresh(self._order(pipeline, 0, 1), 0, 1, first))
            yield from itertools.islice(records, end - first)

    def pipeline(self, needs_counts: bool) -> Pipeline:
        """Like the original it scans nothing before the first record, unless it `needs_counts`."""
        declared: Compression | None = one_of(
            "compression_type", self.compression_type, None, "gzip", "zlib"
        )
        filesystem = FileSystem()
        infos = [describe(split.data_path, filesystem) for split in self.splits]
        indexes = [
            describe(split.index_path, filesystem).path
            for split in self.splits
            if split.index_path is not None
        ]
        # Offsets cannot be sought in a compressed file, and its count is known only by inflating.
        uses_indexes = bool(indexes) and not declared
        catalog = Catalog(
            infos,
            filesystem,
            count=uses_indexes or needs_counts,
            index=indexes if uses_indexes else None,
            compression=declared,
        )
        options = Options(
            shuffle=self._queue_size() > 1,
            seed=self.seed,
            stop="never" if self.infinite else "all",
            # A Python object for every value needs the GIL, so threads would gain little. Without
            # them, an iterator also goes on in a forked child.
            threads=0,
        )
        sources = Sources([split.weight for split in self.splits], bounds_of([1] * len(infos)))
        return build(
            dataclasses.replace(Source.of(catalog, sources, options), selection=self.decode)
        )

    def _queue_size(self) -> int:
        return whole_number("shuffle_queue_size", self.shuffle_queue_size or 0, 0)

    def _order(self, pipeline: Pipeline, epoch: int, readers: int) -> OrderSpec:
        order = fresh_state(pipeline, epoch, readers).order
        if not order.shuffle:
            return order
        # Tiny windows are slow. The engine's default is more memory than a small queue asks for.
        window = max(self._queue_size(), order.window // 8, min(order.window, 256))
        return replace(order, window=min(window, _LARGEST_WINDOW))

    def _first_position(self, source: Source, order: OrderSpec) -> int:
        """With an index the original starts anywhere, which loops that break off early rely on.

        A shuffled order does so by itself. A finite mix must start at its beginning, because its
        weights hold only until a split ends.
        """
        is_finite_mix = len(self.splits) > 1 and not self.infinite
        if not source.has_offsets or order.shuffle or is_finite_mix or not source.records:
            return 0
        return order.key(Use.ROTATION) % source.records
