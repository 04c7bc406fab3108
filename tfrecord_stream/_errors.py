"""The package's exceptions. Each takes one string, so DataLoader can rebuild it from a worker."""

from __future__ import annotations

from typing import NamedTuple


class TFRecordError(Exception):
    """A file, record or index cannot be read as asked."""

    __module__ = "tfrecord_stream"


class CorruptRecordError(TFRecordError):
    """A record is cut short or fails a checksum."""

    __module__ = "tfrecord_stream"


class FeatureError(TFRecordError):
    """A record is whole, but does not hold the features asked for."""

    __module__ = "tfrecord_stream"


class StaleIndexError(TFRecordError):
    """An index or a record count does not describe the file as it is now."""

    __module__ = "tfrecord_stream"


class UnfitError(TFRecordError, ValueError):
    """Arguments or a saved state do not fit the data. Users catch one of its bases."""


class Fault(NamedTuple):
    """What is wrong with one record, from code that does not know where the record lies."""

    error: type[TFRecordError]
    cause: str
    remedy: str
    skippable: bool = True

    def at(self, path: str, record: int, offset: int) -> TFRecordError:
        where = f"{path}, record {record} at byte {offset:,}"
        return self.error(f"{where}: {self.cause}. {self.remedy}.")


class RowFaults(Exception):
    """Internal: some rows of a batch failed. The caller adds their places, or skips them."""

    def __init__(self, faults: dict[int, Fault]) -> None:
        super().__init__(faults)
        self.faults = faults


def damage(cause: str) -> Fault:
    return Fault(CorruptRecordError, cause, 'Copy the file again, or pass on_error="skip"')


def without_remedy(error: Exception) -> str:
    """The message without its last sentence, for a caller that knows a better remedy."""
    return str(error).rpartition(". ")[0] or str(error)
