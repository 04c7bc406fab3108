"""Every use of a private name of torch, torch_xla or Accelerate, with a way to go on without it."""

from __future__ import annotations

import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.data import IterableDataset, Sampler, default_collate, default_convert

from .._core.warn import warn

_COLLATION = "torch.utils.data._utils.collate"
_FETCHING = "torch.utils.data._utils.fetch"
_DATASETS = "torch.utils.data.dataset"
_SPLITTING_WRAPPERS = ("IterableDatasetShard", "DataLoaderDispatcher")
# The last two iterators of each DataLoader that has started workers, by its sampler.
_iterators = weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]]()


def collation_table() -> dict[Any, Any] | None:
    """What `default_collate` calls for each type. torch documents it, in a private module."""
    return getattr(sys.modules.get(_COLLATION), "default_collate_fn_map", None)


def register_collation(functions: dict[type, Callable[..., Any]]) -> None:
    if (table := collation_table()) is not None:
        table.update(functions)
        return
    warn(
        f"torch {torch.__version__} has no default_collate_fn_map, so a DataLoader that batches "
        "records itself cannot collate variable lengths or lists of byte strings. Pass batch_size "
        "to the stream instead, or upgrade tfrecord-stream.",
        RuntimeWarning,
    )


def running_xla() -> Any:
    """torch_xla's runtime module, if that has started. Asking it for the ranks would start it."""
    if (runtime := sys.modules.get("torch_xla.runtime")) is None:
        return None
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    has_started = getattr(native, "_xla_runtime_is_initialized", None)
    if has_started and hasattr(runtime, "world_size"):
        return runtime if has_started() else None
    warn(
        "With this release of torch_xla, tfrecord-stream cannot find the ranks, so every process "
        "reads all the records. Pass rank and world_size to the stream.",
        RuntimeWarning,
    )
    return None


def is_split_by_accelerate() -> bool:
    """Whether a splitting wrapper of Accelerate is iterating, here or where this was forked.

    It tells the dataset nothing, so only the stack shows it.
    """
    if "accelerate" not in sys.modules:
        return False
    module = sys.modules.get("accelerate.data_loader")
    if not all(hasattr(module, name) for name in _SPLITTING_WRAPPERS):
        warn(
            "With this release of Accelerate, tfrecord-stream cannot tell whether a loader was "
            "prepared, which would split its records a second time and lose most of them. Leave "
            "the loader out of accelerator.prepare(), or upgrade tfrecord-stream.",
            RuntimeWarning,
        )
        return False
    return any(
        frame.f_globals is vars(module)
        and type(frame.f_locals.get("self")).__name__ in _SPLITTING_WRAPPERS
        for frame in _stack()
    )


def is_batched_by_trainer() -> bool:
    """Whether a DataLoader that batches is iterating for Hugging Face's Trainer."""
    if "transformers.trainer" not in sys.modules:
        return False
    frames = list(_stack())
    fetchers = (each.f_locals.get("self") for each in frames if _module(each) == _FETCHING)
    is_batching = any(getattr(each, "auto_collation", False) for each in fetchers)
    return is_batching and "transformers.trainer" in map(_module, frames)


def feeds_default_collate() -> bool:
    """Whether the calling `__iter__` gives its items straight to a DataLoader's own batching.

    No user's code sees them then, which allows a faster way to the same batches.
    """
    return _fed_function(is_batching=True) is default_collate


def feeds_default_convert() -> bool:
    """The same for a DataLoader with batch_size=None, which passes a batch on as it is."""
    return _fed_function(is_batching=False) is default_convert


def prefetch_factor() -> int | None:
    """Of the DataLoader that is starting a worker, here or where this was forked."""
    return getattr(_loader_iterator("__init__"), "_prefetch_factor", None)


def open_loop() -> tuple[int, int] | None:
    """For the DataLoader that is starting a worker, each of which must call this.

    It is the base seed of its last iterator and the batches that this gave, if it still lives.
    """
    iterator = _loader_iterator("__init__")
    if not isinstance(sampler := getattr(iterator, "_index_sampler", None), Sampler):
        return None
    if not isinstance(getattr(iterator, "_dataset", None), IterableDataset):
        return None
    known = _iterators.setdefault(sampler, [])
    if not known or known[-1]() is not iterator:
        known[:] = *known[-1:], weakref.ref(iterator)
    last = known[0]() if len(known) > 1 else None
    seed, batches = getattr(last, "_base_seed", None), getattr(last, "_num_yielded", 0)
    return (seed, batches) if seed is not None and batches else None


def batch_counter() -> Callable[[], int]:
    """A count that changes with each batch of the calling DataLoader, or else with each call."""
    if not hasattr(iterator := _loader_iterator("__next__"), "_num_yielded"):
        return itertools.count().__next__
    alive = weakref.ref(iterator)
    return lambda: getattr(alive(), "_num_yielded", -1)


def watch_requests(
    on_request: Callable[[int], bool], on_next_pass: Callable[[], None]
) -> Callable[[], bool] | None:
    """In a worker: reports the number of each request, until `on_request` returns False.

    That includes the requests that it drops when the loop is left. If it can do that, it gives a
    function that says whether the DataLoader is shutting down.
    """
    names = next((each.f_locals for each in _stack() if each.f_code.co_name == "_worker_loop"), {})
    queue, done = names.get("index_queue"), names.get("done_event")
    if queue is None or done is None:
        return None
    # Before Python 3.13 it is a copy, which would keep the last pass alive.
    if type(names) is dict:
        names.clear()
    if not isinstance(queue.get, _WatchedGet):
        queue.get = _WatchedGet(queue.get)
    queue.get.watchers[on_request] = on_next_pass
    return lambda: bool(done.is_set())


class _WatchedGet:
    def __init__(self, get: Callable[..., Any]) -> None:
        self._get = get
        self.watchers: dict[Callable[[int], bool], Callable[[], None]] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        message, watchers = self._get(*arguments, **options), self.watchers
        if isinstance(message, tuple):
            self.watchers = {each: then for each, then in watchers.items() if each(message[0])}
        elif type(message).__name__ == "_ResumeIteration":
            self.watchers = {}
            for on_next_pass in watchers.values():
                on_next_pass()
        return message


def _loader_iterator(method: str) -> Any:
    """The innermost one of a DataLoader that is in this method."""
    owners = (each.f_locals.get("self") for each in _stack() if each.f_code.co_name == method)
    return next((each for each in owners if type(each).__name__.endswith("DataLoaderIter")), None)


def _stack() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))  # noqa: SLF001


def _fed_function(*, is_batching: bool) -> Any:
    # A ChainDataset passes the items on as they are.
    callers = (each for each in itertools.islice(_stack(), 3, None) if _module(each) != _DATASETS)
    frame = next(callers, None)
    fetcher = frame.f_locals.get("self") if frame and _module(frame) == _FETCHING else None
    is_alike = getattr(fetcher, "auto_collation", None) == is_batching
    return getattr(fetcher, "collate_fn", None) if is_alike else None


def _module(frame: FrameType) -> str | None:
    return frame.f_globals.get("__name__")
