"""`TFRecordWriter`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._codec.frames import frame
from .._core.errors import error_of
from .arguments import checked_compression, local_path
from .base import Writer
from .encoder import Refusal, as_payload, encode_example
from .pending import PendingFile, already_exists
from .publication import publishing


class TFRecordWriter(Writer):
    """Writes one TFRecord file, which appears when the writer closes without an error.

    Args:
        path: A local path. Missing folders are created.
        compression: "none", "gzip" or "zlib". "auto" is gzip for a name that ends in .gz.
        overwrite: Replace a file of that name.
    """

    __module__ = "tfrecord_stream"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        compression: str | None = "auto",
        overwrite: bool = False,
    ) -> None:
        target = local_path(path)
        if compression == "auto":
            compression = "gzip" if target.endswith(".gz") else "none"
        if os.path.isdir(target) or os.fsdecode(path).endswith("/"):
            raise error_of(
                IsADirectoryError,
                f"{target} is a folder",
                remedy="Name a file inside it",
                path=target,
            )
        if os.path.lexists(target) and not overwrite:
            raise already_exists(target)
        if os.path.exists(target) and not os.path.isfile(target):
            raise error_of(
                OSError,
                f"{target} is a pipe, socket or device",
                remedy="Name a regular file",
                path=target,
            )
        self._file = PendingFile(target, checked_compression(compression))
        self._overwrite = overwrite
        super().__init__(target)

    def write(
        self, record: Mapping[str, Any] | bytes, sequences: Mapping[str, Any] | None = None
    ) -> None:
        """Adds a record. One that is refused with ValueError leaves the writer usable.

        Args:
            record: A dict of numbers, strings, lists, arrays and tensors; or a payload's bytes.
            sequences: A dict of lists of such values. It makes the record a SequenceExample.
        """
        try:
            if (payload := as_payload(record, sequences)) is None:
                payload = encode_example(record, sequences).payload  # type: ignore[arg-type]
        except Refusal as refusal:
            raise refusal.at(self._path, self._records) from None
        with self._lock:
            self._require_open()
            try:
                self._file.write(frame(payload))
            except BaseException:
                self._end()
                raise
            self._records += 1

    def _publish(self) -> None:
        self._file.finish()
        with publishing(os.path.dirname(self._path), has_indexes=False) as publication:
            if not self._overwrite and os.path.lexists(self._path):
                raise already_exists(self._path)
            publication.add_data(self._path, self._file, None, self._overwrite)

    def _discard(self) -> None:
        self._file.discard()
