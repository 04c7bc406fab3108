"""`Pass`: one reader's iterator over an epoch, and its policy for errors."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from .._core.arrays import ints
from .._core.errors import TFRecordError, problem_of, with_remedy
from .._core.warn import warn
from .._order.state import State, latest_marks
from . import epochs, fetching
from .lanes.opening import Lanes
from .options import ReaderId
from .pipeline import Pipeline
from .placing import batch_steps
from .rows import Rows
from .stages import Item, Stages, through
from .steps.base import is_newly_skipped, too_many_skipped
from .steps.batch import with_mask

ALONE = ReaderId()


class Pass:
    """Its threads start with the first item, and end when it is closed or dropped.

    It can be forked at any point, and the copy goes on from the same row.
    """

    # Whether its single rows may come as a `Run`, whose steps the subclass then counts.
    _takes_runs = False

    def __init__(self, pipeline: Pipeline, start: State, reader: ReaderId = ALONE) -> None:
        self._pipeline, self._start, self._reader = pipeline, start, reader
        self._step, self._fruitless_steps, self._has_ended = reader.worker, 0, False
        self._skipped: set[str] = set()
        self._spare: Rows | None = None
        # The process in which it is running, if it is.
        self._process: int | None = None
        self._items: Iterator[Item] = iter(())
        self._close: Callable[[], object] = bool

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Any:
        while not (item := self.next_item()).size:
            pass
        return item.value

    def next_item(self) -> Item:
        """The next step, even if it is empty."""
        if self._has_ended:
            raise StopIteration
        if self._process != os.getpid():
            self._run()
        try:
            if (item := next(self._items)).rows is not None and not item.error:
                self._finish(item, item.rows)
            if item.error and item.ends_pass:
                raise item.pop_error()
            if item.skipped or (self._fruitless_steps and item.size):
                self._report(item)
        except BaseException as error:
            self.close()
            self._has_ended = isinstance(error, Exception)  # After Ctrl-C the pass can go on.
            raise
        if item.error:
            raise item.pop_error()
        self._step, item.amounts = item.step + self._reader.workers, self._meter.drain()
        if item.marks:
            self._start = replace(self._start, marks=latest_marks(self._start.marks, item.marks))
            epochs.remember(self._pipeline, self._start)
        return item

    def close(self) -> None:
        """Ends the threads and closes the files."""
        self._close()
        self._process, self._items = None, iter(())

    def _note_skipped(self, file: int) -> None:
        """For subclasses."""

    def _run(self) -> None:
        """Nothing that a thread holds refers to the pass, so that dropping it ends them."""
        pipeline, reader, last_batch = (
            self._pipeline,
            self._reader,
            self._pipeline.options.last_batch,
        )
        self._deal = deal = epochs.deal(pipeline, self._start, reader.ranks)
        lanes = fetching.lanes_for(pipeline, deal, reader, pipeline.options.threads_for(reader))
        ends_by_reading = deal.steps is None and not pipeline.is_endless
        # Ranks must stay in step, and "pad" promises a mask in place of a missing batch.
        self._fills = reader.ranks > 1 or (last_batch == "pad" and not ends_by_reading)
        stages = Stages(
            pipeline,
            batch_steps(pipeline, self._start.order, lanes.context),
            fetching.builder_threads(lanes, deal),
            deal.size if ends_by_reading and last_batch == "drop" else 0,
            self._takes_runs,
            int(pipeline.tuning.prefetch_bytes * lanes.growth),
        )
        self._steps, self._meter, self._is_batched = stages.steps, lanes.meter, pipeline.is_batched
        self._process = os.getpid()
        self._close = weakref.finalize(self, _close, self._process, stages, lanes)
        tasks = functools.partial(fetching.tasks, lanes, deal, reader, self._step)
        self._items = stages.items(tasks)
        if deal.repeats and not self._step:
            _warn_of_repeats(pipeline, deal.repeats, reader.ranks)

    def _finish(self, item: Item, rows: Rows) -> None:
        item.rows = None
        try:
            if self._fills and not len(rows):
                rows = self._filler(int(rows.dealt[0]) if len(rows.dealt) else 0)
            if (size := len(rows)) and self._is_batched:
                item.value = with_mask(rows, self._pipeline.tensors)
            elif size:
                (item.value,) = rows.table.records()
            item.size = size
        except Exception as error:
            item.error, item.ends_pass = error, not len(rows)

    def _filler(self, position: int) -> Rows:
        """A good row in place of a batch that has none."""
        first_error = None
        with contextlib.closing(fetching.spare_rows(self._pipeline, self._deal)) as new:
            for spare in [self._spare] if self._spare else new:
                origins, positions = spare.origins.copy(), ints([position])
                rows = Rows(spare.table.copy(), origins, positions, None, positions, is_filler=True)
                tried = through(self._steps, Item(0, rows=rows))
                if tried.rows and not tried.error:
                    self._spare = Rows(spare.table.copy(), origins, positions)
                    return tried.rows
                if tried.error and not tried.ends_pass:
                    raise tried.pop_error()
                first_error = first_error or tried.error or tried.skipped[0][1]
        assert isinstance(first_error, TFRecordError)
        problem = f"No good record was found to fill a step. The first is {problem_of(first_error)}"
        raise with_remedy(first_error, first_error.remedy or (), problem=problem)

    def _report(self, item: Item) -> None:
        limit = self._pipeline.options.max_errors
        # An endless stream meets the same damage in every cycle, which must not end it, unless
        # damage is all that comes.
        self._fruitless_steps = 0 if item.size else self._fruitless_steps + 1
        for file, error in item.skipped:
            if self._fruitless_steps > limit:
                raise too_many_skipped(error, limit)
            is_new = is_newly_skipped(error, self._skipped, limit)
            self._note_skipped(file)
            if is_new:
                warn(f"Skipped {problem_of(error)}.")


def _close(process: int, stages: Stages, lanes: Lanes) -> None:
    if os.getpid() == process:  # In a forked child, the threads stayed behind.
        stages.stop()
        lanes.close()
        stages.join()


def _warn_of_repeats(pipeline: Pipeline, repeats: int, ranks: int) -> None:
    unit = "batches" if pipeline.is_by_length else "rows" if pipeline.window_steps else "records"
    warn(
        f"This epoch repeats {repeats} of the {unit}, so that {ranks} ranks take equal steps. For "
        'exact results, use a TFRecordStream with a batch_size and last_batch="pad".'
    )
