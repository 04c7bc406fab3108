"""`StreamLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader

from .._core.checks import whole_number
from .._core.warn import warn
from .._order.keyed import Use
from .._pipeline.checkpoint import Checkpoint
from .feed import Feed, unchanged
from .progress import Begun, Progress
from .stream import TFRecordStream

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
_ENDED_BY_ERROR = (
    "An error ended this pass early. To try the failed batch again, load the loader's state_dict() "
    'and iterate anew. To pass over bad records, pass on_error="skip", or catch the error inside '
    "your transform."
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
        collate_fn = dataloader_options.pop("collate_fn", None) or unchanged
        super().__init__(stream, batch_size=None, collate_fn=collate_fn, **dataloader_options)
        self._parts = stream._parts
        self._progress = Progress(self._parts.plan)
        self._feed = Feed(self._parts)
        self._inner: DataLoader[Any] | None = None
        self._epoch_writes_seen = self._passes_started = 0
        self._foreign_passes = self._parts.passes.started
        # Lightning restores no loader from an end-of-epoch checkpoint, but tells the sampler.
        self.sampler.set_epoch = self._progress.catch_up  # type: ignore[attr-defined]

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A position that was just loaded for this epoch is kept."""
        self._epoch_writes_seen = self._parts.passes.epoch_writes
        self._progress.set_epoch(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered item: small JSON, the same on every rank."""
        if not self._passes_started and self._parts.passes.started > self._foreign_passes:
            warn(
                "Something else iterates this loader's stream, and the state does not follow that. "
                "Iterate the StreamLoader itself: leave it out of accelerator.prepare().",
            )
        if not self._progress.is_in_mid_pass:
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
        return _Pass(self)

    def _readers(self) -> tuple[int, int]:
        return self._parts.ranks.find()[1], self.num_workers

    def _follow_stream(self) -> None:
        """Honours `stream.set_epoch`, which a loop written for torch's DataLoader calls."""
        if self._parts.passes.epoch_writes != self._epoch_writes_seen:
            self.set_epoch(self._parts.passes.epoch)

    def _steps(self, start: Checkpoint) -> Iterator[Any]:
        if not self.persistent_workers:
            # A late worker of an earlier pass may yet read the old one.
            self._feed = Feed(self._parts)
        self._feed.post(start, self._parts.ranks.find(), self.collate_fn)
        self._passes_started += 1
        if not self.num_workers and not self.pin_memory:
            return iter(self._feed)
        if self._inner is None or not self.persistent_workers:
            # Without a generator of its own, DataLoader would draw from the global one.
            key = start.layout.key(Use.WORKERS, start.position, self._parts.ranks.find()[0])
            self._inner = DataLoader(
                self._feed,
                batch_size=None,
                collate_fn=unchanged,
                generator=self.generator or torch.Generator().manual_seed(key >> 1),
                **{name: getattr(self, name) for name in _FORWARDED},
            )
        return iter(self._inner)


class _Pass:
    def __init__(self, loader: StreamLoader) -> None:
        self._loader, self._progress = loader, loader._progress
        self._running: tuple[Iterator[Any], Begun] | None = None
        self._has_delivered, self._has_failed, self._number = False, False, 0
        self._begin()

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        loader, progress = self._loader, self._progress
        if self._running and not self._has_delivered:
            # Lightning calls `iter` before the hooks in which an epoch is set.
            loader._follow_stream()
            if progress.is_outdated(self._running[1]):
                self._begin()
        # After an error the pass is over, but not complete: the state stays at the failed step.
        running, self._running = self._running, None
        if running is None:
            if self._has_failed:
                warn(_ENDED_BY_ERROR)
            raise StopIteration
        if loader.persistent_workers and self._number != loader._passes_started:
            raise RuntimeError(
                "A later iter(loader) took over this pass's persistent workers. To look at batches "
                "during a pass, use a second StreamLoader."
            )
        (steps, begun), self._has_failed = running, True
        for step, is_empty, value in steps:
            if not is_empty:
                self._has_delivered, self._has_failed = True, False
                self._running = None if step + 1 == begun.deal.steps else running
                progress.deliver(begun, step)
                return value
        self._has_failed = False
        progress.finish(begun)
        raise StopIteration

    def _begin(self) -> None:
        loader, self._running = self._loader, None
        loader._follow_stream()
        if begun := self._progress.begin(*loader._readers()):
            self._running = loader._steps(begun.start), begun
        self._number = loader._passes_started
