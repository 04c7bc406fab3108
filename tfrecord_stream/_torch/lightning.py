"""Keeps Lightning's Trainer and a StreamLoader in step. All use of its private names is here.

The Trainer reads a loader's length only once, reads ahead where there is none, and often leaves a
saved state unloaded. A loader's only notice of an epoch is a call of its sampler's `set_epoch`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from .._core.errors import ConfigError
from .._core.warn import warn
from .._pipeline.loader_state import LoaderState

if TYPE_CHECKING:
    from .loader import StreamLoader

_TRAINER_MODULES = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_FABRIC_MODULES = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")


class TrainerLink:
    """The `set_epoch` of a StreamLoader's sampler, and what the loader keeps for a Trainer."""

    def __init__(self, loader: StreamLoader) -> None:
        self.loader: StreamLoader = weakref.proxy(loader)
        # The state before each of the latest requests, for a trainer that has not used them yet.
        self.earlier: deque[LoaderState] = deque(maxlen=2)
        # A trainer's count of epochs may slip when it resumes, so a restored place is worth more.
        self.is_restored = False
        self.before_next_item: Callable[[], None] | None = None

    def __call__(self, epoch: int) -> None:
        if _is_called_by_fabric():  # Its count takes a look for an epoch.
            return
        with _guarded():
            if (trainer := _calling_trainer()) and trainer.state.fn == "fit":
                if not trainer.training:
                    return _begin_validation(trainer, self, epoch)
                if self in (links := _links(trainer.fit_loop)):
                    return _begin_epoch(trainer, epoch) if self is links[0] else None
        self.catch_up(epoch)

    @property
    def state(self) -> LoaderState:
        return self.loader._state

    @state.setter
    def state(self, state: LoaderState) -> None:
        self.loader._state = state

    def state_of_weights(self) -> LoaderState:
        return self.state_before(_unused_batches(self))

    def state_before(self, requests: int) -> LoaderState:
        return [*self.earlier, self.state][max(0, len(self.earlier) - requests)]

    def keep_earlier(self, requests: int) -> None:
        if requests > (self.earlier.maxlen or 0):
            self.earlier = deque(self.earlier, requests)

    def fetched_ahead(self) -> Callable[[Iterator[Any]], None] | None:
        """If a Trainer holds the next batch: what puts the next of an iterator in its place."""
        with _guarded():
            trainer = _calling_trainer()
            links = list(map(_link_of, _loaders(trainer.fit_loop))) if trainer else []
            if self in links and getattr(trainer.fit_loop._data_fetcher, "batches", None):
                return functools.partial(_exchange, trainer.fit_loop, links.index(self))
        return None

    def follow_skip(self, has_ended: bool) -> None:
        """The Trainer validates after as many batches as it expects of the epoch."""
        with _guarded():
            if (trainer := _calling_trainer()) and self in _links(loop := trainer.fit_loop):
                done = loop.epoch_loop.batch_progress.current.ready
                if loop.max_batches != math.inf:
                    length = done if has_ended else _epoch_length(trainer, done)
                    _resize(trainer, length)
                    loop._data_fetcher.length = length

    def catch_up(self, epoch: int) -> None:
        """Follows a trainer's count of epochs, where that is ahead."""
        self.loader._follow_stream()
        if self.is_restored:
            return
        before, self.state = self.state, self.state.caught_up(epoch)
        if before.epochs == "endless" and self.state.epoch != before.epoch:
            warn(
                f"The endless stream starts afresh in epoch {epoch}, as no state that fits it was "
                "restored. If it should carry on, create it as it was when the state was saved."
            )


def _unused_batches(link: TrainerLink) -> int:
    """If a Trainer is saving a checkpoint: how many it has fetched that the weights lack."""
    with _guarded():
        trainer = _calling_trainer("save_checkpoint")
        if not trainer or link not in _links(trainer.fit_loop):
            return 0
        if (
            "dataloader_iter"
            in inspect.signature(trainer.lightning_module.training_step).parameters
        ):
            return 0  # The step fetches for itself.
        progress = trainer.fit_loop.epoch_loop.batch_progress
        is_in_step = progress.current.ready > progress.current.processed
        reads_ahead = trainer.num_training_batches == math.inf
        goes_on = is_in_step or not progress.is_last_batch
        # No checkpoint holds the gradients that are being accumulated.
        accumulated = progress.current.processed % trainer.accumulate_grad_batches
        return int(is_in_step + goes_on * (reads_ahead + accumulated))
    return 0


def _exchange(loop: Any, number: int, batches: Iterator[Any]) -> None:
    """`number` is the loader's among those that the Trainer combines."""
    fetcher, layout = loop._data_fetcher, loop._combined_loader._spec
    combined, *indices = fetcher.batches.pop()
    parts = layout.flatten_up_to(combined)
    try:
        parts[number] = next(batches)
        fetcher.batches.append((layout.unflatten(parts), *indices))
    except StopIteration:
        fetcher.done = True


@contextlib.contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        warn(
            f"tfrecord-stream cannot follow this release of Lightning ({error}). Records may be "
            "lost or repeated when training resumes within an epoch, or where the length differs "
            'between epochs. Upgrade tfrecord-stream, or pass stop="never" with steps_per_epoch '
            "and save checkpoints at the ends of epochs.",
            RuntimeWarning,
        )


def _calling_trainer(method: str | None = None) -> Any:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_trainers = frame.f_globals.get("__name__") in _TRAINER_MODULES
        if is_trainers and method in (None, frame.f_code.co_name):
            return frame.f_locals.get("self")
    return None


def _is_called_by_fabric() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") in _FABRIC_MODULES for frame, _ in frames)


def _loaders(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def _link_of(loader: Any) -> TrainerLink | None:
    hook = isinstance(loader, DataLoader) and getattr(loader.sampler, "set_epoch", None)
    return hook if isinstance(hook, TrainerLink) else None


def _links(loop: Any) -> list[TrainerLink]:
    return list(filter(None, map(_link_of, _loaders(loop))))


def _begin_epoch(trainer: Any, epoch: int) -> None:
    """It runs for all the training loaders at once, before the Trainer resets its counts."""
    loop, links = trainer.fit_loop, _links(trainer.fit_loop)
    fetcher, progress = loop._data_fetcher, loop.epoch_loop.batch_progress
    done = progress.current.processed
    was_complete = progress.is_last_batch and done == progress.current.ready
    is_within_epoch = loop.restarting and not was_complete
    prefetched, current = getattr(fetcher, "batches", []), [link.state for link in links]
    # An earlier fit that stopped within an epoch has dropped what it had read ahead.
    was_dropped = bool(prefetched and done and not was_complete and not loop.is_resuming)
    unread = [link.state_before(len(prefetched) + was_dropped) for link in links]
    for link, state in zip(links, unread, strict=True):
        link.state = state
        link.keep_earlier(trainer.accumulate_grad_batches + 1)
    _restore(loop)
    for link in links:
        if is_within_epoch:
            if done and link.state.follows_whole_pass and loop._combined_loader._mode == "max_size":
                # It has run out, and waits for the others.
                link.loader.set_epoch(link.state.epoch - 1)
        elif trainer.overfit_batches:
            link.loader.set_epoch(0)
            continue
        elif link.state.steps or (link.is_restored and link.state.is_loaded):
            link.state = link.state.left()
        else:
            link.state = link.state.used()
        link.catch_up(epoch)

    if loop.restarting and was_complete and not loop.epoch_loop.restarted_on_train_batch_end:
        # It goes through the end of the saved epoch again, and would take one batch too many.
        prefetched.clear()
        fetcher.done = True
    elif trainer.current_epoch and not loop.is_resuming and not loop.restarting:
        pass  # It is about to start new passes.
    elif [link.state for link in links] != unread:
        iter(fetcher)
    else:
        for link, state in zip(links, current, strict=True):
            link.state = state
    if loop.restarting and was_complete:
        _resize(trainer, done)
    else:
        _resize(trainer, _epoch_length(trainer, done * is_within_epoch))
    # By then the user's hooks have run, which may choose another epoch.
    links[0].before_next_item = functools.partial(_measure_epoch, trainer)


def _restore(loop: Any) -> None:
    """Loads the states that the Trainer has left.

    It does that after the end of an epoch, and where `estimated_stepping_batches` was read.
    """
    if loop.restarting:
        loop._load_combined_loader_states()
        for link in _links(loop):
            link.is_restored |= link.state.is_loaded
        return
    states, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
    stateful = [each for each in _loaders(loop) if hasattr(each, "load_state_dict")]
    for own, state in zip(map(_link_of, stateful), states, strict=False):
        if own and not own.state.is_loaded:
            with contextlib.suppress(ConfigError):  # A new epoch may well read other data.
                own.loader.load_state_dict(state)
                own.is_restored = True


def _measure_epoch(trainer: Any) -> None:
    with _guarded():
        loop = trainer.fit_loop
        length = _epoch_length(trainer, done := loop.epoch_loop.batch_progress.current.ready)
        _resize(trainer, length)
        for link in _links(loop):
            link.keep_earlier(trainer.accumulate_grad_batches + 1)
            if not done:  # A state that is rewound to here must not seem to have run out.
                link.state = link.state._replace(follows_whole_pass=False)
        if loop._data_fetcher and length != math.inf:
            loop._data_fetcher.length = length


def _epoch_length(trainer: Any, done: int) -> float:
    loaders, mode = _loaders(trainer.fit_loop), trainer.fit_loop._combined_loader._mode
    longest = max(map(_length, loaders))
    if mode == "max_size_cycle":  # The others start again as often as it takes.
        loaders = [each for each in loaders if _length(each) == longest]
    lengths = [
        _limited(_resumed_length(each, done), trainer.limit_train_batches) for each in loaders
    ]
    return min(lengths) if mode == "min_size" else max(lengths)


def _length(loader: Any) -> float:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return math.inf


def _resumed_length(loader: Any, done: int) -> float:
    """The rest takes other steps on other ranks, with another batch size, or after a rewind."""
    length, link = _length(loader), _link_of(loader)
    if length == math.inf or not link or not (start := link.state.start):
        return length
    if start.step or (done and not link.state.follows_whole_pass):
        return done + (link.loader._steps_left() or 0)
    return length


def _limited(length: float, limit: float) -> float:
    if isinstance(limit, int):
        return min(length, limit)
    return length if length == math.inf else max(min(1, length), int(length * limit))


def _resize(trainer: Any, length: float) -> None:
    if length == trainer.fit_loop.max_batches:
        return
    trainer.fit_loop.max_batches, interval = length, trainer.val_check_interval
    if isinstance(interval, float) and trainer.val_check_batch is not None:
        trainer.val_check_batch = length if length == math.inf else max(1, int(length * interval))


def _begin_validation(trainer: Any, link: TrainerLink, epoch: int) -> None:
    loop = trainer.fit_loop.epoch_loop.val_loop
    link.state = link.state.before_pass()
    link.catch_up(epoch)
    for number, loader in enumerate(_loaders(loop)):
        if _link_of(loader) is link and number < len(loop._max_batches):
            if trainer.overfit_batches:
                link.loader.set_epoch(0)
            loop._max_batches[number] = _limited(
                _resumed_length(loader, 0), trainer.limit_val_batches
            )
