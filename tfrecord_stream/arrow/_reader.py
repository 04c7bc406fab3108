"""`read`, and the object that it returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import pyarrow as pa

from .._core.checks import whole_number
from .._core.features import Features
from .._pipeline.absent import warn_of_absent
from .._pipeline.build import build
from .._pipeline.executor import run
from .._pipeline.source import Source
from .._pipeline.steps.batch import Batch
from .._storage.discovery.listing import Files
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.published import IndexPlace
from ._decoding import ArrowDecoder
from ._features import TableFeatures, table_features


def read(
    files: Files,
    features: Features = None,
    *,
    batch_size: int | None = None,
    subset: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int = 100,
    compression: str | None = "auto",
    index: IndexPlace = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Reader:
    """A table of the records in file order, which is read anew each time that it is scanned.

    Args:
        files: A path, folder, glob or URL, or a list of them.
        features: The columns, as for `TFRecordStream`. Without types, they come from the schema
            file or else from the first records. "raw" gives one column, "payload". A feature that
            a record lacks is null, unless it has a default.
        batch_size: The rows in each record batch. By default, those of about 8 MB of records.

    The other arguments are those of `TFRecordStream`.
    """
    if isinstance(files, Mapping):
        raise TypeError("A table has no weights. Pass the files as a list, and not as a dict.")
    size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    reading = index, compression, storage_options, max_record_bytes, subset, cache, cache_bytes
    options: dict[str, Any] = {"on_error": on_error, "max_errors": max_errors, "threads": threads}
    # A slice needs counts whatever they cost. A scan from start to end needs none.
    source = Source.open(files, *reading, count=subset is not None or index is not None, **options)
    chosen = table_features(features, source.catalog)
    if isinstance(features, Mapping):
        warn_of_absent(chosen.features, source.catalog, source.groups, as_nulls=True)
    return Reader(source, chosen, size)


class Reader:
    """Pass it to anything that takes an Arrow stream, or iterate over its record batches.

    Attributes:
        schema: A `pyarrow.Schema`.
    """

    def __init__(self, source: Source, chosen: TableFeatures, batch_size: int | None) -> None:
        decoder, tuning = ArrowDecoder(chosen, source.catalog), source.tuning
        fitting = max(1, min(tuning.task_records, tuning.task_bytes // source.record_bytes))
        self._pipeline = build(
            dataclasses.replace(source, selection=decoder), [Batch(batch_size or fitting)]
        )
        self.schema: pa.Schema = decoder.schema

    def to_table(self) -> pa.Table:
        """All the records, in memory."""
        return pa.Table.from_batches(self, self.schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from run(self._pipeline, self._pipeline.start(0, 1, 0))

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return batches.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<TFRecord files as an Arrow stream, with the columns\n{self.schema}>"
