"""`read`, and the object that it returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import pyarrow as pa

from .._core.checks import whole_number
from .._core.features import Features
from .._pipeline import epochs
from .._pipeline.absent import check_declared
from .._pipeline.build import build
from .._pipeline.messages import MessageFeatures
from .._pipeline.passes import Pass
from .._pipeline.source import Source
from .._pipeline.steps.batch import Batch
from .._storage.discovery.listing import Files, TableFiles
from .._storage.discovery.partition_folders import table_root
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.published import IndexPlace
from ._decoding import ArrowDecoder, ArrowMessageDecoder
from ._features import table_features

# The limits on a default batch.
_BATCH_ROWS, _BATCH_BYTES = 1 << 14, 8 << 20


def read(
    files: Files,
    features: Features = None,
    *,
    message: Any = None,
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
) -> ArrowStream:
    """Presents TFRecord files as a table, with a row for each record and a column for each feature.

    Pass the result to pyarrow, Polars, DuckDB or anything else that takes an Arrow stream. The rows
    come in the files' order, and each scan reads the files again.

    Args:
        files: A path, glob, folder or URL, or a list of those, as for `TFRecordStream`.
        features: The columns to read, as for `TFRecordStream`. If you give no types, they come
            from the schema file, or else from the first records. `"raw"` gives one column of
            bytes, `"payload"`. A feature that a record lacks is null, unless it has a default.
            Folders such as `day=3` give columns too.
        message: The class of the records, if they are no Examples, as for `TFRecordStream`. Each
            repeated field on a path is a level of lists.
        batch_size: The number of rows in each record batch. The default is about 8 MB of records.
        subset: The part of the records to read, such as `"[:1000]"`.
        on_error: Whether to `"raise"` an error for a bad record, or to `"skip"` it with a warning.
        max_errors: How many records a scan may skip before it raises after all.
        compression: `"auto"` detects it for each file. `"none"`, `"gzip"` or `"zlib"` makes any
            other kind an error.
        index: Where the index files are, if not beside the data.
        threads: The number of background threads. The default follows the number of cores.
        storage_options: Options for the fsspec client of a URL.
        cache: A local folder in which to keep remote data.
        cache_bytes: The largest size of that cache. The default leaves a tenth of the disk free.
        max_record_bytes: The size of the largest record to accept, 1 GiB by default.

    Returns:
        An object whose `schema` is a `pyarrow.Schema`, and whose `to_table()` reads all the records
            into a `pyarrow.Table`. A loop over it gives record batches.
    """
    if isinstance(files, Mapping):
        raise TypeError("A table has no weights. Pass the files as a list, and not as a dict.")
    size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    reading = index, compression, storage_options, max_record_bytes, subset, cache, cache_bytes
    options: dict[str, Any] = {"on_error": on_error, "max_errors": max_errors, "threads": threads}
    # A slice needs counts whatever they cost. A scan from start to end needs none.
    table = TableFiles.of(files) if features is None and message is None else None
    source = Source.open(
        table or files, *reading, count=subset is not None or index is not None, **options
    )
    if message is not None:
        paths = MessageFeatures.in_files(message, features, source.catalog)
        return ArrowStream(source, ArrowMessageDecoder(paths, source.catalog), size)
    root = table_root(table, source.catalog.paths()) if table else None
    chosen = table_features(features, source.catalog, root)
    if isinstance(features, Mapping):
        check_declared(chosen.features, source.catalog, source.groups, as_nulls=True)
    return ArrowStream(source, ArrowDecoder(chosen, source.catalog), size)


class ArrowStream:
    """Pass it to anything that takes an Arrow stream, or iterate over its record batches.

    Attributes:
        schema: A `pyarrow.Schema`.
    """

    def __init__(
        self, source: Source, decoder: ArrowDecoder | ArrowMessageDecoder, batch_size: int | None
    ) -> None:
        fitting = max(1, min(_BATCH_ROWS, _BATCH_BYTES // source.record_bytes))
        self._pipeline = build(
            dataclasses.replace(source, selection=decoder), [Batch(batch_size or fitting)]
        )
        self.schema: pa.Schema = decoder.schema

    def to_table(self) -> pa.Table:
        """All the records, in memory."""
        return pa.Table.from_batches(self, self.schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return Pass(self._pipeline, epochs.start(self._pipeline, 0, 1, 0))

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return batches.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<TFRecord files as an Arrow stream, with the columns\n{self.schema}>"
