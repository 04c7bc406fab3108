"""Makes a StreamLoader of a stream and a Trainer's arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._core.errors import ConfigError
from .._core.features import VALID
from .._core.warn import warn
from .._pipeline import columns
from .._torch.dataset import Stream, padded, parts_of
from .._torch.loader import StreamLoader

_LOADER_OPTIONS = ("num_workers", "pin_memory", "prefetch_factor", "multiprocessing_context")


def loader_for(trainer: Any, stream: Stream, size: int, is_training: bool) -> StreamLoader:
    args, pipeline = trainer.args, parts_of(stream).pipeline
    if (
        _checked_ranks(trainer, stream) > 1
        and not is_training
        and pipeline.options.last_batch == "smaller"
    ):
        stream = padded(stream)  # Equal steps could otherwise repeat rows.
    options = {name: getattr(args, f"dataloader_{name}", None) for name in _LOADER_OPTIONS}
    options["pin_memory"] = args.dataloader_pin_memory and args.device.type != "cpu"
    options["persistent_workers"] = args.dataloader_persistent_workers and is_training
    collator = None if pipeline.is_batched else trainer.data_collator
    inputs = _ModelInputs(_used_names(trainer), collator, counts_rows=not is_training)
    batches = stream if pipeline.is_batched else stream.batch(size)
    return StreamLoader(batches, resume=trainer.stream_resume, collate_fn=inputs, **options)


@dataclass(frozen=True)
class _ModelInputs:
    # None keeps every feature.
    names: frozenset[str] | None
    collator: Callable[[list[Any]], Any] | None
    counts_rows: bool

    def __call__(self, batch: Any) -> Any:
        """In evaluation, also the number of real rows. Without any, one stands in."""
        if not isinstance(batch, Mapping):
            raise TypeError(
                f"A Trainer needs dicts, and the stream gave a {type(batch).__name__}. End it "
                "with a map that returns the model's arguments by name."
            )
        batch, rows = dict(batch), _rows_in(batch)
        if (valid := batch.pop(VALID, None)) is not None:
            real, rows = np.flatnonzero(valid.numpy()), int(valid.sum())
            chosen = real if rows else np.zeros(1, np.int64)
            batch |= {
                n: columns.take(v, chosen) for n, v in batch.items() if _length(v) == len(valid)
            }
        inputs = {n: v for n, v in batch.items() if self.names is None or n in self.names}
        if not inputs:
            raise ConfigError(
                f"The model takes none of the stream's features, which are {list(batch)}",
                remedy=("Name them as its arguments in a map", "pass remove_unused_columns=False"),
            )
        if self.collator:
            records = columns.split(columns.to_numpy(inputs))
            inputs = dict(self.collator([_as_in_datasets(record) for record in records]))
        return (inputs, rows) if self.counts_rows else inputs


def _length(column: Any) -> int | None:
    has_rows = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    return len(column) if has_rows and not isinstance(column, str | bytes | Mapping) else None


def _rows_in(batch: Mapping[str, Any]) -> int:
    return next(filter(None, map(_length, batch.values())), 1)


def _as_in_datasets(value: Any) -> Any:
    """Collators tell a class from a score by Python's own types, and extend lists."""
    if isinstance(value, dict):
        return {name: _as_in_datasets(each) for name, each in value.items()}
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return torch.from_numpy(np.asarray(value)) if value.ndim > 1 else value.tolist()


def _checked_ranks(trainer: Any, stream: Stream) -> int:
    args, ranks = trainer.args, parts_of(stream).ranks.find()[1]
    replicas = trainer.get_total_train_batch_size(args) // (
        train_batch_size(trainer) * args.gradient_accumulation_steps
    )
    if ranks != replicas:
        raise ConfigError(
            f"The stream is divided among {ranks} ranks, and the Trainer has {replicas} "
            "data-parallel ones, so records would be lost or repeated",
            remedy=(
                "Leave out the stream's rank and world_size",
                "pass the data-parallel ones, with tensor or context parallelism",
            ),
        )
    return ranks


def train_batch_size(trainer: Any) -> int:
    """auto_find_batch_size lowers the private one."""
    size: int = getattr(trainer, "_train_batch_size", trainer.args.train_batch_size)
    return size


def _used_names(trainer: Any) -> frozenset[str] | None:
    if not trainer.args.remove_unused_columns:
        return None
    try:
        trainer._set_signature_columns_if_needed()
        return frozenset(trainer._signature_columns)
    except AttributeError:
        warn(
            "With this release of transformers, tfrecord-stream cannot tell which features the "
            "model takes, so it gets all of them. Drop the others in a map.",
            RuntimeWarning,
        )
        return None
