"""What a step is, and how one runs under the stream's error policy."""

from __future__ import annotations

import abc
import functools
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from ..._core.arrays import Ints, ranges
from ..._core.draws import derive, draws
from ..._core.errors import Fault, Place, RowFaults, TFRecordError, problem_of, with_remedy
from ..._core.features import Feature
from ..._storage.io.names import shown
from ..._storage.records.gather import offset_of
from ..misfit import Blame
from ..references import References
from ..rows import Rows, Skipped
from ..source import Source
from ..stats import Meter
from ..tables.base import Table, Tensors
from ..tables.unparsed import Unparsed


@dataclass(frozen=True)
class Context:
    """What a step knows of the pass that it runs in."""

    # In `Rows.origins`, the files of these are numbered through.
    sources: Sequence[Source]
    first_files: Ints
    tensors: Tensors
    meter: Meter
    references: References
    # The step's name in messages and statistics.
    name: str = "parse"
    # `OrderSpec.key`, from which all random numbers come.
    key: Callable[..., int] = derive

    def file_of(self, origin: Ints) -> tuple[Source, int]:
        number = bisect_right(self.first_files.data, origin[0]) - 1
        return self.sources[number], int(origin[0] - self.first_files[number])

    def locate(self, origin: Ints) -> tuple[Source, Place]:
        source, file = self.file_of(origin)
        place = Place(shown(source.catalog.info(file).path), *origin[1:].tolist())
        if place.offset < 0:
            place = place._replace(offset=offset_of(source.catalog, file, place.record))
        return source, place

    @property
    def skips(self) -> bool:
        """Whether any of its files may have records left out."""
        return any(source.options.on_error == "skip" for source in self.sources)

    def blame(self, origins: Ints) -> Blame:
        """For the rows that this step has made of these records."""
        return functools.partial(self._whereabouts, origins)

    def _whereabouts(self, origins: Ints, row: int) -> tuple[str, Place]:
        place = self.locate(origins[row])[1]
        return f"{self.name}, on {place}", place


class Step(abc.ABC):
    """A frozen dataclass of plain values, which is how a pickle stores it."""

    kind: ClassVar[str]
    # Whether it drops, splits or merges rows. Then it runs on a lane's windows.
    changes_count: ClassVar[bool] = False
    # Whether its rows are new ones, which a shuffled stream shuffles again.
    makes_rows: ClassVar[bool] = False
    # Whether it needs many rows at once.
    needs_window: ClassVar[bool] = False
    makes_batches: ClassVar[bool] = False
    # Whether it is the package's own work, which can be done for several batches at once.
    is_bulk: ClassVar[bool] = False
    # Whether its rows can be batched even if the stream's features have no types.
    gives_types: ClassVar[bool] = False

    @property
    def is_parallel(self) -> bool:
        """Whether it may run on several threads at once."""
        return True

    @property
    def takes_records(self) -> bool:
        """Whether it works row by row, and so needs no types."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether what it makes of a row depends on the row's place in the order."""
        return False

    def needs(self, features: Mapping[str, Feature]) -> Iterable[str]:
        """Which of the source's features a dry run must read for it."""
        return features

    def row_bytes(self, before: int) -> int:
        """A guess at the size of its rows, from that of the rows that it gets."""
        return before

    def held_bytes(self, given: Rows, made: Rows) -> int:
        """About the memory that the rows which it made keep alive."""
        return made.total_bytes()

    def signature(self) -> str:
        """What a stored state knows it by, so it never changes."""
        return f"{self.kind}()"

    def following(self, earlier: Sequence[Step]) -> Step:
        """Itself, fitted to its place in a pipeline."""
        return self

    def prepare(self, rows: Rows) -> Rows:
        """The rows that `apply` will get, and that its faults refer to."""
        return rows

    @abc.abstractmethod
    def apply(self, rows: Rows, context: Context) -> Rows:
        """It may raise RowFaults, and is then called again without those rows."""

    def run(self, rows: Rows, context: Context, skipped: list[Skipped]) -> Rows:
        """`apply` under the stream's error policy."""
        while len(rows):
            try:
                return self.apply(rows, context)
            except Interrupted as failure:
                faults, after, is_done = failure.faults, failure.rows, failure.is_done
            except RowFaults as failure:
                faults, after, is_done = failure.faults, rows, False
            _skip(faults, rows, context, skipped)
            if is_done:
                return after
            rows = without(after, list(faults))
        return rows


@dataclass(frozen=True)
class Parse(Step):
    """The first step of every pipeline."""

    kind = "parse"
    is_bulk = True

    def __str__(self) -> str:
        return "parse"

    def apply(self, rows: Rows, context: Context) -> Rows:
        try:
            return rows.holding(rows.table.parsed(context.tensors))
        except RowFaults:
            if isinstance(rows.table, Unparsed):  # Finding each again might mean inflating.
                rows.origins[:, 2] = rows.table.offsets()
            raise


Steps: TypeAlias = list[tuple[Step, Context]]


def children_of(rows: Rows, counts: Ints, table: Table) -> Rows:
    """The rows in `table`, of which each of `rows` has made `counts`."""
    keys = draws(np.repeat(rows.positions, counts).view(np.uint64), ranges(0 * counts, counts))
    return Rows(table, np.repeat(rows.origins, counts, axis=0), keys.view(np.int64))


class BadRecord(Exception):
    """Carries the error of a record that may not be skipped, as opposed to a function's own."""

    def __init__(self, error: TFRecordError) -> None:
        self.error = error


class Interrupted(RowFaults):
    """From a step that must not get the same rows again, since a function may have changed them."""

    def __init__(self, faults: dict[int, Fault], rows: Rows, is_done: bool) -> None:
        """`rows` are its result without the failed ones, or else a copy of those that it got."""
        super().__init__(faults)
        self.rows, self.is_done = rows, is_done


def run_step(step: Step, context: Context, rows: Rows, skipped: list[Skipped]) -> Rows:
    """Leaves out the rows that fail, if the stream allows it, and adds them to `skipped`."""
    started = time.perf_counter()
    rows = step.run(step.prepare(rows), context, skipped) if len(rows) else rows
    context.meter.add(context.name, time.perf_counter() - started)
    return rows


def _skip(faults: dict[int, Fault], rows: Rows, context: Context, skipped: list[Skipped]) -> None:
    for row, fault in sorted(faults.items()):
        source, place = context.locate(rows.origins[row])
        if source.options.on_error == "raise" or not fault.skippable:
            raise BadRecord(fault.at(*place))
        if rows.valid is None or rows.valid[row] or rows.is_filler:
            skipped.append((int(rows.origins[row, 0]), fault.at(*place)))


def is_newly_skipped(error: TFRecordError, seen: set[str], limit: int) -> bool:
    """Adds it to those that were seen, which may come to `limit` different ones."""
    if is_new := str(error) not in seen:
        if len(seen) >= limit:
            raise too_many_skipped(error, limit)
        seen.add(str(error))
    return is_new


def too_many_skipped(error: TFRecordError, limit: int) -> TFRecordError:
    problem = f"{problem_of(error)}. This process has already skipped {limit} records in this epoch"
    remedy = "Mend the records that the warnings have named, or raise max_errors"
    # It checks frames, and looks at no feature.
    if str(error.remedy).startswith("Copy "):
        remedy = "Find all the damage with `tfrecord-stream verify`, or raise max_errors"
    return with_remedy(error, remedy, problem=problem)


def without(rows: Rows, bad: list[int]) -> Rows:
    is_good = np.ones(len(rows), dtype=bool)
    is_good[bad] = False
    good = np.flatnonzero(is_good)
    if rows.valid is None or not len(good):
        return rows.take(good)
    # A padded batch keeps its size.
    filled = rows.take(np.where(is_good, np.arange(len(rows)), good[0]))
    filled.valid = rows.valid & is_good
    return filled
