"""`TFRecordWriter`, for values that come with the names of their types."""

from __future__ import annotations

import os
import sys
import weakref
from typing import TYPE_CHECKING

from .._codec import codec
from .._core.errors import Refusal
from .._storage.discovery.listing import Path
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import is_local, shown
from .._writing import writer
from .._writing.target import writable_path
from . import example_pb2
from ._datum import Datum, serialize

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["TFRecordWriter", "example_pb2"]


class TFRecordWriter:
    """Writes one uncompressed file. It appears, and replaces any other, when the writer closes."""

    def __init__(self, data_path: Path) -> None:
        if not is_local(path := writable_path(data_path, FileSystem())):
            raise ValueError(f"{shown(path)} is a URL. Write to it with tfs.TFRecordWriter.")
        self._path, self._records = os.path.realpath(path), 0
        self._writer = writer.TFRecordWriter(self._path, compression="none", overwrite=True)
        self._finalizer = weakref.finalize(
            self, _close_dropped, self._writer, os.getpid(), _last_crash()
        )

    def close(self) -> None:
        """Puts the file under its name. Calling it again does nothing."""
        self._finalizer.detach()
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._finalizer.detach()
        self._writer.__exit__(*error)

    def write(self, datum: Datum, sequence_datum: Datum | None = None) -> None:
        """Adds a record. One that is refused leaves the writer usable.

        Args:
            datum: For each name, one value or a flat list of them, and "byte", "float" or "int".
            sequence_datum: For each name, a list of such values and their type. It makes the record
                a SequenceExample, whose context is `datum`.
        """
        try:
            payload = serialize(datum, sequence_datum)
        except Refusal as refusal:
            raise refusal.at(self._path, self._records) from None
        self._writer.write(payload)
        self._records += 1

    @staticmethod
    def masked_crc(data: bytes) -> bytes:
        """The four bytes that a TFRecord file stores as the checksum of `data`."""
        return codec().masked_crc(data).to_bytes(4, "little")

    @staticmethod
    def serialize_tf_example(datum: Datum) -> bytes:
        """The payload that `write(datum)` stores."""
        return _serialize(datum, None)

    @staticmethod
    def serialize_tf_sequence_example(context_datum: Datum, features_datum: Datum) -> bytes:
        """The payload that `write(context_datum, features_datum)` stores."""
        return _serialize(context_datum, features_datum)


def _serialize(datum: Datum, sequence_datum: Datum | None) -> bytes:
    try:
        return serialize(datum, sequence_datum)
    except Refusal as refusal:
        raise refusal.error() from None


def _last_crash() -> object:
    """The exception that is ending this program, if any. A prompt outlives its exceptions."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _close_dropped(dropped: writer.TFRecordWriter, owner: int, earlier_crash: object) -> None:
    """Scripts that never call close() get their file from the original, so they do here too."""
    if os.getpid() == owner and _last_crash() in (None, earlier_crash):
        dropped.close()
