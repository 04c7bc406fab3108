"""`Pipeline`: a source and a list of steps. Every front end drives one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol

from .._core.arrays import Ints
from .._core.errors import TFRecordError
from .._core.machine import core_share
from .._core.tuning import Tuning
from .._core.warn import warn
from .._order.schedule import BatchSchedule
from .checkpoint import Checkpoint, Mark, OrderT
from .options import Options
from .rows import NUMPY, Rows, Tensors
from .stats import Meter
from .steps.base import Context, Step
from .steps.batch import Batch

EVERY_ROW = slice(None)


class ReaderId(NamedTuple):
    """Which reader this is. A process without DataLoader workers is worker 0 of 1."""

    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1


class Fetched(NamedTuple):
    """The rows of several batches, which have been found but not built."""

    # It gives a part of them, and may run on any thread.
    rows: Callable[[slice], Rows]
    # How many each batch has. That is fewer than were asked for where a lane has ended.
    sizes: Ints
    # About how many bytes each batch starts from.
    weights: Ints
    # What was met on the way, each with the index of the batch that it belongs to.
    marks: Sequence[tuple[int, str, Mark]] = ()
    skipped: Sequence[tuple[int, TFRecordError]] = ()

    def part(self, first: int, end: int) -> Fetched:
        """Those batches."""
        rows = slice(int(self.sizes[:first].sum()), int(self.sizes[:end].sum()))
        return Fetched(
            lambda _: self.rows(rows),
            self.sizes[first:end],
            self.weights[first:end],
            [(n - first, key, mark) for n, key, mark in self.marks if first <= n < end],
            [(n - first, error) for n, error in self.skipped if first <= n < end],
        )


class Fetcher(Protocol):
    """Finds the rows at given positions, for one reader. One thread asks, in ascending order."""

    # How many threads should build its batches, and how many positions each should get at once.
    threads: int
    positions_per_task: int

    def prepare(self, firsts: Ints, sizes: Ints) -> Fetched: ...

    def has_ended(self) -> bool:
        """Whether reading has shown that none of this reader's lanes has more."""

    def close(self) -> None:
        """Safe on any thread at any point, as in a finalizer."""


@dataclass(frozen=True, eq=False)
class Pipeline(abc.ABC, Generic[OrderT]):
    """It holds no handle and no place: a pass is an `Executor`, started from a `Checkpoint`."""

    source: Any
    steps: tuple[Step, ...] = ()
    tensors: Tensors = NUMPY

    @property
    def options(self) -> Options:
        options: Options = self.source.options
        return options

    @property
    def tuning(self) -> Tuning:
        tuning: Tuning = self.source.tuning
        return tuning

    @property
    def is_batched(self) -> bool:
        return any(step.makes_batches for step in self.steps)

    @property
    def batch_size(self) -> int | None:
        return next((step.size for step in self.steps if isinstance(step, Batch)), None)

    @property
    def length_depends_on_lanes(self) -> bool:
        return False

    def require_complete(self) -> None:
        """Refuses what a later step could still have put right."""
        if self.options.last_batch == "pad" and not self.is_batched:
            raise ValueError(
                'last_batch="pad" needs batches. Pass batch_size to the stream, or call batch().'
            )

    def start(self, epoch: int, ranks: int, workers: int) -> Checkpoint[OrderT]:
        """The beginning of an epoch."""
        steps, readers = self.options.steps_per_epoch, ranks * max(1, workers)
        if steps is None:
            return Checkpoint(self.fresh_order(epoch, readers), epoch)
        position = epoch * steps * ranks * (self.batch_size or 1)
        return Checkpoint(self.fresh_order(0, readers), epoch, position)

    def ready(self, place: Checkpoint[OrderT], ranks: int) -> Checkpoint[OrderT]:
        """The same place, with whatever must be known before a pass can start from it."""
        return place

    def remember(self, place: Checkpoint[OrderT]) -> None:
        """Lets a later pass of this process profit from the place's marks."""

    def schedule(self, place: Checkpoint[OrderT], ranks: int) -> BatchSchedule:
        """The rest of the pass."""
        options, size = self.options, self.batch_size or 1
        if options.stop != "never":
            return self.finite_schedule(place, ranks)
        steps = options.steps_per_epoch and max(0, options.steps_per_epoch - place.step)
        return BatchSchedule(place.position, None, size, ranks, options.last_batch, steps)

    def length(self, place: Callable[[], Checkpoint[OrderT]], ranks: int) -> int:
        """The steps in the whole pass in which `place` lies. list() tolerates only TypeError."""
        self.require_complete()
        if self.options.stop != "never":
            return self.finite_length(place, ranks)
        if not self.options.steps_per_epoch:
            raise TypeError("An endless stream has no length. Pass steps_per_epoch to give it one.")
        return self.options.steps_per_epoch

    @abc.abstractmethod
    def fresh_order(self, epoch: int, readers: int) -> OrderT:
        """`readers` counts the workers of all ranks."""

    @abc.abstractmethod
    def finite_schedule(self, place: Checkpoint[OrderT], ranks: int) -> BatchSchedule: ...

    @abc.abstractmethod
    def finite_length(self, place: Callable[[], Checkpoint[OrderT]], ranks: int) -> int: ...

    @abc.abstractmethod
    def fetcher(
        self, start: Checkpoint[OrderT], reader: ReaderId, threads: int, meter: Meter
    ) -> Fetcher: ...

    @abc.abstractmethod
    def batch_steps(self, order: OrderT, meter: Meter) -> list[tuple[Step, Context]]:
        """The steps that run on the fetched rows of each batch."""

    @abc.abstractmethod
    def spare_rows(self, start: Checkpoint[OrderT], ranks: int) -> Generator[Rows]:
        """Single rows, of which the first good one fills a step that has none."""

    @abc.abstractmethod
    def place_to_plain(self, place: Checkpoint[OrderT]) -> dict[str, Any]:
        """For a pickle. Unlike `save`, it touches no file."""

    @abc.abstractmethod
    def place_from_plain(self, plain: Mapping[str, Any]) -> Checkpoint[OrderT]: ...

    @abc.abstractmethod
    def save(self, place: Checkpoint[OrderT]) -> dict[str, Any]:
        """The place, and what `load` needs to tell whether it belongs to this pipeline."""

    @abc.abstractmethod
    def load(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], ranks: int
    ) -> Checkpoint[OrderT]: ...


def warn_of_empty_epoch(pipeline: Pipeline[Any], start: Checkpoint[Any], ranks: int) -> None:
    """For a pass that has given nothing. The rest of a resumed epoch may well be empty."""
    if start.position:
        return
    checks = ["the files hold records"]
    if any(step.changes_count for step in pipeline.steps):
        checks.append("the steps let rows through (byte strings are bytes, and equal no str)")
    if pipeline.options.last_batch == "drop":
        needed = (pipeline.batch_size or 1) * ranks
        checks.append(f'there are the {needed:,} rows of one step, as last_batch="drop" demands')
    unit = "batch" if pipeline.is_batched else "row"
    warn(
        f"Epoch {start.epoch} has ended without a {unit}. Check that {', and that '.join(checks)}."
    )


def threads_of(pipeline: Pipeline[Any], workers: int, ranks: int = 1) -> int:
    if (given := pipeline.options.threads) is not None:
        return given
    return core_share(ranks, workers)
