"""Takes batches through the steps that are left, on the threads and on the one that iterates."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Ints
from .._core.errors import RowFaults
from .._core.threads import Pool
from .._order.state import Mark
from .columns import bytes_in
from .fetching import Task
from .pipeline import Pipeline
from .prefetch import Prefetch
from .rows import Rows, Skipped
from .runs import Run
from .stats import Amounts
from .steps.base import BadRecord, Steps, run_step
from .tables.records import Records


@dataclass(slots=True)
class Item:
    """One step of the pass: a record or a batch."""

    step: int
    # The number of rows. Without any, there is nothing to deliver.
    size: int = 0
    value: Any = None
    # Its rows, while steps have yet to run on them.
    rows: Rows | None = None
    skipped: Sequence[Skipped] = ()
    marks: dict[str, Mark] | None = None
    amounts: Amounts = ()
    # What is raised in its place. The pass can go on after a function's own exception.
    error: Exception | None = None
    ends_pass: bool = False

    def pop_error(self) -> Exception:
        """Kept here, it would form a cycle with its traceback, and the pass would stay open."""
        error, self.error, self.rows = self.error, None, None
        assert error is not None
        return error


class Stages:
    """The first stage runs on the threads, on several batches at once.

    From then on, stages on the iterating thread alternate with stages on the threads.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        steps: Steps,
        threads: int,
        fewest_rows: int,
        gives_runs: bool,
        prefetch_bytes: int,
    ) -> None:
        """A batch with fewer than `fewest_rows` is dropped. With `gives_runs`, see `Run`."""
        self._gives_runs, self._prefetch_bytes = gives_runs, prefetch_bytes
        self._pipeline, self._threads, self._fewest_rows = pipeline, threads, fewest_rows
        self._is_batched, self._size = pipeline.is_batched, pipeline.batch_size or 1
        pads = pipeline.options.last_batch == "pad"
        self.steps = [(step, context) for step, context in steps if pads or not step.makes_batches]
        # The leading ones can run on the rows of several batches at once.
        self._bulk = list(itertools.takewhile(lambda each: each[0].is_bulk, self.steps))
        stages = itertools.groupby(self.steps, key=lambda each: each[0].is_parallel)
        self._stages = [list(own) for _, own in stages]
        self._planner, self._builders = Pool(min(threads, 1)), Pool(threads)

    def items(self, tasks: Callable[[bool, Callable[[], float]], Iterator[Task]]) -> Iterator[Item]:
        """`tasks` takes the last two arguments of the function of that name."""
        items = self._first_stage(tasks)
        for number, steps in enumerate(self._stages[1:], 1):
            stage = functools.partial(through, steps)
            items = map(stage, items) if number % 2 else self._ahead(stage, items)
        return items

    def stop(self) -> None:
        self._builders.stop()
        self._planner.stop()

    def join(self) -> None:
        self._builders.join()
        self._planner.join()

    def _first_stage(
        self, tasks: Callable[[bool, Callable[[], float]], Iterator[Task]]
    ) -> Iterator[Item]:
        # The results of functions may be far larger than records.
        is_heavy = any(not step.makes_batches for step, _ in self._stages[0][len(self._bulk) :])
        depth, prefetch = self._threads and self._threads + (1 if is_heavy else 2), self._prefetch()
        work = itertools.starmap(self._task, tasks(is_heavy, lambda: prefetch.growth or 1))
        for items in prefetch.run(work, self._planner, depth):
            items.reverse()
            while items:  # What was handed out is not kept alive here.
                yield items.pop()

    def _task(
        self, steps: list[int], rows: Rows, bounds: Ints, size: int
    ) -> tuple[Callable[[], list[Item]], int]:
        return functools.partial(self._build, steps, rows, bounds), size

    def _ahead(self, stage: Callable[[Item], Item], items: Iterator[Item]) -> Iterator[Item]:
        """The stage before it runs on the iterating thread, so that thread also plans."""
        tasks = ((functools.partial(_listed, stage, item), _bytes_in([item])) for item in items)
        for done in self._prefetch().run(tasks, Pool(0), self._threads):
            yield done.pop()

    def _prefetch(self) -> Prefetch[list[Item]]:
        budget = self._prefetch_bytes // len(self._stages[::2])
        return Prefetch(self._builders, self._threads, budget, _bytes_in)

    def _build(self, steps: list[int], rows: Rows, bounds: Ints) -> list[Item]:
        met, left = rows.met, self._stages[0]
        with contextlib.suppress(RowFaults):  # Each batch will then find its own.
            rows, left = _apply(self._bulk, rows), left[len(self._bulk) :]
        is_done = not left and len(self._stages) == 1
        are_single = is_done and not self._is_batched and len(rows) == len(steps)
        if are_single and self._gives_runs and (run := Run.of(rows.table, self._pipeline.tensors)):
            # What was met belongs to a step, so a new item starts there.
            bounds = np.unique([0, len(rows), *(row for row, _ in met)])
            edges = itertools.pairwise(bounds.tolist())
            items = [Item(steps[start], 1, run.part(start, stop)) for start, stop in edges]
        elif are_single:
            items = list(map(Item, steps, itertools.repeat(1), rows.table.records()))
        else:
            parts = self._split(rows, bounds, left is not self._stages[0])
            items = [self._item(step, part) for step, part in zip(steps, parts, strict=True)]
        for row, (key, found) in met:
            item = items[int(bounds.searchsorted(row, side="right")) - 1]
            if isinstance(found, Mark):
                item.marks = item.marks or {}
                item.marks[str(key)] = found
            else:
                item.skipped = [*item.skipped, (int(key), found)]
        return [through(left, item) for item in items] if left else items

    def _split(self, rows: Rows, bounds: Ints, is_parsed: bool) -> list[Rows]:
        edges = list(itertools.pairwise(bounds.tolist()))
        if not is_parsed or not len(rows):
            return [rows.take(np.arange(start, stop)) for start, stop in edges]
        later = (step for step, _ in self.steps[len(self._bulk) :] if not step.makes_batches)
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
        if len(rows) < self._fewest_rows:
            return Item(step)
        rows.dealt = rows.positions
        return Item(step, rows=rows)


def through(steps: Steps, item: Item) -> Item:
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


def _listed(stage: Callable[[Item], Item], item: Item) -> list[Item]:
    return [stage(item)]


def _bytes_in(items: list[Item]) -> int:
    """Judging by the first."""
    first = items[0]
    if type(first.value) is Run:
        return bytes_in(first.value.values)
    return len(items) * (first.rows.table.size() if first.rows else bytes_in(first.value))


def _apply(steps: Steps, rows: Rows) -> Rows:
    for step, context in steps if len(rows) else ():
        with context.meter.timing(context.name):
            rows = step.apply(rows, context)
    return rows
