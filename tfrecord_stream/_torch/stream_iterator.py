"""One reader's pass over a stream."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from .._core.errors import ConfigError, problem_of
from .._core.warn import warn
from .._pipeline.checkpoint import Checkpoint, latest_marks, unsealed
from .._pipeline.executor import Executor, Item
from .._pipeline.pipeline import ReaderId, warn_of_empty_epoch
from .._pipeline.plain import PICKLE_VERSION, require_version
from .._pipeline.stats import Meter
from .._pipeline.steps.base import too_many_skipped
from .ipc.transport import Envelope, parcel
from .loop import Loop
from .parts import StreamParts
from .tensors import for_sending


class _Running(NamedTuple):
    process: int
    items: Iterator[Item]
    meter: Meter
    close: weakref.finalize[[], StreamIterator]


class StreamIterator:
    """It can be pickled or forked at any point, and the copy goes on from the same record."""

    # Pickles name it, so it has a place that never moves.
    __module__ = "tfrecord_stream"

    def __init__(
        self, parts: StreamParts, start: Checkpoint[Any], reader: ReaderId, loop: Loop | None = None
    ) -> None:
        """A StreamLoader's passes have no `loop`, as it follows them itself."""
        self._parts, self._start, self._reader, self._loop = parts, start, reader, loop
        self._has_delivered = False
        self._step, self._fruitless_steps, self._has_ended = reader.worker, 0, False
        self._skipped: set[str] = set()
        self._running: _Running | None = None
        # What a worker's DataLoader does with the items, where no user's code sees them.
        self.for_collation: Callable[[Any], Any] | None = None
        self.is_only_sent = False
        self._pack: Callable[[Any], Any] | None = None

    def __iter__(self) -> StreamIterator:
        return self

    def __next__(self) -> Any:
        if (loop := self._loop) and loop.wants_items:
            loop.note_item()
        while not (item := self.next_item()).size:
            pass
        self._has_delivered = True
        return self.for_collation(item.value) if self.for_collation else item.value

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "stream": self._parts,
            "start": self._parts.pipeline.place_to_plain(self._start),
            "reader": tuple(self._reader),
            "step": self._step,
            "has_ended": self._has_ended,
            "skipped": sorted(self._skipped),
        }

    def __setstate__(self, plain: dict[str, Any]) -> None:
        require_version(plain)
        start = plain["stream"].pipeline.place_from_plain(plain["start"])
        StreamIterator.__init__(self, plain["stream"], start, ReaderId(*plain["reader"]))
        self._step, self._has_ended = plain["step"], plain["has_ended"]
        self._skipped = set(plain["skipped"])

    def next_item(self) -> Item:
        """The next step, even if it is empty."""
        if self._has_ended:
            raise StopIteration
        if not self._running or self._running.process != os.getpid():
            self._running = self._run()
        try:
            item = next(self._running.items)
            if item.error and item.ends_pass:
                raise item.error
            if item.skipped or (self._fruitless_steps and item.size):
                self._report(item)
        except BaseException as error:
            self.close()
            self._has_ended = isinstance(error, Exception)  # After Ctrl-C the pass can go on.
            if isinstance(error, StopIteration) and self._loop:
                self._end_loop(self._loop)
            raise
        if item.error:
            raise item.error
        self._step, item.amounts = item.step + self._reader.workers, self._running.meter.drain()
        if item.marks and (marks := latest_marks(self._start.marks, item.marks)):
            self._start = dataclasses.replace(self._start, marks=marks)
            self._parts.pipeline.remember(self._start)
        if self._pack:
            item.value = self._pack(item.value)
        return item

    def state_dict(self) -> dict[str, Any]:
        """This worker's place, for torchdata's StatefulDataLoader."""
        return {
            **self._parts.pipeline.save(self._start),
            "dealt_as": self._dealt_as(),
            "steps_taken": self._step // self._reader.workers,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pipeline, reader = self._parts.pipeline, self._reader
        start = pipeline.load(state, reader.ranks)
        if state.get("dealt_as") != self._dealt_as():
            raise ConfigError(
                f"The state is for {state.get('dealt_as', 'StreamLoader')}, but this is "
                f"{self._dealt_as()}",
                remedy="Only tfs.StreamLoader resumes with other numbers",
            )
        if pipeline.place_to_plain(start).get("stream") != unsealed(state).get("stream"):
            raise ConfigError(
                "The state is of a mix with other streams or weights",
                remedy="Only tfs.StreamLoader resumes with other ones",
            )
        self.close()
        self._start, self._has_ended = start, False
        self._step = reader.worker + state["steps_taken"] * reader.workers
        self._has_delivered = bool(state["steps_taken"])
        if self._loop:
            self._loop.resume(start.epoch, self._has_delivered)

    def close(self) -> None:
        """Ends the threads and closes the files. Dropping the iterator does the same."""
        if self._running:
            self._running.close()
            self._running = None

    def _end_loop(self, loop: Loop) -> None:
        loop.note_end()
        pipeline, reader = self._parts.pipeline, self._reader
        # Where the steps are unknown, another worker may have had some.
        if not (self._has_delivered or reader.worker) and (
            reader.workers == 1 or pipeline.schedule(self._start, reader.ranks).steps == 0
        ):
            warn_of_empty_epoch(pipeline, self._start, reader.ranks)

    def _dealt_as(self) -> str:
        size, reader = self._parts.pipeline.batch_size, self._reader
        return f"batch_size={size}, {reader.ranks} ranks and {reader.workers} readers a rank"

    def _run(self) -> _Running:
        pipeline = self._parts.pipeline
        sending = for_sending(pipeline) if self.is_only_sent else None
        # A StreamLoader's workers pack what they send for themselves.
        if pipeline.is_batched and self._loop and get_worker_info():
            self._pack = Envelope if sending else parcel
        executor = Executor(sending or pipeline, self._start, self._reader)
        close = weakref.finalize(self, executor.close)
        return _Running(os.getpid(), executor.items(self._step), executor.meter, close)

    def _report(self, item: Item) -> None:
        limit = self._parts.pipeline.options.max_errors
        # An endless stream meets the same damage in every cycle, which must not end it, unless
        # damage is all that comes.
        self._fruitless_steps = 0 if item.size else self._fruitless_steps + 1
        for error in item.skipped:
            is_new = str(error) not in self._skipped
            if len(self._skipped) + is_new > limit or self._fruitless_steps > limit:
                raise too_many_skipped(error, limit)
            self._parts.shared.note_skipped()
            if is_new:
                self._skipped.add(str(error))
                warn(f"Skipped {problem_of(error)}.")
