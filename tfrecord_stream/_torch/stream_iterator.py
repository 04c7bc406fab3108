"""A pass over a `Stream`, with what PyTorch asks of it: pickles, states and the rules of loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import get_worker_info

from .._core.errors import ConfigError
from .._order.state import State
from .._pipeline import epochs, remix, state_formats, states
from .._pipeline.options import ReaderId
from .._pipeline.passes import Pass
from .._pipeline.plain import PICKLE_VERSION, require_version
from .._pipeline.runs import Run
from .ipc.transport import Envelope, parcel
from .loop import Loop
from .parts import StreamParts
from .stackable import Row, rows_of, stackable
from .tensors import for_sending


class StreamIterator(Pass):
    # Pickles name it, so it has a place that never moves.
    __module__ = "tfrecord_stream"

    def __init__(
        self,
        parts: StreamParts,
        start: State,
        reader: ReaderId,
        loop: Loop | None = None,
        *,
        is_only_sent: bool = False,
        for_collation: Callable[[Any], Any] | None = None,
    ) -> None:
        """A StreamLoader's passes have no `loop`, as it follows them and packs them itself.

        The other two say what a worker's DataLoader does with items that no user's code sees.
        """
        sending = for_sending(parts.pipeline) if is_only_sent else None
        super().__init__(sending or parts.pipeline, start, reader)
        self._parts, self._loop, self._has_delivered = parts, loop, False
        is_packed = parts.pipeline.is_batched and loop and get_worker_info()
        packing = (Envelope if sending else parcel) if is_packed else None
        self._wrappers = [each for each in (packing, for_collation) if each]
        self._takes_runs = for_collation is stackable
        # What is left of the latest run.
        self._rows: Iterator[Row] = iter(())

    def __next__(self) -> Any:
        if (loop := self._loop) and loop.wants_items:
            loop.note_item()
        for row in self._rows:
            self._step += self._reader.workers
            return row
        had_ended = self._has_ended
        try:
            while not (item := self.next_item()).size:
                pass
        except StopIteration:
            if loop and not had_ended:
                self._end_loop(loop)
            raise
        self._has_delivered, value = True, item.value
        if type(value) is Run:
            self._rows = rows_of(value)
            return next(self._rows)
        for wrap in self._wrappers:
            value = wrap(value)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "stream": self._parts,
            "start": states.to_plain(self._pipeline, self._start),
            "reader": tuple(self._reader),
            "step": self._step,
            "has_ended": self._has_ended,
            "skipped": sorted(self._skipped),
        }

    def __setstate__(self, plain: dict[str, Any]) -> None:
        require_version(plain)
        start = state_formats.from_plain(plain["start"])
        StreamIterator.__init__(self, plain["stream"], start, ReaderId(*plain["reader"]))
        self._step, self._has_ended = plain["step"], plain["has_ended"]
        self._skipped = set(plain["skipped"])

    def state_dict(self) -> dict[str, Any]:
        """This worker's place, for torchdata's StatefulDataLoader."""
        return {
            **states.save(self._pipeline, self._start),
            "dealt_as": self._dealt_as(),
            "steps_taken": self._step // self._reader.workers,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pipeline, reader = self._pipeline, self._reader
        saved = states.opened(pipeline, state)
        start = states.fitted(pipeline, saved, reader.ranks)
        if state.get("dealt_as") != self._dealt_as():
            raise ConfigError(
                f"The state is for {state.get('dealt_as', 'StreamLoader')}, but this is "
                f"{self._dealt_as()}",
                remedy="Only tfs.StreamLoader resumes with other numbers",
            )
        if remix.has_changed(pipeline, saved.order):
            raise ConfigError(
                "The state is of a mix with other streams or weights",
                remedy="Only tfs.StreamLoader resumes with other ones",
            )
        self.close()
        self._start, self._has_ended, self._rows = start, False, iter(())
        self._step = reader.worker + state["steps_taken"] * reader.workers
        self._has_delivered = bool(state["steps_taken"])
        if self._loop:
            self._loop.resume(start.epoch, self._has_delivered)

    def _note_skipped(self, file: int) -> None:
        self._parts.shared.note_skipped(file)

    def _end_loop(self, loop: Loop) -> None:
        pipeline, reader = self._pipeline, self._reader
        loop.note_end()
        # Where the steps are unknown, another worker may have had some.
        if not (self._has_delivered or reader.worker) and (
            reader.workers == 1 or epochs.deal(pipeline, self._start, reader.ranks).steps == 0
        ):
            epochs.warn_of_empty_epoch(pipeline, self._start, reader.ranks)

    def _dealt_as(self) -> str:
        size, reader = self._pipeline.batch_size, self._reader
        return f"batch_size={size}, {reader.ranks} ranks and {reader.workers} readers a rank"
