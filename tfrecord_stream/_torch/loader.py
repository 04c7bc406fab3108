"""`StreamLoader`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from .._order.deal import Deal
from .._order.keyed import Use
from .._reading.checkpoint import Checkpoint
from .._reading.options import whole_number
from .board import Board
from .iterator import Parts, StreamIterator
from .progress import Progress
from .stream import TFRecordStream

_Begin = Callable[[], tuple[Iterator[Any], Deal] | None]
_REFUSED = {
    "batch_size": "Pass batch_size to the TFRecordStream",
    "drop_last": 'Pass last_batch="drop" to the TFRecordStream',
    "shuffle": "Pass shuffle to the TFRecordStream",
    "sampler": "The stream splits and orders itself; for a sampler, use tfs.IndexedDataset",
    "batch_sampler": "The stream splits and orders itself; for a sampler, use tfs.IndexedDataset",
}
_FORWARDED = (
    *("num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers", "pin_memory_device"),
)


class StreamLoader(DataLoader[Any]):
    """A DataLoader that counts what it delivered, so that it can be saved and resumed.

    After a pass that delivered anything, the next `iter` starts the next epoch, or continues an
    endless stream, unless `set_epoch` or `load_state_dict` came between.
    """

    def __init__(self, stream: TFRecordStream, **dataloader_options: Any) -> None:
        if (
            not isinstance(stream, TFRecordStream)
            or type(stream).__iter__ is not TFRecordStream.__iter__
        ):
            raise TypeError(
                f"StreamLoader cannot count the items of a {type(stream).__name__}. Pass a "
                "TFRecordStream with a transform, or use torch's DataLoader."
            )
        for name, remedy in _REFUSED.items():
            if (value := dataloader_options.pop(name, None)) is not None and value is not False:
                raise ValueError(f"StreamLoader does not take {name}. {remedy}.")
        if not dataloader_options.pop("in_order", True):
            raise ValueError(
                "StreamLoader resumes by counting batches in order. Drop in_order=False."
            )
        collate_fn = dataloader_options.pop("collate_fn", None) or _unchanged
        super().__init__(stream, batch_size=None, collate_fn=collate_fn, **dataloader_options)
        self._parts = stream._parts
        self._progress = Progress(self._parts.plan)
        self._feed = _Feed(self._parts)
        self._inner: DataLoader[Any] | None = None
        self._epoch_writes_seen = 0
        # Lightning restores no loader from an end-of-epoch checkpoint, but tells the sampler.
        self.sampler.set_epoch = self._progress.catch_up  # type: ignore[attr-defined]

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A position that was just loaded for this epoch is kept."""
        self._epoch_writes_seen = self._parts.passes.epoch_writes
        self._progress.set_epoch(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered item: small JSON, the same on every rank."""
        self._follow_stream()
        return self._parts.states.encode(self._progress.here(*self._readers()))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there, with any number of workers and ranks."""
        self._progress.load(self._parts.states.decode(state_dict, self._readers()[0]))
        self._epoch_writes_seen = self._parts.passes.epoch_writes

    def __len__(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_inner": None}

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _Pass(self._begin, self._progress)

    def _begin(self) -> tuple[Iterator[Any], Deal] | None:
        self._follow_stream()
        begun = self._progress.begin(*self._readers())
        return begun and (self._steps(begun[0]), begun[1])

    def _readers(self) -> tuple[int, int]:
        return self._parts.ranks.find()[1], self.num_workers

    def _follow_stream(self) -> None:
        """Honours `stream.set_epoch`, which a loop written for torch's DataLoader calls."""
        if self._parts.passes.epoch_writes != self._epoch_writes_seen:
            self.set_epoch(self._parts.passes.epoch)

    def _steps(self, start: Checkpoint) -> Iterator[Any]:
        self._feed.post(start, self.collate_fn)
        if not self.num_workers and not self.pin_memory:
            return iter(self._feed)
        if self._inner is None or not self.persistent_workers:
            # Without a generator of its own, DataLoader would draw from the global one.
            key = start.layout.key(Use.WORKERS, start.position, self._parts.ranks.find()[0])
            self._inner = DataLoader(
                self._feed,
                batch_size=None,
                collate_fn=_unchanged,
                generator=self.generator or torch.Generator().manual_seed(key >> 1),
                **{name: getattr(self, name) for name in _FORWARDED},
            )
        return iter(self._inner)


class _Feed(IterableDataset[Any]):
    """Yields every step, empty ones too, of the pass that was posted last."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._board = parts, Board(128)
        self._collate_fn: Any = _unchanged

    def post(self, start: Checkpoint, collate_fn: Any) -> None:
        self._collate_fn = collate_fn
        cells = self._board.cells
        cells[:] = np.frombuffer(json.dumps(start.flat()).encode().ljust(cells.nbytes), np.int64)

    def __iter__(self) -> Iterator[tuple[int, bool, Any]]:
        # A copy now, parsed later: an error in __iter__ itself would kill a persistent worker.
        return self._run(self._board.cells.tobytes())

    def _run(self, posted: bytes) -> Iterator[tuple[int, bool, Any]]:
        start = Checkpoint.from_flat(json.loads(posted))
        iterator = StreamIterator(self._parts, start, self._parts.ranks.seat())
        while True:
            try:
                step, is_empty, value = iterator.next_step()
            except StopIteration:
                return
            yield step, is_empty, None if is_empty else self._collate_fn(value)


class _Pass:
    def __init__(self, begin: _Begin, progress: Progress) -> None:
        self._begin: _Begin | None = begin
        self._progress, self._running = progress, begin()

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        begin, self._begin = self._begin, None
        if begin and self._running and self._progress.is_between_passes:
            self._running = None
            self._running = begin()  # A setter came after `iter`, but before the first item.
        # After an error the pass is over, but not complete: the state stays at the failed step.
        running, self._running = self._running, None
        if running is None:
            raise StopIteration
        steps, deal = running
        for step, is_empty, value in steps:
            if not is_empty:
                self._running = running
                self._progress.deliver(deal, step)
                return value
        self._progress.finish(deal)
        raise StopIteration


def _unchanged(value: Any) -> Any:
    return value
