"""Calls a user's function: its `rng`, and where its exception came from."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# NumPy would import these on a reading thread, and a fork meanwhile would inherit that lock.
from numpy.random import PCG64, Generator

from ..._core.cached import cached_property
from ..._core.errors import RowFaults, TFRecordError, add_note
from ..._order.keyed import Use
from ..copies import unshared
from ..rows import Rows
from ..tables.columns import Columns
from .base import Context, Interrupted, Step
from .failures import fault_of, faults_in, spare_copy

_MOST_PLACES_NAMED = 3
_STOPPED = "A transform raised StopIteration."


def inputs(rows: Rows) -> Callable[[int], Any]:
    """Gives each row's record. Any copies are made one at a time, so that they do not pile up."""
    held = rows.table.held()
    is_made = rows.table.holds_records() and rows.table.blame
    return functools.partial(unshared, held) if is_made else held.__getitem__


def call(function: Callable[..., Any], value: Any, **options: Any) -> Any:
    try:
        return function(value, **options)
    except StopIteration as error:  # It would pass for the end of the data.
        raise RuntimeError(_STOPPED) from error


@dataclass(frozen=True, kw_only=True)
class FunctionStep(Step):
    function: Callable[..., Any]
    batched: bool = False
    # How many earlier steps draw random numbers in the same way. It keeps theirs apart.
    salt: int = dataclasses.field(default=0, compare=False)

    def __post_init__(self) -> None:
        if not callable(self.function) and not hasattr(self.function, "__map_rows__"):
            raise TypeError(f"{self.verb}'s function must be callable, not {self.function!r}.")

    def __str__(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return f"{self.verb}({getattr(function, '__name__', type(function).__name__)})"

    @property
    def verb(self) -> str:
        return self.kind

    @property
    def is_parallel(self) -> bool:
        return False

    @property
    def takes_records(self) -> bool:
        return not self.batched

    @cached_property
    def takes_rng(self) -> bool:
        return any(map(_has_rng, (self.function, getattr(self.function, "forward", None))))

    @property
    def is_random(self) -> bool:
        return self.takes_rng or hasattr(self.function, "__map_rows__")

    def signature(self) -> str:
        return f"{self.kind}({'batched=True' if self.batched else ''})"

    def following(self, earlier: Sequence[Step]) -> Step:
        rivals = [each for each in earlier if isinstance(each, FunctionStep) and each.takes_rng]
        return dataclasses.replace(self, salt=sum(each.batched == self.batched for each in rivals))

    def call_on(
        self,
        value: Any,
        rows: Rows,
        row: int,
        context: Context,
        function: Callable[..., Any] | None = None,
    ) -> Any:
        """`value` is one of the rows or, if batched, all. `function` stands in for the user's.

        It raises RowFaults for a single row that is to be skipped.
        """
        try:
            if not self.takes_rng:
                try:  # As `call` does, which would cost as much as a small function.
                    return (function or self.function)(value)
                except StopIteration as error:
                    raise RuntimeError(_STOPPED) from error
            use = Use.BATCH if self.batched else Use.TRANSFORM
            key = context.key(use, rows.positions[row], *[self.salt] * bool(self.salt))
            rng = Generator(PCG64(key))
            return call(function or self.function, value, rng=rng)
        except Exception as error:
            if not self.batched and (fault := fault_of(error, context.name)):
                source, place = context.locate(rows.origins[row])
                if source.options.on_error == "skip":
                    raise RowFaults({row: fault}) from None
                if vars(error).get("path") is None:
                    vars(error).update(path=place.path, record=place.record, offset=place.offset)
            add_note(error, f"In {self.whereabouts(rows, row, context)}.")
            raise

    def call_on_batch(self, batch: Any, rows: Rows, context: Context) -> Any:
        """It raises RowFaults for the images that a decoder inside the function refuses."""
        given = dict(batch) if isinstance(batch, dict) else batch
        spare = spare_copy(batch, len(rows)) if context.skips else None
        try:
            return self.call_on(batch, rows, 0, context)
        except TFRecordError as error:
            faults = faults_in(error, given, len(rows))
            if not faults or (context.skips and spare is None):
                raise
        again = rows.holding(Columns(spare, blame=rows.table.blame))
        raise Interrupted(faults, again, is_done=False)

    def whereabouts(self, rows: Rows, row: int, context: Context) -> str:
        if not self.batched or len(rows) == 1:
            return f"{context.name}, on {context.locate(rows.origins[row])[1]}"
        first = (context.locate(origin)[1] for origin in rows.origins[:_MOST_PLACES_NAMED])
        return f"{context.name}, on {len(rows):,} rows that start with {'; '.join(map(str, first))}"


def _has_rng(function: Any) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # It is not callable, or is built in.
        return False
