"""`TFRecordStream`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

from .._core.features import Features
from .._order.spec import LastBatch, Shuffle, Stop
from .._pipeline.build import build, shorthand_steps
from .._pipeline.source import Source
from .._storage.discovery.listing import Files
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.published import IndexPlace
from .dataset import Stream, attach
from .tensors import TORCH


class TFRecordStream(Stream):
    """Streams TFRecord files, each record once, divided among ranks and DataLoader workers.

    Args:
        files: A path, glob, `name@N`, folder or URL; a list of those; or a dict of those to split
            ratios, which makes each one a source.
        features: None for everything, a list of names, a dict of name to "int", "float", "byte" or
            `Feature`, or "raw" for the payloads.
        subset: A slice of each source, such as "[:95%]", "[100:200]" or "[:10]+[-10:]".
        batch_size: With a size, items are dicts of tensors; without, records of NumPy values.
        shuffle: True shuffles in windows, with sequential reads. "global" is a true permutation.
        shuffle_buffer: Records in a window. The default follows from the record size.
        seed: With the epoch, it decides all randomness.
        stop: End when "all" sources have ended, with the "first", or "never".
        steps_per_epoch: With stop="never", the items that a rank gets in a pass.
        last_batch: Make it "smaller", "drop" it, or "pad" it and add a mask under `VALID`.
        transform: Applied to each record. A parameter named `rng` gets a keyed NumPy generator.
        batch_transform: The same, for each batch.
        rank: With `world_size`, overrides torch.distributed and the launcher's environment.
        world_size: See `rank`.
        lanes: The logical streams of the order. The default is one for each worker of each rank.
        count: Whether to count records, which gives `len`, equal steps and instant resume.
        index: A folder, glob, list or "{}" pattern of index files that are kept elsewhere.
        on_error: With "skip", a bad record gives a warning and is counted in `skipped`.
        max_errors: How many records a process may skip in a pass.
        compression: "auto", "none", "gzip" or "zlib".
        threads: Prefetch threads in each process. With 0, the iterating thread does everything.
        storage_options: Passed to fsspec for URLs.
        cache: A local folder in which remote data is kept, for all processes and later runs.
        cache_bytes: The most that it holds. The default leaves a tenth of the disk free.
        max_record_bytes: A larger record is refused before it is read.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        files: Files,
        features: Features = None,
        *,
        subset: str | None = None,
        batch_size: int | None = None,
        shuffle: Shuffle = False,
        shuffle_buffer: int | None = None,
        seed: int = 0,
        stop: Stop = "all",
        steps_per_epoch: int | None = None,
        last_batch: LastBatch = "smaller",
        transform: Callable[..., Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        count: bool | Literal["auto"] = "auto",
        index: IndexPlace = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        compression: str | None = "auto",
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        steps = shorthand_steps(batch_size, transform, batch_transform)
        source = Source.open(
            files,
            subset=subset,
            shuffle=shuffle,
            shuffle_buffer=shuffle_buffer,
            seed=seed,
            stop=stop,
            steps_per_epoch=steps_per_epoch,
            last_batch=last_batch,
            rank=rank,
            world_size=world_size,
            lanes=lanes,
            count=count,
            index=index,
            on_error=on_error,
            max_errors=max_errors,
            compression=compression,
            threads=threads,
            storage_options=storage_options,
            cache=cache,
            cache_bytes=cache_bytes,
            max_record_bytes=max_record_bytes,
        )
        attach(self, build(source.reading(features), steps, TORCH))
