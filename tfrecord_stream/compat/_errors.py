"""Errors that are caught both as this package's and as the ones that `tfrecord` raises.

Each takes one string and can be imported, so DataLoader can rebuild it from a worker.
"""

from __future__ import annotations

import contextlib
import gzip
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from .._core.errors import (
    CorruptRecordError,
    FeatureError,
    Remedy,
    StaleIndexError,
    TFRecordError,
    Wording,
    reworded,
)


class FeatureKeyError(FeatureError, KeyError):
    """A record lacks a feature, or a type has an unknown name."""

    # KeyError would quote the whole message.
    __str__ = Exception.__str__


class FeatureTypeError(FeatureError, TypeError):
    """A feature holds another type than the one described."""


class NoKindError(FeatureError, IndexError):
    """Neither the record nor the description gives a feature's type."""


class NoExampleError(FeatureError, DecodeError):
    """A payload is another message."""


class ShardError(TFRecordError, IndexError):
    """A shard's number is not below the number of shards."""


class UnreadableError(TFRecordError, RuntimeError):
    """A file holds something other than records."""


class DamageError(CorruptRecordError, RuntimeError):
    """A record is cut short or fails a checksum."""


class WrongIndexError(StaleIndexError, RuntimeError):
    """An index does not describe its file."""


class NotGzipError(UnreadableError, gzip.BadGzipFile):
    """A file that was declared as gzip is something else."""


class GzipDamageError(DamageError, gzip.BadGzipFile, EOFError):
    """Damage in a file that was declared as gzip."""


_TWINS: dict[type[TFRecordError], type[TFRecordError]] = {
    TFRecordError: UnreadableError,
    CorruptRecordError: DamageError,
    StaleIndexError: WrongIndexError,
    FeatureError: NoExampleError,
}
_GZIP_TWINS = {**_TWINS, TFRecordError: NotGzipError, CorruptRecordError: GzipDamageError}
# The engine's remedies name arguments that these functions do not have.
_WORDING: Wording = {
    Remedy.SKIP: 'read it with tfrecord_stream.TFRecordStream(on_error="skip")',
    Remedy.DETECT_COMPRESSION: "Pass compression_type=None to detect it for each file",
    Remedy.READ_RAW: (
        "Read it with tfrecord_iterator and parse the bytes with the message type that wrote them"
    ),
    Remedy.MAKE_FINITE: "change infinite=True to False",
    Remedy.RAISE_SIZE_LIMIT: (
        "If that size is right, read it with tfrecord_stream.TFRecordStream(max_record_bytes=...)"
    ),
}


@contextlib.contextmanager
def translated(compression: str | None = None) -> Iterator[None]:
    """Gives the engine's errors the original's types, and remedies that apply here."""
    try:
        yield
    except TFRecordError as error:
        twin = (_GZIP_TWINS if compression == "gzip" else _TWINS).get(type(error), type(error))
        raise reworded(error, _WORDING, twin).with_traceback(error.__traceback__) from None
