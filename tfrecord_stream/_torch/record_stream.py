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
    """An iterable dataset that reads TFRecord files.

    It divides the records among ranks and DataLoader workers by itself, so that each record comes
    once in an epoch. Iterate over it with a `StreamLoader`. The methods that it inherits from
    `Stream`, such as `map`, `filter` and `pack`, add further steps.

    ```python
    stream = tfs.TFRecordStream("data/train-*", {"label": "int"}, batch_size=32, shuffle=True)
    ```

    Args:
        files: The files to read: a path, a glob, a folder, a URL, or `"train@8"` for the shards
            `train-00000-of-00008` and so on. It may be a list of those. A dict of those to
            weights makes each key a source, and mixes the sources in that proportion.
        features: What to read from each record: a dict from names to `"int"`, `"float"`, `"byte"`
            or a `Feature`. None reads all features, and a list of names reads those. Batches need
            the dict, unless `ShardWriter` left a schema file beside the data. `"raw"` gives each
            record's bytes, unparsed.
        message: The generated class or the `Descriptor` of the records, if they are no Examples.
            `features` is then a list of paths such as `"tracks.states.x"`, or a dict from names to
            paths or to `Feature(key=path)`. Each repeated field on a path adds a level of `Ragged`.
        subset: The part of each source to read, such as `"[:95%]"`, `"[100:200]"` or
            `"[:10]+[-10:]"`. It is taken before shuffling.
        batch_size: The number of records in a batch, on each rank. A batch is a dict of tensors.
            With None, the stream gives single records, as dicts of NumPy values.
        shuffle: True reads from many places in the files at once, and shuffles one window of
            records at a time. `"global"` shuffles all the records perfectly, but reads them one by
            one, which is slow for compressed or remote files.
        shuffle_buffer: The number of records in a window. The default is about 128 MiB of them,
            and usually at most 32,768.
        seed: Together with the epoch's number, it decides the order and all other randomness. Use
            the same one on every rank.
        stop: When an epoch ends: once `"all"` sources are used up, or once the `"first"` one is.
            With `"never"`, each source starts again when it ends.
        steps_per_epoch: With `stop="never"`, the number of batches (or single records) that each
            rank gets in an epoch. The next epoch continues where this one ended.
        last_batch: What to do with the records that do not fill a batch on every rank. `"smaller"`
            gives smaller batches, and `"drop"` leaves them out. `"pad"` fills the batches up, and
            adds a mask of the real rows under the key `VALID`.
        transform: A function to apply to each record, before batching. It is short for `map`.
        batch_transform: A function to apply to each batch, which is much cheaper. It is short for
            `map` with `batched=True`.
        record_key: The name of an int64 feature to add: each record's number in file order, from
            0. `IndexedDataset` finds the record by it. It needs record counts.
        rank: The number of this process in distributed training. By default it comes from
            `torch.distributed` or from the launcher's environment. Pass it with `world_size`.
        world_size: The number of ranks. `rank=0, world_size=1` makes this process read everything.
        lanes: The number of parts into which the data is divided for reading. The default is one
            for each worker of each rank. Fix it to get the same order with any number of those.
        count: Whether to count the records, which `len` and a finite epoch on several ranks need.
            `"auto"` counts unless that means reading over 2 GiB of compressed or remote files.
        index: Where the index files are, if not beside the data: a folder, a glob, a list with one
            for each file, or a pattern such as `"indexes/{}.idx"`.
        on_error: What to do with a record that is damaged or does not fit `features`: `"raise"` an
            error, or `"skip"` it with a warning and count it in `skipped`.
        max_errors: How many records one process may skip in an epoch before it raises after all.
        compression: `"auto"` detects it for each file. `"none"`, `"gzip"` or `"zlib"` makes any
            other kind an error.
        threads: The number of background threads in each process. The default divides the
            machine's cores among its ranks and workers. With 0, nothing runs in the background.
        storage_options: Options for the fsspec client of a URL, such as `{"anon": True}`.
        cache: A local folder in which to keep remote data, for all processes and for later runs.
        cache_bytes: The largest size of that cache. The default leaves a tenth of the disk free.
        max_record_bytes: The size of the largest record to accept, 1 GiB by default. A larger one
            raises an error before it is read.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        files: Files,
        features: Features = None,
        *,
        message: Any = None,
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
        record_key: str | None = None,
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
            record_key=record_key,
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
        attach(self, build(source.reading(features, message), steps, TORCH))
