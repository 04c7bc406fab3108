"""One worker's pass over a stream."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import get_worker_info

from .._codec import backend
from .._core.errors import ConfigError, TFRecordError, problem_of
from .._core.warn import warn
from .._pipeline.assembly import Item
from .._pipeline.checkpoint import Checkpoint, StateFormat
from .._pipeline.decoding import Decode, make_decoder
from .._pipeline.engine import Engine, ReaderId
from .._pipeline.plan import Plan
from .._pipeline.stage import RowStage
from .ipc.shared_epoch import SharedEpoch
from .ipc.transport import parcel
from .ranks import Ranks
from .transforms import Finisher


@dataclass
class Parts:
    """What a stream is made of. Its iterators and loaders work from these."""

    plan: Plan
    ranks: Ranks
    finisher: Finisher
    stage: RowStage | None = None
    passes: SharedEpoch = field(default_factory=SharedEpoch)

    def __post_init__(self) -> None:
        self.states = StateFormat(self.plan)
        self._decoders: dict[str, Decode] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_decoders": {}}

    def decoder(self) -> Decode:
        """One for all passes, because it keeps memory for reuse."""
        if backend() not in self._decoders:
            self._decoders[backend()] = make_decoder(self.plan.selection, self.plan.catalog)
        return self._decoders[backend()]


class StreamIterator:
    """It can be pickled or forked at any point, and the copy goes on from the same record."""

    def __init__(
        self, parts: Parts, start: Checkpoint, seat: ReaderId, pass_number: int = 0
    ) -> None:
        start.deal(parts.plan, seat.ranks)  # Refuses a pass that cannot work.
        self._parts, self._start, self._seat, self._pass_number = parts, start, seat, pass_number
        self._step, self._fruitless_steps, self._has_ended = seat.worker, 0, False
        self._skipped: set[str] = set()
        self._running: tuple[int, Iterator[Item], weakref.finalize[[], StreamIterator]] | None = (
            None
        )

    def __iter__(self) -> StreamIterator:
        return self

    def __next__(self) -> Any:
        while True:
            _, is_empty, value = self.next_step()
            if not is_empty:
                return value

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": None}

    def next_step(self) -> tuple[int, bool, Any]:
        """The step's number, whether it is empty, and else its record or batch."""
        item = self._next_item()
        try:
            value = None if item.data is None else self._parts.finisher(item, self._start.layout)
        except KeyboardInterrupt:
            self.close()  # The pass can go on, from this step.
            raise
        self._step = item.step + self._seat.workers
        is_sent = self._parts.plan.options.batch_size and get_worker_info()
        return item.step, item.data is None, parcel(value) if is_sent else value

    def state_dict(self) -> dict[str, Any]:
        """This worker's place, for torchdata's StatefulDataLoader."""
        state = self._parts.states.encode(self._start)
        return {
            **state,
            "dealt_as": self._dealt_as(),
            "steps_taken": self._step // self._seat.workers,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        start = self._parts.states.decode(state, self._seat.ranks)
        if state.get("dealt_as") != self._dealt_as():
            raise ConfigError(
                f"The state is for {state.get('dealt_as', 'StreamLoader')}, but this is "
                f"{self._dealt_as()}. Only tfs.StreamLoader resumes with other numbers."
            )
        self.close()
        self._start, self._has_ended = start, False
        self._step = self._seat.worker + state["steps_taken"] * self._seat.workers
        if self._parts.plan.options.steps_per_epoch:  # The next pass continues from this one.
            self._parts.passes.set_epoch(start.epoch, self._pass_number)

    def close(self) -> None:
        """Ends the threads and closes the files. Dropping the iterator does the same."""
        if self._running:
            self._running[2]()
            self._running = None

    def _dealt_as(self) -> str:
        size, seat = self._parts.plan.options.batch_size, self._seat
        return f"batch_size={size}, {seat.ranks} ranks and {seat.workers} readers a rank"

    def _next_item(self) -> Item:
        if self._has_ended:
            raise StopIteration
        if not self._running or self._running[0] != os.getpid():
            self._run()
        assert self._running
        try:
            item = next(self._running[1])
            if item.error:
                raise item.error
            if item.skipped or (self._fruitless_steps and item.data is not None):
                self._report(item)
        except BaseException as error:
            self.close()
            self._has_ended = isinstance(error, Exception)  # After Ctrl-C the pass can go on.
            if isinstance(error, StopIteration) and self._pass_number and not self._seat.worker:
                self._parts.passes.note_completed()
            raise
        return item

    def _run(self) -> None:
        parts, plan, seat = self._parts, self._parts.plan, self._seat
        as_records = parts.finisher.needs_records
        engine = Engine(plan, self._start, seat, parts.decoder(), parts.stage, as_records)
        self._running = os.getpid(), engine.items(self._step), weakref.finalize(self, engine.close)

    def _report(self, item: Item) -> None:
        limit = self._parts.plan.options.max_errors
        # An endless stream meets the same damage in every cycle, which must not end it, unless
        # damage is all that comes.
        self._fruitless_steps = self._fruitless_steps + 1 if item.data is None else 0
        for error in item.skipped:
            is_new = str(error) not in self._skipped
            if len(self._skipped) + is_new > limit or self._fruitless_steps > limit:
                raise _too_many(error, limit)
            self._parts.passes.note_skipped()
            if is_new:
                self._skipped.add(str(error))
                warn(f"Skipped {problem_of(error)}.")


def _too_many(error: TFRecordError, limit: int) -> TFRecordError:
    return type(error)(
        f"{problem_of(error)}. This process has already skipped {limit} records in this pass. "
        "Find all the damage with `tfrecord-stream verify`, or raise max_errors."
    )
