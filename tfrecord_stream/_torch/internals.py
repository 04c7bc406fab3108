"""Every use of a private name of torch, torch_xla or Accelerate, with a way to go on without it."""

from __future__ import annotations

import inspect
import itertools
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils.data import default_collate, default_convert

from .._core.warn import warn

_COLLATION = "torch.utils.data._utils.collate"
_FETCHING = "torch.utils.data._utils.fetch"
_SPLITTING_WRAPPERS = ("IterableDatasetShard", "DataLoaderDispatcher")


def collation_table() -> dict[Any, Any] | None:
    """What `default_collate` calls for each type. torch documents it, in a private module."""
    return getattr(sys.modules.get(_COLLATION), "default_collate_fn_map", None)


def collate_with(table: Any, records: list[Any]) -> Any:
    """For a registered function, which torch may call with a user's copy of the table."""
    if table is collation_table():
        return default_collate(records)
    return sys.modules[_COLLATION].collate(records, collate_fn_map=table)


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
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


def is_batched_by_trainer() -> bool:
    """Whether a DataLoader that batches is iterating for Hugging Face's Trainer.

    It only leads to advice, so nothing is lost where the stack no longer shows it.
    """
    if "transformers.trainer" not in sys.modules:
        return False
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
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


def _fed_function(*, is_batching: bool) -> Any:
    frames = traceback.walk_stack(inspect.currentframe())
    frame, _ = next(itertools.islice(frames, 3, None), (None, 0))
    fetcher = frame.f_locals.get("self") if frame and _module(frame) == _FETCHING else None
    is_alike = getattr(fetcher, "auto_collation", None) == is_batching
    return getattr(fetcher, "collate_fn", None) if is_alike else None


def _module(frame: FrameType) -> str | None:
    return frame.f_globals.get("__name__")
