"""Runs one reader's part of a pass: fetches batches, and takes each through the steps."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import RowFaults, TFRecordError, problem_of, with_remedy
from .._core.threads import Pool
from .._core.warn import warn
from .checkpoint import Checkpoint, Mark
from .columns import bytes_in
from .pipeline import EVERY_ROW, Fetched, Pipeline, ReaderId, threads_of
from .prefetch import Prefetch
from .rows import Records, Rows
from .stats import Amounts, Meter
from .steps.base import BadRecord, Context, Step, run_step, too_many_skipped
from .steps.batch import with_mask

_Steps: TypeAlias = Sequence[tuple[Step, Context]]
# The first batch should not wait for many others.
_FIRST_TASK_ROWS = 256


@dataclass(slots=True)
class Item:
    """One step of the pass: a record or a batch."""

    step: int
    # The number of rows. Without any, there is nothing to deliver.
    size: int = 0
    value: Any = None
    # Its rows, while steps have yet to run on them.
    rows: Rows | None = None
    skipped: Sequence[TFRecordError] = ()
    marks: dict[str, Mark] | None = None
    amounts: Amounts = ()
    # What is raised in its place. The pass can go on after a function's own exception.
    error: Exception | None = None
    ends_pass: bool = False


class Executor:
    """Its threads start with the first item. It refers to no iterator, so one can finalize it.

    The steps form stages. The first runs on the threads, right after the fetch. From then on,
    stages on the iterating thread alternate with stages on the threads.
    """

    def __init__(self, pipeline: Pipeline[Any], start: Checkpoint[Any], reader: ReaderId) -> None:
        self.meter = Meter()
        self._pipeline, self._start, self._reader = pipeline, start, reader
        self._schedule = pipeline.schedule(start, reader.ranks)
        self._is_batched, self._size = pipeline.is_batched, pipeline.batch_size or 1
        self._last_batch = pipeline.options.last_batch
        self._ends_by_reading = self._schedule.steps is None and pipeline.options.stop != "never"
        # Ranks must stay in step, and "pad" promises a mask in place of a missing batch.
        self._fills = reader.ranks > 1 or (self._last_batch == "pad" and not self._ends_by_reading)
        self._tuning = pipeline.tuning
        self._spare: Rows | None = None
        self._steps = [
            (step, context)
            for step, context in pipeline.batch_steps(start.order, self.meter)
            if self._last_batch == "pad" or not step.makes_batches
        ]
        # The leading ones can run on the rows of several batches at once.
        self._bulk = list(itertools.takewhile(lambda each: each[0].is_bulk, self._steps))
        stages = itertools.groupby(self._steps, key=lambda each: each[0].is_parallel)
        self._stages = [list(steps) for _, steps in stages]
        threads = threads_of(pipeline, reader.workers, reader.ranks)
        self._fetcher = pipeline.fetcher(start, reader, threads, self.meter)
        self._planner = Pool(min(threads, 1))
        self._builders = Pool(self._fetcher.threads)
        self._process = os.getpid()

    def items(self, first_step: int) -> Iterator[Item]:
        """One item for each of this reader's steps from `first_step` on."""
        if self._schedule.repeats and not first_step:
            warn(
                f"This epoch repeats {self._schedule.repeats} of the {self._unit}, so that "
                f"{self._reader.ranks} ranks take equal steps. For exact results, use a "
                'TFRecordStream with a batch_size and last_batch="pad".'
            )
        items = self._first_stage(first_step)
        for number, steps in enumerate(self._stages[1:], 1):
            stage = functools.partial(_run, steps)
            items = map(stage, items) if number % 2 else self._ahead(stage, items)
        return map(self._finish, items)

    def close(self) -> None:
        if os.getpid() != self._process:  # The threads stayed behind in the parent.
            return
        self._builders.stop()
        self._planner.stop()
        self._fetcher.close()
        self._builders.join()
        self._planner.join()

    @property
    def _unit(self) -> str:
        """What the schedule deals."""
        if self._is_batched and self._pipeline.batch_size is None:
            return "batches"
        return "rows" if any(step.changes_count for step in self._pipeline.steps) else "records"

    @property
    def _is_heavy(self) -> bool:
        """Whether the first stage runs functions, whose results may be far larger than records."""
        return any(not step.makes_batches for step, _ in self._stages[0][len(self._bulk) :])

    def _first_stage(self, first_step: int) -> Iterator[Item]:
        threads = self._fetcher.threads
        depth = threads and threads + (1 if self._is_heavy else 2)
        prefetch = self._prefetch()
        for items in prefetch.run(self._tasks(first_step, prefetch), self._planner, depth):
            items.reverse()
            while items:  # What was handed out is not kept alive here.
                yield items.pop()

    def _ahead(self, stage: Callable[[Item], Item], items: Iterator[Item]) -> Iterator[Item]:
        """The stage before it runs on the iterating thread, so that thread also plans."""
        tasks = ((functools.partial(_listed, stage, item), _bytes_in([item])) for item in items)
        for done in self._prefetch().run(tasks, Pool(0), self._fetcher.threads):
            yield done.pop()

    def _prefetch(self) -> Prefetch[list[Item]]:
        budget = self._tuning.prefetch_bytes // len(self._stages[::2])
        return Prefetch(self._builders, self._fetcher.threads, budget, _bytes_in)

    def _tasks(
        self, step: int, prefetch: Prefetch[list[Item]]
    ) -> Iterator[tuple[Callable[[], list[Item]], int]]:
        fetcher, last, stride = self._fetcher, self._schedule.steps, self._reader.workers
        most = 1 if self._is_heavy else max(1, fetcher.positions_per_task // self._size)
        count = max(1, min(_FIRST_TASK_ROWS // self._size, most // 64))
        while (last is None or step < last) and not fetcher.has_ended():
            end = step + count * stride
            steps = np.arange(step, end if last is None else min(end, last), stride)
            fetched = fetcher.prepare(*self._schedule.batches(steps, self._reader.rank))
            # Parsed ints may take several times the bytes of their records.
            room, weights = self._tuning.task_bytes / (prefetch.growth or 1), fetched.weights
            fitting = max(1, int(room / max(1, weights.max())))
            for first in range(0, len(steps), fitting):
                own = slice(first, first + fitting)
                part = fetched.part(first, own.stop) if len(steps) > fitting else fetched
                task = functools.partial(self._build, steps[own].tolist(), part)
                yield task, int(weights[own].sum())
            # Planning costs the same for one task as for several.
            step, count = end, min(4 * count, most // fitting * fitting or most, 4 * fitting)

    def _build(self, steps: list[int], fetched: Fetched) -> list[Item]:
        rows, left = fetched.rows(EVERY_ROW), self._stages[0]
        with contextlib.suppress(RowFaults):  # Each batch will then find its own.
            rows, left = _apply(self._bulk, rows), left[len(self._bulk) :]
        is_done = not left and len(self._stages) == 1
        if is_done and not self._is_batched and len(rows) == len(steps):
            items = list(map(Item, steps, itertools.repeat(1), rows.table.records()))
        else:
            parts = self._split(rows, bounds_of(fetched.sizes), left is not self._stages[0])
            items = [self._item(step, part) for step, part in zip(steps, parts, strict=True)]
        for index, key, mark in fetched.marks:
            items[index].marks = {**(items[index].marks or {}), key: mark}
        for index, error in fetched.skipped:
            items[index].skipped = [*items[index].skipped, error]
        return [_run(left, item) for item in items] if left else items

    def _split(self, rows: Rows, bounds: Ints, is_parsed: bool) -> list[Rows]:
        edges = list(itertools.pairwise(bounds.tolist()))
        if not is_parsed or not len(rows):
            return [rows.take(np.arange(start, stop)) for start, stop in edges]
        later = (step for step, _ in self._steps[len(self._bulk) :] if not step.makes_batches)
        first = next(later, None)
        wants_records = first.takes_records if first else not self._is_batched
        # Records that are made for one batch at a time stay in the processor's cache.
        can_wait = self._size > 1 and rows.table.holds_only_arrays()
        table = Records(rows.table.records()) if wants_records and not can_wait else rows.table
        tables = table.split(bounds.tolist(), self._pipeline.tensors)
        return [
            Rows(part, rows.origins[start:stop], rows.positions[start:stop])
            for part, (start, stop) in zip(tables, edges, strict=True)
        ]

    def _item(self, step: int, rows: Rows) -> Item:
        if self._ends_by_reading and self._last_batch == "drop" and len(rows) < self._size:
            return Item(step)
        rows.first_position = int(rows.positions[0]) if len(rows) else 0
        return Item(step, rows=rows)

    def _finish(self, item: Item) -> Item:
        rows, item.rows = item.rows, None
        if rows is None or item.error:
            return item
        try:
            if self._fills and not len(rows):
                rows = self._filler(rows.first_position)
            if (size := len(rows)) and self._is_batched:
                item.value = with_mask(rows, self._pipeline.tensors)
            elif size:
                (item.value,) = rows.table.records()
            item.size = size
        except Exception as error:
            item.error, item.ends_pass = error, not len(rows)
        return item

    def _filler(self, position: int) -> Rows:
        """A good row in place of a batch that has none."""
        first_error = None
        with contextlib.closing(self._pipeline.spare_rows(self._start, self._reader.ranks)) as new:
            for spare in [self._spare] if self._spare else new:
                origins, positions = spare.origins.copy(), ints([position])
                rows = Rows(spare.table.copy(), origins, positions, None, position, is_filler=True)
                tried = _run(self._steps, Item(0, rows=rows))
                if tried.rows and not tried.error:
                    self._spare = Rows(spare.table.copy(), origins, positions)
                    return tried.rows
                if tried.error and not tried.ends_pass:
                    raise tried.error
                first_error = first_error or tried.error or tried.skipped[0]
        assert isinstance(first_error, TFRecordError)
        problem = f"No good record was found to fill a step. The first is {problem_of(first_error)}"
        raise with_remedy(first_error, first_error.remedy or (), problem=problem)


def run(
    pipeline: Pipeline[Any], start: Checkpoint[Any], reader: ReaderId | None = None
) -> Iterator[Any]:
    """A reader's records or batches, for a front end that saves no state."""
    reader, limit, skipped = reader or ReaderId(), pipeline.options.max_errors, 0
    with contextlib.closing(Executor(pipeline, start, reader)) as executor:
        for item in executor.items(reader.worker):
            executor.meter.drain()
            if item.error:
                raise item.error
            for error in item.skipped:
                if (skipped := skipped + 1) > limit:
                    raise too_many_skipped(error, limit)
                warn(f"Skipped {problem_of(error)}.")
            if item.size:
                yield item.value


def _listed(stage: Callable[[Item], Item], item: Item) -> list[Item]:
    return [stage(item)]


def _bytes_in(items: list[Item]) -> int:
    """Judging by the first."""
    first = items[0]
    return len(items) * (first.rows.table.size() if first.rows else bytes_in(first.value))


def _apply(steps: _Steps, rows: Rows) -> Rows:
    for step, context in steps if len(rows) else ():
        with context.meter.timing(context.name):
            rows = step.apply(rows, context)
    return rows


def _run(steps: _Steps, item: Item) -> Item:
    """An error waits in the item, so that it comes at its turn."""
    if item.rows is None or item.error:
        return item
    item.skipped = skipped = list(item.skipped)
    try:
        for step, context in steps:
            item.rows = run_step(step, context, item.rows, skipped)
    except BadRecord as bad:
        item.error, item.ends_pass = bad.error, True
    except Exception as error:
        item.error, item.ends_pass = error, step.is_bulk
    return item
