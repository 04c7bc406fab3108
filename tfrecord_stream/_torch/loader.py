"""`StreamLoader`."""

from __future__ import annotations

import contextlib
import copy
import inspect
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils.data import DataLoader

from .._core.checks import one_of, whole_number
from .._core.warn import warn
from .._order.keyed import Use
from .._order.state import State
from .._pipeline import epochs, states
from .._pipeline.loader_state import LoaderState, Started
from .._pipeline.plain import loader_state_from_plain, loader_state_to_plain
from .._pipeline.resuming import Resume, resumed
from .._pipeline.sharing import Share
from .._pipeline.skipping import skipped
from .._pipeline.stats import ITEMS, ROWS, WAITED, report
from .dataset import Stream, parts_of
from .device import is_copied_ahead, on_device, usable
from .lightning import TrainerLink
from .notes.marks import MarkNotes
from .worker_dataset import Failure, WorkerDataset, unchanged

_FOR_SAMPLERS = "The stream splits and orders itself; for a sampler, use tfs.IndexedDataset"
_REFUSED = {
    "batch_size": "Pass batch_size to the TFRecordStream",
    "drop_last": 'Pass last_batch="drop" to the TFRecordStream',
    "shuffle": "Pass shuffle to the TFRecordStream",
    "sampler": _FOR_SAMPLERS,
    "batch_sampler": _FOR_SAMPLERS,
}
# All the others reach the DataLoader that runs the workers, whichever release of torch adds them.
_NOT_FORWARDED = {*_REFUSED, "dataset", "collate_fn", "generator", "pin_memory"}
_ENDED_BY_ERROR = (
    "An error ended this epoch early. To try the failed batch again, load the loader's "
    'state_dict() and iterate anew. To skip bad records, pass on_error="skip", or catch the error '
    "inside your transform."
)


class StreamLoader(DataLoader[Any]):
    """A DataLoader for streams, which advances the epoch by itself and can be saved and resumed.

    Each loop over it is a new epoch, even if the previous loop was left early, and an endless
    stream continues where that loop ended. One look at a single batch does not count.

    Args:
        stream: The stream to read.
        device: Where the batches should arrive, such as `"cuda"`. For a GPU, a thread pins the
            next batch and copies it on a side stream while your loop works on this one. None
            leaves them as they are.
        resume: What `load_state_dict` goes on with. `"exact"` gives each training step the rows
            that follow in the saved order. `"unseen"` gives the rows that have not been delivered,
            in a new order. That allows other steps and files, and any hardware at full speed.
        **dataloader_options: Options of PyTorch's DataLoader, such as `num_workers`,
            `persistent_workers` and `pin_memory`. The stream does the batching and shuffling, so
            `batch_size`, `drop_last`, `shuffle`, samplers and `in_order=False` are refused.
    """

    __module__ = "tfrecord_stream"
    _state: LoaderState
    _latest_pass: weakref.ref[_Iterator] | None

    def __init__(
        self,
        stream: Stream,
        *,
        device: torch.device | str | int | None = None,
        resume: Resume = "exact",
        **dataloader_options: Any,
    ) -> None:
        if not isinstance(stream, Stream) or type(stream).__iter__ is not Stream.__iter__:
            raise TypeError(
                f"StreamLoader cannot count the items of a {type(stream).__name__}. Pass a "
                "TFRecordStream with a transform, or use torch's DataLoader."
            )
        # Lightning rebuilds a loader from its attributes, among which the stream has two names.
        if dataloader_options.pop("dataset", stream) is not stream:
            raise ValueError("StreamLoader does not take dataset. Pass the stream alone.")
        for name, remedy in _REFUSED.items():
            if (value := dataloader_options.pop(name, None)) is not None and value is not False:
                raise ValueError(f"StreamLoader does not take {name}. {remedy}.")
        if not dataloader_options.pop("in_order", True):
            raise ValueError(
                "StreamLoader resumes by counting batches in order. Drop in_order=False."
            )
        collate_fn = dataloader_options.pop("collate_fn", None) or unchanged
        super().__init__(stream, batch_size=None, collate_fn=collate_fn, **dataloader_options)
        self.device = None if device is None else torch.device(device)
        self.resume = one_of("resume", resume, "exact", "unseen")
        self._parts = parts_of(stream)
        self._parts.pipeline.require_complete()
        self._set_up(LoaderState.initial(self._parts.pipeline.options))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next loop.

        Args:
            epoch: The epoch's number, from 0. If a state from within this epoch was just loaded,
                its position is kept. An endless stream carries on in any later epoch.
        """
        state = self._state.with_epoch(whole_number("epoch", epoch, 0))
        self._state = state._replace(stream_choices=self._parts.shared.choices)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last batch that your loop received, for a checkpoint.

        It is a small dict that can be saved as JSON, and its `"epoch"` is the epoch to continue
        with. Save it on any one rank: it resumes them all, and waits for none of them.
        """
        if not self._passes_started and self._parts.shared.latest_loop > self._foreign_passes:
            warn(
                "Something else iterates this loader's stream, and the state does not follow that. "
                "Iterate the StreamLoader itself: leave it out of accelerator.prepare()."
            )
        if not self._state.steps:
            self._follow_stream()
        return self._saved(self._trainer.state_of_weights())

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Makes the next loop continue from a saved position.

        The numbers of workers and ranks may differ from those of the job that saved it.

        Args:
            state_dict: What `state_dict` returned on one rank. For ranks that had no process
                group, a list of what it returned on all of them resumes faster.
        """
        pipeline, ranks = self._parts.pipeline, self._parts.ranks.find()[1]
        job = ranks, self.num_workers, self._share()
        self._go_to(place := resumed(pipeline, state_dict, self.resume, *job))
        # One rank may well go back to a state of its own, as after an error.
        self._is_resumed |= (place.epoch, place.position) != self._last_saved

    def skip(self, n: int) -> None:
        """Leaves out the next training steps, without building their batches.

        Call it on every rank, before a loop or inside one. It goes on into later epochs if it must.

        Args:
            n: The number of batches, or of single rows, that each rank leaves out.
        """
        count, loop = whole_number("n", n, 0), self._latest_pass() if self._latest_pass else None
        if count and loop and (exchange := self._trainer.fetched_ahead()):
            self._skip(count - 1, loop)
            exchange(loop)
        else:
            self._skip(count, loop)

    def stats(self) -> dict[str, Any]:
        """Reports what this loader and its workers have done since it was created.

        | Key | Value |
        |---|---|
        | `items` | The number of batches, or of single rows, that your loop received. |
        | `rows` | The number of rows in those. |
        | `bytes` | The size of the records that were read. |
        | `wait_seconds` | How long your loop waited for the loader. |
        | `step_seconds` | The time in reading, parsing and each step, summed over all threads. |
        """
        return report(self._totals)

    def __len__(self) -> int:
        if type(self.dataset).__len__ is not Stream.__len__:  # type: ignore[attr-defined]
            return len(self.dataset)  # type: ignore[arg-type]
        state = self._state
        if not (state.steps and self._latest_pass and self._latest_pass()):
            state = self._following_stream().before_pass()
        pipeline, ranks = self._parts.pipeline, self._parts.ranks.find()[1]
        return epochs.length(pipeline, lambda: self._place(state), ranks, self._share())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        place = self._state.place()
        return (
            f"StreamLoader({self.dataset!r}, num_workers={self.num_workers}) "
            f"at epoch {self._state.epoch}, step {place.step if place else 0}"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "sampler": copy.copy(self.sampler)}
        del state["sampler"].set_epoch
        for name in ("_trainer", "_workers", "_totals", "_latest_pass", "_notes"):
            del state[name]
        state["collate_fn"] = None if self.collate_fn is unchanged else self.collate_fn
        return {**state, "_state": loader_state_to_plain(self._state, self._parts.pipeline)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_progress" in state:  # From before pickles had a version.
            state = state["_progress"].migrate(state)
        self.device, self.resume = None, "exact"
        self.__dict__.update(state, collate_fn=state["collate_fn"] or unchanged)
        self._set_up(loader_state_from_plain(vars(self).pop("_state"), self._parts.pipeline))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        passing = _Iterator(self)
        self._latest_pass = weakref.ref(passing)
        return passing

    def _set_up(self, state: LoaderState) -> None:
        self.stream = self.dataset
        self._state, self._trainer = state, TrainerLink(self)
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._workers: Any = None
        self._latest_pass, self._notes, self._is_resumed = None, MarkNotes(), False
        self._last_saved: tuple[int, int] | None = None
        self._has_failed = False
        self._passes_started, self._foreign_passes = 0, self._parts.shared.started
        self.sampler.set_epoch = self._trainer  # type: ignore[attr-defined]

    def _place(self, state: LoaderState) -> State:
        ranks = self._parts.ranks.find()[1]
        return state.place() or replace(
            epochs.start(self._parts.pipeline, state.epoch, ranks, self.num_workers),
            follows_whole_pass=state.follows_whole_pass,
        )

    def _saved(self, state: LoaderState) -> dict[str, Any]:
        parts, place = self._parts, self._place(state)
        self._last_saved = place.epoch, place.position
        has_marks = not epochs.is_direct(parts.pipeline, place.order) and parts.ranks.find()[1] > 1
        return states.save(
            parts.pipeline, parts.peers.with_all_marks(place) if has_marks else place
        )

    def _skip(self, count: int, loop: _Iterator | None) -> None:
        if not count:
            return
        loop = loop if loop and loop.is_running else None
        before = self._state if loop else self._following_stream().before_pass()
        state = before.loaded(self._place(before), before.stream_choices)
        ranks = self._parts.ranks.find()[1]
        after = self._place(skipped(self._parts.pipeline, state, count, ranks, self._ready))
        self._go_to(after)
        passed = before.skipped_epochs * before.is_loaded + after.epoch - before.epoch
        self._state = self._state._replace(
            is_next_pass_empty=before.is_next_pass_empty, skipped_epochs=passed
        )
        if loop:
            loop.follow_skip(has_ended=after.epoch != before.epoch)
            self._trainer.follow_skip(has_ended=after.epoch != before.epoch)

    def _go_to(self, place: State) -> None:
        self._state = self._state.loaded(place, self._parts.shared.choices)
        self._trainer.earlier.clear()

    def _share(self) -> Share:
        return self._parts.peers.share(self._parts.ranks.find())

    def _ready(self, state: LoaderState) -> State:
        ranks = self._parts.ranks.find()[1]
        return epochs.ready(self._parts.pipeline, self._place(state), ranks, self._share())

    def _steps_left(self) -> int | None:
        """In this pass, on today's ranks and with today's batch size."""
        pipeline, ranks = self._parts.pipeline, self._parts.ranks.find()[1]
        return epochs.deal(pipeline, self._ready(self._state), ranks).steps

    def _following_stream(self) -> LoaderState:
        """Honours `stream.set_epoch`, which a loop written for torch's DataLoader calls."""
        shared, state = self._parts.shared, self._state
        if shared.choices == state.stream_choices:
            return state
        if shared.is_choice_taken:
            state = state.caught_up(shared.next_epoch)
        else:
            state = state.with_epoch(shared.epoch)
        return state._replace(stream_choices=shared.choices)

    def _follow_stream(self) -> None:
        self._state = self._following_stream()

    def _begin(self) -> tuple[Iterator[Any], Started] | None:
        device = self.device and usable(self.device)
        self._follow_stream()
        self._parts.shared.take_choice()
        if self._state.is_next_pass_empty:
            self._state = self._state.after_empty_pass()
            return None
        pipeline, ranks = self._parts.pipeline, self._parts.ranks.for_pass()
        state, started = self._state.before_pass(), time.perf_counter()
        start = self._ready(state)
        self._state, running = state.begun(start, epochs.deal(pipeline, start, ranks[1]))
        self._passes_started += 1
        steps = self._deliveries(start, ranks)
        self._totals[WAITED] += time.perf_counter() - started
        return on_device(steps, device) if device else steps, running

    def _deliveries(self, start: State, ranks: tuple[int, int]) -> Iterator[Any]:
        pins = self.pin_memory and not is_copied_ahead(self.device)  # That pins by itself.
        if not self.num_workers and not pins:
            return WorkerDataset(self._parts, self.collate_fn).steps(start, ranks, is_sent=False)
        workers, self._workers = self._workers, None
        if workers is not None and self.persistent_workers and workers.dataset.post(start, ranks):
            # They may have died since their last pass, as they do of Ctrl-C.
            with contextlib.suppress(RuntimeError, OSError, EOFError):
                steps: Iterator[Any] = iter(workers)
                self._workers = workers
                return steps
        # A new one, because a late worker of an earlier pass may yet read the old one.
        dataset = WorkerDataset(self._parts, self.collate_fn)
        dataset.post(start, ranks)
        # Without a generator of its own, DataLoader would draw from the global one. It draws on
        # the default device.
        key, device = start.order.key(Use.WORKERS, start.position, ranks[0]), torch.empty(()).device
        names = inspect.signature(DataLoader).parameters.keys() - _NOT_FORWARDED
        self._workers = workers = DataLoader(
            dataset,
            batch_size=None,
            collate_fn=unchanged,
            pin_memory=pins,
            generator=self.generator or torch.Generator(device).manual_seed(key >> 1),
            **{name: getattr(self, name) for name in names if hasattr(self, name)},
        )
        return iter(workers)


class _Iterator:
    def __init__(self, loader: StreamLoader) -> None:
        self._loader, self._has_delivered, self._has_failed = loader, False, False
        self._running, self._number = loader._begin(), loader._passes_started
        self._is_compared = self._has_skipped = False

    @property
    def is_running(self) -> bool:
        running = self._running
        return self._has_skipped or bool(
            running and not self._loader._state.is_outdated(running[1])
        )

    def follow_skip(self, has_ended: bool) -> None:
        self._running, self._has_skipped = None, not has_ended

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Any:
        loader, trainer = self._loader, self._loader._trainer
        if self._running and not self._has_delivered:
            # Lightning calls `iter` before the hooks in which an epoch is set.
            loader._follow_stream()
            if loader._state.is_outdated(self._running[1]):
                self._running = None
                self._running, self._number = loader._begin(), loader._passes_started
        has_skipped, self._has_skipped = self._has_skipped, False
        if has_skipped:
            self._running, self._number = loader._begin(), loader._passes_started
        if notify := trainer.before_next_item:
            trainer.before_next_item = None
            notify()
        if self._running is None:
            if self._has_failed:
                warn(_ENDED_BY_ERROR)
            self._rule_out_look()
            loader._trainer.earlier.append(loader._state)
            raise StopIteration
        if loader.persistent_workers and self._number != loader._passes_started:
            self._running = None
            raise RuntimeError(
                "A later iter(loader) took over this loop's persistent workers. To look at batches "
                "during an epoch, use a second StreamLoader."
            )
        try:
            if not self._is_compared:
                self._is_compared, ranks = True, loader._parts.ranks.find()
                start, is_retry, loader._has_failed = (
                    self._running[1].start,
                    loader._has_failed,
                    False,
                )
                loader._parts.peers.require_agreement(start, ranks, loader._is_resumed, is_retry)
            return self._deliver(self._running[1])
        except StopIteration:
            raise
        except BaseException:
            # The pass is over, but not complete: the state stays at the failed step. The workers
            # go too, since Ctrl-C may have cut one of their messages in two.
            self._running, loader._workers = None, None
            self._has_failed = loader._has_failed = True
            self._rule_out_look()
            raise

    def _rule_out_look(self) -> None:
        if self._has_delivered and self._number == self._loader._passes_started:
            self._loader._state = self._loader._state.used()

    def _deliver(self, running: Started) -> Any:
        """No local refers to the workers, which a traceback would then keep alive."""
        assert self._running
        loader, totals, asked = self._loader, self._loader._totals, time.perf_counter()
        passed: dict[str, Any] = {}
        for delivery in self._running[0]:
            if isinstance(delivery, Failure):
                delivery.reraise()
            step, rows, value, marks, amounts = delivery
            passed.update(marks or ())
            totals[WAITED] += (now := time.perf_counter()) - asked
            for name, amount in amounts:
                totals[name] += amount
            if rows:
                totals[ITEMS] += 1
                totals[ROWS] += rows
                has_delivered, self._has_delivered = self._has_delivered, True
                if step + 1 == running.deal.steps:
                    self._running = None
                loader._trainer.earlier.append(loader._state)
                loader._state = loader._state.delivered(running, step, passed)
                if not step and has_delivered:  # It has gone on after a skip.
                    loader._state = loader._state.used()
                if passed and running.deal.ranks > 1:
                    position = running.deal.position(step + 1)
                    loader._parts.peers.post_marks(loader._notes, running.start, position, passed)
                return value
            asked = now
        loader._trainer.earlier.append(loader._state)
        self._running, loader._state = None, loader._state.finished(running)
        if not self._has_delivered:
            epochs.warn_of_empty_epoch(loader._parts.pipeline, running.start, running.deal.ranks)
        raise StopIteration
