"""Checks the arguments of a dataset, and opens the files that they name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._core.arrays import bounds_of
from .._core.checks import one_of, whole_number
from .._order.spec import LastBatch, Shuffle, Sources, Stop
from .._storage.discovery.listing import Files, list_sources
from .._storage.index.catalog import Catalog
from .._storage.index.published import IndexPlace
from .._storage.io.filesystem import FileSystem


@dataclass(frozen=True)
class Options:
    batch_size: int | None
    shuffle: Shuffle
    shuffle_buffer: int | None
    seed: int
    stop: Stop
    steps_per_epoch: int | None
    last_batch: LastBatch
    lanes: int | None
    on_error: Literal["raise", "skip"]
    max_errors: int
    threads: int | None

    def __post_init__(self) -> None:
        for name, least in [
            ("batch_size", 1),
            ("shuffle_buffer", 1),
            ("steps_per_epoch", 1),
            ("lanes", 1),
            ("threads", 0),
        ]:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        object.__setattr__(self, "max_errors", whole_number("max_errors", self.max_errors, 0))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, -(1 << 63)))
        object.__setattr__(self, "shuffle", one_of("shuffle", self.shuffle, False, True, "global"))
        one_of("stop", self.stop, "all", "first", "never")
        one_of("last_batch", self.last_batch, "smaller", "drop", "pad")
        one_of("on_error", self.on_error, "raise", "skip")
        if self.shuffle_buffer and self.shuffle is not True:
            raise ValueError("shuffle_buffer applies only to shuffle=True. Pass that, or drop it.")
        if self.steps_per_epoch and self.stop != "never":
            raise ValueError('steps_per_epoch needs an endless stream. Pass stop="never" too.')
        if self.last_batch == "pad" and not self.batch_size:
            raise ValueError('last_batch="pad" needs batches. Pass batch_size to the stream.')


def open_catalog(
    files: Files,
    count: bool | Literal["auto"],
    index: IndexPlace,
    compression: str | None,
    storage_options: Mapping[str, Any] | None,
    max_record_bytes: int,
    needs_offsets: bool = False,
) -> tuple[Catalog, Sources]:
    count = one_of("count", count, "auto", True, False)
    if index is not None and not count:
        raise ValueError("count=False reads no index. Leave out one of the two arguments.")
    named = (compression or "none").lower() if isinstance(compression, str | None) else compression
    declared = one_of("compression", named, "auto", "none", "gzip", "zlib")
    limit = whole_number("max_record_bytes", max_record_bytes, 0)
    filesystem = FileSystem(storage_options)
    sources, weights = list_sources(files, filesystem)
    catalog = Catalog(
        [info for infos in sources for info in infos],
        filesystem,
        count=count,
        index=index,
        compression=None if declared == "auto" else declared,
        max_record_bytes=min(limit, 1 << 62),
        needs_offsets=needs_offsets,
    )
    return catalog, Sources(weights, bounds_of([len(infos) for infos in sources]))
