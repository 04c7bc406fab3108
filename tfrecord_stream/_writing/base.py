"""The life cycle that the writers share: everything is published, or nothing is."""

from __future__ import annotations

import abc
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from .._core.arrays import Ints
from .._core.errors import Refusal, error_of
from .._core.warn import warn
from .batch import CheckedBatch

if TYPE_CHECKING:
    from typing_extensions import Self


class Writer(abc.ABC):
    def __init__(self, path: str, *, has_schema: bool) -> None:
        self._path, self._has_schema = path, has_schema
        self._records = 0
        self._is_open, self._is_published = True, False
        self._lock = threading.Lock()
        self._warning = _warn_if_dropped(self, path)

    def write_batch(self, columns: Any) -> None:
        """Adds one record for each row of a batch or table, much faster than `write` can.

        If a value cannot be stored, it raises a `ValueError` and adds none of the rows.

        Args:
            columns: A dict from names to arrays, tensors, lists or `Ragged`, such as a stream's
                batch. It may also be a pandas, Polars or Arrow table, or a list of bytes with one
                entry for each record. A null leaves that feature out of its record.
        """
        self._require_open()
        try:
            batch = CheckedBatch(columns, has_schema=self._has_schema)
            with self._lock:
                self._require_open()
                if batch.records:
                    self._accept(batch)
                    self._add_batch(batch)
        except Refusal as refusal:
            raise refusal.at(self._path, self._records, is_batch=True) from None

    def close(self) -> None:
        """Finishes writing and makes the files appear. Calling it again does nothing."""
        with self._lock:
            if self._is_published:
                return
            self._require_open()
            try:
                self._publish()
                self._is_published = True
            finally:
                self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._end()

    def __reduce__(self) -> NoReturn:
        raise error_of(
            TypeError,
            "A writer cannot be pickled",
            remedy="Create one in each process",
            path=self._path,
        )

    def _require_open(self) -> None:
        if self._is_published:
            raise error_of(
                ValueError,
                f"The writer of {self._path} is closed",
                remedy="Write inside its `with` block",
                path=self._path,
            )
        if not self._is_open:
            raise error_of(
                ValueError,
                f"{self._path} was discarded after an earlier error",
                remedy="Write it with a new writer",
                path=self._path,
            )

    def _add_batch(self, batch: CheckedBatch) -> None:
        try:
            batch.encode(self._add_frames)
        except BaseException:
            self._end()
            raise
        self._records += batch.records

    def _end(self) -> None:
        self._is_open = False
        self._warning.detach()
        self._discard()

    @abc.abstractmethod
    def _accept(self, batch: CheckedBatch) -> None:
        """Raises Refusal, and changes nothing, if it does not go with the records so far."""

    @abc.abstractmethod
    def _add_frames(self, frames: Any, bounds: Ints) -> None: ...

    @abc.abstractmethod
    def _publish(self) -> None: ...

    @abc.abstractmethod
    def _discard(self) -> None:
        """Removes whatever is not published."""


def _warn_if_dropped(writer: object, path: str) -> weakref.finalize[..., Any]:
    """Detach the result when the writer closes."""
    owner = os.getpid()

    def complain() -> None:
        if os.getpid() == owner:
            warn(
                f"{path} was not written, because its writer was never closed. "
                "Use the writer in a `with` block, or call close().",
                RuntimeWarning,
            )

    return weakref.finalize(writer, complain)
