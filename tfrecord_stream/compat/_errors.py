"""Errors that are caught both as this package's and as the ones that `tfrecord` raises.

Each takes one string and can be imported, so DataLoader can rebuild it from a worker.
"""

from __future__ import annotations

import contextlib
import gzip
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from .._errors import CorruptRecordError, FeatureError, StaleIndexError, TFRecordError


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
_REMEDIES = {
    'pass on_error="skip"': 'read it with tfrecord_stream.TFRecordStream(on_error="skip")',
    'Leave compression="auto"': "Pass compression_type=None",
    'Pass features="raw"': "Read it with tfrecord_iterator",
    "raise max_record_bytes": "read it with tfrecord_stream.TFRecordStream(max_record_bytes=...)",
    '(stop="never")': "(infinite=True)",
}


@contextlib.contextmanager
def translated(compression: str | None = None) -> Iterator[None]:
    """Gives the engine's errors the original's types, and remedies that apply here."""
    try:
        yield
    except TFRecordError as error:
        message = str(error)
        for engines, ours in _REMEDIES.items():
            message = message.replace(engines, ours)
        twin = (_GZIP_TWINS if compression == "gzip" else _TWINS).get(type(error), type(error))
        raise twin(message).with_traceback(error.__traceback__) from None
