"""`TFRecordWriter`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._codec.frames import frame
from .._core.arrays import Ints
from .._core.errors import Refusal, error_of
from .._core.system import with_slashes
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown, split
from .arguments import checked_compression
from .base import Writer
from .batch import CheckedBatch
from .claim import Claim, claim_for_writer, publish_or_set_aside
from .encoder import as_payload, encode_example
from .target import AnyPublication, Target, writable_path

_OWN_NAME = "Give each rank or process a file of its own, as by putting its rank into the name"


class TFRecordWriter(Writer):
    """Writes one TFRecord file. For a whole dataset, `ShardWriter` is the better choice.

    Use it in a `with` block. The file appears only when the writer closes without an error.

    Args:
        path: The file's path or URL. Missing folders are created.
        compression: `"none"`, `"gzip"` or `"zlib"`. `"auto"` means gzip if the name ends in `.gz`,
            and otherwise none.
        overwrite: Whether to replace an existing file. Otherwise that is an error. A file that
            another rank wrote, or that appears while this writer is open, is never replaced.
        storage_options: Options for the fsspec client of a URL.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: str | None = "auto",
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        filesystem = FileSystem(storage_options)
        target = writable_path(path, filesystem)
        if compression == "auto":
            compression = "gzip" if target.endswith(".gz") else "none"
        is_bucket = split(target)[0].endswith(":/")
        if os.path.isdir(target) or with_slashes(os.fsdecode(path)).endswith("/") or is_bucket:
            raise error_of(
                IsADirectoryError,
                f"{shown(target)} is a folder",
                remedy="Name a file inside it",
                path=shown(target),
            )
        self._target, self._name = Target(split(target)[0], filesystem), target
        self._claim = claim_for_writer(self._target, self._existing(), overwrite, _OWN_NAME)
        if os.path.exists(target) and not os.path.isfile(target):
            raise error_of(
                OSError,
                f"{target} is a pipe, socket or device",
                remedy="Name a regular file",
                path=target,
            )
        self._file = self._target.open(target, checked_compression(compression))
        super().__init__(shown(target), has_schema=False)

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
        try:
            if (payload := as_payload(record, sequences)) is None:
                framed = encode_example(record, sequences).frame  # type: ignore[arg-type]
            else:
                framed = frame(payload)
        except Refusal as refusal:
            raise refusal.at(self._path, self._records) from None
        with self._lock:
            self._require_open()
            try:
                self._file.write(framed)
            except BaseException:
                self._end()
                raise
            self._records += 1

    def _accept(self, batch: CheckedBatch) -> None:
        """Without a schema, the records need not agree."""

    def _add_frames(self, frames: Any, bounds: Ints) -> None:
        self._file.write(frames.data)

    def _publish(self) -> None:
        self._file.finish()
        name = split(self._name)[1]

        def stage(publication: AnyPublication, target: Target, claim: Claim | None) -> None:
            if claim:
                claim.redeem(publication, self._existing(), self._name)
            publication.add_data(target.inside(name), self._file, None)

        publish_or_set_aside(self._claim, name, stage, _OWN_NAME, has_indexes=False)

    def _existing(self) -> list[str]:
        return [self._name] * self._target.exists(self._name)

    def _discard(self) -> None:
        self._file.discard()
