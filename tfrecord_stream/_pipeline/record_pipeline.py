"""A pipeline in which each record is one row, so that any position can be found directly."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from .._core.arrays import ints
from .._core.errors import ConfigError
from .._order.schedule import BatchSchedule
from .._order.spec import OrderSpec
from . import checkpoint
from .checkpoint import Checkpoint
from .pipeline import EVERY_ROW, Fetcher, Pipeline, ReaderId
from .read_paths import record_fetcher
from .rows import Rows
from .source import COUNT_REMEDY, Source
from .stats import Meter
from .steps.base import Context, Parse, Step, named

_STATE_VERSION = 1


class RecordPipeline(Pipeline[OrderSpec]):
    source: Source

    def fresh_order(self, epoch: int, readers: int) -> OrderSpec:
        source, lanes = self.source, self.options.lanes or readers
        if len(source.groups) == 1 and source.has_offsets and self.options.shuffle is not True:
            lanes = 1  # Every reader picks its own records out of one order.
        return source.fresh_order(epoch, lanes, self.batch_size or 1)

    def finite_schedule(self, place: Checkpoint[OrderSpec], ranks: int) -> BatchSchedule:
        end = self.source.order(place.order).records
        if end is None and ranks > 1:
            raise ConfigError(
                f"Without record counts, {ranks} ranks would take unequal steps and hang",
                remedy=(COUNT_REMEDY, 'make the stream endless with stop="never"'),
            )
        size = self.batch_size or 1
        return BatchSchedule(place.position, end, size, ranks, self.options.last_batch)

    def finite_length(self, place: Callable[[], Checkpoint[OrderSpec]], ranks: int) -> int:
        if (end := self.source.records) is None:
            raise TypeError(f"Without record counts the stream has no length. {COUNT_REMEDY}.")
        return (
            BatchSchedule(0, end, self.batch_size or 1, ranks, self.options.last_batch).steps or 0
        )

    def fetcher(
        self, start: Checkpoint[OrderSpec], reader: ReaderId, threads: int, meter: Meter
    ) -> Fetcher:
        return record_fetcher(self.source, start, self.batch_size or 1, reader, threads, meter)

    def batch_steps(self, order: OrderSpec, meter: Meter) -> list[tuple[Step, Context]]:
        context = Context(order.key, [self.source], self.tensors, meter, "parse")
        return [(Parse(), context), *named(self.steps, context)]

    def spare_rows(self, start: Checkpoint[OrderSpec], ranks: int) -> Generator[Rows]:
        """The epoch's first ones, which are the same after a resume."""
        count, first = ranks * self.options.max_errors + 1, dataclasses.replace(start, position=0)
        if self.options.stop != "never" and self.source.records is not None:
            count = min(count, self.source.records)
        with contextlib.closing(record_fetcher(self.source, first, 1, None, 0, Meter())) as fetcher:
            for position in range(count):
                yield fetcher.prepare(ints([position]), ints([1])).rows(EVERY_ROW)

    def place_to_plain(self, place: Checkpoint[OrderSpec]) -> dict[str, Any]:
        return {**checkpoint.save_place(place), **checkpoint.save_order(place.order)}

    def place_from_plain(self, plain: Mapping[str, Any]) -> Checkpoint[OrderSpec]:
        return checkpoint.load_place(plain, checkpoint.load_order(plain))

    def save(self, place: Checkpoint[OrderSpec]) -> dict[str, Any]:
        identity = checkpoint.save_identity(self.source.identity)
        return {"version": _STATE_VERSION, **self.place_to_plain(place), "dataset": identity}

    def load(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], ranks: int
    ) -> Checkpoint[OrderSpec]:
        saved = checkpoint.states_in(state, _STATE_VERSION)[0]
        with checkpoint.reading_state():
            place, identity = self.place_from_plain(saved), checkpoint.load_identity(saved)
        if found := checkpoint.differences(self.source, place.order, identity):
            raise checkpoint.of_another_stream(found)
        misfit = self._misfit(place, ranks)
        if misfit and place.position:
            raise ConfigError(misfit[0], remedy=(misfit[1], checkpoint.AFRESH))
        has_gained_counts = self.source.order(place.order).records != self.source.records
        if misfit or (has_gained_counts and not place.position):
            # Nothing of this epoch was delivered, so any order will do.
            order = self.fresh_order(place.order.epoch, place.order.lanes)
            return dataclasses.replace(place, order=order)
        return place

    def _misfit(self, place: Checkpoint[OrderSpec], ranks: int) -> tuple[str, str] | None:
        """Why the saved order cannot go on, and the remedy."""
        order, records = place.order, self.source.records
        if order.mode != "none":
            if records is None:
                return "The state was saved with record counts; now there are none", COUNT_REMEDY
            if order.stop != "never" and place.position > records:
                return f"The state's position lies beyond the {records:,} records", "Check it"
        elif order.stop != "never":
            without = "The state was saved without record counts, so until its epoch ends"
            if ranks > 1:
                return f"{without} it needs one rank, not {ranks}", "Finish the epoch on one"
            if order.run != (self.batch_size or 1):
                return f"{without} it needs batch_size={order.run}", "Pass that"
        return None
