"""`ShardWriter`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._codec.frames import frame
from .._core.arrays import Ints
from .._core.checks import whole_number
from .._core.errors import Refusal, error_of
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown, split
from .arguments import checked_compression
from .base import Writer
from .batch import CheckedBatch
from .encoder import as_payload, encode_example
from .forms import SchemaBuilder
from .shard_set import DEFAULT_SHARD_BYTES, ShardSet
from .target import Target, writable_path


class ShardWriter(Writer):
    """Writes a dataset as several TFRecord files, called shards.

    The shards are named like `train-00000-of-00008`. It also writes their indexes, and a schema
    file from which readers learn the shapes and dtypes, so that they need no `features` argument.

    Use it in a `with` block. The files appear only when the writer closes without an error, and its
    attribute `paths` then lists the shards.

    Args:
        prefix: The folder and the start of the names, such as `"data/train"` or
            `"s3://bucket/train"`.
        max_bytes: The largest size of a shard before compression, 256 MiB by default, or None for
            no limit. A record that is larger gets a shard of its own.
        max_records: The most records in a shard, or None for no limit.
        compression: `"none"`, `"gzip"` or `"zlib"`. Compressed shards get seek points, so that
            reading can start anywhere. Those add under 2%, and other readers do not notice them.
        overwrite: Whether to replace all the existing shards with this prefix, however many there
            are. Otherwise they are an error. Shards that another rank wrote, or that appear while
            this writer is open, are never replaced: give each process a prefix of its own.
        storage_options: Options for the fsspec client of a URL.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        prefix: str | os.PathLike[str],
        *,
        max_bytes: int | None = DEFAULT_SHARD_BYTES,
        max_records: int | None = None,
        compression: str | None = "none",
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        filesystem = FileSystem(storage_options)
        target = writable_path(prefix, filesystem)
        if os.path.basename(os.fsdecode(prefix)) in ("", ".", "..") or split(target)[0].endswith(
            ":/"
        ):
            raise error_of(
                ValueError,
                f"{shown(target)} is a folder",
                remedy=f"Add the start of the names: {shown(target).rstrip('/')}/train",
                path=shown(target),
            )
        self._shards = ShardSet(
            target,
            Target(split(target)[0], filesystem),
            None if max_bytes is None else whole_number("max_bytes", max_bytes, 1),
            None if max_records is None else whole_number("max_records", max_records, 1),
            checked_compression(compression),
            overwrite,
        )
        self._schema, self._is_raw = SchemaBuilder(), False
        self.paths: list[str] = []
        super().__init__(shown(target), has_schema=True)

    def write(
        self, record: Mapping[str, Any] | bytes, sequences: Mapping[str, Any] | None = None
    ) -> None:
        """Adds one record.

        A value that cannot be stored raises a `ValueError`. The record is then left out, and you
        can go on writing.

        Args:
            record: A dict from names to numbers, strings, lists, arrays or tensors, which is
                stored as an `Example`. It may also be bytes, which are stored as they are.
            sequences: A dict from names to lists with one value for each time step. With it, the
                record is stored as a `SequenceExample`.
        """
        with self._lock:
            self._require_open()
            try:
                payload = as_payload(record, sequences)
                self._require_kind(is_raw := payload is not None)
                if payload is None:
                    encoded = encode_example(record, sequences, has_schema=True)  # type: ignore[arg-type]
                    self._schema.add(encoded)
            except Refusal as refusal:
                raise refusal.at(self._path, self._records) from None
            try:
                self._shards.add(encoded.frame if payload is None else frame(payload))
            except BaseException:
                self._end()
                raise
            self._records, self._is_raw = self._records + 1, is_raw

    def _accept(self, batch: CheckedBatch) -> None:
        self._require_kind(batch.is_raw)
        self._schema.merge(batch.schema)
        self._is_raw = batch.is_raw

    def _add_frames(self, frames: Any, bounds: Ints) -> None:
        self._shards.add_many(frames, bounds)

    def _require_kind(self, is_raw: bool) -> None:
        if self._records and is_raw != self._is_raw:
            raise Refusal(
                "no schema can describe raw payloads among dicts", "Write only one of the two"
            )

    def _publish(self) -> None:
        self.paths = self._shards.publish(self._schema.features())

    def _discard(self) -> None:
        self._shards.discard()
