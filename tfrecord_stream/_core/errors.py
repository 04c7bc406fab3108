"""The package's exceptions, which hold their place and their remedy as data."""

from __future__ import annotations

import copy
import enum
import sys
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias, TypeVar

_E = TypeVar("_E", bound=BaseException)


class Remedy(enum.Enum):
    """A remedy that names an argument of the streams. Other front ends word it for themselves."""

    SKIP = 'pass on_error="skip"'
    DETECT_COMPRESSION = 'Leave compression="auto" to detect it for each file'
    READ_RAW = 'Pass message= with the class that wrote it, or features="raw" for its bytes'
    MAKE_FINITE = 'leave out stop="never"'
    RAISE_SIZE_LIMIT = "If that size is right, raise max_record_bytes"
    RESUME_UNSEEN = 'pass resume="unseen" to StreamLoader, to go on with what has not been seen'


class Verbatim(str):
    """A remedy that ends in a command or a table, which a full stop would spoil."""


# One remedy, or alternatives. None ends in a full stop.
Remedies: TypeAlias = str | Remedy | tuple[str | Remedy, ...]
# A front end's own words for remedies. None leaves one out.
Wording: TypeAlias = Mapping[Remedy, str | None]
# For a front end that has no error policy.
WITHOUT_SKIPPING: Wording = {Remedy.SKIP: None}


class TFRecordError(Exception):
    """The base class of this package's errors.

    The message says what is wrong, where, and what to do. The attributes hold the same as data, and
    each is None where it does not apply.

    Attributes:
        path: The file. A URL is given without any password or signature.
        record: The record's number in that file, from 0.
        offset: The byte at which the record starts. In a compressed file, it counts uncompressed
            bytes.
        remedy: What to do about it. The message ends with this.
    """

    __module__ = "tfrecord_stream"
    path: str | None = None
    record: int | None = None
    offset: int | None = None
    remedy: str | None = None
    _remedies: tuple[str | Remedy, ...] = ()

    def __init__(
        self,
        *args: object,
        remedy: Remedies = (),
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        """One string is enough, because DataLoader rebuilds a worker's error from its text."""
        self._problem = str(args[0]) if args else ""
        self._remedies = remedy if isinstance(remedy, tuple) else (remedy,)
        self.path, self.record, self.offset = path, record, offset
        self.remedy = worded(remedy) or None
        if self.remedy:
            is_verbatim = isinstance(self._remedies[-1], Verbatim)
            gap = "\n" if is_verbatim and "\n" in self.remedy else ". "
            args = (f"{self._problem}{gap}{self.remedy}{'' if is_verbatim else '.'}",)
        super().__init__(*args)


class CorruptRecordError(TFRecordError):
    """A record is damaged: it is cut short, fails its checksum, or holds a broken image."""

    __module__ = "tfrecord_stream"


class FeatureError(TFRecordError):
    """A record is undamaged, but does not hold the features that you asked for."""

    __module__ = "tfrecord_stream"


class StaleIndexError(TFRecordError):
    """A file has changed since its index was written, or since its records were counted."""

    __module__ = "tfrecord_stream"


class ConfigError(TFRecordError, ValueError):
    """Your arguments, a function's result or a saved state do not fit the data.

    It is also a `ValueError`.
    """

    __module__ = "tfrecord_stream"


def error_of(
    kind: type[_E], problem: str, *, remedy: Remedies, path: str | None, record: int | None = None
) -> _E:
    """An error of any type, such as FileNotFoundError, with the attributes of TFRecordError."""
    if issubclass(kind, TFRecordError):
        return kind(problem, remedy=remedy, path=path, record=record)
    remedy = worded(remedy)
    error = kind(f"{problem}. {remedy}.")
    vars(error)["_problem"] = problem
    return placed(error, remedy=remedy, path=path, record=record)


def placed(
    error: _E,
    *,
    remedy: str,
    path: str | None,
    record: int | None = None,
    offset: int | None = None,
) -> _E:
    """Gives an exception the attributes of TFRecordError, and leaves its message alone."""
    vars(error).update(path=path, record=record, offset=offset, remedy=remedy)
    return error


def worded(remedy: Remedies) -> str:
    options = remedy if isinstance(remedy, tuple) else (remedy,)
    return ", or ".join(each.value if isinstance(each, Remedy) else each for each in options)


def problem_of(error: Exception) -> str:
    """The message without its remedy."""
    return str(getattr(error, "_problem", error))


def with_remedy(
    error: TFRecordError,
    remedy: Remedies,
    kind: type[TFRecordError] | None = None,
    problem: str | None = None,
) -> TFRecordError:
    """An error at the same place, for a caller that knows a better remedy."""
    return (kind or type(error))(
        problem or error._problem,
        remedy=remedy,
        path=error.path,
        record=error.record,
        offset=error.offset,
    )


def reworded(
    error: TFRecordError, wording: Wording, kind: type[TFRecordError] | None = None
) -> TFRecordError:
    """The same error, with its remedies in a front end's own words."""
    ours = (wording.get(r, r) if isinstance(r, Remedy) else r for r in error._remedies)
    return with_remedy(error, tuple(filter(None, ours)), kind)


def add_note(error: BaseException, note: str) -> None:
    """Adds to what the traceback of somebody else's exception shows, and keeps its type."""
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:
        error.args = (*error.args, note)


class Place(NamedTuple):
    path: str
    record: int
    offset: int
    # In an episode that was unrolled.
    step: int = -1

    def __str__(self) -> str:
        step = f", step {self.step}" if self.step >= 0 else ""
        return f"{self.path}, record {self.record} at byte {self.offset:,}{step}"


class Fault(NamedTuple):
    """What is wrong with one record, from code that does not know where the record lies."""

    error: type[TFRecordError]
    cause: str
    remedy: Remedies
    skippable: bool = True

    def at(self, path: str, record: int, offset: int, step: int = -1) -> TFRecordError:
        problem = f"{Place(path, record, offset, step)}: {self.cause}"
        return self.error(problem, remedy=self.remedy, path=path, record=record, offset=offset)


class Refusal(Exception):
    """Internal: a cause and its remedy, raised by code that does not know the place.

    A caller that does know makes it a Fault, or an error of the type `kind`. It pickles.
    """

    def __init__(
        self,
        cause: str,
        remedy: Remedies = (),
        kind: type[Exception] = ConfigError,
        *,
        key: str | None = None,
        row: int = 0,
        skippable: bool = True,
    ) -> None:
        """`key` is a feature that another form would suit. `row` is the culprit in a batch."""
        super().__init__(cause)
        self.cause, self.remedy, self.kind = cause, remedy, kind
        self.key, self.row, self.skippable = key, row, skippable

    def __str__(self) -> str:
        return f"{self.cause}. {worded(self.remedy)}"

    def after(self, words: str) -> Refusal:
        """The same, with a subject or a place in front of its cause."""
        told = copy.copy(self)
        told.cause = f"{words} {self.cause}"
        return told

    def fault(self) -> Fault:
        assert issubclass(self.kind, TFRecordError)
        return Fault(self.kind, self.cause, self.remedy, self.skippable)

    def error(self, path: str | None = None, record: int | None = None) -> Exception:
        return error_of(self.kind, self.cause, remedy=self.remedy, path=path, record=record)

    def at(self, path: str, record: int, *, is_batch: bool = False) -> Exception:
        """For a record that was to be written, and so has no offset."""
        place = f"{path}, {'the batch from ' * is_batch}record {record}:"
        return self.after(place).error(path, record)


class RowFaults(Exception):
    """Internal: some rows of a batch failed. The caller adds their places, or skips them."""

    def __init__(self, faults: dict[int, Fault]) -> None:
        super().__init__(faults)
        self.faults = faults


def damage(cause: str) -> Fault:
    return Fault(CorruptRecordError, cause, ("Copy the file again", Remedy.SKIP))
