"""`IndexedDataset`."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from .._core.arrays import Ints, ints
from .._core.errors import WITHOUT_SKIPPING, RowFaults, reworded
from .._core.features import Features, Selection
from .._pipeline.absent import check_declared
from .._pipeline.decoding import Decode, locate, make_decoder
from .._pipeline.describe import describe_files
from .._pipeline.messages import MessageFeatures
from .._pipeline.plain import PICKLE_VERSION, require_version
from .._pipeline.source import open_catalog, resolve_features
from .._pipeline.tables.base import Table
from .._storage.discovery.listing import Files
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.catalog import Catalog
from .._storage.index.published import IndexPlace
from .._storage.io.filesystem import CacheSpec, FileSystem
from .._storage.io.open_files import OpenFiles
from .._storage.metadata.tfds_features import find_features
from .._storage.records.gather import Gather
from .._storage.records.reader import Reader
from .internals import collation_table, feeds_default_collate
from .ipc.transport import parcel
from .stackable import WholeBatch, stackable
from .tensors import to_tensors


class IndexedDataset(Dataset[Any]):
    """A map-style dataset, in which `dataset[i]` is record `i` of the files.

    Use it with PyTorch's own DataLoader when you need a sampler. A damaged record always raises an
    error. In a compressed file, each record costs the way from the seek point before it.

    Args:
        files: A path, glob, folder or URL, or a list of those, as for `TFRecordStream`.
        features: What to read from each record, as for `TFRecordStream`. The shards of a TFDS
            folder get their types from its `features.json`.
        message: The class of the records, if they are no Examples, as for `TFRecordStream`.
        subset: The part of the records to use, such as `"[95%:]"`.
        transform: A function to apply to each record. Unlike in a stream, it gets no `rng`.
        index: Where the index files are, if not beside the data. Files without one are scanned.
        storage_options: Options for the fsspec client of a URL.
        cache: A local folder in which to keep remote data.
        cache_bytes: The largest size of that cache. The default leaves a tenth of the disk free.
        max_record_bytes: The size of the largest record to accept, 1 GiB by default.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        files: Files,
        features: Features = None,
        *,
        message: Any = None,
        subset: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        index: IndexPlace = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        if isinstance(files, Mapping):
            raise TypeError("IndexedDataset has no weights. Pass a list, and a weighted sampler.")
        self._catalog, groups = open_catalog(
            files,
            True,
            index,
            "auto",
            FileSystem(storage_options, CacheSpec.of(cache, cache_bytes)),
            max_record_bytes,
            needs_offsets=True,
            subset=subset,
        )
        self._selection: Selection | MessageFeatures
        if message is not None:
            self._selection = MessageFeatures.in_files(message, features, self._catalog)
        else:
            self._selection = _typed(resolve_features(features, self._catalog), self._catalog)
            check_declared(self._selection, self._catalog, groups)
        self._transform = transform
        self._is_stackable = transform is None and isinstance(self._selection, dict)
        self._opened: tuple[int, Reader, Decode] | None = None

    def __len__(self) -> int:
        assert self._catalog.record_bounds is not None
        return int(self._catalog.record_bounds[-1])

    def __getstate__(self) -> dict[str, Any]:
        files = {"version": PICKLE_VERSION, **self._catalog.to_plain()}
        return {**self.__dict__, "_catalog": files, "_opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(files := state["_catalog"], dict):
            require_version(files)
            self._catalog = Catalog.from_plain(files)

    def __repr__(self) -> str:
        return f"IndexedDataset({describe_files(self._catalog)})"

    def __getitem__(self, index: int) -> Any:
        return self._records(ints([operator.index(index)]))[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        """The records at these indices, read and parsed in one native call."""
        is_collated = feeds_default_collate() and collation_table() is not None
        if type(self).__getitem__ is not IndexedDataset.__getitem__:
            records = [self[n] for n in indices]  # A subclass's own work must not be skipped.
        else:
            wanted = np.fromiter(map(operator.index, indices), np.int64)
            if len(wanted) and is_collated and self._is_stackable:
                # Splitting columns into records and stacking those costs more than reading them.
                batch = to_tensors(self._rows(wanted).columns())
                whole = WholeBatch(parcel(batch) if get_worker_info() else batch, len(wanted))
                return [whole] * len(wanted)
            records = self._records(wanted)
        return list(map(stackable, records)) if is_collated else records

    def _records(self, indices: Ints) -> list[Any]:
        if not len(indices):
            return []
        records = self._rows(indices).records()
        return records if self._transform is None else list(map(self._transform, records))

    def _rows(self, indices: Ints) -> Table:
        size = len(self)
        if len(outside := indices[(indices < -size) | (indices >= size)]):
            raise IndexError(f"There is no record {outside[0]}: the dataset has {size:,}.")
        if not self._opened or self._opened[0] != os.getpid():
            decode: Decode
            if isinstance(self._selection, MessageFeatures):
                decode = functools.partial(self._selection, self._catalog)
            else:
                decode = make_decoder(self._selection, self._catalog)
            reader = Reader(self._catalog, open_files=OpenFiles(self._catalog.filesystem))
            self._opened = os.getpid(), reader, decode
        _, reader, decode = self._opened
        frames = Gather(reader, indices % size).frames()
        try:
            return decode(frames)
        except RowFaults as failure:
            row = min(failure.faults)
            error = locate(failure.faults[row], frames, row, self._catalog)
            raise reworded(error, WITHOUT_SKIPPING) from None


def _typed(selection: Selection, catalog: Catalog) -> Selection:
    """Takes the types from TFDS's features.json, where nothing else gave any."""
    if selection is not None and not isinstance(selection, tuple):
        return selection
    described = find_features(catalog.paths(), catalog.filesystem)
    return described.choose(selection) if described else selection
